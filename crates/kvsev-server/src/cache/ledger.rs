//! How much memory the items take, by the store's hints and by what the open round has written.
//!
//! It keeps nothing for each item, and begins afresh with each round, so a failed write leaves it right.

use std::collections::HashMap;
use std::sync::Arc;

use kvsev_shell::{Hint, Hints};

use super::tier::Tier;
use crate::item::{Cutoff, Key, TRAILER_LEN};

/// What the store's tree and indexes take for each slot, and the record of its reads.
const SLOT_COST: usize = 104;
/// A cell's owner, and its rounding.
const CELL_COST: usize = 8;

/// The server's record of a value in the tier.
const HOLDING_COST: usize = 160;

/// The memory that an item takes, all told. For one in the tier, `data_len` is its locator's.
pub(super) fn cost(key: &[u8], data_len: usize) -> usize {
    key.len() + data_len + TRAILER_LEN + CELL_COST + SLOT_COST
}

pub(super) fn cost_of(hint: Hint<'_>) -> usize {
    cost(hint.key, hint.value.len().saturating_sub(TRAILER_LEN))
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) limit: usize,
    /// What is kept free for a repack's copy.
    pub(super) reserved: usize,
    /// The costs of items that damage keeps from being removed, by their slots. They do not count.
    stranded: HashMap<u32, usize>,
    stranded_cost: usize,
    tier: Option<Arc<Tier>>,
    round: Option<u64>,
    /// The bytes in use, after the round's writes so far.
    used: usize,
    /// Writers wait while more is in use. A lower limit brings it down only as fast as items go.
    pub(super) ceiling: usize,
    /// How many items the round has evicted.
    pub(super) evicted: usize,
    /// The costs of the keys that the round has written. A removal's is 0.
    written: HashMap<Key, usize>,
    is_cleared: bool,
}

/// The sealed version's size.
pub(super) struct Census {
    pub(super) items: usize,
    pub(super) bytes: usize,
    /// What the slots of removed items still take.
    pub(super) spare: usize,
}

impl Census {
    /// If a [repack](kvsev_shell::StoreInsides::repack_async) pays, the bytes of items that must go first, so that
    /// the map and its copy take no more than 5/4 of `limit`. Writes wait for it, so it is for few items only.
    pub(super) fn price_of_repacking(&self, limit: usize) -> Option<usize> {
        const MOST_ITEMS: usize = 256 << 10;
        /// The copy shares a larger item's data.
        const MOST_COPIED: usize = 4096 + SLOT_COST;
        let copy = self.bytes.min(self.items.saturating_mul(MOST_COPIED));
        let peak = (self.bytes.saturating_add(self.spare)).saturating_add(copy);
        let price = peak.saturating_sub(limit.saturating_add(limit / 4)) / 2;
        let least_gain = (limit / 16).max(3 * self.items * SLOT_COST).max(price);
        (self.spare > least_gain && self.items <= MOST_ITEMS).then_some(price)
    }
}

impl Ledger {
    pub(super) fn new(limit: usize, tier: Option<Arc<Tier>>) -> Self {
        Self {
            limit,
            tier,
            ceiling: usize::MAX,
            ..Self::default()
        }
    }

    pub(super) fn census(&self, hints: Hints<'_>) -> Census {
        let (slots, pairs) = hints.counts();
        let bytes = usize::try_from(hints.pair_bytes()).unwrap_or(usize::MAX);
        let bytes = bytes.saturating_add(pairs as usize * (CELL_COST + SLOT_COST));
        let cutoff = hints.find(Cutoff::KEY);
        let cutoff_cost = cutoff.map_or(0, |it| it.value.len() + CELL_COST + SLOT_COST);
        let holdings = self
            .tier
            .as_ref()
            .map_or(0, |tier| tier.len() * HOLDING_COST);
        Census {
            items: (pairs as usize).saturating_sub(cutoff.iter().len() + self.stranded.len()),
            bytes: (bytes.saturating_add(holdings))
                .saturating_sub(cutoff_cost + self.stranded_cost),
            spare: slots.saturating_sub(pairs) as usize * SLOT_COST,
        }
    }

    /// What counts against the limit. That includes most of the free slots.
    pub(super) fn sealed_use(&self, hints: Hints<'_>) -> usize {
        let Census { bytes, spare, .. } = self.census(hints);
        let spare = spare
            .saturating_sub(self.limit / 16)
            .min(self.limit / 4 * 3);
        bytes.saturating_add(spare + self.reserved)
    }

    /// Begins a job of this round, and returns the bytes in use.
    pub(super) fn enter(&mut self, round: u64, hints: Hints<'_>) -> usize {
        if self.round.replace(round) != Some(round) {
            (self.used, self.is_cleared) = (self.sealed_use(hints), false);
            let highest = self.used.saturating_add(self.limit / 32);
            let lowest = self.limit.saturating_add(self.limit / 32);
            (self.ceiling, self.evicted) = (self.ceiling.min(highest).max(lowest), 0);
            let last_len = self.written.len();
            self.written.clear();
            self.written.shrink_to(2 * last_len);
        }
        self.used
    }

    pub(super) fn seems_past_ceiling(&self) -> bool {
        self.used > self.ceiling
    }

    /// A commit takes about 700 bytes for each removal, and clients' writes wait behind it.
    pub(super) fn most_victims(&self) -> usize {
        (self.limit >> 13).clamp(4 << 10, 16 << 10)
    }

    /// The cost of `key`, if the round has written it or has removed everything.
    pub(super) fn unsealed_cost(&self, key: &[u8]) -> Option<usize> {
        (self.written.get(key).copied()).or(self.is_cleared.then_some(0))
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.is_cleared
    }

    pub(super) fn note(&mut self, key: &[u8], old_cost: usize, new_cost: usize) {
        self.used = (self.used.saturating_add(new_cost)).saturating_sub(old_cost);
        self.written.insert(key.into(), new_cost);
    }

    pub(super) fn clear(&mut self) {
        (self.used, self.is_cleared) = (0, true);
        self.written.clear();
        self.count_stranded();
    }

    /// Whether the sealed version tells what `key` holds, and nothing is known to be in the way.
    pub(super) fn may_remove(&self, slot: u32, key: &[u8]) -> bool {
        self.unsealed_cost(key).is_none() && !self.is_stranded(slot)
    }

    pub(super) fn is_stranded(&self, slot: u32) -> bool {
        self.stranded.contains_key(&slot)
    }

    pub(super) fn strand(&mut self, slot: u32, cost: usize) {
        self.unstrand(slot);
        self.stranded.insert(slot, cost);
        (self.stranded_cost, self.used) =
            (self.stranded_cost + cost, self.used.saturating_sub(cost));
    }

    /// Has the item in `slot` count again.
    pub(super) fn unstrand(&mut self, slot: u32) {
        if !self.stranded.is_empty()
            && let Some(cost) = self.stranded.remove(&slot)
        {
            (self.stranded_cost, self.used) =
                (self.stranded_cost.saturating_sub(cost), self.used + cost);
        }
    }

    pub(super) fn count_stranded(&mut self) {
        (self.stranded, self.stranded_cost) = Default::default();
    }
}
