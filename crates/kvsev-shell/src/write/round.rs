//! One round's draft, and what its jobs need from outside it.

use std::sync::Arc;

use kvsev_core::read::Confirmed;
use kvsev_core::write::{Binding, Draft, Part, Verdict, Writes};

use super::proofs::Wanted;
use super::room::Admitted;
use crate::batch::Batch;
use crate::durable::Durable;
use crate::error::Error;
use crate::read::Reader;

pub(crate) struct Round {
    pub(super) draft: Draft<Error>,
    pub(super) reader: Arc<Reader>,
    pub(super) durable: Option<Arc<Durable>>,
    pub(super) number: u64,
    /// To the transactions of this round and of all before it.
    pub(super) numbers_given: u64,
    /// Confirmed during this round, and nobody but this round's seals can change it.
    pub(super) sealed: Option<Result<Confirmed, Error>>,
    pub(super) admitted: Option<Admitted>,
    pub(super) proofs: Vec<Wanted>,
    #[cfg(feature = "serde")]
    pub(super) key_types: super::key_types::KeyTypes,
}

impl Round {
    pub(super) fn new(
        reader: Arc<Reader>,
        durable: Option<Arc<Durable>>,
        (number, numbers_given): (u64, u64),
    ) -> Self {
        Self {
            draft: Draft::new(number),
            reader,
            durable,
            number,
            numbers_given,
            sealed: None,
            admitted: None,
            proofs: Vec::new(),
            #[cfg(feature = "serde")]
            key_types: Default::default(),
        }
    }

    /// Adds a job that writes nothing.
    pub(super) fn push_outcome(&mut self, binding: Binding, outcome: Result<(), Error>) {
        let verdict = outcome.map(|()| Verdict::Done(Vec::new()));
        let part = self.draft.bind(binding, Some(&Writes::default()), verdict);
        self.draft.push(part, Writes::default(), Vec::new());
    }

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

    pub(super) fn confirmed(&mut self) -> Result<(&Reader, &Confirmed), Error> {
        let confirm = || self.reader.read(|_, confirmed| Ok::<_, Error>(confirmed));
        let confirmed = self.sealed.get_or_insert_with(confirm).as_ref();
        Ok((&self.reader, confirmed.map_err(Error::clone)?))
    }

    /// The value of `key` after all jobs so far.
    pub(super) fn get(
        &mut self,
        key: &[u8],
        read_from: &mut Vec<usize>,
    ) -> Result<Option<Vec<u8>>, Error> {
        self.read(key, false, read_from)
    }

    /// The same. If `keys_only`, any value is empty.
    pub(super) fn read(
        &mut self,
        key: &[u8],
        keys_only: bool,
        read_from: &mut Vec<usize>,
    ) -> Result<Option<Vec<u8>>, Error> {
        if let Some(unsealed) = self.draft.get(key, keys_only, read_from) {
            return Ok(unsealed?);
        }
        let get = |(reader, under): (&Reader, _)| {
            Ok(reader.version().pairs.now(under).get(key, keys_only)?)
        };
        (self.confirmed().and_then(get)).map_err(|error| error.or_at(Some(key)))
    }
}
