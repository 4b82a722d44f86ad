//! The store that a campaign works on, and how it is made whole between trials.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use anyhow::{Context as _, Result};
use kvsev::{Error, Outcome, Store};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::damage::{Damage, Version};
use super::reads::Read;
use super::watchers::Watchers;
use super::workload::{LATER_EPOCHS, Model, Written, apply, batch_of};
use crate::copy::MemoryCopy;
use crate::host::{LabHost, Launched};
use crate::machine::{Machine, Program};
use crate::victim::Leasing;

/// One trial in so many writes under its damage. The others only read, which is much cheaper.
const WRITES_EVERY: u32 = 16;
const VERSIONS_KEPT: usize = 5;

#[derive(Default)]
pub(super) struct Trial {
    /// The damage led to an error.
    pub(super) was_caught: bool,
    /// Its first read needed the current root, and asked nobody.
    pub(super) was_leased: bool,
    /// Its first read, if that gave an error.
    pub(super) failed_read: Option<Read>,
}

pub(super) struct Subject {
    store: Store,
    host: LabHost,
    leasing: Leasing,
    model: Model,
    watchers: Watchers,
    /// The current version, and then earlier ones. A trial has at least two.
    versions: VecDeque<Version>,
    launches: Receiver<Launched>,
}

impl Subject {
    pub(super) fn new(leasing: Leasing, rng: &mut StdRng) -> Result<Self> {
        let host = LabHost::new(Program::AuthVm, true);
        let launches = host.watch_launches();
        let mut subject = Self {
            store: leasing.weaken(leasing.store_on(&host).build()?),
            host,
            leasing,
            model: Model::new(rng),
            watchers: Watchers::default(),
            versions: VecDeque::new(),
            launches,
        };
        subject.rebuild(rng)?;
        Ok(subject)
    }

    /// The lease that runs may run out before the first call, between two reads, or not at all.
    pub(super) fn trial(&mut self, damage: Damage, rng: &mut StdRng) -> Result<Trial> {
        if damage.is_to_changes() {
            return self.watch_trial(damage, rng);
        }
        let writes = rng.random_ratio(1, WRITES_EVERY);
        let lease = (self.store).danger_tamper(|_, believed| believed.lease_hint());
        let (counter, runs_out_before) = (self.host.counter.clone(), rng.random_range(0..3));
        let before_call = |call| {
            if call == runs_out_before {
                counter.pass(lease.end.saturating_sub(counter.now().ticks));
            }
        };
        damage.inflict(&self.store, &self.host, &self.versions, rng)?;
        before_call(0);
        let mut trial = Trial::default();
        if writes {
            trial.was_caught = self.write_and_repair(damage, rng)?;
        } else {
            let read = *Read::ALL.choose(rng).expect("there are reads");
            let messages = self.host.conduct().messages;
            let failed = self.read(|model, store| read.make(model, store, rng));
            let failed = failed.with_context(|| format!("{read:?}"))?;
            trial.failed_read = failed.then_some(read);
            trial.was_leased = !read.is_of_a_view() && messages == self.host.conduct().messages;
            before_call(1);
            trial.was_caught = failed | self.read(Model::read_all)?;
            self.undo(damage)?;
        }
        self.read(Model::check_undamaged)?;
        Ok(trial)
    }

    /// Only a watch reads the changes.
    fn watch_trial(&mut self, damage: Damage, rng: &mut StdRng) -> Result<Trial> {
        let store = &self.store;
        let undo = store.danger_tamper_changes(|waiting| damage.inflict_on_changes(waiting, rng));
        let was_caught = self.watchers.follow()?;
        store.danger_tamper_changes(undo);
        if self.watchers.are_used_up() {
            self.watchers.check_undamaged()?;
            self.rebuild(rng)?;
        }
        Ok(Trial {
            was_caught,
            ..Trial::default()
        })
    }

    fn read<T>(&self, reads: impl FnOnce(&Model, &Store) -> T) -> T {
        (self.host.counter).standing_still(|| reads(&self.model, &self.store))
    }

