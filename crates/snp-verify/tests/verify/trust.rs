//! Who may be a root, and what a verifier may remember.

use rcgen::DnType;
use ring::digest::{SHA256, digest};
use snp_verify::{
    Check, Evidence, FixedCertificates, GuestPolicy, Policy, VcekSource, Verifier, verify,
};
use zerocopy::IntoBytes;

use crate::scene::{STRANGER_KEY, Scene, any_guest, failures, new_year};

fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().unwrap()
}

#[test]
fn a_supplied_root_is_never_trusted_even_under_amds_names() {
    let mut scene = Scene::new();
    for (params, name) in [
        (&mut scene.root, "ARK-Genoa"),
        (&mut scene.intermediate, "SEV-Genoa"),
        (&mut scene.leaf, "SEV-VCEK"),
    ] {
        params.distinguished_name.push(DnType::CommonName, name);
        params
            .distinguished_name
            .push(DnType::OrganizationName, "Advanced Micro Devices");
    }
    assert_eq!(
        failures(verify(
            &scene.sign().evidence(),
            &any_guest(Policy::standard()),
            scene.now
        )),
        [Check::Chain]
    );
    assert!(!scene.verify().unwrap().is_hardware());
}

#[test]
fn a_test_root_is_trusted_by_its_bytes_or_its_digest_and_says_so() {
    let (signed, now) = (Scene::new().sign(), new_year(2030));
    let by_digest = |der| {
        any_guest(Policy::standard())
            .danger()
            .trust_test_root_sha256(sha256(der))
    };
    let verified = verify(&signed.evidence(), &by_digest(&signed.root), now).unwrap();
    assert!(!verified.is_hardware());
    assert_eq!(verified.checklist().test_root(), Some(sha256(&signed.root)));
    assert!(
        verified
            .checklist()
            .to_string()
            .contains("No hardware vouches")
    );
    assert_eq!(
        failures(verify(&signed.evidence(), &by_digest(b"another"), now)),
        [Check::Chain]
    );

    let rootless = Evidence::new(
        signed.report.as_bytes(),
        [&signed.leaf, &signed.intermediate],
    )
    .unwrap();
    verify(
        &rootless,
        &any_guest(Policy::standard())
            .danger()
            .trust_test_root(&signed.root),
        now,
    )
    .unwrap();
    assert_eq!(
        failures(verify(&rootless, &by_digest(&signed.root), now)),
        [Check::Chain]
    );
}

/// Only AMD can sign under its roots, so a broken chain stands for one that is not a test's.
#[test]
fn a_quotes_nonce_counts_under_a_test_root_or_with_a_pcr() {
    let mut scene = Scene::new();
    scene.tpm();
    scene.demand(|p| p.report_data(std::array::from_fn(|at| if at < 48 { 3 } else { 0 })));
    assert_eq!(failures(scene.verify()), []);
    scene.signs_leaf = &STRANGER_KEY;
    assert_eq!(failures(scene.verify()), [Check::Chain, Check::ReportData]);
    scene.demand(|p| p.pcr(4, [4; 32]));
    assert_eq!(failures(scene.verify()), [Check::Chain]);
}

#[test]
fn the_cache_carries_no_trust_from_one_call_to_the_next() {
    let (signed, now, verifier) = (Scene::new().sign(), new_year(2030), Verifier::new());
    let trusting = any_guest(Policy::standard())
        .danger()
        .trust_test_root(&signed.root);
    verifier.verify(&signed.evidence(), &trusting, now).unwrap();

    assert_eq!(
        failures(verifier.verify(&signed.evidence(), &any_guest(Policy::standard()), now)),
        [Check::Chain]
    );
    assert_eq!(
        failures(verifier.verify(&signed.evidence(), &trusting, new_year(2201))),
        [Check::Validity]
    );

    let impostor = Scene::new().root.self_signed(&*STRANGER_KEY).unwrap();
    let trusting_impostor = any_guest(Policy::standard())
        .danger()
        .trust_test_root(impostor.der());
    for _ in 0..2 {
        assert_eq!(
            failures(verifier.verify(&signed.evidence(), &trusting_impostor, now)),
            [Check::Chain]
        );
    }
}

#[test]
fn any_changed_byte_of_the_leaf_is_refused() {
    let (signed, verifier) = (Scene::new().sign(), Verifier::new());
    let policy = any_guest(Policy::standard())
        .danger()
        .trust_test_root(&signed.root);
    verifier
        .verify(&signed.evidence(), &policy, new_year(2030))
        .unwrap();
    for at in 0..signed.leaf.len() {
        let mut leaf = signed.leaf.clone();
        leaf[at] ^= 1;
        if let Ok(evidence) = Evidence::new(signed.report.as_bytes(), [&leaf, &signed.intermediate])
        {
            assert!(
                verifier.verify(&evidence, &policy, new_year(2030)).is_err(),
                "byte {at}"
            );
        }
    }
}

