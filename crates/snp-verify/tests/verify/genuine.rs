//! Reports that AMD's hardware signed.
//!
//! They lie in `../shared/snp-vectors`, beside the checkout, and are not distributed with it. None has
//! a Genoa or Turin VLEK or passes `strict`, so those paths are tested with test keys only.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use snp_verify::{Check, Evidence, Policy, Report, Verifier, files};
use x509_cert::der::DateTime;
use zerocopy::IntoBytes;

use crate::scene::{any_guest, failures};

const MEET_THE_STANDARD: [&str; 4] = [
    "milan-v5-gcp",
    "milan-v5-stogas",
    "milan-v5-vmpl1-gcp",
    "siena-v5-lunal",
];

fn vectors() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/snp-vectors")
}

fn read(path: &str) -> Vec<u8> {
    fs::read(vectors().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn at(time: &str) -> SystemTime {
    time.parse::<DateTime>().unwrap().to_system_time()
}

fn evidence(case: &str) -> Evidence {
    Evidence::new(
        read(&format!("{case}/report.bin")),
        [read(&format!("{case}/vek.der"))],
    )
    .unwrap()
}

/// Each case's name, its expected fields, and a time at which its key was valid.
fn cases() -> Vec<(String, Value, SystemTime)> {
    let all: serde_json::Map<String, Value> =
        serde_json::from_slice(&read("expected.json")).unwrap();
    assert!(all.len() >= 18);
    let dated = |(name, fields): (String, Value)| {
        let now = at(fields["not_before"].as_str().unwrap()) + Duration::from_secs(3600);
        (name, fields, now)
    };
    all.into_iter().map(dated).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn every_report_gets_the_right_verdict_in_each_profile() {
    for (name, fields, now) in cases() {
        let evidence = evidence(&name);
        let failures =
            |policy| {
                let verdict = snp_verify::verify(&evidence, &any_guest(policy), now);
                assert!(verdict.iter().all(|verified| verified.is_hardware()
                    && fields["product"] == verified.product().name()));
                failures(verdict)
            };
        let mut expected = vec![];
        let mut and = |check, fails: bool| {
            expected.extend(fails.then_some(check));
            expected.sort();
            expected.clone()
        };
        assert_eq!(
            failures(Policy::baseline()),
            and(Check::Debug, fields["debug"] == true),
            "{name}"
        );

        and(Check::AliasCheck, fields["version"] == 2);
        and(
            Check::Bulletins,
            !MEET_THE_STANDARD.contains(&name.as_str()),
        );
        assert_eq!(
            failures(Policy::standard()),
            and(Check::Vmpl, fields["vmpl"] != 0),
            "{name}"
        );

        and(Check::Bulletins, MEET_THE_STANDARD.contains(&name.as_str()));
        and(Check::GuestPolicy, true);
        and(Check::PlatformInfo, true);
        and(Check::AllowedProduct, fields["product"] == "Milan");
        let uncommitted = fields["current_tcb"] != fields["committed_tcb"];
        assert_eq!(
            failures(Policy::strict()),
            and(Check::Committed, uncommitted),
            "{name}"
        );
    }
}

/// The failures of a case under `baseline`, with more certificates and a revocation list.
fn judge(case: &str, chain: &[&str], crl: Option<&str>, time: &str) -> Vec<Check> {
    let mut certificates = vec![read(&format!("{case}/vek.der"))];
    certificates.extend(
        chain
            .iter()
            .flat_map(|path| files::certificates(&read(path)).unwrap()),
    );
    let evidence = Evidence::new(read(&format!("{case}/report.bin")), certificates).unwrap();
    let crls = crl
        .into_iter()
        .flat_map(|path| files::crls(&read(path)).unwrap());
    failures(crls.fold(Verifier::new(), Verifier::with_crl).verify(
        &evidence,
        &any_guest(Policy::baseline()),
        at(time),
    ))
}

#[test]
#[ignore = "needs ../shared"]
fn any_changed_byte_is_refused() {
    let (verifier, policy, now) = (
        Verifier::new(),
        any_guest(Policy::baseline()),
        at("2025-10-01T00:00:00Z"),
    );
    for case in ["milan-v2-virtee", "turin-v5-oak"] {
        verifier.verify(&evidence(case), &policy, now).unwrap();
        let (report, vek) = (
            read(&format!("{case}/report.bin")),
            read(&format!("{case}/vek.der")),
        );
        for at in 0..report.len() {
            let mut changed = report.clone();
            changed[at] ^= 1 << (at % 8);
            let evidence = Evidence::new(changed, [&vek]).unwrap();
            assert!(
                verifier.verify(&evidence, &policy, now).is_err(),
                "{case} at {at:#x}"
            );
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_revoked_genoa_ask_is_refused_with_or_without_its_crl() {
    let (revoked, crl) = (
        ["negative/genoa-ask-020001-revoked.pem"],
        Some("crl/genoa-2022-10-31.der"),
    );
    // The list ran out before any of these VCEKs was issued, so one check of dates always fails.
    let (case, then, later) = (
        "genoa-v3-azure",
        "2023-01-01T00:00:00Z",
        "2026-01-01T00:00:00Z",
    );
    assert_eq!(judge(case, &revoked, None, later), [Check::Revocation]);
    assert_eq!(judge(case, &[], crl, then), [Check::Validity]);
    assert_eq!(
        judge(case, &revoked, crl, then),
        [Check::Revocation, Check::Validity]
    );
    assert_eq!(
        judge(case, &revoked, crl, later),
        [Check::Revocation, Check::Crl]
    );
}

#[test]
#[ignore = "needs ../shared"]
fn a_crl_must_be_current_and_for_this_product() {
    let (crl, current) = (Some("crl/milan-2026-06-22.der"), "2026-07-20T00:00:00Z");
    assert_eq!(
        judge(
            "milan-v5-stogas",
            &["milan-v5-stogas/chain.pem"],
            crl,
            current
        ),
        []
    );
    assert_eq!(
        judge("milan-v5-stogas", &[], crl, "2026-08-08T00:00:01Z"),
        [Check::Crl]
    );
    assert_eq!(judge("genoa-v5-oak", &[], crl, current), [Check::Crl]);
}

#[test]
#[ignore = "needs ../shared"]
fn the_vlek_expires() {
    assert_eq!(
        judge("milan-v3-vlek-trustee", &[], None, "2025-12-10T22:14:21Z"),
        []
    );
    assert_eq!(
        judge("milan-v3-vlek-trustee", &[], None, "2025-12-10T22:14:22Z"),
        [Check::Validity]
    );
}

#[test]
#[ignore = "needs ../shared"]
fn another_chips_vcek_is_refused() {
    let evidence = Evidence::new(
        read("turin-v5-oak/report.bin"),
        [read("negative/turin-vcek-other-chip.der")],
    );
    let failed = failures(snp_verify::verify(
        &evidence.unwrap(),
        &any_guest(Policy::baseline()),
        at("2026-01-01T00:00:00Z"),
    ));
    assert_eq!(
        failed,
        [Check::Signature, Check::CertifiedTcb, Check::CertifiedChip]
    );
}

#[test]
#[ignore = "needs ../shared"]
fn files_as_their_tools_wrote_them() {
    for (case, file) in [
        ("milan-v2-azure-hcl", "hcl-report.bin"),
        ("milan-v2-virtee", "report_milan.hex"),
    ] {
        let report = files::report(&read(&format!("{case}/{file}"))).unwrap();
        assert_eq!(report.as_bytes(), read(&format!("{case}/report.bin")));
    }
    for (case, file) in [
        ("milan-v2-azure-hcl", "vcek.pem"),
        ("genoa-v3-certtable-veraison", "certtable.bin"),
    ] {
        let certificates = files::certificates(&read(&format!("{case}/{file}"))).unwrap();
        assert!(certificates.contains(&read(&format!("{case}/vek.der"))));
    }
}

/// Nobody can sign another ID key into a report, so only the one finding is read.
#[test]
#[ignore = "needs ../shared"]
fn a_quotes_nonce_counts_only_for_a_guest_that_is_known_to_have_a_tpm() {
    let file = read("../evidence-formats/trustee-az-snp-vtpm/evidence.json");
    let (mut report, contents) = files::evidence(&file).unwrap();
    let vtpm = contents.vtpm.unwrap();
    let policy = any_guest(Policy::baseline()).report_data(*vtpm.unverified_nonce().unwrap());
    let failed = |report: &Report, policy: &Policy| {
        let evidence = Evidence::new(report.as_bytes(), &contents.certificates).unwrap();
        let evidence = evidence.with_vtpm(vtpm.clone());
        failures(snp_verify::verify(
            &evidence,
            policy,
            at("2026-08-01T00:00:00Z"),
        ))
    };
    assert_eq!(failed(&report, &policy), []);
    report.id_key_digest = [0; 48];
    assert_eq!(
        failed(&report, &policy),
        [Check::Signature, Check::ReportData]
    );
    let (index, value) = vtpm.unverified_pcrs().next().unwrap();
    assert_eq!(
        failed(&report, &policy.pcr(index, *value)),
        [Check::Signature]
    );
}
