//! Transactions. Each runs alone, at its place in the queue, so it never conflicts or runs twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvsev_core::write::{Binding, Verdict};
use kvsev_tree::Proof;

use super::round::{Round, Wanted};
use crate::alarm::Alarm;
use crate::batch::Batch;
use crate::error::{BadInput, Error, check_key};
use crate::head::Head;
use crate::pending::Pending;
use crate::scan::{Cursor, KeyRange};

/// The reads and writes of one call to [`Store::transaction`](crate::Store::transaction).
///
/// If a read fails, or a write is over a limit, the whole transaction fails with that error.
#[derive(derive_more::Debug)]
#[debug("Transaction {{ writes: {}, .. }}", batch.len())]
pub struct Transaction {
    pub(super) round: Round,
    binding: Binding,
    pub(super) alarm: Arc<Alarm>,
    pub(crate) batch: Batch,
    /// The position in `batch` of each key's last write.
    pub(super) own_writes: BTreeMap<Vec<u8>, usize>,
    pub(super) read_from: Vec<usize>,
    pub(super) failure: Option<Error>,
    checks_write: bool,
    /// What it returns through its echo.
    pub(crate) output: Vec<u8>,
}

impl Transaction {
    /// Lets this transaction succeed although the disk or the witness would refuse a write, as long
    /// as it only reads, removes or shrinks. One that writes nothing then costs neither of them. It is for a
    /// transaction whose success is no secret, such as one that frees room.
    ///
    /// **If its success tells a secret, as after a PIN check, whoever fills the disk gets free guesses.**
    pub fn danger_skip_write_check(&mut self) {
        self.checks_write = false;
    }

    pub(crate) fn sealed_epoch(&mut self) -> Result<u64, Error> {
        let (reader, confirmed) = self.round.confirmed()?;
        Ok(reader.version().head(confirmed)?.epoch())
    }

    /// Sets `key` to `value`, if the transaction commits.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.write(key.as_ref(), Some(value.as_ref()));
    }

    /// Removes `key`, if the transaction commits.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) {
        self.write(key.as_ref(), None);
    }

    /// Removes the pairs whose keys lie in `range`, if the transaction commits. Returns how many there are.
    pub fn remove_range(&mut self, range: impl KeyRange) -> Result<u64, Error> {
        self.remove_all(Cursor::range(&range))
    }

    /// The same for the keys that begin with `prefix`.
    pub fn remove_prefix(&mut self, prefix: impl AsRef<[u8]>) -> Result<u64, Error> {
        self.remove_all(Cursor::prefixed(prefix.as_ref()))
    }

    /// Removes every pair, if the transaction commits. See [`Store::clear`](crate::Store::clear).
    pub fn clear(&mut self) {
        self.batch.clear();
        self.own_writes.clear();
    }

    pub(crate) fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let position = self.batch.writes.write(key, value);
        if self.batch.writes.check().is_ok() {
            self.own_writes.insert(key.to_vec(), position);
        }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn check_key_type(&mut self, sample: &kvsev_schema::Sample) -> Result<(), Error> {
        (self.round).check_key_type(&self.batch, sample, &mut self.read_from)
    }

    pub(super) fn begin(round: Round, binding: Binding, alarm: Arc<Alarm>) -> Self {
        Self {
            round,
            binding,
            alarm,
            batch: Batch::new(),
            own_writes: BTreeMap::new(),
            read_from: Vec::new(),
            failure: None,
            checks_write: true,
            output: Vec::new(),
        }
    }

    /// Adds what the caller's closure did to the round.
    pub(super) fn finish(mut self, is_aborted: bool, has_called_store: bool) -> Round {
        if is_aborted {
            self.batch = Batch::new();
        }
        let refused = self.batch.writes.check().err().map(Error::from);
        let refused =
            refused.or_else(|| has_called_store.then(|| BadInput::InsideTransaction.into()));
        let verdict = (self.failure.or(refused)).map_or(Ok(Verdict::Done(self.output)), Err);
        let mut part = (self.round.draft).bind(self.binding, Some(&self.batch.writes), verdict);
        part.insists = self.checks_write;
        self.round.push(part, self.batch, self.read_from);
        self.round
    }
}

/// What a server asks of a transaction's round.
pub trait TransactionInsides {
    /// Waits for the confirmation that this transaction's reads need, so that none of them waits.
    fn confirm(&mut self);

    /// The same for all transactions that see the same sealed version and each other's writes.
    fn round(&self) -> u64;

    /// A number above every earlier one, from 1 when the store starts.
    ///
    /// It is counted on the committer's stack, so a replay of the heap does not repeat it.
    ///
    /// ```
    /// # use kvsev_shell::TransactionInsides;
    /// # let store = kvsev::Store::simulated()?;
    /// let number = || store.transaction(|tx| Ok::<_, kvsev::Error>(tx.number()));
    /// assert!(number()? < number()?);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    fn number(&mut self) -> u64;

    /// What [`number`](Self::number) will give next.
    fn next_number(&self) -> u64;

    /// A proof of `key` as this transaction leaves it, under the head of the epoch that seals it.
    ///
    /// The future is ready once the transaction's call has returned. A later write to `key` cannot
    /// share that epoch, so it costs a renewal of its own.
    fn prove_when_sealed(&mut self, key: impl AsRef<[u8]>)
    -> Pending<Result<(Head, Proof), Error>>;
}

impl TransactionInsides for Transaction {
    fn confirm(&mut self) {
        // A read that needs it gives the error.
        let _ = self.round.confirmed();
    }

    fn round(&self) -> u64 {
        self.round.number
    }

    fn number(&mut self) -> u64 {
        self.round.numbers_given += 1;
        self.round.numbers_given
    }

    fn next_number(&self) -> u64 {
        self.round.numbers_given + 1
    }

    fn prove_when_sealed(
        &mut self,
        key: impl AsRef<[u8]>,
    ) -> Pending<Result<(Head, Proof), Error>> {
        let (key, (reply, proved)) = (key.as_ref(), oneshot::channel());
        let accepted = check_key(key).map(|()| {
            let (part, key) = (self.round.draft.parts().len(), key.to_vec());
            self.round.proofs.push(Wanted { part, key, reply });
        });
        Pending::new(async {
            accepted?;
            proved.await.map_err(|_| Error::Closed)?
        })
    }
}
