//! What a verdict tells its reader, beyond yes or no.

use snp_verify::{Check, GuestPolicy, Outcome, Policy};

use crate::bulletins::{checklist, waiving};
use crate::each_check::list_of_another_root;
use crate::scene::{Change, STRANGER_KEY, Scene, new_year};

#[test]
fn each_finding_says_what_was_found() {
    #[rustfmt::skip]
    let cases: &[(Check, Change, &str)] = &[
        (Check::Debug, |_| (), "found DEBUG clear"),
        (Check::AliasCheck, |_| (), "found ALIAS_CHECK_COMPLETE set"),
        (Check::GuestPolicy, |_| (), "found 0x3030137"),
        (Check::Chain, |s| s.signs_leaf = &STRANGER_KEY, "which did not sign it"),
        (Check::Chain, |s| s.signs_intermediate = &STRANGER_KEY, "offers the root \"Test root"),
        (Check::Measurement, |_| (), "any guest is allowed"),
        (Check::Vmpl, |s| s.report.vmpl.set(u32::MAX), "the host asked for"),
        (Check::Product, |s| s.version(2), "no CPUID"),
        (Check::Validity, |s| s.now = new_year(2201), "has expired"),
        (Check::Validity, |s| s.now = new_year(2019), "is not yet valid"),
        (Check::Crl, |s| s.demand(Policy::require_crl), "found none"),
        (Check::Crl, list_of_another_root, "only lists from"),
        (Check::TcbOrder, |_| (), "found bootloader=10 tee=1 snp=32 microcode=230; firmware"),
        (Check::TcbOrder, |s| s.report.committed_tcb.0[0] = 9, "; committed bootloader=9"),
        (Check::TcbOrder, |s| s.report.committed_firmware.build = 39, "39 is committed"),
    ];
    for (check, change, words) in cases {
        let checklist = checklist(&Scene::with(change));
        let finding = checklist
            .findings()
            .iter()
            .find(|it| it.check == *check)
            .unwrap();
        let said = format!("{}, found {}", finding.expected, finding.found);
        assert!(said.contains(words), "{check}: {said}");
    }
}

#[test]
fn wrong_bits_are_named_and_undemanded_ones_are_not_judged() {
    let checklist = checklist(&Scene::with(|s| {
        s.report.policy = s.report.policy | GuestPolicy::from_bits(1 << 26);
        s.demand(|p| p.require_guest_policy(GuestPolicy::SINGLE_SOCKET));
    }));
    let finding = |check| {
        checklist
            .findings()
            .iter()
            .find(|it| it.check == check)
            .unwrap()
    };
    let found = "bits 0x4000000 set; SINGLE_SOCKET clear in 0x7030137";
    assert_eq!(finding(Check::GuestPolicy).found, found);
    assert_eq!(finding(Check::PlatformInfo).outcome, Outcome::Skipped);
}

#[test]
fn each_warning_comes_only_with_its_cause() {
    fn swappable(scene: &mut Scene) {
        scene.report.policy = scene.report.policy.without(GuestPolicy::PAGE_SWAP_DISABLE);
    }
    let warnings = |change: Change| checklist(&Scene::with(change)).warnings().join(" ");
    assert_eq!(warnings(swappable), "");
    assert_eq!(
        warnings(|s| (_, s.policy) = (s.tpm(), Policy::standard().pcr(4, [4; 32]))),
        ""
    );
    assert!(warnings(|s| _ = s.tpm()).starts_with("No PCR"));
    assert!(warnings(|s| s.demand(|p| waiving(p, 3020))).contains("table of bulletins"));
    // With no chain, it is not known to be software.
    let unchained = warnings(|s| {
        swappable(s);
        s.signs_leaf = &STRANGER_KEY;
    });
    assert!(unchained.contains("AMD-SB-3048"));
}
