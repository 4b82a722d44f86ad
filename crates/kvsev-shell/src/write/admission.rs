//! Lets a job's writes into its round, if their keys' types fit and a durable store's disk has room.
//!
//! Plain removals always go on: they are the way out of a full disk.

use kvsev_core::write::{Binding, Part, Verdict, Writes};
use kvsev_tree::Write;

use super::rehearsal::ALLOWANCE;
use super::round::{Admitted, Round};
use crate::batch::Batch;
use crate::error::Error;

/// What a pair takes in a snapshot, besides its key and its value.
const FRAMING: usize = 12;
/// An overwrite up to this size that does not grow costs the disk no more than a removal.
const SMALL: u64 = 64;

impl Round {
    /// Adds a batch from the queue, which applies if its condition holds.
    pub(super) fn push_batch(&mut self, binding: Binding, batch: Batch) {
        let (mut read_from, done) = (Vec::new(), Verdict::Done(Vec::new()));
        let verdict = match batch.writes.condition() {
            None => Ok(done),
            Some(wanted) => self.get(wanted.key, &mut read_from).map(|current| {
                match current.as_deref() == wanted.value {
                    true => done,
                    false => Verdict::Mismatch(current),
                }
            }),
        };
        let part = self.draft.bind(binding, None, verdict);
        self.push(part, batch, read_from);
    }

    /// Admitting a job may wait for the disk or the host, so it comes bound.
    #[cfg_attr(not(feature = "serde"), expect(unused_mut))]
    pub(super) fn push(&mut self, mut part: Part<Error>, batch: Batch, mut read_from: Vec<usize>) {
        let insists = part.insists;
        part.admit(|is_done| {
            #[cfg(feature = "serde")]
            self.admit_key_types(&batch, &mut read_from)?;
            if is_done {
                self.admit(&batch.writes, insists)
            } else {
                Ok(())
            }
        });
        self.draft.push(part, batch.writes, read_from);
    }

    /// Fails if the disk has no room for `batch`. That is known before a later job can read from it.
    fn admit(&mut self, batch: &Writes, insists: bool) -> Result<(), Error> {
        let Some(durable) = self.durable.clone() else {
            return Ok(());
        };
        let stored =
            |write: Write<'_>| Some((FRAMING + write.key.len() + write.value?.len()) as u64);
        let bytes: u64 = batch.iter().filter_map(stored).sum();
        let least = if insists { ALLOWANCE as u64 } else { 0 };
        if bytes.max(least) == 0 {
            return Ok(());
        }
        let fresh = || Admitted(self.reader.version().live(), 0);
        let Admitted(live, before) = self.admitted.unwrap_or_else(fresh);
        match durable.admit(live, before + bytes.max(least)) {
            Ok(()) => self.admitted = Some(Admitted(live, before + bytes)),
            Err(_)
                if !insists
                    && bytes <= SMALL
                    && batch.iter().all(|write| self.fits_in_place(write)) => {}
            Err(full) => return Err(full),
        }
        Ok(())
    }

    fn fits_in_place(&mut self, Write { key, value }: Write<'_>) -> bool {
        let old = self.get(key, &mut Vec::new());
        value.is_none_or(|new| matches!(old, Ok(Some(old)) if old.len() >= new.len()))
    }
}
