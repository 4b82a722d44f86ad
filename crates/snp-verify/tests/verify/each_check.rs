//! For every check, evidence that fails it and no other.

use std::time::Duration;

use rcgen::{CustomExtension, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd};
use snp_verify::{
    Check, FirmwareVersion, Floor, GuestPolicy, PlatformInfo, Policy, Product, SigningKey, Tcb,
};
use zerocopy::IntoBytes;

use crate::bulletins::waiving;
use crate::scene::{
    Change, INTERMEDIATE_SERIAL, MINUTE, ROOT_KEY, STRANGER_KEY, Scene, TCB, any_guest, failures,
    new_year,
};

/// Bytes of a Genoa TCB.
const SNP: usize = 6;
const MICROCODE: usize = 7;

fn genoa() -> Floor {
    Floor::new(Product::Genoa)
}

fn critical_extension() -> CustomExtension {
    let mut extension = CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
    extension.set_criticality(true);
    extension
}

fn signed_with(scene: &mut Scene, change: fn(&mut Vec<u8>)) {
    change(&mut scene.tpm().quote);
    scene.tpm().sign();
}

pub(crate) fn list_of_another_root(scene: &mut Scene) {
    let mut other = Scene::new();
    other.root = other.intermediate.clone();
    other.crl(&ROOT_KEY, (2029, 2031), &[]);
    scene.crls = other.crls;
}

