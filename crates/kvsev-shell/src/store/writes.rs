//! The store's blocking writes.

use kvsev_core::write::Verdict;

use super::Store;
use crate::batch::Batch;
use crate::error::Error;
use crate::scan::{Cursor, KeyRange};
use crate::write::{Caller, Ticket, Transaction, Work};

/// A bulk load is sealed in batches of about this size, so that readers never wait long.
const LOAD_BATCH_PAIRS: usize = 8 << 10;
const LOAD_BATCH_BYTES: usize = 8 << 20;

/// When a write returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acknowledge {
    /// Once a new Auth VM holds a root that covers it.
    #[default]
    Sealed,
    /// At once. **Writes since the last seal can be rolled back or lost.**
    ///
    /// [`Store::flush`](crate::Store::flush) waits for the seal. A read of a key with a queued write waits for it too, so
    /// reads still see earlier writes. Transactions, compare-and-swap, `load` and `clear` always
    /// wait for their seal.
    Queued,
}

/// A compare-and-swap found another value than it expected, and changed nothing.
#[derive(Clone, PartialEq, Eq, thiserror::Error, derive_more::Debug)]
#[error("the key does not have the expected value")]
#[non_exhaustive]
#[debug("Mismatch {{ .. }}")]
pub struct Mismatch {
    /// The value that the key had.
    pub current: Option<Vec<u8>>,
}

pub(super) fn swap_result(verdict: Verdict) -> Result<(), Mismatch> {
    match verdict {
        Verdict::Done(_) => Ok(()),
        Verdict::Mismatch(current) => Err(Mismatch { current }),
    }
}

pub(super) fn load_batch<K: AsRef<[u8]>, V: AsRef<[u8]>>(
    pairs: &mut impl Iterator<Item = (K, V)>,
) -> Batch {
    let mut batch = Batch::new();
    while batch.len() < LOAD_BATCH_PAIRS
        && batch.writes.memory() < LOAD_BATCH_BYTES
        && let Some((key, value)) = pairs.next()
    {
        batch.insert(key, value);
    }
    batch
}

/// A transaction's body that, like any plain removal, goes on when the disk is full.
pub(crate) fn removing(range: Cursor) -> impl FnOnce(&mut Transaction) -> Result<u64, Error> {
    move |tx| {
        tx.danger_skip_write_check();
        tx.remove_all(range)
    }
}

