//! Sees to it that a store with items has a cut-off record.
//!
//! That record marks the store as a server's. Were it absent, the first item would prove so, and
//! damage to that item would stop every hit. A flush cannot put it back, since a full disk refuses
//! whatever writes. So the next item brings it along.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kvsev::{Store, Transaction};
use zerocopy::IntoBytes;

use super::failure::Fault;
use crate::item::Cutoff;

#[derive(Default)]
pub(super) struct Mark {
    flushes: AtomicU64,
    /// The record was seen, and sealed, before the flush with this number. They count from 1.
    until: AtomicU64,
}

impl Mark {
    pub(super) fn cleared(&self) {
        self.flushes.fetch_add(1, Relaxed);
    }

    pub(super) fn is_known(&self) -> bool {
        self.flushes.load(Relaxed) < self.until.load(Relaxed)
    }

    /// For a job that is about to store an item. A record that is damaged is not absent.
    pub(super) fn ensure(&self, tx: &mut Transaction) -> Result<(), Fault> {
        match tx.try_get(Cutoff::KEY).map_err(Fault::from) {
            Ok(None) => tx.insert(Cutoff::KEY, Cutoff::default().as_bytes()),
            Err(fault) if !fault.is_damage() => return Err(fault),
            _ => {}
        }
        Ok(())
    }

    /// Spares later jobs the look, if the record is there.
    pub(super) async fn confirm(self: &Arc<Self>, store: &Store) {
        if self.is_known() {
            return;
        }
        let mark = Arc::clone(self);
        let look = move |tx: &mut Transaction| -> Result<_, kvsev::Error> {
            Ok(tx.get(Cutoff::KEY)?.map(|_| mark.flushes.load(Relaxed) + 1))
        };
        if let Ok(Some(until)) = store.transaction_async(super::unchecked(look)).await {
            self.until.store(until, Relaxed);
        }
    }
}
