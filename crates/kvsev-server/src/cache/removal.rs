//! Removes items that hints have picked. That is done in jobs of their own, so that damage to an old
//! item never fails a client's write.

use std::sync::Arc;

use kvsev::Transaction;
use kvsev_shell::{Hints, Looking, TransactionInsides};
use parking_lot::Mutex;

use super::fault::Fault;
use super::ledger::cost_of;
use super::recency::{Moment, Reads};
use super::{Cache, unchecked};
use crate::clock::{LONG_AGO, Time};
use crate::item::{Cutoff, Item, Key};
use crate::stats::Counter;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Eviction,
    /// Only an item whose proved record says that it is dead may go.
    Death,
}

/// What the hints say of an item.
#[derive(Clone)]
pub(super) struct Victim {
    pub(super) slot: u32,
    pub(super) key: Key,
    /// It is 0 for a dead one.
    pub(super) last_use: Moment,
    pub(super) is_fetched: bool,
    pub(super) expires: Time,
    pub(super) tier_len: usize,
    cost: usize,
}

impl Victim {
    pub(super) fn cutoff(hints: Hints<'_>) -> Cutoff {
        let record = hints.find(Cutoff::KEY).map(|hint| hint.value.to_vec());
        Cutoff::decode(record).unwrap_or_default()
    }

    pub(super) fn at(
        slot: u32,
        hints: Hints<'_>,
        reads: &Reads,
        (cutoff, now): (Cutoff, Time),
    ) -> Option<Self> {
        // A garbled hint must not take the cut-off with it.
        let hint = hints.at(slot).filter(|hint| hint.key != Cutoff::KEY)?;
        let garbled = Item {
            expires: LONG_AGO,
            ..Item::default()
        };
        let (item, len) = Item::without_data(hint.value).unwrap_or((garbled, 0));
        let (last_use, is_fetched) = reads.last_use(slot, &item);
        Some(Self {
            slot,
            key: Key::from_slice(hint.key),
            last_use: if cutoff.is_dead(&item, now) {
                0
            } else {
                last_use.max(1)
            },
            is_fetched,
            expires: item.expires,
            tier_len: if item.in_tier { len } else { 0 },
            cost: cost_of(hint),
        })
    }

    pub(super) fn is_dead(&self) -> bool {
        self.last_use == 0
    }
}

impl Cache {
    /// Queues a job at once, in which `choose` removes items and lists them. If that fails for damage,
    /// the future gives each a job of its own, and leaves those that fail again where they are.
    /// It returns whether any were listed, and have gone or were given up.
    pub(super) fn remove_chosen<F>(
        self: &Arc<Self>,
        reason: Reason,
        choose: F,
    ) -> impl Future<Output = bool> + use<F>
    where
        F: FnOnce(&Self, &mut Transaction, &mut Vec<Victim>) -> Result<(), Fault> + Send + 'static,
    {
        let (cache, victims) = (Arc::clone(self), Arc::<Mutex<Vec<_>>>::default());
        let chosen = Arc::clone(&victims);
        let job = unchecked(move |tx| choose(&cache, tx, &mut chosen.lock()));
        let (cache, sealing) = (Arc::clone(self), self.store.transaction_async(job));
        async move {
            let sealed = sealing.await;
            let victims = std::mem::take(&mut *victims.lock());
            match sealed {
                Ok(()) => {}
                Err(fault) if fault.spares_others() => cache.remove_singly(&victims, reason).await,
                Err(_) => return cache.try_again(),
            }
            !victims.is_empty()
        }
    }

    fn try_again(&self) -> bool {
        self.expect_death(LONG_AGO);
        false
    }

    async fn remove_singly(self: &Arc<Self>, victims: &[Victim], reason: Reason) {
        for victims in victims.chunks(1024) {
            let queue = |victim: &Victim| {
                let (cache, victim) = (Arc::clone(self), victim.clone());
                (self.store)
                    .transaction_async(unchecked(move |tx| cache.remove(tx, &victim, reason)))
            };
            let jobs: Vec<_> = victims.iter().map(queue).collect();
            for (victim, job) in victims.iter().zip(jobs) {
                match job.await {
                    Ok(()) => {}
                    Err(fault) if fault.is_damage() => self.strand(victim, &fault),
                    Err(_) => _ = self.try_again(),
                }
            }
        }
    }

    /// Removes an item that was chosen before this job, unless it has been used since.
    pub(super) fn remove(
        &self,
        tx: &mut Transaction,
        old: &Victim,
        reason: Reason,
    ) -> Result<(), Fault> {
        let (now, round) = (self.now(), tx.round());
        let victim = self.store.hints(|hints| {
            let victim = Victim::at(old.slot, hints, &self.reads, (Victim::cutoff(hints), now))?;
            let mut ledger = self.ledger.lock();
            ledger.enter(round, hints);
            (victim.last_use <= old.last_use && ledger.may_remove(old.slot, &victim.key))
                .then_some(victim)
        });
        let Some(victim) = victim else {
            // The write that is in the way may fail.
            self.expect_death(old.expires);
            return Ok(());
        };
        if reason == Reason::Death {
            let Some(item) = tx.try_get(&victim.key)?.map(Item::decode).transpose()? else {
                return Ok(());
            };
            if !Cutoff::decode(tx.try_get(Cutoff::KEY)?)?.is_dead(&item, now) {
                return Ok(());
            }
        }
        if self.discard(tx, &victim) && reason == Reason::Death {
            self.count_death(&victim);
            self.stats.count(Counter::CrawlerReclaimed);
        }
        Ok(())
    }

    /// Removes an item, unless it is damaged or comes just before one that is. No key can be added
    /// beside a damaged item, so each neighbour that went would shut out more keys.
    pub(super) fn discard(&self, tx: &mut Transaction, victim: &Victim) -> bool {
        let key = &victim.key[..];
        let mut found = tx
            .try_get([key, b"\0"].concat())
            .map_err(Fault::from)
            .map(drop);
        // The index does not lead from a garbled key to its slot.
        let is_indexed =
            |hints: Hints<'_>| hints.find(key).is_some_and(|it| it.slot == victim.slot);
        if found.is_ok() && !self.store.hints(is_indexed) {
            found = (tx.try_get(key).map_err(Fault::from))
                .and_then(|record| record.map(drop).ok_or(Fault::ForeignRecord));
        }
        if let Err(fault) = found
            && fault.is_damage()
        {
            self.strand(victim, &fault);
            return false;
        }
        tx.remove(key);
        self.ledger.lock().note(key, victim.cost, 0);
        (self.tier.iter()).for_each(|tier| tier.changed(key, victim.tier_len));
        true
    }

    fn strand(&self, victim: &Victim, fault: &Fault) {
        self.report(&victim.key, fault);
        self.stats.count(Counter::StrandedItems);
        self.ledger.lock().strand(victim.slot, victim.cost);
    }

    pub(super) fn count_death(&self, victim: &Victim) {
        self.stats.count(Counter::Reclaimed);
        (self.stats).add(Counter::ExpiredUnfetched, (!victim.is_fetched).into());
    }
}
