//! Judges the items that a store already holds, as after a restart.

use kvsev::Store;
use kvsev_shell::Contents;
use kvsev_tiering::Owner;

use super::ledger::cost;
use super::tier::Unopened;
use crate::clock::Time;
use crate::config::Config;
use crate::error::StartError;
use crate::item::{Cutoff, Item};

/// A run's CAS ids count its writes, from its first epoch shifted by so many bits. So no id comes
/// back with the next run, not even a deleted item's, unless a run averages 2^24 writes an epoch.
/// The items' own ids say nothing of that, since a client may have chosen them.
const WRITE_BITS: u32 = 24;

/// What a server starts with. Taking it changes nothing.
pub(crate) struct Inventory {
    pub(super) cas_floor: u64,
    pub(super) tier: Option<Unopened>,
}

fn is_plain_or_gone(key: &[u8], contents: &Contents<'_>) -> bool {
    let is_plain = |record| Item::decode(record).is_ok_and(|item| !item.in_tier);
    key != Cutoff::KEY
        && contents
            .get(key)
            .is_ok_and(|record| record.is_none_or(is_plain))
}

impl Inventory {
    /// Refuses what [`take`](Self::take) would, before the store is opened.
    pub(crate) fn admit(
        contents: &Contents<'_>,
        config: &Config,
        now: Time,
    ) -> Result<(), StartError> {
        let (cutoff, owner) = (contents.get(Cutoff::KEY)?, Some(contents.into()));
        Self::of(cutoff, contents.pairs(), owner, config, now).map(drop)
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
        inventory.cas_floor = store.head()?.epoch() << WRITE_BITS;
        Ok(inventory)
    }

    /// That of a standby's `contents`, given the `last` one.
    pub(crate) fn follow(
        last: Option<Self>,
        contents: &Contents<'_>,
        config: &Config,
        now: Time,
    ) -> Result<Self, StartError> {
        if let Some((last, keys)) = last.zip(contents.changed_keys())
            && keys.iter().all(|key| is_plain_or_gone(key, contents))
        {
            return Ok(last);
        }
        let (cutoff, owner) = (contents.get(Cutoff::KEY)?, Some(contents.into()));
        Self::of(cutoff, contents.pairs(), owner, config, now)
    }

    /// It finds everything about `pairs` that can refuse a start.
    fn of(
        cutoff: Option<Vec<u8>>,
        pairs: impl Iterator<Item = Result<(Vec<u8>, Vec<u8>), kvsev::Error>>,
        owner: Option<Owner>,
        config: &Config,
        now: Time,
    ) -> Result<Self, StartError> {
        let tier = config.tier.as_ref().map(Unopened::new).transpose()?;
        let mut found = Self { cas_floor: 0, tier };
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
                (found.tier.as_mut().ok_or(StartError::TierNotNamed)?).claim(&key, locator)?;
            }
            if !cutoff.is_dead(&item, now) {
                needed += cost(&key, item.data.len());
            }
        }
        // The first release's stores hold a cut-off until they record their tier. A store with the same
        // key that does neither is not one of them.
        let owner = owner.map(|it| Owner {
            store_id: it.store_id.filter(|_| is_marked || it.tier_stem.is_some()),
            ..it
        });
        (found.tier.iter()).try_for_each(|tier| tier.check(owner.as_ref()))?;
        // A full cache may be a little over its limit, by the writes of its last moment.
        let evicts = config.retention(owner.is_some()).evicts();
        if evicts && needed > config.memory_limit + config.memory_limit / 8 {
            return Err(StartError::OverLimit { needed });
        }
        Ok(found)
    }
}
