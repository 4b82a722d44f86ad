//! The checked-in images' stub and GHCB code, which run on this processor against the model.

use std::sync::Arc;
use std::time::Duration;

use auth_protocol::owner::{EndOfPredecessor, NewLine, OwnerKey};
use snp_mailbox::{Guest, Host, HostError, Image, Platform, layout};

use super::{EXERCISER, assert_fails, host_on, line, spec};
use crate::SnpHost;
use crate::settings::Settings;
use crate::vmm;
use crate::vmm::snp::model::{Linux, Model, Script};

const ASIDS: usize = 8;
const BUSY: [u64; 2] = [0, 2 << 32];

pub(super) fn host(script: Script) -> (Arc<Model>, SnpHost) {
    host_with(script, Settings::default())
}

pub(super) fn host_with(script: Script, settings: Settings) -> (Arc<Model>, SnpHost) {
    let (model, snp) = Model::new(ASIDS, Some(vmm::open().unwrap()), script);
    (model, host_on(snp, settings))
}

fn failing_requests(errors: &[[u64; 2]]) -> Script {
    Script {
        request_errors: errors.iter().copied().collect(),
        ..Script::default()
    }
}

fn first_auth_vm(host: &SnpHost) -> Box<dyn Guest> {
    let line = OwnerKey::from_seed(&[1; 32]).new_line([2; 32]);
    let spec = spec(auth_vm_kernel::IMAGE).with_parameters(line.first_parameters());
    host.launch(&spec).unwrap()
}

fn number(reply: Result<&[u8], HostError>) -> u64 {
    u64::from_le_bytes(reply.unwrap().try_into().unwrap())
}

#[test]
#[ignore = "needs KVM"]
fn the_auth_vm_attests_and_renews() {
    for linux in [Linux::V6_19, Linux::InPlace] {
        let (model, host) = host(Script::on(linux));
        assert_eq!(host.info().unwrap().platform, Platform::Snp);
        line::run_both_kinds(&host, EndOfPredecessor::HostsWord);
        assert!(model.log.lock().most_asids_in_use <= ASIDS / 2);
        assert_eq!(model.sp.guest_count(), 0);
        assert_eq!(model.log.lock().leaked_pages, 0);
    }
}

#[test]
#[ignore = "needs KVM"]
fn each_page_that_was_not_launched_is_validated_once_and_cleared() {
    let (model, host) = host(Script::default());
    let mut guest = host.launch(&spec(EXERCISER)).unwrap();
    assert!(guest.greeting().starts_with(b"hello"));
    let counts = [0, 1000].map(u32::to_le_bytes);
    assert_eq!(guest.call(b"c").unwrap(), counts.as_flattened());

    let top = Image::parse(EXERCISER).unwrap().memory_len();
    let launched_end = layout::IMAGE + EXERCISER.len().next_multiple_of(4096);
    let guard = top - 5 * 4096;
    assert!(launched_end < guard, "the exerciser has data to validate");
    let expected = (launched_end..top).step_by(4096).filter(|&it| it != guard);
    let expected: Vec<_> = expected.map(|it| it as u64).collect();
    assert_eq!(model.log.lock().validated, expected);
}

