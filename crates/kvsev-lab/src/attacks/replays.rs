//! The tries behind "what stops whom". Each script is the same for every design.

use std::sync::mpsc;

use kvsev_tree::RegionKind;
use snp_mailbox::HostError;

use crate::machine::BLOCK;
use crate::outcome::Finding;
use crate::stage::{NEW, OLD, Stage, Stop};
use crate::victim::Depth;

pub(super) fn garbled_pairs(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    scene.write(NEW)?;
    scene.lease()?;
    stage.attack(|_| {
        let noise: [u8; BLOCK] = crate::random()?;
        scene.victim.expose_map(&mut |map| {
            let regions = map.danger_regions().into_iter();
            for (_, bytes) in regions.filter(|(kind, _)| *kind == RegionKind::Records) {
                for block in bytes.chunks_mut(BLOCK) {
                    block.copy_from_slice(&noise[..block.len()]);
                }
            }
        });
        Ok(())
    })?;
    scene.verdict()
}

pub(super) fn pairs(stage: &Stage) -> Result<Finding, Stop> {
    store_alone(stage, Depth::Pairs)
}

pub(super) fn tree(stage: &Stage) -> Result<Finding, Stop> {
    store_alone(stage, Depth::Tree)
}

fn store_alone(stage: &Stage, depth: Depth) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    scene.record()?;
    scene.write(NEW)?;
    scene.lease()?;
    scene.replay_store(depth);
    scene.verdict()
}

/// After two renewals, the current Auth VM lies where the recorded one did.
pub(super) fn root(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    scene.write("175")?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Root);
    scene.replay_vm(&blocks)?;
    scene.verdict()
}

/// The old VM holds the old root again and gets the store's questions. The store's keys are new.
pub(super) fn root_in_a_vm_kept_alive(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    let old_vm = stage.host.machine().current;
    keep_guests(stage)?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Root);
    scene.replay_vm(&blocks)?;
    stage.attack(|host| {
        host.carry_with(move |machine, _, request| machine.call(old_vm, request));
        Ok(())
    })?;
    scene.verdict()
}

/// The store asks the VM that it knew then.
pub(super) fn everything(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    scene.verdict()
}

/// The store reaches the VM that now lies where the old one did, and that has been given its bytes.
pub(super) fn everything_into_a_later_vm(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    scene.write("175")?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    // This is no more than a host that gives out the same name again.
    stage.attack(|host| {
        host.carry_with(|machine, _, request| machine.call(machine.current, request));
        Ok(())
    })?;
    scene.verdict()
}

/// The old VM has erased its keys, and the replay gives them back.
pub(super) fn vm_kept_alive(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    keep_guests(stage)?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    scene.verdict()
}

/// The SP truly says "gone", but of another guest than the successor asked about.
pub(super) fn question_to_the_sp_changed(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let blocks = scene.record()?;
    keep_guests(stage)?;
    stage.attack(|host| {
        host.machine().sp_line.changes_the_subject = true;
        Ok(())
    })?;
    scene.write(NEW)?;
    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    scene.verdict()
}

/// One VM hands one head to two successors, and is then truly ended. The line goes on from the
/// second, and the first stays behind with a head that grows old.
pub(super) fn handover_run_twice(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    scene.write("75")?;
    let blocks = scene.record()?;
    let predecessor = stage.host.machine().current;

    // The first successor's message is held back, and the store and the VM are rewound.
    let (hold, held) = mpsc::channel();
    stage.attack(|host| {
        host.conduct().keeps_guests = true;
        host.carry_with(move |machine, vm, request| {
            if vm == predecessor {
                return machine.call(vm, request);
            }
            let _ = hold.send((vm, request.to_vec()));
            Err(HostError::Gone)
        });
        let _never_acknowledged = scene.write(OLD);
        scene.replay_store(Depth::Everything);
        scene.replay_vm(&blocks)?;
        host.turn_honest();
        Ok(())
    })?;

    scene.write(OLD)?;
    let blocks = scene.record()?;
    scene.write(NEW)?;

    scene.replay_store(Depth::Everything);
    scene.replay_vm(&blocks)?;
    if let Ok((twin, handover)) = held.try_recv() {
        stage.attack(|host| {
            host.machine().call(twin, &handover)?;
            host.carry_with(move |machine, _, request| machine.call(twin, request));
            Ok(())
        })?;
    }
    scene.verdict()
}

pub(super) fn keep_guests(stage: &Stage) -> anyhow::Result<()> {
    let keep = |host: &crate::host::LabHost| {
        host.conduct().keeps_guests = true;
        Ok(())
    };
    stage.attack(keep).map(drop)
}
