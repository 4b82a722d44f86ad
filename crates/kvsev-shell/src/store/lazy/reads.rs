//! The asynchronous handle's reads.

use kvsev_receipt::Receipt;
use kvsev_tree::{Proof, RangeProof};

use super::{AsyncRange, AsyncStore};
use crate::error::{Error, check_key};
use crate::head::Head;
use crate::scan::{Bounds, KeyRange, ends, scans};
use crate::store::AsyncWatch;
use crate::store::futures::owned;

impl AsyncStore {
    /// The value of `key`. `None` is a proved absence.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.0.get_async(key).await
    }

    /// The values of `keys`, in order, from one version.
    pub async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.0.get_many_async(keys).await
    }

    /// Whether `key` is present. A long value is neither copied nor hashed.
    pub async fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        let key = check_key(key.as_ref()).map(|()| [key.as_ref().to_vec()]);
        let found = (self.0).read_async(key, |it, under, [key]| {
            Ok(it.pairs.now(&under).get(key, true)?)
        });
        Ok(found.await?.is_some())
    }

    /// The number of pairs.
    pub async fn len(&self) -> Result<u64, Error> {
        (self
            .0
            .read_any_async(|it, under| Ok(it.pairs.now(&under).len()?)))
        .await
    }

    /// Whether there is no pair.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    scans!(AsyncRange);
    ends!(async);

    /// See [`Store::watch`](crate::Store::watch).
    pub async fn watch(&self, prefix: impl AsRef<[u8]>) -> Result<AsyncWatch, Error> {
        let watch = self.0.transaction_async(self.0.subscriber(prefix.as_ref()));
        watch.await.map(AsyncWatch::from)
    }

    /// The current head, confirmed by the Auth VM.
    pub async fn head(&self) -> Result<Head, Error> {
        (self
            .0
            .read_any_async(|it, under| self.0.show_head(it, &under)))
        .await
    }

    /// See [`Store::prove`](crate::Store::prove).
    pub async fn prove(&self, key: impl AsRef<[u8]>) -> Result<(Head, Proof), Error> {
        let key = check_key(key.as_ref()).map(|()| [key.as_ref().to_vec()]);
        (self
            .0
            .read_async(key, |it, under, [key]| it.prove(&under, key)))
        .await
    }

    /// See [`Store::prove_many`](crate::Store::prove_many).
    pub async fn prove_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<(Head, Vec<Proof>), Error> {
        (self
            .0
            .read_async(owned(keys), |it, under, keys| it.prove_many(&under, keys)))
        .await
    }

    /// See [`Store::prove_range`](crate::Store::prove_range).
    pub async fn prove_range(&self, range: impl KeyRange) -> Result<(Head, RangeProof), Error> {
        let bounds = Bounds::of(&range)?;
        (self
            .0
            .read_any_async(|it, under| it.prove_range(&under, bounds.get())))
        .await
    }

    /// See [`Store::receipt`](crate::Store::receipt).
    pub async fn receipt(&self, key: impl AsRef<[u8]>, nonce: [u8; 32]) -> Result<Receipt, Error> {
        self.0.receipt_async(key, nonce).await
    }

    /// See [`Store::receipt_since`](crate::Store::receipt_since).
    pub async fn receipt_since(
        &self,
        key: impl AsRef<[u8]>,
        nonce: [u8; 32],
        epoch: u64,
    ) -> Result<Receipt, Error> {
        self.0.receipt_since_async(key, nonce, epoch).await
    }
}
