//! Writes and removals. Each is queued by its call, so the order of the polls does not matter.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use kvsev::{Batch, Cause, Pending, Store, Transaction};
use lightning::io;
use parking_lot::Mutex;

use crate::error::{Error, from_store};
use crate::layout::{Entry, Place};

/// A transaction's output if it met a pair that it cannot decode. Otherwise that is empty.
const FOREIGN: &[u8] = b"foreign";

/// An entry's index key, and for a write a newline and the value.
///
/// The store binds a transaction's input while it waits, but not what a closure captures.
fn request(entry: &Entry, value: Option<&[u8]>) -> Vec<u8> {
    let key = entry.index_key().into_bytes();
    match value {
        Some(value) => [&key, &b"\n"[..], value].concat(),
        None => key,
    }
}

fn apply(tx: &mut Transaction, request: &[u8]) -> Result<Vec<u8>, kvsev::Error> {
    let mut parts = request.splitn(2, |&byte| byte == b'\n');
    let done = match (parts.next().and_then(Entry::from_index_key), parts.next()) {
        (Some(entry), Some(value)) => insert(tx, &entry, value)?,
        (Some(entry), None) => remove(tx, &entry)?,
        (None, _) => false,
    };
    Ok(if done { Vec::new() } else { FOREIGN.to_vec() })
}

fn insert(tx: &mut Transaction, entry: &Entry, value: &[u8]) -> Result<bool, kvsev::Error> {
    let namespace = &entry.namespace;
    if tx.get(entry.index_key())?.is_none() {
        let place = match tx.get(namespace.sequence_key())? {
            Some(last) => Place::decode(&last).and_then(Place::next),
            None => Some(Place::FIRST),
        };
        let Some(place) = place else {
            return Ok(false);
        };
        tx.insert(namespace.sequence_key(), place.encode());
        tx.insert(namespace.order_key(place), &entry.key);
        tx.insert(entry.index_key(), place.encode());
    }
    tx.insert(entry.value_key(), value);
    Ok(true)
}

fn remove(tx: &mut Transaction, entry: &Entry) -> Result<bool, kvsev::Error> {
    let keys = stored_keys(entry, tx.get(entry.index_key())?);
    keys.iter().flatten().for_each(|key| tx.remove(key));
    Ok(keys.is_ok())
}

/// All that an entry has in the store, given its value in the index.
fn stored_keys(entry: &Entry, place: Option<Vec<u8>>) -> Result<Vec<String>, Error> {
    let Some(place) = place else {
        return Ok(Vec::new());
    };
    let place = Place::decode(&place).ok_or(Error::ForeignPair)?;
    let order_key = entry.namespace.order_key(place);
    Ok(vec![order_key, entry.index_key(), entry.value_key()])
}

type Queued = Pending<Result<Vec<u8>, kvsev::Error>>;

fn conclude(outcome: Result<Vec<u8>, kvsev::Error>) -> io::Result<()> {
    match outcome.map_err(from_store)?.is_empty() {
        true => Ok(()),
        false => Err(Error::ForeignPair.into()),
    }
}

/// It uses transactions, which wait for their seal even under `Acknowledge::Queued`.
#[derive(Clone, Debug)]
pub(crate) struct Writer {
    store: Store,
    /// How many writes have been queued. It is locked while anything is being queued.
    writes: Arc<Mutex<u64>>,
}

impl Writer {
    pub(crate) fn new(store: Store) -> Self {
        let writes = Arc::default();
        Self { store, writes }
    }

    /// Also returns the count of writes up to this request.
    fn queue(&self, entry: &Entry, value: Option<&[u8]>) -> (Queued, u64) {
        let request = request(entry, value);
        let mut writes = self.writes.lock();
        *writes += u64::from(value.is_some());
        (self.store.bound_transaction_async(request, apply), *writes)
    }

    pub(crate) fn write(
        &self,
        entry: &Entry,
        value: &[u8],
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let (queued, _) = self.queue(entry, Some(value));
        async { conclude(queued.await) }
    }

    pub(crate) fn remove(
        &self,
        entry: Entry,
        lazy: bool,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let (writer, (mut queued, writes)) = (self.clone(), self.queue(&entry, None));
        async move {
            // A lazy removal does not wait, but it tells of a failure that is known already.
            let outcome = poll_fn(|context| match Pin::new(&mut queued).poll(context) {
                Poll::Pending if lazy => Poll::Ready(Ok(Vec::new())),
                poll => poll,
            });
            match outcome.await {
                Err(refusal @ kvsev::Error::NotApplied(Cause::Disk(_))) => {
                    writer.remove_by_batch(&entry, writes, refusal).await
                }
                outcome => conclude(outcome),
            }
        }
    }

    /// A full disk refuses a transaction, and still takes a batch of removals.
    async fn remove_by_batch(
        &self,
        entry: &Entry,
        writes_before: u64,
        refusal: kvsev::Error,
    ) -> io::Result<()> {
        let place = self.store.get_async(entry.index_key()).await;
        let mut batch = Batch::new();
        for key in stored_keys(entry, place.map_err(from_store)?)? {
            batch.remove(key);
        }
        // The batch has lost the removal's turn, and must not undo a later write.
        let committed = match self.writes.lock() {
            writes if *writes == writes_before => self.store.commit_async(batch),
            _ => return Err(from_store(refusal)),
        };
        committed.await.map_err(from_store)?;
        self.store.flush_async().await.map_err(from_store)
    }
}