#[test]
fn text_from_certificates_cannot_pose_as_output() {
    let hostile = "x\nok     signature \u{1b}[2K\"";
    let mut scene = Scene::with(|s| s.vlek(hostile));
    scene.name_product(hostile);
    scene
        .leaf
        .distinguished_name
        .push(DnType::CommonName, format!("{hostile}\u{202e}"));
    let error = scene.verify().unwrap_err();
    let findings = error.checklist().findings();
    let text = String::from_iter(findings.iter().map(ToString::to_string));
    assert!(text.contains(r#""x\nok     signature \u{1b}[2K\"\u{202e}""#));
    assert!(text.chars().all(|c| matches!(c, ' '..='~')), "{text:?}");
}

#[test]
fn the_leaf_that_fits_the_report_is_chosen() {
    let signed = Scene::new().sign();
    let others = [
        Scene::with(|s| s.extension(&[4], Some(&[8; 64])))
            .sign()
            .leaf,
        Scene::with(|s| s.certify_level(3, 1)).sign().leaf,
        Scene::with(|s| s.vlek("cloud")).sign().leaf,
    ];
    let policy = any_guest(Policy::standard())
        .danger()
        .trust_test_root(&signed.root);
    for other in &others {
        for all in [
            [other, &signed.leaf, &signed.intermediate],
            [&signed.intermediate, &signed.leaf, other],
        ] {
            verify(
                &Evidence::new(signed.report.as_bytes(), all).unwrap(),
                &policy,
                new_year(2030),
            )
            .unwrap();
            let chosen = FixedCertificates::new(all)
                .unwrap()
                .certificates(&signed.report)
                .unwrap();
            assert_eq!(chosen, [signed.leaf.clone(), signed.intermediate.clone()]);
        }
    }
}

#[test]
fn a_table_entry_is_matched_by_its_digest() {
    let signed = Scene::new().sign();
    let policy = any_guest(Policy::standard())
        .table_entry([1; 16], sha256(b"endorsement"))
        .danger()
        .trust_test_root(&signed.root);
    let with = |contents| {
        failures(verify(
            &signed.evidence().with_table_entry([1; 16], contents),
            &policy,
            new_year(2030),
        ))
    };
    assert_eq!(with(b"endorsement"), []);
    assert_eq!(with(b"another"), [Check::TableEntries]);
}

#[test]
fn a_report_needs_a_measurement_and_its_verdict_tells_whether_age_was_checked() {
    let signed = Scene::new().sign();
    let judge = |policy: Policy| {
        let policy = policy.danger().trust_test_root(&signed.root);
        verify(&signed.evidence(), &policy, new_year(2030))
    };
    for unnamed in [Policy::baseline(), Policy::strict().report_data([3; 64])] {
        assert_eq!(failures(judge(unnamed)), [Check::Measurement]);
    }
    let any = Policy::from_toml("danger.allow_any_guest = true").unwrap();
    let another = any.clone().allow_measurement([0; 48]);
    assert_eq!(failures(judge(another)), [Check::Measurement]);
    let undated = judge(any.clone()).unwrap();
    assert!(!undated.age_was_checked());
    assert!(undated.checklist().to_string().contains("age is unknown"));
    assert!(judge(any.report_data([3; 64])).unwrap().age_was_checked());
}

#[test]
fn a_policy_tells_what_it_names() {
    let plain = Policy::default().host_data([0; 32]);
    assert!(!plain.names_measurement() && !plain.names_test_root());
    assert!(plain.clone().allow_measurement([0; 48]).names_measurement());
    assert!(plain.clone().measurement([0; 48]).names_measurement());
    assert!(
        plain
            .danger()
            .trust_test_root_sha256([0; 32])
            .names_test_root()
    );
}

#[test]
fn a_private_guest_is_demanded_whatever_was_allowed_before() {
    let verdict = |change: fn(&mut Scene)| {
        let mut scene = Scene::new();
        let (measurement, host_data) = (scene.report.measurement, scene.report.host_data);
        scene.demand(|policy| {
            let powers = GuestPolicy::DEBUG | GuestPolicy::MIGRATE_MA;
            let lax = policy.vmpl(1).danger().allow_guest_policy(powers);
            lax.private_guest(measurement, host_data)
        });
        change(&mut scene);
        failures(scene.verify())
    };
    assert_eq!(verdict(|_| {}), []);
    assert_eq!(
        verdict(|s| s.report.measurement[0] ^= 1),
        [Check::Measurement]
    );
    assert_eq!(verdict(|s| s.report.host_data[0] ^= 1), [Check::HostData]);
    assert_eq!(verdict(|s| s.report.vmpl.set(1)), [Check::Vmpl]);
    assert_eq!(
        verdict(|s| s.report.report_id_ma = [6; 32]),
        [Check::ReportIdMa]
    );
    assert_eq!(
        verdict(
            |s| s.report.policy = s.report.policy | GuestPolicy::DEBUG | GuestPolicy::MIGRATE_MA
        ),
        [Check::Debug, Check::MigrationAgent]
    );
}
