//! Transactions. Each runs alone, at its place in the queue, so it never conflicts or runs twice.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use kvsev_merkle::Proof;

use super::draft::{Draft, Part};
use super::proofs::Wanted;
use super::queue::{Admission, Work};
use super::ticket::{Binding, Verdict};
use crate::batch::Batch;
use crate::error::{Damage, Error, check_key};
use crate::head::Head;
use crate::state::Shared;
use crate::store::Pending;
#[cfg(feature = "serde")]
use crate::typed::Sample;

/// A transaction's turn. It gives the draft back unless its thread has died.
pub(crate) type Body = Box<dyn FnOnce(Transaction, &[u8]) -> Option<Transaction> + Send>;

/// The reads and writes of one call to [`Store::transaction`](crate::Store::transaction).
///
/// If a read fails, or a write is over a limit, the whole transaction fails with that error.
pub struct Transaction {
    draft: Draft,
    batch: Batch,
    /// The position in `batch` of each key's last write.
    own_writes: HashMap<Vec<u8>, usize>,
    read_from: Vec<usize>,
    failure: Option<Error>,
    proofs: Vec<Wanted>,
}

impl Transaction {
    /// The value of `key`, after this transaction's own writes and all that were queued before it.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.read(key.as_ref()).inspect_err(|error| {
            self.failure.get_or_insert_with(|| error.clone());
        })
    }

    /// Like [`get`](Self::get), but an error is the caller's to handle: the transaction goes on.
    pub fn try_get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let value = self.read(key.as_ref());
        self.draft.shared.alarm.watch(value)
    }

    /// A number above that of every earlier transaction, from 1 when the store starts.
    ///
    /// It is counted on the committer's stack, so a replay of the heap does not repeat it.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// let number = || store.transaction(|tx| Ok::<_, kvsev::Error>(tx.number()));
    /// assert!(number()? < number()?);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    #[doc(hidden)]
    pub fn number(&self) -> u64 {
        self.draft.next_number()
    }

    fn read(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        check_key(key)?;
        self.batch.check()?;
        match self.own_writes.get(key) {
            Some(&position) => self.batch.value_at(position, key),
            None if self.batch.clears() => Ok(None),
            None => self.draft.get(key, &mut self.read_from),
        }
    }

    /// Sets `key` to `value`, if the transaction commits.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.write(key.as_ref(), Some(value.as_ref()));
    }

    /// Removes `key`, if the transaction commits.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) {
        self.write(key.as_ref(), None);
    }

    /// Removes every pair, if the transaction commits. See [`Store::clear`](crate::Store::clear).
    pub fn clear(&mut self) {
        if self.batch.check().is_ok() {
            self.batch = Batch::clearing();
            self.own_writes.clear();
        }
    }

    /// A proof of `key` as this transaction leaves it, under the head of the epoch that seals it.
    ///
    /// The future is ready once the transaction's call has returned. A later write to `key` cannot
    /// share that epoch, so it costs a renewal of its own.
    #[doc(hidden)]
    pub fn prove_when_sealed(
        &mut self,
        key: impl AsRef<[u8]>,
    ) -> Pending<Result<(Head, Proof), Error>> {
        let (key, (reply, proved)) = (key.as_ref(), oneshot::channel());
        let accepted = check_key(key).map(|()| {
            let key = key.to_vec();
            self.proofs.push(Wanted { key, reply });
        });
        Pending::new(async {
            accepted?;
            proved.await.map_err(|_| Error::Closed)?
        })
    }

    pub(crate) fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let position = self.batch.write(key, value);
        if self.batch.check().is_ok() {
            self.own_writes.insert(key.to_vec(), position);
        }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn note(&mut self, sample: Sample) {
        self.batch.note(sample);
    }

    #[cfg(feature = "serde")]
    pub(crate) fn check_key_type(&mut self, sample: &Sample) -> Result<(), Error> {
        let shared = Arc::clone(&self.draft.shared);
        let unsealed = self.draft.foreign_keys(std::slice::from_ref(sample));
        let mut held = |key: &[u8]| Ok(self.draft.get(key, &mut self.read_from)?.is_some());
        self.batch
            .check_key_type(sample, &shared, &unsealed, &mut held)
    }

    pub(super) fn begin(draft: Draft) -> Self {
        Self {
            draft,
            batch: Batch::new(),
            own_writes: HashMap::new(),
            read_from: Vec::new(),
            failure: None,
            proofs: Vec::new(),
        }
    }

    /// Runs the caller's closure. An error or a panic aborts the writes.
    fn run<T, E>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> thread::Result<Result<T, E>> {
        let returned = catch_unwind(AssertUnwindSafe(|| body(self)));
        if !matches!(returned, Ok(Ok(_))) {
            self.batch = Batch::new();
        }
        returned
    }

    /// Adds the transaction to its draft, and gives that back.
    pub(super) fn end(mut self, echo: Binding) -> Draft {
        let mut draft = self.draft;
        let refused = self.batch.check().err().map(Error::from);
        let verdict = match self.failure.or(refused) {
            Some(error) => Err(error),
            None => draft.check_key_types(&self.batch, &mut self.read_from),
        };
        draft.push(Part {
            batch_binding: draft.bind_next(&self.batch.digest()),
            batch: self.batch,
            echo,
            read_from: self.read_from,
            proofs: self.proofs,
            verdict: verdict.map(|()| Verdict::Done),
        });
        draft
    }
}

