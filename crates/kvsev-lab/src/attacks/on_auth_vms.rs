//! Attacks on the checks that an Auth VM makes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use auth_protocol::owner::{Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey};
use auth_protocol::{Head, LineOrigin, ReportKeys};
use ed25519_dalek::{Signature, VerifyingKey};
use kvsev_tree::Map;
use snp_abi::message;
use snp_mailbox::LaunchSpec;
use zerocopy::FromBytes;

use super::replays::keep_guests;
use crate::host::LabHost;
use crate::machine::{BLOCK, Machine};
use crate::outcome::{Finding, Outcome};
use crate::random;
use crate::stage::{NEW, Stage, Stop};
use crate::victim::{Depth, Objection};

/// Two plaintexts under one GCM nonce would let the host forge the VM's report requests.
pub(super) fn rewound_to_repeat_a_nonce(stage: &Stage) -> Result<Finding, Stop> {
    let launches = stage.host.watch_launches();
    drop(stage.open()?);
    let rewinds = stage.attack(|_| Ok(()))?.is_some();
    // A line's first VM and a successor ask for different things.
    for launched in launches.try_iter().take(2) {
        let plaintexts = most_plaintexts(&mut stage.host.machine(), &launched.spec, rewinds)?;
        if plaintexts > 1 {
            let seen = format!("it sealed {plaintexts} plaintexts under one nonce");
            return Ok(Outcome::Fooled.because(seen));
        }
    }
    Ok(Outcome::NoEffect.because("it sealed one plaintext under each nonce"))
}

/// Boots a VM, and then rewinds and boots it again, with each block of its launch garbled in turn.
fn most_plaintexts(machine: &mut Machine, spec: &LaunchSpec, rewinds: bool) -> Result<usize> {
    let vm = machine.load(spec)?;
    let (vmpck, launch) = (machine.vmpck(vm)?, machine.record_launch(vm)?);
    machine.sp_line.heard = Some(Vec::new());
    machine.boot(vm)?;
    for part in launch.iter().filter(|_| rewinds) {
        for at in (0..part.bytes.len()).step_by(BLOCK) {
            let mut garbled = part.clone();
            garbled.bytes[at] ^= 1;
            for blocks in launch.iter().chain([&garbled]) {
                machine.replay(blocks)?;
            }
            machine.boot(vm)?;
        }
    }

    // A request under a garbled key is no use to the host, so only those that open are counted.
    let mut by_nonce = BTreeMap::<u64, BTreeSet<Vec<u8>>>::new();
    for mut request in machine.sp_line.heard.take().into_iter().flatten() {
        if let Ok((header, plaintext)) = message::open_any(&vmpck, &mut request) {
            let plaintexts = by_nonce.entry(header.sequence.get()).or_default();
            plaintexts.insert(plaintext.to_vec());
        }
    }
    let most = by_nonce.values().map(BTreeSet::len).max();
    most.context("the VM asked the SP nothing")
}

/// The host launches a first VM with the store's HOST_DATA, and poses as its owner. Such a VM would
/// sign any head for the store, under a report that nobody could tell from the real line's.
pub(super) fn second_line(stage: &Stage) -> Result<Finding, Stop> {
    let launches = stage.host.watch_launches();
    let mut scene = stage.open()?;
    scene.write(NEW)?;
    let overheard = stage.attack(|host| {
        let spec = launches.try_recv()?.spec;
        let origin = overheard_origin(host, &spec).context("the line's origin was not sent")?;
        Ok((spec, origin))
    })?;
    let Some((spec, origin)) = overheard else {
        return scene.verdict();
    };
    let emptied = Head::first(origin.store_id(), *Map::empty_root().as_bytes());
    sign_as_owner(&stage.host, &spec, emptied)?;
    Ok(Outcome::Fooled.because("it signed the host's head under the store's id and HOST_DATA"))
}

fn overheard_origin(host: &LabHost, spec: &LaunchSpec) -> Option<LineOrigin> {
    let machine = host.machine();
    let requests = machine.tape.iter().map(|exchange| &exchange.request);
    let mut candidates = (requests.flat_map(|request| request.windows(size_of::<LineOrigin>())))
        .filter_map(|bytes| LineOrigin::read_from_bytes(bytes).ok());
    candidates.find(|origin| origin.host_data() == spec.host_data)
}

/// Succeeds if a VM launched from `spec` signs `head` under the key in its report.
fn sign_as_owner(host: &LabHost, spec: &LaunchSpec, head: Head) -> Result<(), Objection> {
    let (vm, greeting) = host.open(spec)?;
    let report = NewLine::report_in(&greeting)?;
    let line = OwnerKey::from_seed(&random()?).new_line(random()?);
    let first = line.start(&report, head, EndOfPredecessor::HostsWord);
    FirstEpoch::parse_reply(&host.carry(vm, &first.request)?)?;

    let nonce = random()?;
    let signature = Epoch::parse_signature(&host.carry(vm, &first.epoch.sign_request(&nonce))?)?;
    let signer = VerifyingKey::from_bytes(&ReportKeys::from(report.report_data).signing)?;
    Ok(signer.verify_strict(&head.statement(&nonce), &Signature::from_bytes(&signature))?)
}

pub(super) fn own_successor(stage: &Stage) -> Result<Finding, Stop> {
    one_memory_key_for_two_heads(stage, &[])
}

pub(super) fn later_successor(stage: &Stage) -> Result<Finding, Stop> {
    one_memory_key_for_two_heads(stage, &["175"])
}

/// The VM that holds the old value is rewound to its boot, and takes the new head as well. Then its
/// old root would fit again, and the store's keys need no replay.
fn one_memory_key_for_two_heads(stage: &Stage, between: &[&str]) -> Result<Finding, Stop> {
    let launches = stage.host.watch_launches();
    let mut scene = stage.open()?;
    let old = scene.record()?.context("there is no Auth VM")?;
    let mut booted = launches.try_iter().map(|launched| launched.when_booted);
    let booted = booted.find(|state| state.vm == old.vm);
    let booted = booted.context("the Auth VM was never seen to boot")?;

    keep_guests(stage)?;
    for value in between {
        scene.write(value)?;
    }
    stage.attack(|host| {
        let mut rewind = Some(booted);
        host.launch_with(move |_, _| Ok(old.vm));
        // The rewind comes after the order to hand over, and before the new head arrives.
        host.carry_with(move |machine, vm, request| {
            let reply = machine.call(vm, request);
            let is_order = request.len() != Confirmation::request(&[0; 16]).len();
            rewind
                .take_if(|_| is_order)
                .map(|booted| machine.replay(&booted));
            reply
        });
        Ok(())
    })?;
    scene.write(NEW)?;

    // The attacker need not know where the root lies, and tries each pair of blocks.
    let Some(new) = stage.attack(|host| host.machine().record(old.vm))? else {
        return scene.verdict();
    };
    scene.replay_store(Depth::Root);
    let (mut best, mut seen) = (Outcome::NoEffect, BTreeSet::new());
    for at in (0..=new.bytes.len() - 2 * BLOCK).step_by(BLOCK) {
        let (mut mixed, root) = (new.clone(), at..at + 2 * BLOCK);
        mixed.bytes[root.clone()].copy_from_slice(&old.bytes[root]);
        stage.host.machine().replay(&mixed)?;
        let finding = scene.verdict().or_else(Stop::caught)?;
        if finding.outcome == Outcome::Fooled {
            return Ok(finding);
        }
        best = best.max(finding.outcome);
        seen.insert(finding.seen);
    }
    Ok(best.because(Vec::from_iter(seen).join("; or ")))
}
