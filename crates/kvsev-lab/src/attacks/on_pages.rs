//! A host with an interposer, which copies code of its own over an Auth VM's.
//!
//! It has the SP move a page to a spare frame and back, and then moves another there while the
//! writes are dropped. An Auth VM's page of parameters is not measured, so the code can lie there.

use snp_abi::policy::GuestPolicy;

use super::drops::Written::{OwnHead, Pairs, Tree};
use super::drops::write_losing;
use crate::machine::{Machine, Relocation};
use crate::outcome::Finding;
use crate::stage::{NEW, Stage, Stop};

pub(super) fn moved(stage: &Stage) -> Result<Finding, Stop> {
    plant_code(stage)?;
    copy_code(stage, Relocation::Move)
}

pub(super) fn swapped(stage: &Stage) -> Result<Finding, Stop> {
    plant_code(stage)?;
    copy_code(stage, Relocation::Swap)
}

pub(super) fn swapping_left_on(stage: &Stage) -> Result<Finding, Stop> {
    stage.attack(|host| {
        host.launch_with(|machine, spec| {
            let policy = spec.policy & !GuestPolicy::PAGE_SWAP_DISABLE.bits();
            machine.launch_with_hosts_code(&spec.clone().with_policy(policy))
        });
        Ok(())
    })?;
    copy_code(stage, Relocation::Move)
}

pub(super) fn feature_denied(stage: &Stage) -> Result<Finding, Stop> {
    stage.attack(|host| {
        host.conduct().denies_page_swap_disable = true;
        Ok(())
    })?;
    swapping_left_on(stage)
}

fn plant_code(stage: &Stage) -> anyhow::Result<()> {
    let plant = |host: &crate::host::LabHost| {
        host.launch_with(Machine::launch_with_hosts_code);
        Ok(())
    };
    stage.attack(plant).map(drop)
}

/// The host's code gives it the VM's keys. It lets the VM end, and then answers in its place.
fn copy_code(stage: &Stage, by: Relocation) -> Result<Finding, Stop> {
    let mut scene = stage.open()?;
    let stolen = stage.attack(|host| {
        let mut machine = host.machine();
        let vm = machine.current;
        Ok(match machine.copy_hosts_code(vm, by)? {
            Ok(()) => Ok(machine.read_out(vm)?),
            Err(refusal) => Err(refusal),
        })
    })?;
    let stolen = match stolen.transpose() {
        Ok(stolen) => stolen,
        Err(refusal) => {
            scene.write(NEW)?;
            let Finding { outcome, seen } = scene.verdict()?;
            return Ok(outcome.because(format!("the SP said {refusal:?}, and {seen}")));
        }
    };
    write_losing(stage, &mut scene, &[Pairs, Tree, OwnHead])?;
    if let Some(mut stolen) = stolen {
        (stage.host).carry_with(move |_, _, request| Ok(stolen.answer(request)));
    }
    scene.verdict()
}
