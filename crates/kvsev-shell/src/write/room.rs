//! Keeps a durable store's jobs from filling its disk. Plain removals always go on: they are the way out.

use kvsev_core::write::Writes;
use kvsev_tree::Write;

use super::rehearsal::ALLOWANCE;
use super::round::Round;
use crate::error::Error;
use crate::version::Live;

/// What a pair takes in a snapshot, besides its key and its value.
const FRAMING: usize = 12;
/// An overwrite up to this size that does not grow costs the disk no more than a removal.
const SMALL: u64 = 64;

/// The sealed version's size, and what the round's jobs have added so far.
#[derive(Clone, Copy)]
pub(super) struct Admitted(Live, u64);

impl Round {
    /// Fails if the disk has no room for `batch`. That is known before a later job can read from it.
    pub(super) fn admit(&mut self, batch: &Writes, insists: bool) -> Result<(), Error> {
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