/// A check with no case here fails the test below.
fn ways_to_fail(check: Check) -> &'static [Change] {
    match check {
        Check::Version => &[|s| s.version(1), |s| s.version(7)],
        Check::Chain => &[
            |s| s.signs_leaf = &STRANGER_KEY,
            |s| s.signs_intermediate = &STRANGER_KEY,
            |s| s.intermediate.is_ca = IsCa::ExplicitNoCa,
            |s| s.intermediate.key_usages = vec![KeyUsagePurpose::DigitalSignature],
            |s| s.root.is_ca = IsCa::ExplicitNoCa,
        ],
        Check::Certificates => &[
            |s| s.leaf.custom_extensions.push(critical_extension()),
            |s| s.intermediate.custom_extensions.push(critical_extension()),
            |s| s.root.custom_extensions.push(critical_extension()),
        ],
        Check::Revocation => &[
            |s| s.crl(&ROOT_KEY, (2029, 2031), &[5, INTERMEDIATE_SERIAL]),
            |s| {
                s.crl(&ROOT_KEY, (2029, 2031), &[]);
                s.crl(&ROOT_KEY, (2021, 2022), &[INTERMEDIATE_SERIAL]);
            },
        ],
        Check::Crl => &[
            |s| s.demand(Policy::require_crl),
            |s| s.crl(&ROOT_KEY, (2028, 2029), &[]),
            |s| s.crl(&ROOT_KEY, (2031, 2032), &[]),
            |s| s.crl(&STRANGER_KEY, (2029, 2031), &[INTERMEDIATE_SERIAL]),
            list_of_another_root,
        ],
        Check::Validity => &[
            |s| s.leaf.not_after = date_time_ymd(2029, 1, 1),
            |s| s.intermediate.not_after = date_time_ymd(2029, 1, 1),
            |s| s.root.not_after = date_time_ymd(2029, 1, 1),
            |s| s.now = new_year(2020) - 11 * MINUTE,
            |s| s.now = new_year(2200) + Duration::from_secs(1),
            |s| s.now = new_year(1960),
        ],
        Check::SignatureAlgorithm => &[|s| s.report.signature_algo.set(2)],
        Check::Signature => &[|s| s.signs_report = &STRANGER_KEY],
        Check::Reserved => &[
            |s| s.report.policy = s.report.policy.without(GuestPolicy::MUST_BE_ONE),
            |s| s.report.key_info.set(1 << 5),
            |s| s.report.reserved_4c[3] = 1,
            |s| s.report.reserved_18b[0] = 1,
            |s| s.report.reserved_208[151] = 1,
            |s| s.report.current_tcb.0[2] = 1,
            |s| s.report.launch_tcb.0[5] = 1,
            |s| s.report.committed_firmware.reserved = 1,
            |s| s.report.reserved_208[24] = 1,
            |s| (s.report.version, s.report.reserved_208[23]) = (6.into(), 1),
            |s| (s.report.version, s.report.reserved_208[120]) = (6.into(), 1),
            |s| (s.policy, s.report.version) = (Policy::baseline(), 3.into()),
            |s| {
                s.version(3);
                s.report.launch_mit_vector.set(1);
            },
            |s| {
                s.version(2);
                s.report.cpuid_step = 1;
            },
        ],
        Check::SigningKey => &[
            |s| s.report.key_info.set(1 << 2),
            |s| s.report.key_info.set(7 << 2),
            |s| {
                s.vlek("cloud");
                s.report.key_info.set(0);
            },
        ],
        Check::Product => &[
            |s| s.name_product("Milan-B0"),
            |s| s.name_product("Venice"),
            |s| s.report.cpuid_fam_id = 0x17,
        ],
        Check::CertifiedTcb => &[
            |s| s.certify_level(1, 0),
            |s| s.certify_level(2, 0),
            |s| s.certify_level(3, 28),
            |s| s.certify_level(8, 0),
            |s| s.extension(&[3, 3], None),
            |s| {
                s.turin();
                s.certify_level(9, 2);
            },
        ],
        Check::CertifiedChip => &[
            |s| s.report.chip_id[63] = 0,
            |s| s.extension(&[4], None),
            |s| s.extension(&[4], Some(&[])),
            |s| s.extension(&[4], Some(&[7; 8])),
            |s| {
                s.turin();
                s.report.chip_id[7] = 0;
            },
        ],
        Check::TcbOrder => &[
            |s| s.report.committed_tcb.0[SNP] += 1,
            |s| s.report.committed_firmware.build += 1,
            |s| {
                s.report.current_tcb.0[MICROCODE] -= 1;
                s.report.committed_tcb = s.report.current_tcb;
            },
        ],
        Check::VtpmClaims => &[
            |s| s.tpm().claims.push(' '),
            |s| {
                s.tpm();
                s.report.report_data[63] = 1;
            },
            |s| {
                s.tpm();
                (s.policy, s.report.vmpl) = (Policy::baseline(), 2.into());
            },
        ],
        Check::VtpmQuote => &[
            |s| s.tpm().signature[9] ^= 1,
            |s| s.tpm().quote[10] ^= 1,
            |s| {
                s.tpm().claims = s.tpm().claims.replace("HCLAkPub", "another");
                s.tpm.as_ref().unwrap().bind(&mut s.report);
            },
            // Not made by a TPM; not a quote; of SHA-1's bank; with more after it.
            |s| signed_with(s, |quote| quote[0] = 0),
            |s| signed_with(s, |quote| quote[5] = 0x17),
            |s| signed_with(s, |quote| quote[88] = 4),
            |s| signed_with(s, |quote| quote.push(0)),
        ],
        Check::VtpmPcrs => &[
            |s| s.tpm().pcrs[1][0] ^= 1,
            |s| s.tpm().pcrs.swap(1, 2),
            |s| signed_with(s, |quote| quote[90] |= 2),
        ],
        Check::Debug => &[|s| s.report.policy = s.report.policy | GuestPolicy::DEBUG],
        Check::MigrationAgent => &[|s| s.report.policy = s.report.policy | GuestPolicy::MIGRATE_MA],
        Check::GuestPolicy => &[
            |s| s.demand(|p| p.forbid_guest_policy(GuestPolicy::SMT)),
            |s| s.demand(|p| p.require_guest_policy(GuestPolicy::SINGLE_SOCKET)),
            |s| s.report.policy = s.report.policy | GuestPolicy::from_bits(1 << 26),
            |s| {
                (s.policy, s.report.policy) = (
                    Policy::strict(),
                    s.report.policy.without(GuestPolicy::CIPHERTEXT_HIDING),
                )
            },
            |s| {
                (s.policy, s.report.policy) = (
                    Policy::strict(),
                    s.report.policy.without(GuestPolicy::PAGE_SWAP_DISABLE),
                )
            },
        ],
        Check::MinAbi => &[
            |s| s.demand(|p| p.min_abi(1, 56)),
            |s| s.demand(|p| p.min_abi(2, 0).min_abi(1, 0)),
        ],
        Check::AliasCheck => &[|s| s.report.platform_info = PlatformInfo::SMT_EN],
        Check::PlatformInfo => &[
            |s| s.demand(|p| p.forbid_platform_info(PlatformInfo::SMT_EN)),
            |s| s.demand(|p| p.require_platform_info(PlatformInfo::ECC_EN)),
            |s| {
                s.demand(|p| p.require_platform_info(PlatformInfo::SMT_EN));
                s.demand(|p| p.forbid_platform_info(PlatformInfo::SMT_EN));
            },
            |s| {
                (s.policy, s.report.platform_info) =
                    (Policy::strict(), PlatformInfo::ALIAS_CHECK_COMPLETE)
            },
        ],
        Check::Vmpl => &[
            |s| s.report.vmpl.set(1),
            |s| s.demand(|p| p.vmpl(2)),
            |s| (s.policy, s.report.vmpl) = (Policy::baseline(), u32::MAX.into()),
        ],
        Check::AllowedProduct => &[
            |s| s.demand(|p| p.only_products(&[Product::Turin])),
            |s| s.demand(|p| p.only_products(&[])),
            |s| {
                s.milan();
                s.policy = Policy::strict().only_products(Product::ALL);
            },
        ],
        Check::AllowedSigner => &[|s| s.demand(|p| p.signing_key(SigningKey::Vlek))],
        Check::CloudProvider => &[
            |s| s.demand(|p| p.allow_cloud_provider("ours")),
            |s| {
                s.vlek("theirs");
                s.demand(|p| p.allow_cloud_provider("ours"));
            },
        ],
        Check::Committed => &[
            |s| (s.policy, s.report.current_tcb.0[MICROCODE]) = (Policy::strict(), 231),
            |s| (s.policy, s.report.current_firmware.build) = (Policy::strict(), 41),
        ],
        Check::Bulletins => &[
            |s| s.report.committed_tcb.0[SNP] = 26,
            |s| s.report.launch_tcb.0[MICROCODE] = 0x55,
            |s| {
                s.report.reported_tcb.0[SNP] = 26;
                s.certify_level(3, 26);
            },
            |s| s.report.launch_mit_vector.set(!2),
            |s| s.report.current_mit_vector.set(!2),
            |s| s.report.version.set(4),
            |s| (s.policy, s.report.launch_tcb.0[SNP]) = (waiving(Policy::strict(), 3037), 29),
        ],
        Check::MinTcb => &[
            |s| s.demand(|p| p.floor(genoa().tcb(Tcb::new().with_tee(2)).launch_tcb(TCB))),
            |s| s.demand(|p| p.floor(Floor::new(Product::Milan))),
            |s| s.demand(|p| p.floor(genoa().model(0xa0))),
            |s| s.demand(|p| p.floor(genoa().stepping(2))),
            |s| {
                s.report.committed_tcb.0[SNP] -= 1;
                s.demand(|p| p.floor(genoa().tcb(TCB)));
            },
            |s| {
                s.report.reported_tcb.0[SNP] = 31;
                s.certify_level(3, 31);
                s.demand(|p| p.floor(genoa().tcb(TCB)));
            },
        ],
        Check::MinLaunchTcb => &[
            |s| s.demand(|p| p.floor(genoa().launch_tcb(TCB.with_snp(33)))),
            |s| {
                s.report.launch_tcb.0[SNP] -= 1;
                s.demand(|p| p.floor(genoa().tcb(TCB)));
            },
        ],
        Check::MinFirmware => &[
            |s| s.demand(|p| p.floor(genoa().firmware(FirmwareVersion::new(1, 56, 0)))),
            |s| {
                s.report.committed_firmware.build = 39;
                s.demand(|p| p.floor(genoa().firmware(FirmwareVersion::new(1, 55, 40))));
            },
        ],
        Check::Mitigations => &[
            |s| {
                s.demand(|p| {
                    p.floor(genoa().mitigations(1 << 20))
                        .floor(genoa().mitigations(1 << 20))
                })
            },
            |s| {
                (s.policy, s.report.launch_mit_vector) =
                    (Policy::standard().floor(genoa().mitigations(3)), 2.into())
            },
            |s| {
                (s.policy, s.report.current_mit_vector) =
                    (Policy::standard().floor(genoa().mitigations(3)), 2.into())
            },
            |s| {
                (s.policy, s.report.version) =
                    (Policy::baseline().floor(genoa().mitigations(3)), 4.into())
            },
            |s| {
                s.version(2);
                s.demand(|p| p.floor(genoa()).floor(genoa().model(0xa0).mitigations(1)));
            },
        ],
        Check::MinGuestSvn => &[|s| s.demand(|p| p.min_guest_svn(8).min_guest_svn(1))],
        Check::Measurement => &[
            |s| s.demand(|p| p.allow_measurement([0; 48])),
            |s| s.demand(|p| p.allow_measurement([1; 48]).measurement([0; 48])),
            |s| s.demand(|p| p.allow_measurement([0; 48]).measurement([1; 48])),
        ],
        Check::Pcrs => &[
            |s| s.demand(|p| p.pcr(4, [4; 32])),
            |s| (_, s.policy) = (s.tpm(), Policy::standard().pcr(4, [0; 32])),
            |s| (_, s.policy) = (s.tpm(), Policy::standard().pcr(1, [4; 32])),
            |s| (_, s.policy) = (s.tpm(), Policy::standard().pcr(0, [0; 32]).pcr(0, [1; 32])),
        ],
        Check::HostData => &[|s| s.demand(|p| p.host_data([0; 32]).host_data([2; 32]))],
        Check::ReportData => &[
            |s| s.demand(|p| p.report_data([3; 64]).report_data([0; 64])),
            |s| {
                s.tpm();
                s.policy = Policy::standard().report_data(s.report.report_data);
            },
        ],
        Check::FamilyId => &[|s| s.demand(|p| p.family_id([5; 16]))],
        Check::ImageId => &[|s| s.demand(|p| p.image_id([4; 16]))],
        Check::ReportId => &[|s| s.demand(|p| p.report_id([0xff; 32]))],
        Check::ReportIdMa => &[
            |s| s.demand(|p| p.report_id_ma([6; 32])),
            |s| (s.report.report_id_ma, s.policy) = ([6; 32], Policy::baseline()),
            |s| {
                s.report.report_id_ma = [6; 32];
                s.demand(|p| p.report_id_ma([6; 32]));
            },
        ],
        Check::ChipId => &[
            |s| s.demand(|p| p.allow_chip_id([1; 64])),
            |s| (s.policy, s.report.chip_id) = (Policy::standard().allow_chip_id([0; 64]), [0; 64]),
        ],
        Check::IdKey => &[
            |s| s.demand(|p| p.allow_id_key([9; 48])),
            |s| {
                (s.policy, s.report.id_key_digest) =
                    (Policy::standard().allow_id_key([0; 48]), [0; 48])
            },
        ],
        Check::AuthorKey => &[
            |s| s.demand(|p| p.allow_author_key([8; 48])),
            |s| {
                (s.policy, s.report.key_info) =
                    (Policy::standard().allow_author_key([9; 48]), 0.into())
            },
        ],
        Check::TableEntries => &[|s| s.demand(|p| p.table_entry([1; 16], [2; 32]))],
        other => panic!("{other} has no test"),
    }
}

