//! The store's calls as futures that borrow nothing, and whose writes are queued at once.

use kvsev_core::read::{Confirmed, Keys};

use super::Store;
use super::writes::{Mismatch, swap_result};
use crate::batch::Batch;
use crate::error::{BadInput, Error, check_key};
use crate::pending::Pending;
use crate::version::Version;
use crate::write::{Caller, Ticket, Transaction, Work};

type Values = Vec<Option<Vec<u8>>>;

pub(super) fn owned(keys: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>, BadInput> {
    let own = |key: &[u8]| check_key(key).map(|()| key.to_vec());
    keys.iter().map(|key| own(key.as_ref())).collect()
}

/// **These writes are queued by the call, and not by the first poll.** [`AsyncStore`](crate::AsyncStore) has the
/// futures that do nothing until polled. Use these where writes must keep the order of their calls.
///
/// Asynchronous writes cannot be made to wait. While 1 GiB of writes is queued, more are refused
/// with [`Cause::QueueFull`](crate::Cause::QueueFull).
impl Store {
    /// [`get`](Self::get) as a future. Under a [lease](crate::Protection::has_leases) it is ready at
    /// its first poll. Otherwise the reads that wait together share one confirmation.
    pub fn get_async(&self, key: impl AsRef<[u8]>) -> Pending<Result<Option<Vec<u8>>, Error>> {
        let key = check_key(key.as_ref()).map(|()| [key.as_ref().to_vec()]);
        Pending::new(self.read_async(key, |it, under, [key]| Ok(it.pairs.get(&under, key)?)))
    }

    /// [`get_many`](Self::get_many) as a future.
    pub fn get_many_async(&self, keys: &[impl AsRef<[u8]>]) -> Pending<Result<Values, Error>> {
        Pending::new(self.read_async(owned(keys), |it, under, keys| {
            let keys = Vec::from_iter(keys.iter().map(Vec::as_slice));
            Ok(it.pairs.get_many(&under, &keys)?)
        }))
    }

    /// A confirmed read of `keys`, which are bound from this call on.
    pub(crate) fn read_async<K, T, F>(
        &self,
        keys: Result<K, BadInput>,
        look: F,
    ) -> impl Future<Output = Result<T, Error>> + use<K, T, F>
    where
        K: AsRef<[Vec<u8>]> + Clone,
        F: FnOnce(&Version, Confirmed, &K) -> Result<T, Error>,
    {
        let (store, keys) = (self.clone(), keys.map(Keys::new));
        async move {
            let keys = keys?;
            store.queue().refuse_inside()?;
            if store.acknowledges_early() {
                let intact = store.0.alarm.watch(keys.checked().map_err(Error::from))?;
                store.until_earlier_writes(Some(intact.as_ref())).await?;
            }
            let found = store.reader().read_async(&keys, look).await;
            let first = || keys.checked().ok()?.as_ref().first();
            (store.0.alarm).watch(found.map_err(|error| error.or_at(first())))
        }
    }

    /// A confirmed read of any keys.
    pub(super) async fn read_any_async<T>(
        &self,
        look: impl FnOnce(&Version, Confirmed) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.until_earlier_writes(None).await?;
        (self.read_async(Ok([]), |it, under, []| look(it, under))).await
    }

    /// Queues a job and awaits its round.
    pub(super) async fn run_async(&self, work: Work) -> Result<(), Error> {
        let ticket = self.queue().submit(work, Caller::Polls)?;
        ticket.settled().await.map(drop)
    }

    /// Waits until every acknowledged write to `keys`, or with `None` to any key, is sealed.
    pub(crate) async fn until_earlier_writes(&self, keys: Option<&[Vec<u8>]>) -> Result<(), Error> {
        self.queue().refuse_inside()?;
        if self.acknowledges_early() {
            let keys = keys.map(|keys| Vec::from_iter(keys.iter().map(Vec::as_slice)));
            let round = self.queue().early_writes(keys.as_deref())?;
            self.queue().until(round).await?;
        }
        Ok(())
    }

    /// [`insert`](Self::insert) as a future.
    pub fn insert_async(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Pending<Result<(), Error>> {
        self.commit_async(Batch::of(key.as_ref(), Some(value.as_ref())))
    }

    /// [`remove`](Self::remove) as a future.
    pub fn remove_async(&self, key: impl AsRef<[u8]>) -> Pending<Result<(), Error>> {
        self.commit_async(Batch::of(key.as_ref(), None))
    }

    /// [`commit`](Self::commit) as a future.
    pub fn commit_async(&self, batch: Batch) -> Pending<Result<(), Error>> {
        let settled = (self.submit(batch, Caller::Polls)).map(|it| it.map(Ticket::settled));
        Pending::new(async {
            match settled? {
                Some(settled) => settled.await.map(drop),
                None => Ok(()),
            }
        })
    }

    /// [`compare_and_swap`](Self::compare_and_swap) as a future.
    pub fn compare_and_swap_async(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Pending<Result<Result<(), Mismatch>, Error>> {
        let swap = Work::Batch(Batch::swap(key.as_ref(), expected, new), false);
        let settled = (self.queue().submit(swap, Caller::Polls)).map(Ticket::settled);
        Pending::new(async { settled?.await.map(swap_result) })
    }

    /// [`transaction`](Self::transaction) as a future. `body` runs on the store's own thread.
    ///
    /// **What `body` captures and returns is trusted as the caller's own variables are**, although it
    /// waits on the heap: the store has no bytes to bind. Its writes are bound from when it returns.
    /// [`bound_transaction_async`](Self::bound_transaction_async) guards an input and a result too.
    pub fn transaction_async<T, E>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> Pending<Result<T, E>>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let returned = self.queue().transact_async(Vec::new(), |tx, _| body(tx));
        Pending::new(async { Ok(returned.await?.0) })
    }

    /// A [`transaction_async`](Self::transaction_async) whose input and result are bytes that the store guards.
    ///
    /// If either changes while it waits, the call fails with [`Error::Damaged`], and `body` never sees
    /// a changed input. It should capture only what cannot make its answer wrong.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// # store.insert("job/1", "print")?;
    /// let taken = store.bound_transaction_async(b"job/1".to_vec(), |tx, key| {
    ///     let job = tx.get(key)?.unwrap_or_default();
    ///     tx.remove(key);
    ///     Ok(job)
    /// });
    /// assert_eq!(pollster::block_on(taken)?, b"print");
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn bound_transaction_async(
        &self,
        input: Vec<u8>,
        body: impl FnOnce(&mut Transaction, &[u8]) -> Result<Vec<u8>, Error> + Send + 'static,
    ) -> Pending<Result<Vec<u8>, Error>> {
        let returned = self.queue().transact_async(input, |tx, input| {
            body(tx, input).map(|output| tx.output = output)
        });
        Pending::new(async { Ok(returned.await?.1) })
    }

    /// [`flush`](Self::flush) as a future.
    pub fn flush_async(&self) -> Pending<Result<(), Error>> {
        let (queue, last_job) = (self.queue().clone(), self.queue().last_job());
        Pending::new(async move {
            queue.refuse_inside()?;
            queue.until(last_job).await
        })
    }
}
