//! The store's calls as futures, which work on any executor.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Store;
use super::writes::{Mismatch, swap_result};
use crate::batch::Batch;
use crate::builder::Acknowledge;
use crate::error::{Damage, Error, check_key};
use crate::write::{Admission, Queue, Transaction, Work, transact_async};

/// A call to a [`Store`] that is under way. It needs no particular runtime, and borrows nothing.
///
/// A write is queued when its future is made, so writes keep the order of their calls, and dropping
/// the future does not cancel the write. A read begins when its future is first polled.
#[must_use = "only the future tells whether the call worked"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = T> + Send>>);

impl<T> Pending<T> {
    pub(crate) fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

type Values = Vec<Option<Vec<u8>>>;

/// Asynchronous writes cannot be made to wait. While 1 GiB of writes is queued, more are refused
/// with [`Cause::QueueFull`](crate::Cause::QueueFull).
impl Store {
    /// [`get`](Self::get) as a future. Reads that wait together share one confirmation.
    pub fn get_async(&self, key: impl AsRef<[u8]>) -> Pending<Result<Option<Vec<u8>>, Error>> {
        let values = self.get_many_async(&[key]);
        Pending::new(async { values.await?.pop().ok_or_else(Damage::while_waiting) })
    }

    /// [`get_many`](Self::get_many) as a future.
    pub fn get_many_async(&self, keys: &[impl AsRef<[u8]>]) -> Pending<Result<Values, Error>> {
        let own = |key: &[u8]| check_key(key).map(|()| key.to_vec());
        let keys: Result<Vec<_>, _> = keys.iter().map(|key| own(key.as_ref())).collect();
        let store = self.clone();
        Pending::new(async move {
            let (keys, shared) = (keys?, store.shared());
            if store.0.acknowledge == Acknowledge::Queued {
                let borrowed: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
                store.until_earlier_writes(Some(&borrowed)).await?;
            }
            store.0.read_worker.read(shared, keys).await
        })
    }

    /// Waits until every acknowledged write to `keys`, or with `None` to any key, is sealed.
    pub(super) async fn until_earlier_writes(&self, keys: Option<&[&[u8]]>) -> Result<(), Error> {
        if self.0.acknowledge == Acknowledge::Queued {
            let queue = &self.shared().queue;
            Queue::until(queue.early_writes(keys)?).await;
            queue.check_no_early_failure()?;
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
        let ticket = self.submit(batch, false);
        let settled = ticket.map(|ticket| ticket.map(|ticket| ticket.settled(self.shared())));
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
        let swap = Work::Batch(Batch::swap(key.as_ref(), expected, new));
        let ticket = self.shared().queue.submit(swap, Admission::ASYNC);
        let settled = ticket.map(|ticket| ticket.settled(self.shared()));
        Pending::new(async { settled?.await.map(swap_result) })
    }

    /// [`transaction`](Self::transaction) as a future. `body` runs on the store's own thread.
    pub fn transaction_async<T, E>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> Pending<Result<T, E>>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        Pending::new(transact_async(self.shared(), Vec::new(), |tx, _| body(tx)))
    }

    /// A [`transaction_async`](Self::transaction_async) whose input and result are bytes that the store guards.
    pub fn bound_transaction_async(
        &self,
        input: Vec<u8>,
        body: impl FnOnce(&mut Transaction, &[u8]) -> Result<Vec<u8>, Error> + Send + 'static,
    ) -> Pending<Result<Vec<u8>, Error>> {
        let digest = |bytes: &[u8]| <sha2::Sha256 as sha2::Digest>::digest(bytes);
        let bound = move |tx: &mut Transaction, input: &[u8]| {
            body(tx, input).map(|output| (digest(&output), output))
        };
        let returned = transact_async(self.shared(), input, bound);
        Pending::new(async move {
            let (expected, output) = returned.await?;
            (digest(&output) == expected)
                .then_some(output)
                .ok_or_else(Damage::while_waiting)
        })
    }

    /// [`flush`](Self::flush) as a future.
    pub fn flush_async(&self) -> Pending<Result<(), Error>> {
        let shared = self.shared().clone();
        let last_job = shared.queue.last_job();
        Pending::new(async move {
            Queue::until(last_job).await;
            shared.queue.check_no_early_failure()
        })
    }
}
