//! Attacks on a view or a scan that was begun when the key had its new value.
//!
//! The lax view has no root of its own, and believes the history. It stands in for a lax scan too.

use anyhow::Context as _;
use kvsev::Store;
use kvsev_tree::Map;
use kvsev_tree::Pinning;

use crate::outcome::Finding;
use crate::stage::{KEY, NEW, Scene, Stage, Stop, judge};
use crate::victim::{Depth, Viewer, kept_value};

/// More than a scan's first page, and all before [`KEY`].
const EARLIER_KEYS: usize = 40;

type Begin = fn(&Stage, &Store) -> Result<Viewer, Stop>;

fn view(stage: &Stage, store: &Store) -> Result<Viewer, Stop> {
    Ok(match stage.has_lax_readers() {
        true => Viewer::lax(store),
        false => Viewer::View(store.view()?),
    })
}

fn scan(stage: &Stage, store: &Store) -> Result<Viewer, Stop> {
    if stage.has_lax_readers() {
        return Ok(Viewer::lax(store));
    }
    let mut scan = store.iter();
    scan.next().transpose()?;
    Ok(Viewer::Scan(Box::new(scan)))
}

/// The store has been recorded with the old value.
fn recorded(stage: &Stage) -> Result<Scene<'_>, Stop> {
    let mut scene = stage.open()?;
    let earlier = (0..EARLIER_KEYS).map(|n| (format!("account {n}"), "0"));
    scene.store()?.load(earlier)?;
    scene.record()?;
    Ok(scene)
}

fn begun(stage: &Stage, begin: Begin) -> Result<(Scene<'_>, Viewer), Stop> {
    let mut scene = recorded(stage)?;
    scene.write(NEW)?;
    let viewer = begin(stage, scene.store()?)?;
    Ok((scene, viewer))
}

fn store_replayed(stage: &Stage, begin: Begin) -> Result<Finding, Stop> {
    let (mut scene, viewer) = begun(stage, begin)?;
    scene.replay_store(Depth::Everything);
    Ok(judge(viewer.read()?))
}

pub(super) fn store_replayed_under_a_view(stage: &Stage) -> Result<Finding, Stop> {
    store_replayed(stage, view)
}

pub(super) fn store_replayed_under_a_scan(stage: &Stage) -> Result<Finding, Stop> {
    store_replayed(stage, scan)
}

/// The history is put back to when nothing was kept, so the first pin leads to the latest version.
fn history_replayed(stage: &Stage, begin: Begin, later: Option<&str>) -> Result<Finding, Stop> {
    let (scene, viewer) = begun(stage, begin)?;
    let store = scene.store()?;
    match later {
        Some(value) => store.insert(KEY, value)?,
        None => store.remove(KEY)?,
    }
    stage.attack(|_| {
        store.danger_tamper(|map, _| {
            // The pairs go back in, and the new map's history stays.
            let latest = std::mem::replace(map, Map::new());
            map.replace(latest);
        });
        Ok(())
    })?;
    Ok(judge(viewer.read()?))
}

pub(super) fn history_replayed_for_a_newer_value(stage: &Stage) -> Result<Finding, Stop> {
    history_replayed(stage, view, Some("975"))
}

pub(super) fn history_replayed_to_drop_a_pair(stage: &Stage) -> Result<Finding, Stop> {
    history_replayed(stage, scan, None)
}

/// The attacker is granted that it hits only the value.
pub(super) fn history_garbled(stage: &Stage) -> Result<Finding, Stop> {
    let (mut scene, viewer) = begun(stage, view)?;
    scene.write("975")?;
    let garble = |map: &mut Map| kept_value(map).map(|value| value[0] ^= 1);
    stage.attack(|_| {
        let garbled = scene.store()?.danger_tamper(|map, _| garble(map));
        garbled.context("nothing is kept")
    })?;
    Ok(judge(viewer.read()?))
}

/// The caller has put a later view in an earlier one's place, and that place is replayed too.
///
/// The recording is the earlier view itself. Its pin stands for a replay of the store's list of versions.
pub(super) fn callers_view_replayed(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = recorded(stage)?;
    let earlier = view(stage, scene.store()?)?;
    let recording = stage.attack(|_| Ok(earlier))?;
    scene.write(NEW)?;
    let later = view(stage, scene.store()?)?;
    scene.replay_store(Depth::Everything);
    Ok(judge(recording.unwrap_or(later).read()?))
}
