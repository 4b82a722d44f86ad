//! The index that lies in a [`Store`].
//!
//! A write goes in this order: the value into free space, a sync if the store is durable, the
//! commit, and only then the release of the old value's space. So whichever version of the index
//! survives a crash, its values are intact.

use std::sync::Arc;

use kvsev::{IndeterminateWrite, Outcome, Store, Transaction};
use parking_lot::Mutex;

use crate::compaction::{Movable, Move, Visit};
use crate::entry::{Entry, Locator};
use crate::error::{Error, OpenError};
use crate::tier::TierInsides;
use crate::tier::{OpenTier, Tier};

/// So many values of a batch are being fetched while one is decrypted.
const WINDOW: usize = 32;

pub(crate) struct SealedIndex {
    store: Store,
    /// Writes whose old and new values both keep their space, until the store knows which count.
    unresolved: Mutex<Vec<(IndeterminateWrite, Turnover)>>,
}

/// The space that a commit sets free.
#[derive(Default)]
struct Turnover {
    if_applied: Vec<Locator>,
    if_not: Vec<Locator>,
}

impl Turnover {
    fn settle(self, tier: &OpenTier, outcome: Outcome) {
        let unused = match outcome {
            Outcome::Applied => self.if_applied,
            Outcome::NotApplied => self.if_not,
        };
        unused.iter().for_each(|locator| tier.free(locator));
    }
}

fn decode(key: &[u8], stored: Option<Vec<u8>>) -> Result<Option<Entry>, Error> {
    let foreign = || Error::ForeignEntry { key: key.to_vec() };
    (stored.map(|bytes| Entry::decode(&bytes).ok_or_else(foreign))).transpose()
}

impl SealedIndex {
    pub(crate) fn new(store: Store) -> Self {
        let unresolved = Mutex::default();
        Self { store, unresolved }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Whatever the index does not name is free.
    pub(crate) fn take(&self, mut tier: Tier) -> Result<Arc<OpenTier>, OpenError> {
        for pair in self.store.iter().danger_mix_versions() {
            let (key, stored) = pair.map_err(Error::from)?;
            if let Some(Entry::Located(locator)) = decode(&key, Some(stored))? {
                tier.claim(&locator)?;
            }
        }
        tier.serve(Some(&self.store), Locator::decode)
    }

    pub(crate) fn len(&self) -> Result<u64, Error> {
        Ok(self.store.len()?)
    }

    pub(crate) fn get(&self, tier: &OpenTier, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let entry = decode(key, self.store.get(key)?)?;
        (tier.load(entry.as_ref())).or_else(|_| self.get_pinned(tier, key))
    }

    pub(crate) fn get_many(
        &self,
        tier: &OpenTier,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let stored = keys.iter().zip(self.store.get_many(keys)?);
        let entries = stored.map(|(key, stored)| decode(key, stored));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        let mut ahead = entries.iter().flatten().filter_map(Entry::locator);
        let mut prefetch = |count| ahead.by_ref().take(count).for_each(|it| tier.prefetch(it));
        prefetch(WINDOW);
        let load = |(key, entry): (&&[u8], &Option<Entry>)| {
            prefetch(1);
            (tier.load(entry.as_ref())).or_else(|_| self.get_pinned(tier, key))
        };
        keys.iter().zip(&entries).map(load).collect()
    }

    /// Reads in a writer's turn, so that nobody can free the value meanwhile, and a fault is real.
    #[cold]
    fn get_pinned(&self, tier: &OpenTier, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let load = |tx: &mut Transaction| -> Result<_, Error> {
            tx.danger_skip_write_check();
            Ok(tier.load(decode(key, tx.get(key)?)?.as_ref()))
        };
        (self.store.transaction(load)?).map_err(|fault| tier.blame(fault, key))
    }

    /// Gives each key its entry, whose value has been written, or removes it.
    pub(crate) fn write(
        &self,
        tier: &OpenTier,
        writes: &[(Vec<u8>, Option<Entry>)],
    ) -> Result<(), Error> {
        let written = writes.iter().filter_map(|(_, new)| new.as_ref()?.locator());
        self.commit(tier, written.cloned().collect(), |tx, unused| {
            for (key, new) in writes {
                unused.extend(decode(key, tx.get(key)?)?.and_then(Entry::into_locator));
                match new {
                    Some(entry) => tx.insert(key, entry.encode()),
                    None => tx.remove(key),
                }
            }
            Ok(())
        })
    }

    /// Runs `change`, which names the values that it leaves unused, and frees what can be freed.
    fn commit<T>(
        &self,
        tier: &OpenTier,
        written: Vec<Locator>,
        change: impl FnOnce(&mut Transaction, &mut Vec<Locator>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let synced = if written.is_empty() {
            Ok(())
        } else {
            tier.sync()
        };
        let (mut turnover, mut is_staged) = (Turnover::default(), false);
        turnover.if_not = written;
        let committed = synced.map_err(Error::from).and_then(|()| {
            self.store.transaction(|tx| {
                // These are plain writes to their callers, and removals go on when the disk is full.
                tx.danger_skip_write_check();
                change(tx, &mut turnover.if_applied).inspect(|_| is_staged = true)
            })
        });
        match &committed {
            Ok(_) => {
                turnover.settle(tier, Outcome::Applied);
                self.resolve(tier);
            }
            Err(_) if !is_staged => turnover.settle(tier, Outcome::NotApplied),
            Err(Error::Index(kvsev::Error::NotApplied(_) | kvsev::Error::BadInput(_))) => {
                turnover.settle(tier, Outcome::NotApplied);
            }
            Err(Error::Index(kvsev::Error::Indeterminate(write))) => {
                self.unresolved.lock().push((write.clone(), turnover));
            }
            // Nobody can tell which values count, so all keep their space until the next opening.
            Err(_) => {}
        }
        committed
    }

    fn resolve(&self, tier: &OpenTier) {
        let unresolved = std::mem::take(&mut *self.unresolved.lock());
        for (write, turnover) in unresolved {
            match self.store.resolve(&write) {
                Ok(outcome) => turnover.settle(tier, outcome),
                Err(_) => self.unresolved.lock().push((write, turnover)),
            }
        }
    }
}

impl Movable for SealedIndex {
    type Key = Vec<u8>;

    fn scan(&self, visit: Visit<'_, Vec<u8>>) -> Result<(), Error> {
        for pair in self.store.iter().danger_mix_versions() {
            let (key, stored) = pair?;
            if let Some(Entry::Located(locator)) = decode(&key, Some(stored))?
                && visit(key, locator)?.is_break()
            {
                break;
            }
        }
        Ok(())
    }

    fn apply(&self, tier: &OpenTier, moves: Vec<Move<Vec<u8>>>) -> Result<(), Error> {
        let written = moves.iter().map(|it| it.new.clone()).collect();
        let count = self.commit(tier, written, |tx, unused| {
            let mut count = 0;
            for Move { key, old, new } in moves {
                if tx.get(&key)? == Some(old.encode()) {
                    tx.insert(&key, new.encode());
                    unused.push(old);
                    count += 1;
                } else {
                    unused.push(new);
                }
            }
            Ok(count)
        })?;
        tier.count_moves(count);
        Ok(())
    }
}
