//! Writes that were acknowledged before their seal, under `--acknowledge queued`.
//!
//! A command on such a key takes its turn in the store's queue, and so sees the write. If the write
//! fails, the key answers with an error until it is set again, and never with its old value.
//!
//! The store's own [`Queued`](kvsev::Acknowledge::Queued) will not do. It fails every call once one
//! write is lost, and names no key. A single `set` of a damaged item would then stop the server.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::item::{Cutoff, Key};

#[derive(Default)]
pub(super) struct EarlyWrites(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last early write to each key, while it is unsealed and after it is lost.
    latest: HashMap<Key, Fate>,
    /// After a loss nothing is promised until a write is sealed, which bounds `latest`.
    failing: bool,
}

/// Whether a write was sealed, once that is known.
#[derive(Clone)]
pub(super) struct Fate(watch::Receiver<Option<bool>>);

impl Fate {
    pub(super) async fn is_lost(&mut self) -> bool {
        let sealed = self.0.wait_for(Option::is_some).await;
        !sealed.is_ok_and(|sealed| *sealed == Some(true))
    }

    fn is_settled(&self) -> bool {
        self.0.borrow().is_some()
    }
}

pub(super) struct Promise {
    key: Key,
    sealed: watch::Sender<Option<bool>>,
}

impl EarlyWrites {
    pub(super) fn fate(&self, key: &Key) -> Option<Fate> {
        self.0.lock().latest.get(key).cloned()
    }

    /// Leave to acknowledge a write that has just been queued.
    pub(super) fn promise(&self, key: &Key) -> Option<Promise> {
        let mut state = self.0.lock();
        (!state.failing).then(|| {
            let (key, (sealed, fate)) = (key.clone(), watch::channel(None));
            state.latest.insert(key.clone(), Fate(fate));
            Promise { key, sealed }
        })
    }

    pub(super) fn settle(&self, promise: Promise, sealed: bool) {
        let mut state = self.0.lock();
        promise.sealed.send_replace(Some(sealed));
        state.failing |= !sealed;
        let is_this = |fate: &Fate| fate.0.same_channel(&promise.sealed.subscribe());
        if sealed && state.latest.get(&promise.key).is_some_and(is_this) {
            state.latest.remove(&promise.key);
        }
    }

    /// Notes a `set` that waited for its seal, or under the cut-off's key a flush.
    pub(super) fn overwritten(&self, key: &Key) {
        if key[..] == *Cutoff::KEY {
            return self.forget_losses();
        }
        let mut state = self.0.lock();
        state.failing = false;
        if state.latest.get(key).is_some_and(Fate::is_settled) {
            state.latest.remove(key);
        }
    }

    pub(super) fn forget_losses(&self) {
        let mut state = self.0.lock();
        state.failing = false;
        state.latest.retain(|_, fate| !fate.is_settled());
    }
}
