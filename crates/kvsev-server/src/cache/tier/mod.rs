//! Large values, kept in an untrusted file. The item's record holds the value's locator.
//!
//! Jobs only say which keys they have changed. Space is freed by [`reclaim`], once a sealed
//! transaction has shown that a key's record no longer names it. That is right whatever became of
//! the jobs, and of the moves that [`compaction`] makes.

mod compaction;
mod moves;
mod opening;
mod reclaim;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use kvsev_tiering::{Locator, OpenTier};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

pub(super) use self::opening::Unopened;
use super::fault::Fault;
use super::found::Found;
use crate::command::{Command, Mode, Op};
use crate::errands::Errands;
use crate::held::Held;
use crate::item::{Item, Key};
use crate::stats::{Counter, Stats};

pub(super) struct Tier {
    file: Arc<OpenTier>,
    /// Only longer values go here.
    item_size: usize,
    holdings: Mutex<Holdings>,
    has_work: Notify,
    stats: Arc<Stats>,
    errands: Errands,
}

#[derive(Default)]
struct Holdings {
    /// Every value that has space, except those whose job has yet to run. In order, so that a
    /// compaction can walk them a page at a time.
    values: BTreeMap<Key, SmallVec<[Locator; 1]>>,
    /// Keys that may hold space which their record does not name.
    suspects: HashSet<Key>,
    /// About how many bytes that is, with those of the suspects that are being cleared.
    doomed: usize,
    /// A flush is among the reasons.
    is_flushed: bool,
    /// A value was refused that the holes would take if they were joined.
    is_fragmented: bool,
}

/// Why a value stays in memory.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Refusal {
    Full,
    Failed,
}

/// Values that were written ahead of their jobs. Dropping this says that those have run.
pub(super) struct Staged(Arc<Tier>, Vec<(Key, Locator)>);

impl Drop for Staged {
    fn drop(&mut self) {
        for (key, locator) in self.1.drain(..) {
            self.0.hold(key, locator);
        }
    }
}

impl Tier {
    pub(super) fn usage(&self) -> kvsev_tiering::Stats {
        self.file.stats()
    }

    /// The keys that have a value here.
    pub(super) fn len(&self) -> usize {
        self.holdings.lock().values.len()
    }

    /// An eighth of the tier is to stay free: for values whose victims are not yet sealed away, and so
    /// that the holes stay large.
    pub(super) fn is_crowded(&self) -> bool {
        let (doomed, usage) = (self.holdings.lock().doomed, self.usage());
        usage.used.saturating_sub(doomed as u64) > usage.capacity - usage.capacity / 8
    }

    /// Notes that a job has changed or removed the key's record, which gives up `freed` bytes here.
    pub(super) fn changed(&self, key: &[u8], freed: usize) {
        let mut holdings = self.holdings.lock();
        if holdings.values.contains_key(key) {
            holdings.doomed = holdings.doomed.saturating_add(freed);
            holdings.suspects.insert(key.into());
            self.has_work.notify_one();
        }
    }

    pub(super) fn cleared(&self) {
        let holdings = &mut *self.holdings.lock();
        holdings.suspects.extend(holdings.values.keys().cloned());
        holdings.doomed = (holdings.values.values().flatten().map(Locator::value_len)).sum();
        holdings.is_flushed = true;
        self.has_work.notify_one();
    }

    fn lacked_room_for(&self, len: usize) {
        if self.file.may_compact_for(len) {
            self.holdings.lock().is_fragmented = true;
            self.has_work.notify_one();
        }
    }

    fn hold(&self, key: Key, locator: Locator) {
        let mut holdings = self.holdings.lock();
        holdings
            .values
            .entry(key.clone())
            .or_default()
            .push(locator);
        holdings.suspects.insert(key);
        self.has_work.notify_one();
    }

    /// Writes the large values of a connection's commands with one sync, and off the committer's
    /// thread. Their commands then carry locators.
    pub(super) async fn stage(self: &Arc<Self>, commands: &mut Held<Command>) -> Option<Staged> {
        let hints = commands.hints().iter().enumerate();
        let large = hints.filter_map(|(at, command)| self.large_item(command).map(|_| at));
        let large = Vec::from_iter(large);
        if large.is_empty() {
            return None;
        }
        let (tier, mut taken) = (Arc::clone(self), std::mem::take(commands));
        taken.bind();
        let write = move || {
            let value = |at| Some((at, &tier.large_item(taken.get(at).ok()?)?.data[..]));
            let mut staged = Vec::new();
            for (at, locator) in tier.write(large.into_iter().filter_map(value)) {
                let Ok(locator) = locator else { continue };
                taken.amend(at, |command| {
                    if let Command::Item(_, Op::Store(store)) = command {
                        store.item = store.item.with_locator(&locator);
                    }
                });
                if let Command::Item(key, _) = &taken.hints()[at] {
                    staged.push((key.clone(), locator));
                }
            }
            (taken, Staged(tier, staged))
        };
        let staged;
        (*commands, staged) = self.errands.run(write).await;
        Some(staged)
    }