impl Store {
    /// Sets `key` to `value`, and returns once that is sealed.
    ///
    /// **Each call waits for a renewal, which launches a VM.** That takes a millisecond or two on
    /// KVM, and is expected to take tens of milliseconds on SEV-SNP, so a loop of inserts is slow.
    /// Writes share a renewal when they come in one [`Batch`], from [`load`](Self::load), or from
    /// many threads or futures at once:
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// let mut batch = kvsev::Batch::new();
    /// for n in 0..1000 {
    ///     batch.insert(format!("key {n}"), "value");
    /// }
    /// store.commit(batch)?;
    /// assert_eq!(store.stats().renewals, 1);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.commit(Batch::of(key.as_ref(), Some(value.as_ref())))
    }

    /// Removes `key`, if it is present. It costs what [`insert`](Self::insert) does.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        self.commit(Batch::of(key.as_ref(), None))
    }

    /// Removes the pairs whose keys lie in `range`, all or none, and returns how many there were once
    /// that is sealed. Other writers wait while it lists them.
    pub fn remove_range(&self, range: impl KeyRange) -> Result<u64, Error> {
        self.transaction(removing(Cursor::range(&range)))
    }

    /// The same for the keys that begin with `prefix`.
    pub fn remove_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<u64, Error> {
        self.transaction(removing(Cursor::prefixed(prefix.as_ref())))
    }

    /// Applies all of `batch` or none of it, with one renewal.
    ///
    /// A write that changes nothing is confirmed, but renews nothing, so the epoch stays. Blocking writes wait while
    /// 64 MiB are queued. A commit of many small writes takes far more memory than their bytes, so use
    /// [`load`](Self::load) for bulk data.
    pub fn commit(&self, batch: Batch) -> Result<(), Error> {
        self.finish(self.submit(batch, Caller::Blocks)?)
    }

    /// Removes every pair, and returns once that is sealed.
    ///
    /// It reads none of them, so it also resets a damaged store. The store keeps its id, and its
    /// epochs go on.
    pub fn clear(&self) -> Result<(), Error> {
        let mut batch = Batch::new();
        batch.clear();
        self.run(Work::Batch(batch, false)).map(drop)
    }

    /// Inserts any number of pairs, in batches, and returns how many there were once all are sealed.
    ///
    /// It is not atomic: after an error, the store holds some first part of the pairs.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// let pairs = (0..1000u32).map(|n| (n.to_be_bytes(), "value"));
    /// assert_eq!(store.load(pairs)?, 1000);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn load<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<u64, Error> {
        let mut pairs = pairs.into_iter().fuse();
        let (mut count, mut sealing) = (0, None);
        loop {
            // The next batch is built while the last is sealed, but not queued until that has worked.
            let batch = load_batch(&mut pairs);
            self.finish(sealing.take())?;
            batch.writes.check()?;
            if batch.is_empty() {
                return Ok(count);
            }
            count += batch.len() as u64;
            let work = Work::Batch(batch, false);
            sealing = Some(self.queue().submit(work, Caller::Blocks)?);
        }
    }

    /// Sets `key` to `new` if its value is `expected`. On either side, `None` means absent.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// assert!(store.compare_and_swap("lock", None, Some(b"mine"))?.is_ok());
    /// let mismatch = store.compare_and_swap("lock", None, Some(b"yours"))?.unwrap_err();
    /// assert_eq!(mismatch.current.unwrap(), b"mine");
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Result<(), Mismatch>, Error> {
        let swap = Batch::swap(key.as_ref(), expected, new);
        self.run(Work::Batch(swap, false)).map(swap_result)
    }

    /// Runs `body` as one serializable transaction, and returns its result once it is sealed.
    ///
    /// `body` runs once, and sees every write that was queued before it. If it returns an error or
    /// panics, its writes are dropped. Transactions that wait together share one renewal.
    ///
    /// What `body` returns comes back only if the disk and the witness have just taken what a write
    /// would need, even if it wrote nothing. So filling either does not keep its other branches working.
    /// Each transaction needs the disk to take 16 KiB, however little it writes. One that writes nothing or aborts
    /// still costs a sync, a swap at the witness, a successor VM and a fresh confirmation, though its epoch stays.
    /// So to read, use a [`view`](Self::view). The host sees whether a transaction wrote, and can fail only the
    /// branch that does. Against a host, record the attempt in every branch.
    ///
    /// Other writers wait while `body` runs, so keep it short. It reads and writes through its argument:
    /// a call on this store is [refused](crate::BadInput::InsideTransaction). Other threads are not its
    /// part: their reads miss queued writes, and waiting for their writes never ends. What it reads may
    /// not be sealed yet, so act on that only after this call has returned: if a write that it read fails, so does
    /// the transaction. It may read a view that was taken before.
    ///
    /// What `body` captures and returns is trusted like your own variables. Its writes are bound from when it returns.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.insert("draft", "text")?;
    /// store.transaction(|tx| {
    ///     if let Some(text) = tx.get("draft")? {
    ///         tx.remove("draft");
    ///         tx.insert("published", text);
    ///     }
    ///     Ok::<_, kvsev::Error>(())
    /// })?;
    /// # assert_eq!(store.get("published")?.unwrap(), b"text");
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn transaction<T, E: From<Error>>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.queue().transact(body)
    }

    /// Waits until every write queued so far is sealed or has failed.
    ///
    /// Under [`Acknowledge::Queued`], success means that no acknowledged write has failed. Other
    /// writes report to their own callers.
    pub fn flush(&self) -> Result<(), Error> {
        self.queue().wait_for(self.queue().last_job())
    }

    /// Lets the store go on after [`Error::QueuedWriteFailed`], without the writes that failed.
    ///
    /// Any thread's writes since the last successful [`flush`](Self::flush) may be missing from
    /// then on, although they were acknowledged.
    pub fn danger_forget_failed_writes(&self) -> Result<(), Error> {
        match self.flush() {
            Err(Error::QueuedWriteFailed(_)) => self.queue().forget_early_failures(),
            flushed => flushed?,
        }
        Ok(())
    }

    pub(super) fn acknowledges_early(&self) -> bool {
        self.0.conduct.acknowledge == Acknowledge::Queued
    }

    /// Queues a batch. There is no ticket if it is acknowledged already.
    pub(super) fn submit(&self, batch: Batch, caller: Caller) -> Result<Option<Ticket>, Error> {
        let early = self.acknowledges_early();
        let ticket = self.queue().submit(Work::Batch(batch, early), caller)?;
        Ok((!early).then_some(ticket))
    }

    fn finish(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        ticket.map_or(Ok(()), |ticket| ticket.wait().map(drop))
    }
}