impl Draft {
    /// The keys of another type that the round has so far written to the maps of `samples`.
    #[cfg(feature = "serde")]
    fn foreign_keys(&self, samples: &[Sample]) -> Vec<Vec<u8>> {
        // A round may have 200,000 parts, so they are read only if one has another type.
        let has_rival = |sample| self.samples.iter().any(|known| known.is_rival(sample));
        if !samples.iter().any(has_rival) {
            return Vec::new();
        }
        let earlier = self.earlier_batches();
        let keys = earlier.flat_map(|batch| batch.foreign_keys(samples));
        keys.map(<[u8]>::to_vec).collect()
    }

    /// Fails if `batch`, coming next, would mix the types of a typed map's keys.
    #[cfg_attr(not(feature = "serde"), allow(unused_variables, clippy::ptr_arg))]
    pub(super) fn check_key_types(
        &mut self,
        batch: &Batch,
        read_from: &mut Vec<usize>,
    ) -> Result<(), Error> {
        #[cfg(feature = "serde")]
        if !batch.samples.is_empty() {
            let (shared, unsealed) = (Arc::clone(&self.shared), self.foreign_keys(&batch.samples));
            let mut held = |key: &[u8]| Ok(self.get(key, read_from)?.is_some());
            batch.check_key_types(&shared, &unsealed, &mut held)?;
            for sample in &batch.samples {
                if !self.samples.iter().any(|known| known.is_twin(sample)) {
                    self.samples.push(sample.clone());
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("writes", &self.batch.len())
            .finish_non_exhaustive()
    }
}

/// What the closure returned counts only if its round stands: it may have read an unsealed write.
fn conclude<T, E: From<Error>>(
    returned: Option<thread::Result<Result<T, E>>>,
    verdict: Result<Verdict, Error>,
) -> Result<T, E> {
    let returned = returned.map(|returned| returned.unwrap_or_else(|panic| resume_unwind(panic)));
    verdict?;
    returned.unwrap_or_else(|| Err(Damage::while_waiting().into()))
}

/// The committer lends its turn to the calling thread, so that the closure can borrow.
pub(crate) fn transact<T, E: From<Error>>(
    shared: &Shared,
    body: impl FnOnce(&mut Transaction) -> Result<T, E>,
) -> Result<T, E> {
    let (lend, borrow) = oneshot::channel();
    let (give_back, take_back) = oneshot::channel();
    let caller = thread::current().id();
    let turn: Body = Box::new(move |transaction: Transaction, _| {
        let shared = transaction.draft.shared.clone();
        shared.queue.set_turn_holder(Some(caller));
        let returned = lend
            .send(transaction)
            .ok()
            .and_then(|()| take_back.recv().ok());
        shared.queue.set_turn_holder(None);
        returned
    });
    let ticket = shared
        .queue
        .submit(Work::Transaction(Vec::new(), turn), Admission::BLOCKING)?;

    let returned = borrow.recv().ok().map(|mut transaction| {
        let returned = transaction.run(body);
        // If the committer has gone, the ticket says so.
        let _ = give_back.send(transaction);
        returned
    });
    conclude(returned, ticket.wait(&shared.alarm))
}

/// The closure runs on the committer's thread.
pub(crate) fn transact_async<T, E, F>(
    shared: &Arc<Shared>,
    input: Vec<u8>,
    body: F,
) -> impl Future<Output = Result<T, E>> + Send + use<T, E, F>
where
    T: Send + 'static,
    E: From<Error> + Send + 'static,
    F: FnOnce(&mut Transaction, &[u8]) -> Result<T, E> + Send + 'static,
{
    let (report, returned) = oneshot::channel();
    let turn: Body = Box::new(move |mut transaction: Transaction, input| {
        // A dropped future does not cancel its transaction.
        let _ = report.send(transaction.run(|tx| body(tx, input)));
        Some(transaction)
    });
    let ticket = shared
        .queue
        .submit(Work::Transaction(input, turn), Admission::ASYNC);
    let settled = ticket.map(|ticket| ticket.settled(shared));
    async move {
        let verdict = settled?.await;
        conclude(returned.try_recv().ok(), verdict)
    }
}