    fn write_and_repair(&mut self, damage: Damage, rng: &mut StdRng) -> Result<bool> {
        let renewals = self.store.stats().renewals;
        match self.model.write(&self.store, rng)? {
            Written::Refused => {
                self.read(Model::read_each)?;
                self.undo(damage)?;
                Ok(true)
            }
            // It changed nothing, so the damage lies where it was done.
            Written::Acknowledged(_) if self.store.stats().renewals == renewals => {
                let caught = self.read(Model::read_each)?;
                self.undo(damage)?;
                Ok(caught)
            }
            Written::Acknowledged(writes) => {
                self.watchers.expect(writes);
                self.watchers.check_undamaged()?;
                let caught = self.read(Model::read_each)?;
                self.undo_outside_the_store(damage)?;
                self.rebuild(rng)?;
                Ok(caught)
            }
            // The order was made under an old epoch's key, so no Auth VM will ever answer it.
            Written::Indeterminate(..)
                if matches!(damage, Damage::StoreReplayed | Damage::OldLeaseGarbled) =>
            {
                self.read(Model::read_each)?;
                self.store = (self.leasing).weaken(self.leasing.store_on(&self.host).build()?);
                self.rebuild(rng)?;
                Ok(true)
            }
            Written::Indeterminate(write, writes) => {
                self.undo_outside_the_store(damage)?;
                if self.store.resolve(&write)? == Outcome::Applied {
                    apply(&mut self.model.pairs, &writes);
                    self.watchers.expect(writes);
                }
                self.watchers.check_undamaged()?;
                self.read(Model::check_undamaged)?;
                self.rebuild(rng)?;
                Ok(true)
            }
        }
    }

    fn undo(&mut self, damage: Damage) -> Result<()> {
        self.versions[0].store.put_back(&self.store);
        self.undo_outside_the_store(damage)
    }

    fn undo_outside_the_store(&mut self, damage: Damage) -> Result<()> {
        match damage {
            // A damaged Auth VM never hands over, so it is still the current one.
            Damage::VmGarbled | Damage::VmReplayed => {
                self.host.machine().replay(&self.versions[0].vm)?;
            }
            _ => self.host.carry_with(Machine::call),
        }
        Ok(())
    }

    /// A write may have carried damage along, so the store gets a new map, which is then aged.
    fn rebuild(&mut self, rng: &mut StdRng) -> Result<()> {
        self.model.views.clear();
        self.watchers = Watchers::default();
        self.store.transaction(|transaction| {
            transaction.clear();
            for (key, value) in &self.model.pairs {
                transaction.insert(key, value);
            }
            Ok::<_, Error>(())
        })?;
        // This version has a lease however young it is, and only the next write's wait ends that.
        self.host.counter.pass(1 << 10);
        self.remember()?;

        self.watchers = self.read(|_, store| Watchers::start(store, rng))?;
        for _ in 0..LATER_EPOCHS {
            let view = self.read(|_, store| store.view())?;
            self.model.views.push((view, self.model.pairs.clone()));
            let mut writes = self.model.random_writes(rng.random_range(0..12), rng);
            writes.push((b"clock".into(), Some(rng.random::<[u8; 8]>().into())));
            self.store.commit(batch_of(&writes))?;
            apply(&mut self.model.pairs, &writes);
            self.watchers.expect(writes);
            self.remember()?;
        }
        Ok(())
    }

    /// Each version is recorded with a lease that has just begun.
    fn remember(&mut self) -> Result<()> {
        self.read(|_, store| store.len())?;
        let store = MemoryCopy::take(&self.store);
        let mut machine = self.host.machine();
        let vm = machine.current;
        let mut launches = self.launches.try_iter();
        let booted = launches.find_map(|new| Some(new.when_booted).filter(|state| state.vm == vm));
        self.versions.truncate(VERSIONS_KEPT - 1);
        self.versions.push_front(Version {
            store,
            vm: machine.record(vm)?,
            vm_when_booted: booted.context("the Auth VM was never seen to boot")?,
        });
        Ok(())
    }
}
