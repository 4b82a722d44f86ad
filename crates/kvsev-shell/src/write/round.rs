//! One round's draft, and what its jobs need from outside it.

use std::sync::Arc;

use kvsev_core::read::Confirmed;
use kvsev_core::write::{Binding, Draft, Verdict, Writes};
use kvsev_tree::Proof;

use crate::durable::Durable;
use crate::error::Error;
use crate::head::Head;
use crate::read::Reader;
use crate::version::Live;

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
    pub(super) key_types: KeyTypes,
}

/// A proof that a transaction waits for.
pub(super) struct Wanted {
    /// The transaction's position in its round.
    pub(super) part: usize,
    pub(super) key: Vec<u8>,
    pub(super) reply: oneshot::Sender<Result<(Head, Proof), Error>>,
}

/// The sealed version's size, and what the round's jobs have added so far.
#[derive(Clone, Copy)]
pub(super) struct Admitted(pub(super) Live, pub(super) u64);

/// The types of keys that the round has written to typed maps.
#[cfg(feature = "serde")]
#[derive(Default)]
pub(super) struct KeyTypes {
    /// One for each map and type that the round has written.
    pub(super) distinct: Vec<kvsev_schema::Sample>,
    /// Each typed part's position, and its own.
    pub(super) of_parts: Vec<(usize, Vec<kvsev_schema::Sample>)>,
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
