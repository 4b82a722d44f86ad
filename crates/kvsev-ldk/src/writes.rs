//! Writes and removals. Each is queued by its call, so the order of the polls does not matter.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use kvsev::{Store, Transaction};
use lightning::io;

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
    // Success tells LDK no secret, and removals must go on when the disk is full.
    tx.danger_skip_write_check();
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
    let Some(place) = tx.get(entry.index_key())? else {
        return Ok(true);
    };
    let Some(place) = Place::decode(&place) else {
        return Ok(false);
    };
    tx.remove(entry.namespace.order_key(place));
    tx.remove(entry.index_key());
    tx.remove(entry.value_key());
    Ok(true)
}

/// A write, or with `None` a removal. A transaction waits for its seal even under `Acknowledge::Queued`.
///
/// A `lazy` one does not wait, but it tells of a failure that is known already.
pub(crate) fn queue(
    store: &Store,
    entry: &Entry,
    value: Option<&[u8]>,
    lazy: bool,
) -> impl Future<Output = io::Result<()>> + use<> {
    let mut queued = store.bound_transaction_async(request(entry, value), apply);
    poll_fn(move |context| match Pin::new(&mut queued).poll(context) {
        Poll::Pending if lazy => Poll::Ready(Ok(())),
        poll => poll.map(|output| match output.map_err(from_store)?.is_empty() {
            true => Ok(()),
            false => Err(Error::ForeignPair.into()),
        }),
    })
}