#[test]
fn every_check_can_fail_alone() {
    let mut wrong = Vec::new();
    for &check in Check::ALL {
        for (way, change) in ways_to_fail(check).iter().enumerate() {
            let failed = failures(Scene::with(change).verify());
            if failed != [check] {
                wrong.push(format!("{check}, way {way}: {failed:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_leaf_on_another_curve_is_named_as_the_cause() {
    let p256 = Box::leak(Box::new(
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    ));
    assert_eq!(
        failures(Scene::with(|s| s.leaf_key = p256).verify()),
        [Check::Certificates, Check::Signature]
    );
}

#[test]
fn any_changed_byte_is_refused() {
    let scene = Scene::new();
    let signed = scene.sign();
    let (verifier, policy) = (
        snp_verify::Verifier::new(),
        any_guest(Policy::baseline())
            .danger()
            .trust_test_root(&signed.root),
    );
    verifier
        .verify(&signed.evidence(), &policy, scene.now)
        .unwrap();
    for at in 0..size_of_val(&signed.report) {
        let mut changed = signed.clone();
        changed.report.as_mut_bytes()[at] ^= 1 << (at % 8);
        assert!(
            verifier
                .verify(&changed.evidence(), &policy, scene.now)
                .is_err(),
            "byte {at:#x}"
        );
    }
}

#[test]
fn a_refusal_names_the_check_and_both_values() {
    let error = Scene::with(|s| s.report.vmpl.set(2)).verify().unwrap_err();
    assert_eq!(error.check(), Check::Vmpl);
    assert_eq!(
        error.to_string(),
        "attestation refused: vmpl: expected 0, found 2"
    );
}
