//! Frees the space that records no longer name.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use kvsev::{Store, Transaction};
use kvsev_tiering::Locator;

use super::Tier;
use super::compaction::Compactor;
use crate::cache::fault::Fault;
use crate::item::{Item, Key};

/// No transaction looks at more, so that clients' writes never wait long behind one.
const MOST_SUSPECTS: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Tier {
    /// Runs for as long as it is polled. Nothing else frees a value that a record has named.
    pub(in crate::cache) async fn reclaim(self: Arc<Self>, store: Store) {
        // A compaction may have been cut short after its last move.
        if self.usage().len / 2 > self.usage().used {
            self.give_back().await;
        }
        let mut compactor = Compactor::new();
        loop {
            // They take turns, so a long compaction keeps no space from being freed.
            if !(self.clear_suspects(&store).await && compactor.step(&self, &store).await) {
                // Nothing announces the end of a backup, or of the compactor's rest.
                let _ = tokio::time::timeout(RETRY_AFTER, self.has_work.notified()).await;
            }
        }
    }

    /// Whether the store has answered for all of them.
    async fn clear_suspects(self: &Arc<Self>, store: &Store) -> bool {
        let doomed = self.holdings.lock().doomed;
        let (suspects, is_flushed) = self.take_suspects();
        let (mut chunks, mut is_answered) = (suspects.chunks(MOST_SUSPECTS), true);
        while let Some(keys) = chunks.next() {
            let (tier, asked) = (Arc::clone(self), keys.to_vec());
            match store
                .transaction_async(crate::cache::unchecked(move |tx| tier.unnamed(tx, asked)))
                .await
            {
                Ok(unnamed) => self.free(unnamed),
                Err(_) => {
                    let left = keys.iter().chain(chunks.by_ref().flatten());
                    left.for_each(|key| self.changed(key, 0));
                    self.holdings.lock().is_flushed |= is_flushed;
                    is_answered = false;
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
        if is_answered {
            let left = &mut self.holdings.lock().doomed;
            *left = left.saturating_sub(doomed);
        }
        if is_flushed {
            self.give_back().await;
        }
        is_answered
    }

    pub(super) async fn give_back(&self) {
        let file = Arc::clone(&self.file);
        if let Err(error) = self.errands.run(move || file.give_back()).await {
            tracing::warn!("cannot shorten the tier: {error}");
        }
    }

    fn take_suspects(&self) -> (Vec<Key>, bool) {
        let mut holdings = self.holdings.lock();
        let (suspects, is_flushed) = (take(&mut holdings.suspects), take(&mut holdings.is_flushed));
        drop(holdings);
        (Vec::from_iter(suspects), is_flushed)
    }

    /// The jobs of all held values have run before this one, so no later record names these.
    fn unnamed(&self, tx: &mut Transaction, keys: Vec<Key>) -> Result<Vec<(Key, Locator)>, Fault> {
        let mut unnamed = Vec::new();
        for key in keys {
            let named = match tx.try_get(&key).map_err(Fault::from) {
                Ok(record) => record.as_deref().and_then(Item::locator_in),
                // Its values keep their space until a flush.
                Err(fault) if fault.is_damage() => continue,
                Err(fault) => return Err(fault),
            };
            let holdings = self.holdings.lock();
            let held = holdings.values.get(&key).into_iter().flatten();
            let others = held.filter(|&locator| Some(locator) != named.as_ref());
            unnamed.extend(others.map(|locator| (key.clone(), locator.clone())));
        }
        Ok(unnamed)
    }

    fn free(&self, unnamed: Vec<(Key, Locator)>) {
        for (key, locator) in unnamed {
            let values = &mut self.holdings.lock().values;
            if let Some(held) = values.get_mut(&key) {
                held.retain(|other| *other != locator);
                held.shrink_to_fit();
                if held.is_empty() {
                    values.remove(&key);
                }
            }
            self.file.free(&locator);
        }
    }
}
