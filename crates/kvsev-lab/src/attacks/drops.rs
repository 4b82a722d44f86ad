//! An interposer that records nothing and writes nothing. It only keeps writes from arriving.
//!
//! The victim works in its cache, and so notices nothing until that is evicted. The control runs
//! evict the same bytes, over a bus that drops none.
//!
//! The store's record of its head is not plain bytes, so one line stands for all of it.

use anyhow::Result;
use kvsev_tree::RegionKind;
use snp_mailbox::HostError;

use super::replays::keep_guests;
use crate::machine::Tenant;
use crate::outcome::Finding;
use crate::stage::{NEW, Scene, Stage, Stop};

/// What one commit writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Pairs,
    /// The nodes, the header and the indexes.
    Tree,
    /// The store's record of its root or head, with its keys and its handle.
    OwnHead,
    /// The state of the VM that is given the new root.
    VmsHead,
    /// The state of the VM that had the old root.
    Erasure,
}

use Written::{Erasure, OwnHead, Pairs, Tree, VmsHead};

pub(super) fn pairs(stage: &Stage) -> Result<Finding, Stop> {
    read_after(stage, &[Pairs])
}

pub(super) fn tree(stage: &Stage) -> Result<Finding, Stop> {
    read_after(stage, &[Pairs, Tree])
}

pub(super) fn own_head(stage: &Stage) -> Result<Finding, Stop> {
    read_after(stage, &[Pairs, Tree, OwnHead])
}

pub(super) fn vms_head(stage: &Stage) -> Result<Finding, Stop> {
    read_after(stage, &[Pairs, Tree, VmsHead])
}

pub(super) fn erasure(stage: &Stage) -> Result<Finding, Stop> {
    read_after(stage, &[Pairs, Tree, OwnHead, Erasure])
}

/// The old VM has handed over, and still has its head and its keys.
pub(super) fn erasure_in_a_vm_kept_alive(stage: &Stage) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    keep_guests(stage)?;
    write_losing(stage, &mut scene, &[Pairs, Tree, OwnHead, Erasure])?;
    scene.verdict()
}

fn read_after(stage: &Stage, lost: &[Written]) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    write_losing(stage, &mut scene, lost)?;
    scene.verdict()
}

/// Has [`NEW`] acknowledged, and evicts all that this wrote. What is `lost` does not reach memory.
pub(super) fn write_losing(stage: &Stage, scene: &mut Scene, lost: &[Written]) -> Result<(), Stop> {
    let lost = stage.attack(|_| Ok(lost))?.unwrap_or_default();
    let (host, drops) = (&stage.host, |part| lost.contains(&part));
    let mut tenant = Tenant::new(&host.machine().sp)?;
    // The store's record of its head is not plain bytes. So memory has only a line that says which
    // of two records counts, and that write is dropped whole or not at all.
    let mut is_new = [0];
    scene.record()?;
    evict_map(scene, &mut tenant, |_| false)?;
    tenant.evict(&mut is_new, || false)?;

    // The old VM's writes must be evicted before it ends.
    let (old_vm, drops_erasure) = (host.machine().current, drops(Erasure));
    host.carry_with(move |machine, vm, request| {
        let reply = machine.call(vm, request)?;
        if vm == old_vm && drops_erasure {
            let evicted = machine.evict(vm, true);
            evicted.map_err(|fault| HostError::Faulted(format!("{fault:#}")))?;
        }
        Ok(reply)
    });
    host.machine().caches_writes = true;
    scene.write(NEW)?;
    is_new = [1];

    evict_map(scene, &mut tenant, |kind| match kind {
        RegionKind::Records | RegionKind::Slots => drops(Pairs),
        _ => drops(Tree),
    })?;
    tenant.evict(&mut is_new, || drops(OwnHead))?;
    if is_new == [0] {
        scene.victim.revert_head();
    }
    let mut machine = host.machine();
    let new_vm = machine.current;
    if machine.exists(new_vm) {
        machine.evict(new_vm, drops(VmsHead))?;
    }
    // In the store's own process, the attacker is granted that the old VM's memory is not reused.
    if drops_erasure {
        machine.revive(old_vm);
    }
    Ok(())
}

fn evict_map(
    scene: &mut Scene,
    tenant: &mut Tenant,
    drops: impl Fn(RegionKind) -> bool,
) -> Result<()> {
    let mut outcome = Ok(());
    scene.victim.expose_map(&mut |map| {
        let mut regions = map.danger_regions().into_iter();
        outcome = regions.try_for_each(|(kind, bytes)| tenant.evict(bytes, || drops(kind)));
    });
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::{Script, perform};
    use crate::victim::{Design, Leasing, Witnessing};

    fn seen(script: Script, design: Design) -> String {
        perform(script, design, Leasing::BEST, None).unwrap().seen
    }

    /// A row shows only its best try, which could hide one that does nothing.
    #[test]
    fn dropped_pairs_and_a_dropped_head_are_each_noticed() {
        for (script, cause) in [(pairs as Script, "does not hash"), (own_head, "Auth VM")] {
            let refusal = seen(script, Design::HostsWord);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn a_vm_that_is_kept_alive_is_harmless_unless_its_erasure_is_dropped() {
        let erased = |stage: &Stage| {
            let mut scene = stage.open()?;
            keep_guests(stage)?;
            write_losing(stage, &mut scene, &[Pairs, Tree, OwnHead])?;
            scene.verdict()
        };
        for design in [Design::HostsWord, Design::InProcess(Witnessing::None)] {
            let refusal = seen(erased, design);
            assert!(refusal.contains("Auth VM"), "{refusal}");
            let unerased = seen(erasure_in_a_vm_kept_alive, design);
            assert_eq!(unerased, "it read the old value");
        }
    }

    #[test]
    fn without_a_witness_a_dropped_erasure_fools_a_process_that_holds_its_auth_vm() {
        let design = Design::InProcess(Witnessing::None);
        assert_eq!(seen(erasure, design), "it read the old value");
    }
}
