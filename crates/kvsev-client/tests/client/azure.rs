//! A server whose evidence comes from a vTPM.

use std::sync::mpsc;
use std::thread;

use kvsev::OwnerKey;
use kvsev_client::{Builder, Client, Error, Identity, Policy};
use kvsev_server::{Attester, WaitingServer};
use kvsev_wire::attested::{Reply, Request};
use rustls::version::TLS13;
use snp_verify::Check;
use snp_verify::files::Folder;

use crate::paravisor::{Device, NV_READ, Paravisor, QUOTE, code, failure};
use crate::support::{PEM, Site, call, failed_check, greeted, run, stock, trusting};

fn serve(device: &Device) -> Site {
    Site::with(OwnerKey::generate().unwrap(), |config| {
        config.attester = Some(Attester::snp_guest_under(device.root.path()));
    })
}

/// A running server, and the policy that it meets.
struct Tenant {
    site: Site,
    cloud: Paravisor,
    policy: Policy,
}

impl Tenant {
    fn new() -> Self {
        let cloud = Paravisor::start();
        let named = |policy: Policy, pcr| policy.pcr(pcr, cloud.tpm.pcr(pcr));
        Self {
            site: serve(&cloud.device),
            policy: [4, 23].into_iter().fold(firmware(&cloud), named),
            cloud,
        }
    }

    fn builder(&self, policy: Policy) -> Builder {
        let builder = self.site.builder_for(policy);
        builder.vcek_source(Folder::new(self.cloud.certs()))
    }

    fn connect(&self) -> Result<Client, Error> {
        run(self
            .builder(self.policy.clone())
            .connect(&self.site.address))
    }
}

fn firmware(cloud: &Paravisor) -> Policy {
    trusting(cloud.sp.software_sp_pin())
}

#[test]
#[ignore = "needs swtpm"]
fn swtpm_evidence_passes_until_a_named_pcr_changes() {
    let tenant = Tenant::new();
    run(async {
        let builder = tenant.builder(tenant.policy.clone());
        let client = builder.connect(&tenant.site.address).await.unwrap();
        assert!(!client.server_report().is_hardware());
        client.set("k", "v").await.unwrap();
        assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
    });
    tenant.cloud.tpm.extend(10);
    tenant.connect().unwrap();
    tenant.cloud.tpm.extend(4);
    assert_eq!(failed_check(tenant.connect()), Check::Pcrs);
}

#[test]
#[ignore = "needs swtpm"]
fn swtpm_evidence_gets_neither_requests_nor_keys_unless_pcrs_are_named() {
    let tenant = Tenant::new();
    let unnamed = firmware(&tenant.cloud);
    let connect = |policy| run(tenant.builder(policy).connect(&tenant.site.address));
    let is_for_pcrs = |error: Error| matches!(error, Error::Untrusted(why) if why.to_string().contains("names no PCRs"));
    assert!(is_for_pcrs(connect(unnamed.clone()).unwrap_err()));
    connect(unnamed.clone().danger().allow_any_guest()).unwrap();

    let owner = OwnerKey::generate().unwrap();
    let attester = Attester::snp_guest_under(tenant.cloud.root());
    let waiting = WaitingServer::bind("127.0.0.1:0".parse().unwrap(), owner.store_id(), attester);
    let waiting = waiting.unwrap();
    let address = waiting.address().to_string();
    let waiting = thread::spawn(|| waiting.wait().report(Ok(())));
    let tls = Identity::from_pem(PEM.as_bytes(), PEM.as_bytes()).unwrap();
    let key = owner.encode();
    let provision =
        |policy| run((tenant.builder(policy)).provision(&address, key.as_bytes(), &tls));
    assert!(is_for_pcrs(provision(unnamed).unwrap_err()));
    assert!(!waiting.is_finished());
    provision(tenant.policy.clone()).unwrap();
    waiting.join().unwrap();
}