#[test]
#[ignore = "needs KVM"]
fn the_stub_gives_up_on_a_hostile_machine() {
    let lie = |kind, answer| Script {
        msr_lie: Some((kind, answer)),
        ..Script::default()
    };
    let last_page = Image::parse(EXERCISER).unwrap().memory_len() as u64 - 4096;
    let pvalidate = |carry, status| Script {
        pvalidate_fails: Some((last_page, carry, status)),
        ..Script::default()
    };
    let snp_is_off = Script {
        snp_is_off: true,
        ..Script::default()
    };
    for (script, cause) in [
        (snp_is_off, "SEV-SNP turned off"),
        (lie(0x002, 0x0001_0001_0000_0001), "no version 2"),
        (lie(0x002, 0x0004_0003_0000_0001), "no version 2"),
        (lie(0x002, 0x0002_0001_0000_0005), "no version 2"),
        (lie(0x012, 0xd013), "register the GHCB"),
        (lie(0x012, 0x1_0000_c013), "register the GHCB"),
        (lie(0x014, 1 << 63 | 0x015), "made private"),
        (lie(0x014, 0x014), "made private"),
        (pvalidate(true, 0), "validate a page"),
        (pvalidate(false, 6), "validate a page"),
    ] {
        let (model, host) = host(script);
        assert_fails(host.launch(&spec(EXERCISER)), cause);
        assert_eq!(model.sp.guest_count(), 0);
    }
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_that_asks_for_another_layout_is_ended() {
    let (_, host) = host(Script {
        page_state_of: Some(layout::MAILBOX as u64),
        ..Script::default()
    });
    let launched = host.launch(&spec(EXERCISER));
    assert_fails(launched, "make 0x8000..0x9000 private, against its layout");
}

#[test]
#[ignore = "needs KVM"]
fn a_busy_hypervisor_gets_the_same_ciphertext_again() {
    let (model, host) = host(failing_requests(&[BUSY; 3]));
    let report = NewLine::report_in(first_auth_vm(&host).greeting()).unwrap();
    assert_eq!(report.host_data, [7; 32]);
    let requests = &model.log.lock().guest_requests;
    let repeats = requests.chunk_by(|a, b| a == b).map(<[_]>::len);
    assert_eq!(repeats.collect::<Vec<_>>(), [4, 1]);
}

#[test]
#[ignore = "needs KVM"]
fn any_other_failure_discards_the_keys() {
    let (firmware, hypervisor, both) = ([0, 0x16], [0, 1 << 32], [0, 2 << 32 | 0x16]);
    let (exception, malformed) = ([1, 0], [2, 0]);
    for failure in [firmware, hypervisor, both, exception, malformed] {
        let (model, host) = host(failing_requests(&[failure, BUSY, failure]));
        assert!(NewLine::report_in(first_auth_vm(&host).greeting()).is_err());

        let mut guest = host.launch(&spec(EXERCISER)).unwrap();
        assert!(number(guest.call(b"n")) > 100);
        assert_eq!(number(guest.call(b"s\x05")), 5);
        assert_eq!(number(guest.call(b"n")), 0);
        assert_eq!(number(guest.call(b"s\x05")), 5);
        assert_eq!(model.log.lock().guest_requests.len(), 3);
    }
}

#[test]
#[ignore = "needs KVM"]
fn the_payload_has_its_shared_memory_and_the_corrected_cpuid_page() {
    let (_, host) = host(Script {
        forbidden_features: 1 << 29,
        ..Script::default()
    });
    let mut guest = host.launch(&spec(EXERCISER)).unwrap();
    let ebx = u32::from_le_bytes(guest.call(b"i").unwrap()[4..8].try_into().unwrap());
    assert!(ebx != 0 && ebx & 1 << 29 == 0);

    let (shared, mut bytes) = (guest.shared_memory().unwrap(), *b"stressed");
    shared.get().write(0, &bytes).unwrap();
    assert_eq!(guest.call(b"r\0\0\0\0\0\0\0\0").unwrap(), [1]);
    shared.get().read(0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"desserts");
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_that_breaks_or_retires_is_decommissioned_at_once() {
    let (model, host) = host(Script::default());
    for (request, cause) in [(b"?", "panicked"), (b"o", "triple fault")] {
        let mut guest = host.launch(&spec(EXERCISER)).unwrap();
        assert_fails(guest.call(request), cause);
        assert_eq!(model.sp.guest_count(), 0);
    }
    let mut guest = host.launch(&spec(EXERCISER)).unwrap();
    guest.retire().unwrap();
    assert_eq!(model.sp.guest_count(), 0);
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_that_hangs_is_ended() {
    let settings = Settings {
        deadline: Duration::from_millis(300),
        ..Settings::default()
    };
    let (model, host) = host_with(Script::default(), settings);
    let mut guest = host.launch(&spec(EXERCISER)).unwrap();
    assert_eq!(guest.call(b"h"), Err(HostError::Hung));
    // The watchdog may be the last to let go of the VM, and this joins it.
    drop(host);
    assert_eq!(model.sp.guest_count(), 0);
}

#[test]
#[ignore = "needs KVM"]
fn pools_leave_room_for_guests_that_are_waited_for() {
    let settings = Settings {
        pool: 8..=8,
        ..Settings::default()
    };
    let (model, host) = host_with(Script::default(), settings);
    let _idle = host.pool(&spec(EXERCISER)).unwrap();
    let mut busy = host.pool(&spec(EXERCISER)).unwrap();
    let mut current = busy.take().unwrap();
    for _ in 0..20 {
        // As in a renewal, the successor is taken while the current guest lives.
        current = busy.take().unwrap();
    }
    assert_eq!(current.call(b"ewell").unwrap(), b"well");
    assert!(model.log.lock().most_asids_in_use <= ASIDS / 2);
}
