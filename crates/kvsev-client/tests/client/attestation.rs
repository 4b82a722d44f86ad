//! What the server's evidence binds, and whom it convinces.

use kvsev::OwnerKey;
use kvsev_client::{Client, Crl, Error, Policy, Refusal, VcekSource};
use kvsev_wire::attested::{Reply, Request, Stage};
use rustls::version::{TLS12, TLS13};
use snp_verify::files::Folder;
use snp_verify::{Check, Report, SourceError};

use crate::liar::{Liar, Plan};
use crate::support::{PEM, Site, call, failed_check, greeted, run, stock, trusting};

#[test]
fn evidence_binds_the_connection_the_certificate_the_store_and_the_stage() {
    let site = Site::new();
    let liar = Liar::before(&site);
    let connect = || run(site.builder().connect(&liar.address));
    connect().unwrap();
    let lies: [fn(&mut Plan); 4] = [
        // The one in the middle has the very same certificate, so only the exporter differs.
        |plan| plan.relays_evidence = true,
        |plan| plan.bound_certificate[0] ^= 1,
        |plan| plan.bound_store_id[0] ^= 1,
        |plan| plan.bound_stage = Stage::AwaitingOwner,
    ];
    for lie in lies {
        let mut plan = Plan::honest(&site);
        lie(&mut plan);
        *liar.plan.lock().unwrap() = plan;
        assert_eq!(failed_check(connect()), Check::ReportData);
    }
}

#[test]
fn software_evidence_needs_its_own_root_to_be_named() {
    let site = Site::new();
    let connect = |policy| {
        let builder = Client::builder(policy).state_folder(site.folder.path());
        run(builder.connect(&site.address))
    };
    let server = trusting(site.attester.software_sp_pin());
    let amd_only = Policy::standard().measurement([0; 48]);
    assert_eq!(failed_check(connect(amd_only)), Check::Chain);
    let other_image = server.clone().measurement([0; 48]);
    assert_eq!(failed_check(connect(other_image)), Check::Measurement);
    let unnamed = connect(Policy::standard()).unwrap_err().to_string();
    assert!(unnamed.contains("names no measurement"), "{unnamed}");
    // Trust in the server's root does not reach the Auth VM.
    assert!(matches!(connect(server), Err(Error::UntrustedStore(_))));
}

#[test]
fn a_source_that_fails_does_not_refuse_a_server_that_brings_its_own_certificates() {
    #[derive(Debug)]
    struct Offline;
    impl VcekSource for Offline {
        fn certificates(&self, _: &Report) -> Result<Vec<Vec<u8>>, SourceError> {
            Err("it is offline".into())
        }
    }
    let site = Site::new();
    let liar = Liar::before(&site);
    let connect = || run(site.builder().vcek_source(Offline).connect(&liar.address));
    connect().unwrap();
    liar.plan.lock().unwrap().sends_certificates = false;
    assert!(connect().unwrap_err().to_string().contains("it is offline"));
}

#[test]
fn each_report_is_judged_against_its_own_revocation_lists() {
    let list = include_bytes!("../../../../tests/fixtures/stranger.crl");
    let crl = Crl::from_der(list).unwrap();

    let site = Site::new();
    let folder = tempfile::tempdir().unwrap();
    let with_folder = site.builder().vcek_source(Folder::new(folder.path()));
    run(with_folder.connect(&site.address)).unwrap();
    std::fs::write(folder.path().join("amd.crl"), list).unwrap();
    let refused = run(with_folder.connect(&site.address));
    assert_eq!(failed_check(refused), Check::Crl);
    // The server brings its own certificates, so only the list is at stake.
    std::fs::write(folder.path().join("amd.crl"), "<html>").unwrap();
    let refused = run(with_folder.connect(&site.address));
    assert!(matches!(refused, Err(Error::Untrusted(_))));

    let server = site.builder().server_crl(crl.clone());
    assert_eq!(failed_check(run(server.connect(&site.address))), Check::Crl);
    match run(site.builder().auth_vm_crl(crl).connect(&site.address)) {
        Err(Error::UntrustedStore(Refusal::Attestation(error))) => {
            assert_eq!(error.check(), Check::Crl);
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn there_is_no_evidence_under_tls_1_2_or_without_an_attester() {
    let site = Site::with(OwnerKey::generate().unwrap(), |config| {
        config.attester = None
    });
    let error = run(site.builder().connect(&site.address)).unwrap_err();
    assert!(error.to_string().contains("offers no evidence"), "{error}");

    let site = Site::new();
    let mut old = greeted(stock(&site.address, &PEM, &TLS12));
    let reply = call(&mut old, &Request::Evidence.encode());
    let refusal = Reply::Failed("attestation needs TLS 1.3");
    assert_eq!(Reply::decode(&reply), Some(refusal));
}

#[test]
fn a_flood_of_requests_for_evidence_is_limited_and_others_go_on() {
    let site = Site::new();
    run(async {
        let client = site.connect().await;
        let mut flood = greeted(stock(&site.address, &PEM, &TLS13));
        let mut is_busy = || call(&mut flood, &Request::Evidence.encode()) == Reply::Busy.encode();
        assert!((0..2000).any(|_| is_busy()));
        site.connect().await;
        client.set("k", "v").await.unwrap();
        client.verified().await.unwrap();
    });
}
