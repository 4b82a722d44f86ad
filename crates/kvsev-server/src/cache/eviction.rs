//! Evicts the items that have gone unused for longest.
//!
//! No list keeps them in order. A sample of the store's slots gives the next victims, which is exact
//! while the sample is all of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kvsev::Transaction;
use kvsev_shell::{Hints, Looking, TransactionInsides};

use super::recency::time_of;
use super::removal::{Reason, Victim};
use super::{Cache, Gate};
use crate::clock::{NEVER, Time};
use crate::stats::Counter;

/// Room is made for this much more than a write needs, so that small writes share a job.
const SPARE_ROOM: usize = 64 << 10;
/// About so many items are looked at, and the oldest in each `CHOICE` of them are the next to go.
const SAMPLE: u32 = 32 << 10;
const CHOICE: usize = 32;

/// The next victims, with the oldest last.
#[derive(Default)]
pub(super) struct Candidates {
    any: Vec<Victim>,
    in_tier: Vec<Victim>,
    samples: u32,
}

impl Cache {
    /// Sees to it that `cost` bytes are free when the job that is queued next has its turn.
    pub(super) fn make_room(self: &Arc<Self>, gate: &mut Gate, cost: usize) {
        gate.is_pressed |= cost > 0;
        if self.retention.evicts() && gate.room < cost {
            gate.room = cost + SPARE_ROOM;
            tokio::spawn(self.evict(gate.room));
        }
        gate.room = gate.room.saturating_sub(cost);
    }

    /// Whether eviction seems to lag behind the writes, as when large items replace tiny ones.
    pub(super) fn is_behind(&self) -> bool {
        self.retention.evicts() && self.ledger.lock().seems_past_ceiling()
    }

    pub(super) async fn catch_up(self: &Arc<Self>) {
        let is_too_full = |hints: Hints<'_>| {
            let ledger = self.ledger.lock();
            ledger.sealed_use(hints) > ledger.ceiling
        };
        if self.is_behind() {
            let _alone = self.catching_up.lock().await;
            while self.store.hints(is_too_full) && self.evict(0).await {}
        }
    }

    /// Returns whether the limit holds an item of the largest size. If items may be evicted, the next
    /// sweep evicts down to it.
    pub(crate) fn set_limit(&self, limit: usize) -> bool {
        let is_enough = limit / 2 >= self.max_item_size;
        if is_enough {
            self.ledger.lock().limit = limit;
            self.gate.lock().is_pressed = true;
        }
        is_enough
    }

    pub(super) fn is_overfull(&self) -> bool {
        let lacks_memory = |hints: Hints<'_>| {
            let ledger = self.ledger.lock();
            ledger.sealed_use(hints) > ledger.limit
        };
        self.store.hints(lacks_memory) || self.tier.iter().any(|tier| tier.is_crowded())
    }

    /// Queues the eviction at once. The future follows it up, and returns whether it chose any.
    pub(super) fn evict(self: &Arc<Self>, room: usize) -> impl Future<Output = bool> + use<> {
        self.remove_chosen(Reason::Eviction, move |cache, tx, victims| {
            let (now, most) = (cache.now(), cache.ledger.lock().most_victims());
            while victims.len() < most
                && let Some(victim) = cache
                    .store
                    .hints(|hints| cache.next_victim(tx, hints, room, now))
            {
                if cache.discard(tx, &victim) {
                    cache.count_eviction(&victim, now);
                    victims.push(victim);
                }
            }
            Ok(())
        })
    }

    /// An item whose removal helps with whatever is short, if anything is.
    fn next_victim(
        &self,
        tx: &Transaction,
        hints: Hints<'_>,
        room: usize,
        now: Time,
    ) -> Option<Victim> {
        let (mut candidates, mut ledger) = (self.candidates.lock(), self.ledger.lock());
        let only_tier = ledger.enter(tx.round(), hints).saturating_add(room) <= ledger.limit;
        if ledger.is_cleared() || only_tier && !self.tier.as_ref()?.is_crowded() {
            return None;
        }
        // Jobs that make room ahead share one allowance. Past it, their writers catch up.
        if room > 0 && ledger.evicted >= ledger.most_victims() {
            return None;
        }
        ledger.evicted += 1;
        let Candidates {
            any,
            in_tier,
            samples,
        } = &mut *candidates;
        let (list, cutoff) = (if only_tier { in_tier } else { any }, Victim::cutoff(hints));
        let eligible = |slot| {
            let victim = Victim::at(slot, hints, &self.reads, (cutoff, now))?;
            let helps = !only_tier || victim.tier_len > 0;
            (helps && ledger.may_remove(slot, &victim.key)).then_some(victim)
        };
        // One that has been used since it was chosen is spared.
        let unused = |old: Victim| eligible(old.slot).filter(|it| it.last_use <= old.last_use);
        if let Some(victim) = std::iter::from_fn(|| list.pop()).find_map(unused) {
            return Some(victim);
        }
        // Those in the tier may be few among many.
        let count = self
            .tier
            .as_ref()
            .filter(|_| only_tier)
            .map(|tier| tier.len());
        *samples = samples.wrapping_add(1);
        let mut ages = self.sample(hints, count, *samples, now);
        ages.sort_unstable();
        let chosen = (count.unwrap_or(usize::MAX).min(ages.len())).div_ceil(CHOICE);
        list.extend(
            ages.into_iter()
                .filter_map(|(_, slot)| eligible(slot))
                .take(chosen),
        );
        list.reverse();
        list.pop()
    }

    /// The last use and the slot of some items: `SAMPLE` in `count`, or in all.
    fn sample(
        &self,
        hints: Hints<'_>,
        count: Option<usize>,
        turn: u32,
        now: Time,
    ) -> Vec<(u64, u32)> {
        let ((slots, pairs), cutoff) = (hints.counts(), Victim::cutoff(hints));
        let count = count.map_or(pairs, |count| count.try_into().unwrap_or(pairs));
        let stride = count.div_ceil(SAMPLE).max(1);
        let sample = Vec::from_iter((turn % stride..slots).step_by(stride as usize));
        let mut ages = Vec::new();
        for slots in sample.chunks(super::read::WARMED) {
            hints.warm_slots(slots.iter().copied());
            let age = |&slot: &u32| {
                Some((
                    Victim::at(slot, hints, &self.reads, (cutoff, now))?.last_use,
                    slot,
                ))
            };
            ages.extend(slots.iter().filter_map(age));
        }
        ages
    }

    /// How long the oldest of a sample of the live items has gone unused.
    pub(crate) fn oldest_idle_seconds(&self) -> Option<u32> {
        let now = self.now();
        let ages = self.store.hints(|hints| self.sample(hints, None, 0, now));
        let oldest = ages
            .into_iter()
            .map(|(used, _)| used)
            .filter(|&used| used > 0)
            .min();
        Some(now.saturating_sub(time_of(oldest?)))
    }

    fn count_eviction(&self, victim: &Victim, now: Time) {
        let stats = &self.stats;
        if victim.is_dead() {
            return self.count_death(victim);
        }
        stats.count(Counter::Evictions);
        stats.add(Counter::EvictedUnfetched, (!victim.is_fetched).into());
        stats.add(Counter::EvictedNonzero, (victim.expires != NEVER).into());
        let idle = now.saturating_sub(time_of(victim.last_use));
        stats.evicted_idle_seconds.store(idle, Relaxed);
    }
}
