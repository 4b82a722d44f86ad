//! Judges and takes over the items that a store already holds, as after a restart.

use kvsev::{Contents, Store};
use kvsev_tiered::Owner;

use super::ledger::{Ledger, cost, in_memory};
use super::tier::Unopened;
use crate::clock::{LONG_AGO, Time};
use crate::config::Config;
use crate::error::StartError;
use crate::item::{Cutoff, Item, Key};

/// A run's CAS ids count its jobs, from its first epoch shifted by so many bits. So no id comes
/// back with the next run, not even a deleted item's, unless a run averages 2^24 jobs an epoch.
const JOB_BITS: u32 = 24;

/// What a server starts with. Taking it changes nothing.
pub(crate) struct Inventory {
    pub(super) ledger: Ledger,
    pub(super) cas_floor: u64,
    cutoff: Cutoff,
    pub(super) tier: Option<Unopened>,
}

impl Inventory {
    /// Refuses what [`take`](Self::take) would, before the store is opened.
    pub(crate) fn admit(
        contents: &Contents<'_>,
        config: &Config,
        now: Time,
    ) -> Result<(), StartError> {
        let (cutoff, owner) = (contents.get(Cutoff::KEY)?, Some(contents.into()));
        survey(cutoff, contents.pairs(), owner, config, now, |_, _, _| {}).map(drop)
    }

    /// That of `store`. A standby has `followed` it, and need not read every item again.
    pub(crate) fn take(
        store: &Store,
        followed: Option<Self>,
        config: &Config,
        now: Time,
    ) -> Result<Self, StartError> {
        let read = || {
            let (cutoff, pairs) = (store.get(Cutoff::KEY)?, store.iter().danger_mix_versions());
            Self::of(cutoff, pairs, Owner::of(store)?, config, now)
        };
        let mut inventory = followed.map_or_else(read, Ok)?;
        inventory.cas_floor = (inventory.cas_floor).max(store.head()?.epoch() << JOB_BITS);
        Ok(inventory)
    }

    /// That of a standby's `contents`, given the `last` one.
    pub(crate) fn follow(
        last: Option<Self>,
        contents: &Contents<'_>,
        config: &Config,
        now: Time,
    ) -> Result<Self, StartError> {
        if let Some((mut last, keys)) = last.zip(contents.changed_keys())
            && keys
                .iter()
                .all(|key| last.amend(key, contents, now).is_some())
        {
            return Ok(last);
        }
        let (cutoff, owner) = (contents.get(Cutoff::KEY)?, Some(contents.into()));
        Self::of(cutoff, contents.pairs(), owner, config, now)
    }

    /// `None` unless it was a plain item that changed.
    fn amend(&mut self, key: &[u8], contents: &Contents<'_>, now: Time) -> Option<()> {
        let Some(record) = contents.get(key).ok().filter(|_| key != Cutoff::KEY)? else {
            self.ledger.forget(key);
            return Some(());
        };
        let item = Item::decode(record).ok().filter(|item| !item.in_tier)?;
        let is_dead = self.cutoff.is_dead(&item, now);
        let expires = if is_dead { LONG_AGO } else { item.expires };
        self.ledger.put(key, item.data_len(), expires, item.stored);
        self.cas_floor = item.cas.max(self.cas_floor);
        Some(())
    }

    fn of(
        cutoff: Option<Vec<u8>>,
        pairs: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), kvsev::Error>>,
        owner: Option<Owner>,
        config: &Config,
        now: Time,
    ) -> Result<Self, StartError> {
        let (mut cas_floor, mut items) = (0, Vec::new());
        let note = |key: &[u8], item: &Item, is_dead: bool| {
            cas_floor = item.cas.max(cas_floor);
            let expires = if is_dead { LONG_AGO } else { item.expires };
            let age = (!is_dead, item.stored, item.cas);
            items.push((
                age,
                Key::from_slice(key),
                item.data_len(),
                expires,
                item.in_tier,
            ));
        };
        let (cutoff, tier) = survey(cutoff, pairs, owner, config, now, note)?;

        // Reads left no trace, so the dead go first, and then the items that were written first.
        items.sort_unstable_by_key(|&(age, ..)| age);
        let mut ledger = Ledger::new(config.memory_limit);
        ledger.set_tier_capacity(config.tier.as_ref().map_or(0, |file| file.capacity));
        for ((_, stored, _), key, len, expires, in_tier) in items {
            ledger.put(&key, len, expires, stored);
            if in_tier {
                ledger.place(&key, true);
            }
        }
        if let Some(at) = cutoff.pending(now) {
            ledger.schedule_flush(at, now);
        }
        Ok(Self {
            ledger,
            cas_floor,
            cutoff,
            tier,
        })
    }
}

/// Everything about `pairs` that can refuse a start. `visit` gets each item, and whether it is dead.
fn survey(
    cutoff: Option<Vec<u8>>,
    pairs: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), kvsev::Error>>,
    owner: Option<Owner>,
    config: &Config,
    now: Time,
    mut visit: impl FnMut(&[u8], &Item, bool),
) -> Result<(Cutoff, Option<Unopened>), StartError> {
    let mut tier = config.tier.as_ref().map(Unopened::new).transpose()?;
    let (is_marked, mut needed) = (cutoff.is_some(), 0);
    let cutoff = Cutoff::decode(cutoff).map_err(|_| StartError::ForeignStore)?;
    for pair in pairs {
        let (key, record) = pair?;
        if key == Cutoff::KEY {
            continue;
        }
        let (true, Ok(item)) = (is_marked, Item::decode(record)) else {
            return Err(StartError::ForeignStore);
        };
        if let Some(locator) = item.locator() {
            (tier.as_mut().ok_or(StartError::TierNotNamed)?).claim(&key, locator)?;
        }
        let is_dead = cutoff.is_dead(&item, now);
        if !is_dead {
            needed += cost(&key, in_memory(item.data_len(), item.in_tier));
        }
        visit(&key, &item, is_dead);
    }
    // The first release's stores hold a cut-off until they record their tier. A store with the same
    // key that does neither is not one of them.
    let owner = owner.map(|it| Owner {
        store_id: it.store_id.filter(|_| is_marked || it.tier_stem.is_some()),
        ..it
    });
    tier.iter()
        .try_for_each(|tier| tier.check(owner.as_ref()))?;
    // A full cache may be a little over its limit, by the writes of its last moment.
    let evicts = config.retention(owner.is_some()).evicts();
    if evicts && needed > config.memory_limit + config.memory_limit / 8 {
        return Err(StartError::OverLimit { needed });
    }
    Ok((cutoff, tier))
}
