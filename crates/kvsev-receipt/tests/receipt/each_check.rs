//! Each test tells one lie, and keeps everything else true.

use std::time::SystemTime;

use ed25519_dalek::SigningKey;
use kvsev_receipt::{Checker, Policy, Receipt, Refusal};
use kvsev_tree::ProofError;
use snp_verify::{Check, GuestPolicy, InputError, Outcome};

use crate::scene::{NONCE, ORIGIN, Scene, proved};

fn refusal(lie: impl FnOnce(&mut Scene)) -> Refusal {
    let mut scene = Scene::about(b"motd");
    lie(&mut scene);
    scene.verdict(&scene.checker()).unwrap_err()
}

fn failed_checks(scene: &Scene, policy: Policy) -> Vec<Check> {
    match scene.verdict(&scene.checker().policy(policy)) {
        Err(Refusal::Attestation(error)) => error.checklist().failures().map(|f| f.check).collect(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_true_receipt_shows_a_value_or_an_absence() {
    for (key, value) in [(b"motd", Some(b"hello".to_vec())), (b"news", None)] {
        let scene = Scene::about(key);
        assert_eq!(scene.verdict(&scene.checker()), Ok(value));
        let bytes = scene.encode();
        assert_eq!(Receipt::decode(&bytes).unwrap().encode(), bytes);
    }
}

#[test]
fn a_software_sp_needs_its_root_to_be_named() {
    let scene = Scene::about(b"motd");
    let policy = Policy::standard().measurement(scene.report().measurement);
    assert_eq!(failed_checks(&scene, policy)[0], Check::Chain);
}

#[test]
fn an_image_that_is_no_release_needs_its_measurement_to_be_named() {
    let scene = Scene::about(b"motd");
    let policy = scene.trusting_the_sp(Policy::standard());
    assert_eq!(failed_checks(&scene, policy), [Check::Measurement]);
}

#[test]
fn no_policy_admits_an_auth_vm_that_can_be_debugged() {
    let mut scene = Scene::about(b"motd");
    scene.guest_policy = scene.guest_policy | GuestPolicy::DEBUG;
    let lax = (scene.policy().danger()).allow_guest_policy(GuestPolicy::DEBUG);
    assert_eq!(failed_checks(&scene, lax), [Check::Debug]);
}

#[test]
fn the_report_is_always_checked_for_a_migration_agent() {
    let scene = Scene::about(b"motd");
    let receipt = Receipt::decode(&scene.encode()).unwrap();
    let verified = (scene.checker()).check(&receipt, b"motd", &NONCE, SystemTime::now());
    let verified = verified.unwrap();
    let findings = verified.signed_head().report().checklist().findings();
    let agent = findings.iter().find(|f| f.check == Check::ReportIdMa);
    assert_eq!(agent.unwrap().outcome, Outcome::Passed);
}

#[test]
fn the_callers_policy_applies() {
    let scene = Scene::about(b"motd");
    let policy = scene.policy().min_guest_svn(1);
    assert_eq!(failed_checks(&scene, policy), [Check::MinGuestSvn]);
}

#[test]
fn the_report_needs_its_certificate() {
    let missing = Refusal::Certificates(InputError::NoEndorsementKey);
    assert_eq!(refusal(|scene| _ = scene.certificates.remove(0)), missing);
}

#[test]
fn host_data_commits_to_the_origin() {
    assert_eq!(refusal(|scene| scene.host_data[0] ^= 1), Refusal::HostData);
}

#[test]
fn another_owners_auth_vm_cannot_speak_for_the_store() {
    let found = refusal(|scene| {
        scene.origin.owner = [9; 32];
        scene.host_data = scene.origin.host_data();
    });
    assert_eq!(found, Refusal::Owner);
}

#[test]
fn the_store_is_the_expected_one() {
    let scene = Scene::about(b"motd");
    let (expected, found) = ([9; 32], ORIGIN.store_id());
    let checker = Checker::new(expected).policy(scene.policy());
    let other = Refusal::Store { expected, found };
    assert_eq!(scene.verdict(&checker), Err(other));
}

#[test]
fn the_signer_is_the_key_in_report_data() {
    let found = refusal(|scene| scene.signer = SigningKey::from_bytes(&[9; 32]));
    assert_eq!(found, Refusal::Signature);
}

#[test]
fn an_old_receipt_does_not_answer_a_new_nonce() {
    let old = refusal(|scene| (scene.nonce, scene.signed_nonce) = ([9; 32], [9; 32]));
    assert_eq!(old, Refusal::Nonce);
    let relabelled = refusal(|scene| scene.signed_nonce = [9; 32]);
    assert_eq!(relabelled, Refusal::Signature);
}

#[test]
fn a_receipt_speaks_of_one_key() {
    let mut scene = Scene::about(b"news");
    let receipt = Receipt::decode(&scene.encode()).unwrap();
    let verdict = (scene.checker()).check(&receipt, b"motd", &NONCE, SystemTime::now());
    assert_eq!(verdict.unwrap_err(), Refusal::Key);

    // The same proof shows this key to be absent too.
    scene.key = b"newt".into();
    assert_eq!(scene.verdict(&scene.checker()), Err(Refusal::Signature));
}

#[test]
fn the_proof_holds_under_the_signed_root() {
    let forged = refusal(|scene| scene.proof = proved(b"motd", b"forged").1);
    assert_eq!(forged, Refusal::Proof(ProofError::WrongRoot));
    let hidden = refusal(|scene| scene.proof = proved(b"news", b"hello").1);
    assert_eq!(hidden, Refusal::Proof(ProofError::WrongQuestion));
}

#[test]
fn the_earlier_heads_lead_to_the_signed_one() {
    for index in 0..3 {
        let found = refusal(|scene| scene.heads[index].root[0] ^= 1);
        assert_eq!(found, Refusal::History);
    }
    let jump = refusal(|scene| scene.heads[3].epoch += 1);
    assert_eq!(jump, Refusal::History);
}