#[test]
#[ignore = "needs swtpm"]
fn swtpm_quotes_for_another_connection_or_by_another_key_are_refused() {
    let tenant = Tenant::new();
    let mut first = None;
    tenant.cloud.script(move |tpm, command| {
        let response = tpm.execute(command);
        match (code(command), code(&response)) {
            (QUOTE, 0) => first.get_or_insert(response).clone(),
            _ => response,
        }
    });
    tenant.connect().unwrap();
    assert_eq!(failed_check(tenant.connect()), Check::ReportData);

    tenant.cloud.script(|tpm, command| tpm.execute(command));
    tenant.cloud.tpm.tool("evictcontrol -c 0x81000003");
    tenant.cloud.tpm.make_key('o');
    assert_eq!(failed_check(tenant.connect()), Check::VtpmQuote);
}

#[test]
#[ignore = "needs swtpm"]
fn swtpm_evidence_is_whole_though_others_use_the_tpm_meanwhile() {
    let tenant = Tenant::new();
    let mut renewed = Some(tenant.cloud.hcl_report("01"));
    let mut quotes = 0;
    tenant.cloud.script(move |tpm, command| {
        let is_later_chunk = code(command) == NV_READ && !command.ends_with(&[0, 0]);
        if let Some(report) = renewed.take_if(|_| is_later_chunk) {
            tpm.publish(&report);
        }
        quotes += u32::from(code(command) == QUOTE);
        match (code(command), quotes) {
            (QUOTE, 1) => return failure(0x922),
            (QUOTE, 2) => tpm.extend(10),
            _ => {}
        }
        tpm.execute(command)
    });
    tenant.connect().unwrap();

    tenant.cloud.script(|tpm, command| {
        if code(command) == QUOTE {
            tpm.extend(10);
        }
        tpm.execute(command)
    });
    let error = tenant.connect().unwrap_err().to_string();
    assert!(error.contains("PCRs: it keeps changing"), "{error}");
}

#[test]
#[ignore = "needs swtpm"]
fn swtpm_gives_no_evidence_as_a_tdx_guests_tpm_or_an_ordinary_one() {
    let tenant = Tenant::new();
    let mut tdx = tenant.cloud.hcl_report("00");
    tdx[1224] = 4;
    tenant.cloud.tpm.publish(&tdx);
    assert!(matches!(tenant.connect(), Err(Error::Server(_))));
    tenant.cloud.tpm.tool("nvundefine -C p 0x1400001");
    let error = tenant.connect().unwrap_err().to_string();
    assert!(error.contains("cannot get its HCL report"), "{error}");
}

#[test]
fn a_policy_that_names_pcrs_refuses_a_bare_report() {
    let site = Site::new();
    let policy = trusting(site.attester.software_sp_pin()).pcr(4, [0; 32]);
    let refused = run(site.builder_for(policy).connect(&site.address));
    assert_eq!(failed_check(refused), Check::Pcrs);
}

#[test]
fn requests_do_not_queue_behind_a_report_that_is_held_back() {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let device = Device::answering(move |_| {
        let _ = (arrive.send(()), released.recv());
        failure(0x18b)
    });
    let site = serve(&device);
    let ask = || {
        let stream = stock(&site.address, &PEM, &TLS13);
        let ages = std::time::Duration::from_secs(60);
        stream.sock.set_read_timeout(Some(ages)).unwrap();
        call(&mut greeted(stream), &Request::Evidence.encode())
    };
    thread::scope(|scope| {
        let (held, release) = (scope.spawn(ask), release);
        arrived.recv().unwrap();
        assert_eq!(ask(), Reply::Busy.encode());
        drop(release);
        // This TPM has no HCL report, and nothing weaker takes its place.
        for reply in [held.join().unwrap(), ask()] {
            let reply = Reply::decode(&reply);
            assert!(matches!(reply, Some(Reply::Failed(why)) if why.contains("error 0x18b")));
        }
    });
}
