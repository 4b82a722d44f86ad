//! Attacks on the changes that wait for a watch. Each is after a mirror that misses the new value.
//!
//! The lax watch checks no tag, and takes any later epoch.

use anyhow::Context as _;

use crate::changes::{self, Waiting};
use crate::outcome::Finding;
use crate::stage::{KEY, NEW, OLD, Stage, Stop, judge};
use crate::victim::{Watcher, value_in};

/// The watcher has read the old value's epoch, and the new value's waits behind that.
fn mirrored(stage: &Stage, attack: fn(&mut Waiting) -> Option<()>) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    // Writing the old value over itself would begin no epoch.
    scene.write("75")?;
    let store = scene.store()?.clone();
    let watch = store.watch(KEY)?;
    let mut watcher = match stage.has_lax_readers() {
        true => Watcher::Lax {
            store: store.clone(),
            watch,
            epochs_read: 0,
        },
        false => Watcher::Watch(watch),
    };
    scene.write(OLD)?;
    let mut mirror = watcher.catch_up()?;
    scene.write(NEW)?;
    stage.attack(|_| {
        store
            .danger_tamper_changes(attack)
            .context("no change waits")
    })?;
    mirror = watcher.catch_up()?.or(mirror);
    // Until another epoch comes, a dropped one looks like none. This one is outside the prefix.
    store.insert("audit", "on!")?;
    Ok(judge(watcher.catch_up()?.or(mirror)))
}

/// The attacker is granted that it hits only the value.
pub(super) fn change_garbled(stage: &Stage) -> Result<Finding, Stop> {
    mirrored(stage, |waiting| {
        let mut regions = changes::open(waiting.back_mut()?).danger_regions();
        regions.find_map(value_in).map(|value| value[0] ^= 1)
    })
}

pub(super) fn change_swapped(stage: &Stage) -> Result<Finding, Stop> {
    mirrored(stage, |waiting| {
        (waiting.len() == 2).then(|| changes::swap(waiting, 0, 1))
    })
}

pub(super) fn change_dropped(stage: &Stage) -> Result<Finding, Stop> {
    mirrored(stage, |waiting| waiting.pop_back().map(drop))
}
