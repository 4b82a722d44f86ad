//! What each kernel and firmware leaves to a host, and what the host spares the machine.

use std::num::NonZero;
use std::time::{Duration, Instant};

use snp_abi::policy::GuestPolicy;
use snp_mailbox::Host;

use super::kvm_guests::{host, host_with};
use super::launch::{launch, launch_within, machine};
use super::{EXERCISER, assert_fails, host_on, spec};
use crate::SnpUnavailable;
use crate::settings::Settings;
use crate::vmm::snp::model::{Linux, Model, Script};
use crate::vmm::snp::system::System;

const NO_SWAP: u64 = 0x3_0000 | GuestPolicy::PAGE_SWAP_DISABLE.bits();
const STRICT: u64 = NO_SWAP | GuestPolicy::CIPHERTEXT_HIDING.bits();

fn old_firmware() -> Script {
    Script {
        old_firmware: true,
        ..Script::default()
    }
}

fn hiding(ciphertext_hiding_asids: usize) -> Script {
    Script {
        ciphertext_hiding_asids,
        ..Script::default()
    }
}

#[test]
fn a_host_offers_to_disable_swapping_exactly_where_that_launches() {
    for (script, expected) in [
        (Script::on(Linux::V6_12), false),
        (old_firmware(), false),
        (Script::on(Linux::V6_19), true),
    ] {
        let (_model, snp) = machine(script);
        let spec = spec(EXERCISER).with_policy(NO_SWAP);
        assert_eq!(launch_within(&snp, &spec, Duration::ZERO).is_ok(), expected);
        let info = host_on(snp, Settings::default()).info().unwrap();
        assert_eq!(info.can_disable_page_swap, expected);
    }
}

#[test]
fn a_strict_policy_is_told_what_the_machine_lacks() {
    let spec = spec(EXERCISER).with_policy(STRICT);
    let reasons = ["hiding_asids above 0", "PAGE_SWAP_DISABLE needs Linux 6.19"];
    let hiding_on_old_firmware = Script {
        old_firmware: true,
        ..hiding(9)
    };
    for (script, expected) in [
        (Script::on(Linux::V6_12), [true, true]),
        (hiding(0), [true, false]),
        (hiding_on_old_firmware, [false, true]),
    ] {
        let refusal = launch_within(&machine(script).1, &spec, Duration::ZERO).err();
        let refusal = refusal.unwrap().to_string();
        assert_eq!(
            reasons.map(|it| refusal.contains(it)),
            expected,
            "{refusal}"
        );
    }
    let (_model, snp) = machine(hiding(9));
    assert_eq!(snp.limits.why_refused(STRICT), None);
    launch_within(&snp, &spec, Duration::ZERO).unwrap();
}

#[test]
fn a_launch_has_no_right_to_change_the_platform() {
    let (model, snp) = machine(Script::default());
    launch(&snp, EXERCISER).unwrap();
    assert!(!model.log.lock().sev_is_writable);
}

#[test]
fn a_host_does_not_start_or_step_down_unless_it_sees_every_cpu_online() {
    let (model, _) = machine(Script::default());
    model.set_smt(false);
    let refusal = model.open(model.system()).err().unwrap();
    assert!(refusal.to_string().contains("0-15, only 0-7 are online"));
    assert!(!refusal.allows_fallback());

    std::fs::remove_dir_all(model.system().root.join("sys/devices")).unwrap();
    let refusal = model.open(model.system()).err().unwrap();
    assert!(matches!(refusal, SnpUnavailable::UnknownCpus(_)));
    assert!(!refusal.allows_fallback());
}

#[test]
fn launches_pause_while_a_cpu_is_offline_and_so_leave_the_asids_to_others() {
    let (model, snp) = Model::new(4, None, Script::default());
    let spec = spec(EXERCISER);
    let launch = |snp| launch_within(snp, &spec, Duration::ZERO).map(drop);
    model.set_smt(false);
    (0..9).for_each(|_| assert_fails(launch(&snp), "only 0-7 are online"));
    assert_eq!(model.log.lock().dirty_asids, 0);

    let reckless = model.open(System {
        allows_offline_cpus: true,
        ..model.system()
    });
    let reckless = reckless.unwrap();
    (0..4).for_each(|_| launch(&reckless).unwrap());
    assert_fails(launch(&reckless), "no SEV-SNP ASID is free");

    model.set_smt(true);
    (0..9).for_each(|_| launch(&snp).unwrap());
}

#[test]
fn launches_are_capped_exactly_where_each_end_flushes_every_cache() {
    for (linux, flushes) in [(Linux::V6_12, true), (Linux::V6_19, false)] {
        let (model, snp) = machine(Script::on(linux));
        launch(&snp, EXERCISER).unwrap();
        assert_eq!(model.log.lock().cache_flushes, usize::from(flushes));
        let why = snp.limits.why_capped();
        assert_eq!(why.is_some_and(|it| it.contains("6.17")), flushes);

        let reckless = model.open(System {
            allows_cache_flushes: true,
            ..model.system()
        });
        assert_eq!(reckless.unwrap().limits.max_launch_rate, None);
    }
}

#[test]
#[ignore = "needs KVM"]
fn a_higher_rate_does_not_lift_the_cap_on_kvm() {
    let settings = Settings {
        launch_interval: Duration::from_millis(1),
        ..Settings::default()
    };
    let start = Instant::now();
    let (model, host) = host_with(Script::on(Linux::V6_12), settings);
    assert_eq!(host.limits().max_launch_rate, NonZero::new(5));
    (0..6).for_each(|_| drop(host.launch(&spec(EXERCISER)).unwrap()));
    assert_eq!(model.log.lock().cache_flushes, 6);
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
#[ignore = "needs KVM"]
fn a_host_takes_half_of_the_asids_that_hide_ciphertext_on_kvm() {
    let (_model, host) = host(hiding(4));
    assert_eq!(host.asids(), 4);
    let _half = [(); 2].map(|()| host.launch(&spec(EXERCISER)).unwrap());
    assert_fails(host.launch(&spec(EXERCISER)), "limit of 2 guests");
}
