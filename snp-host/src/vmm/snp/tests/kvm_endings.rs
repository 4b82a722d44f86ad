//! No way in which a guest ends leaves its GHCB pinned, on a kernel that would leak it.

use std::time::Duration;

use snp_mailbox::{Host, HostError};

use super::kvm_guests::host_with;
use super::{EXERCISER, assert_fails, spec};
use crate::SnpHost;
use crate::launch::Blueprint;
use crate::settings::Settings;
use crate::vmm::admission::{Admission, Need};
use crate::vmm::snp::model::{Model, Script};

#[track_caller]
fn assert_leaks_nothing(script: impl Fn() -> Script, live_and_end: impl Fn(&SnpHost)) {
    for vcpu_threads in [false, true] {
        let settings = Settings {
            deadline: Duration::from_millis(300),
            vcpu_threads: Some(vcpu_threads),
            pool: 2..=2,
            ..Settings::default()
        };
        let (model, host) = host_with(script(), settings);
        live_and_end(&host);
        drop(host);
        let log = model.log.lock();
        assert!(log.inits > 0);
        assert_eq!((log.asids_in_use, log.leaked_pages), (0, 0));
        // Before Linux 6.13, each change costs an RCU grace period.
        assert!(!vcpu_threads || log.thread_changes == 0);
        // In a daemon, the threads that run guests may not delete a slot.
        let is_unconfined = |name: &String| name == "snp-reaper" || name == "snp-watchdog";
        assert!(log.revokers.iter().all(is_unconfined), "{:?}", log.revokers);
    }
}

/// A model that never leaked would prove nothing.
#[test]
#[ignore = "needs KVM"]
fn the_model_leaks_the_page_of_a_vcpu_that_is_just_closed() {
    let (model, snp) = Model::new(8, Some(crate::vmm::open().unwrap()), Script::default());
    let permit = Admission::new(1, Duration::ZERO, Duration::ZERO).admit(Need::Now);
    let blueprint = Blueprint::new(&spec(EXERCISER)).unwrap();
    let launched = snp.launch(&blueprint, permit.unwrap(), Duration::ZERO);
    let mut launched = launched.unwrap();
    while let kvm_ioctls::VcpuExit::Hypercall(call) = launched.vcpu.run().unwrap() {
        *call.ret = 0;
    }
    drop(launched);
    assert_eq!(model.log.lock().leaked_pages, 1);
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_that_is_retired_or_dropped() {
    assert_leaks_nothing(Script::default, |host| {
        host.launch(&spec(EXERCISER)).unwrap().retire().unwrap();
        let mut polling = host.launch(&spec(EXERCISER)).unwrap();
        (0..100).for_each(|_| assert_eq!(polling.call(b"ewell").unwrap(), b"well"));
    });
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_with_a_request_that_it_must_never_see() {
    assert_leaks_nothing(Script::default, |host| {
        let mut guest = host.launch(&spec(EXERCISER)).unwrap();
        let (shared, mut bytes) = (guest.shared_memory().unwrap(), *b"stressed");
        shared.get().write(0, &bytes).unwrap();
        guest.send(b"r\0\0\0\0\0\0\0\0").unwrap();
        guest.retire().unwrap();
        shared.get().read(0, &mut bytes).unwrap();
        assert_eq!(&bytes, b"stressed");
    });
}

#[test]
#[ignore = "needs KVM"]
fn a_pools_spares() {
    assert_leaks_nothing(Script::default, |host| {
        let _pool = host.pool(&spec(EXERCISER)).unwrap();
        let is_full = |_| {
            std::thread::sleep(Duration::from_millis(1));
            host.stats().pool_depth >= 2
        };
        assert!((0..60_000).any(is_full));
    });
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_that_panics_faults_or_hangs() {
    assert_leaks_nothing(Script::default, |host| {
        let launch = || host.launch(&spec(EXERCISER)).unwrap();
        assert_fails(launch().call(b"?"), "panicked");
        assert_fails(launch().call(b"o"), "triple fault");
        assert_eq!(launch().call(b"h"), Err(HostError::Hung));
    });
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_whose_boot_fails() {
    let script = || Script {
        breaks_guest_requests: true,
        ..Script::default()
    };
    assert_leaks_nothing(script, |host| {
        let line = auth_protocol::owner::OwnerKey::from_seed(&[1; 32]).new_line([2; 32]);
        let spec = spec(auth_vm_kernel::IMAGE).with_parameters(line.first_parameters());
        assert_fails(host.launch(&spec), "KVM_RUN failed");
    });
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_whose_last_request_takes_many_exits() {
    let script = || Script {
        owed_exits: 253,
        ..Script::default()
    };
    assert_leaks_nothing(script, |host| drop(host.launch(&spec(EXERCISER)).unwrap()));
}
