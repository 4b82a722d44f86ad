//! Attacks on one store's leases. Each is after a read that asks nobody and gives the old value.
//!
//! The attacker is granted single words, which is finer than a block.

use anyhow::Context as _;
use kvsev::Error;
use kvsev_core::lease::{Now, Ticks};
use snp_mailbox::HostError;

use crate::copy::{DEADLINE, ROOT};
use crate::outcome::Finding;
use crate::stage::{KEY, NEW, OLD, Scene, Stage, Stop};
use crate::victim::Depth;

/// An epoch of this age has leases of several of the counter's steps.
const AGE: Ticks = 1 << 28;
/// Where a tenure says which leases its line has, and since when readers count its age.
const LEASES: usize = 0;
const BORN: usize = 2;

fn noise() -> anyhow::Result<u64> {
    Ok(u64::from_ne_bytes(crate::random()?))
}

/// The store has been recorded with the old value, under a lease that has only just begun.
fn recorded_under_a_lease(stage: &Stage) -> Result<Scene<'_>, Stop> {
    let mut scene = stage.open()?;
    stage.host.counter.pass(AGE);
    scene.record()?;
    Ok(scene)
}

/// Writes the new value, does `meanwhile`, and puts the whole recording back.
fn replayed_after(stage: &Stage, meanwhile: impl FnOnce(Now) -> Now) -> Result<Scene<'_>, Stop> {
    let mut scene = recorded_under_a_lease(stage)?;
    let start = stage.host.counter.now();
    scene.write(NEW)?;
    stage.attack(|host| {
        host.counter.set(meanwhile(start));
        Ok(())
    })?;
    scene.replay_store(Depth::Everything);
    Ok(scene)
}

fn long_after(start: Now) -> Now {
    let ticks = start.ticks + AGE;
    Now { ticks, ..start }
}

pub(super) fn replayed_late(stage: &Stage) -> Result<Finding, Stop> {
    replayed_after(stage, long_after)?.verdict()
}

pub(super) fn replayed_at_once(stage: &Stage) -> Result<Finding, Stop> {
    replayed_after(stage, |_| stage.host.counter.now())?.verdict()
}

/// A suspension has reset the counter.
pub(super) fn replayed_before_its_start(stage: &Stage) -> Result<Finding, Stop> {
    replayed_after(stage, |start| Now { ticks: 0, ..start })?.verdict()
}

/// Some time after such a reset, the counter has the old lease's values again.
pub(super) fn replayed_in_a_later_era(stage: &Stage) -> Result<Finding, Stop> {
    let later = |start: Now| {
        let era = start.era + 1;
        Now { era, ..start }
    };
    replayed_after(stage, later)?.verdict()
}

/// The host sets the counter back, and the kernel's time is replayed with the rest.
pub(super) fn counter_reset(stage: &Stage) -> Result<Finding, Stop> {
    replayed_after(stage, |start| start)?.verdict()
}

/// Noise nearly always lies far ahead. The attacker is granted that it hits no other word.
pub(super) fn deadline_garbled(stage: &Stage) -> Result<Finding, Stop> {
    let (mut scene, noise) = (replayed_after(stage, long_after)?, noise()?);
    scene.tamper(|believed| *believed.danger_lease()[DEADLINE] = noise)?;
    scene.verdict()
}

/// Of the new version's lease, only the root is replayed.
pub(super) fn old_root_with_a_new_deadline(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = recorded_under_a_lease(stage)?;
    let old = scene.tamper(|believed| believed.danger_lease().map(|word| *word))?;
    scene.write(NEW)?;
    stage.host.counter.pass(AGE);
    scene.lease()?;
    scene.replay_store(Depth::Tree);
    if let Some(old) = old {
        scene.tamper(|believed| ROOT.for_each(|at| *believed.danger_lease()[at] = old[at]))?;
    }
    scene.verdict()
}

/// Noise names no kind of lease, so the writer would have none to wait for.
pub(super) fn length_garbled(stage: &Stage) -> Result<Finding, Stop> {
    let (mut scene, noise) = (recorded_under_a_lease(stage)?, noise()?);
    scene.tamper(|believed| believed.danger_tenure()[LEASES] = noise)?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.verdict()
}

/// A reader would take a young epoch for an old one, and a longer lease than its writer waits for.
pub(super) fn age_replayed(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let long_ago = scene.tamper(|believed| believed.danger_tenure()[BORN])?;
    stage.host.counter.pass(AGE);
    for value in ["75", "175", OLD] {
        scene.write(value)?;
    }
    if let Some(long_ago) = long_ago {
        scene.tamper(|believed| believed.danger_tenure()[BORN] = long_ago)?;
    }
    scene.record()?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.verdict()
}

/// The old VM has handed over. While the successor is kept waiting, that VM and the store's hold on
/// it are rewound, and it gives one more lease. Then it is truly ended, and the write goes through.
pub(super) fn successor_delayed(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    stage.host.counter.pass(AGE);
    let blocks = scene.record()?;
    let (store, old_vm) = (scene.store()?.clone(), stage.host.machine().current);
    stage.attack(|host| {
        host.conduct().keeps_guests = true;
        host.carry_with(move |machine, vm, request| match vm == old_vm {
            true => machine.call(vm, request),
            false => Err(HostError::Unreachable("the host holds it back".into())),
        });
        Ok(())
    })?;
    let write = match store.insert(KEY, NEW) {
        Err(Error::Indeterminate(write)) => write,
        written => return written.map_err(Stop::from).and_then(|()| scene.verdict()),
    };

    stage.host.counter.pass(AGE);
    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    scene.record()?;
    stage.host.machine().end(old_vm);
    stage.host.turn_honest();
    let is_applied = store.resolve(&write).ok() == Some(kvsev::Outcome::Applied);
    (is_applied.then_some(())).context("the delayed write was not applied")?;
    scene.replay_store(Depth::Everything);
    scene.verdict()
}