    fn large_item<'a>(&self, command: &'a Command) -> Option<&'a Item> {
        match command {
            Command::Item(_, Op::Store(store))
                if !matches!(store.mode, Mode::Append | Mode::Prepend) =>
            {
                self.wants(&store.item).then_some(&store.item)
            }
            _ => None,
        }
    }

    pub(super) fn wants(&self, item: &Item) -> bool {
        !item.in_tier && self.takes(item.data.len())
    }

    pub(super) fn takes(&self, len: usize) -> bool {
        len > self.item_size
    }

    /// For the large values that a job has just made, as `append` does. Each keeps its number.
    pub(super) fn put(
        &self,
        items: &[(usize, &[u8], &Item)],
    ) -> Vec<(usize, Result<Locator, Refusal>)> {
        let written = self.write(items.iter().map(|(_, _, item)| &item.data[..]).enumerate());
        let keep = |(at, locator): (usize, Result<Locator, _>)| {
            let &(number, key, _) = items.get(at)?;
            Some((
                number,
                locator.inspect(|it| self.hold(key.into(), it.clone())),
            ))
        };
        written.into_iter().filter_map(keep).collect()
    }

    /// Each value comes with a number, which its locator gets too. A locator that changes while the
    /// disk is waited for is left out, so its value stays in memory.
    fn write<'a>(
        &self,
        values: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Vec<(usize, Result<Locator, Refusal>)> {
        let refused = |error: &dyn std::fmt::Display| {
            // A disk that stays full must not fill the log too.
            if (self.stats.get(Counter::TierRefusals) + 1).is_power_of_two() {
                tracing::warn!("a value stays in memory: {error}");
            }
            self.stats.count(Counter::TierRefusals);
        };
        let write = |value: &[u8]| {
            let written = self.file.write(value).inspect(|_| {
                self.stats.count(Counter::TierObjectsWritten);
                self.stats.add(Counter::TierBytesWritten, value.len());
            });
            written.map_err(|error| {
                refused(&error);
                match error {
                    kvsev_tiering::Error::Full => {
                        self.lacked_room_for(value.len());
                        Refusal::Full
                    }
                    _ => Refusal::Failed,
                }
            })
        };
        let mut written = Held::default();
        for (number, value) in values {
            written.push((number, write(value).map(|locator| locator.encode())));
            written.bind();
        }
        let any = written.hints().iter().any(|(_, locator)| locator.is_ok());
        let synced = if any { self.file.sync() } else { Ok(()) };
        let keep = |encoded: Vec<u8>| {
            let locator = Locator::decode(&encoded).ok_or(Refusal::Failed)?;
            if let Err(error) = &synced {
                self.file.free(&locator);
                refused(&format_args!("cannot sync the tier: {error}"));
                return Err(Refusal::Failed);
            }
            Ok(locator)
        };
        let altered = |_: &_| self.stats.count(Counter::IntegrityFailures);
        let intact = (0..written.len()).filter_map(|_| written.pop().inspect_err(altered).ok());
        Vec::from_iter(intact.map(|(number, encoded)| (number, encoded.and_then(keep))))
    }

    /// An item's data. In a job's turn nothing that it names can be freed, so a fault is real then.
    pub(super) fn load(&self, locator: &Locator) -> Result<Vec<u8>, Fault> {
        self.stats.count(Counter::TierObjectsRead);
        self.stats.add(Counter::TierBytesRead, locator.value_len());
        self.file.read(locator).map_err(|fault| match fault {
            kvsev_tiering::Fault::Mismatch => Fault::TierMismatch,
            kvsev_tiering::Fault::Io(error) => Fault::TierIo(Arc::new(error)),
        })
    }

    /// Gives records their data. One that keeps its locator may have lost a race with a write, and
    /// is read again by a job.
    pub(super) async fn fill(self: &Arc<Self>, mut found: Held<Found>) -> Held<Found> {
        fn locator(found: &Found) -> Option<Locator> {
            Item::locator_in(&found.as_ref().ok()?.as_ref()?.0)
        }
        if found.hints().iter().find_map(locator).is_none() {
            return found;
        }
        let tier = Arc::clone(self);
        found.bind();
        self.errands
            .run(move || {
                let later = found.hints().iter().filter_map(locator).skip(1);
                later.for_each(|locator| tier.file.prefetch(&locator));
                for at in 0..found.len() {
                    if let Some(locator) = found.get(at).ok().and_then(locator)
                        && let Ok(data) = tier.load(&locator)
                    {
                        found.amend(at, |found| {
                            if let Ok(Some((record, _))) = found {
                                Item::put_data(record, data);
                            }
                        });
                    }
                }
                found
            })
            .await
    }
}
