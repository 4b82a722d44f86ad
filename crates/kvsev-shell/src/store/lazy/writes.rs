//! The asynchronous handle's writes.

use super::AsyncStore;
use crate::batch::Batch;
use crate::error::Error;
use crate::scan::{Cursor, KeyRange};
use crate::store::Mismatch;
use crate::store::writes::{load_batch, removing};
use crate::write::{Transaction, Work};

impl AsyncStore {
    /// Sets `key` to `value`. Writes that wait together share one renewal.
    pub async fn insert(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        self.0.insert_async(key, value).await
    }

    /// Removes `key`, if it is present.
    pub async fn remove(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        self.0.remove_async(key).await
    }

    /// See [`Store::remove_range`](crate::Store::remove_range).
    pub async fn remove_range(&self, range: impl KeyRange) -> Result<u64, Error> {
        self.transaction(removing(Cursor::range(&range))).await
    }

    /// See [`Store::remove_prefix`](crate::Store::remove_prefix).
    pub async fn remove_prefix(&self, prefix: impl AsRef<[u8]>) -> Result<u64, Error> {
        (self.transaction(removing(Cursor::prefixed(prefix.as_ref())))).await
    }

    /// Applies all of `batch` or none of it.
    pub async fn commit(&self, batch: Batch) -> Result<(), Error> {
        self.0.commit_async(batch).await
    }

    /// See [`Store::clear`](crate::Store::clear).
    pub async fn clear(&self) -> Result<(), Error> {
        let mut batch = Batch::new();
        batch.clear();
        self.seal(batch).await
    }

    /// A [`commit`](Self::commit) that is never acknowledged early.
    pub(crate) async fn seal(&self, batch: Batch) -> Result<(), Error> {
        self.0.run_async(Work::Batch(batch, false)).await
    }

    /// See [`Store::load`](crate::Store::load).
    pub async fn load<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<u64, Error> {
        let (mut pairs, mut count) = (pairs.into_iter().fuse(), 0);
        loop {
            let batch = load_batch(&mut pairs);
            batch.writes.check()?;
            if batch.is_empty() {
                return Ok(count);
            }
            count += batch.len() as u64;
            self.seal(batch).await?;
        }
    }

    /// See [`Store::compare_and_swap`](crate::Store::compare_and_swap).
    pub async fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        expected: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Result<(), Mismatch>, Error> {
        self.0.compare_and_swap_async(key, expected, new).await
    }

    /// See [`Store::transaction`](crate::Store::transaction). `body` runs on the store's own thread, and what it captures and
    /// returns is trusted as your own variables are.
    pub async fn transaction<T, E>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        self.0.transaction_async(body).await
    }

    /// See [`Store::flush`](crate::Store::flush).
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.flush_async().await
    }
}
