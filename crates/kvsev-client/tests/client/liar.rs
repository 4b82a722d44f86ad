//! A server that passes attestation, and then says whatever a test tells it to.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kvsev_server::Attester;
use kvsev_wire::attested::{self as wire, GREETING, Reply, Request, Stage};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::{PEM, Site, call, greeted, provider, read_frame, stock, write_frame};

/// Gets each request, and a way to ask the honest server. `None` hangs up.
type Script =
    dyn Fn(Request<'_>, &mut dyn FnMut(Request<'_>) -> Vec<u8>) -> Option<Vec<u8>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Plan {
    upstream: String,
    attester: Attester,
    pub(crate) store_id: [u8; 32],
    pub(crate) bound_store_id: [u8; 32],
    pub(crate) bound_stage: Stage,
    pub(crate) bound_certificate: Vec<u8>,
    /// Whether it passes on the honest server's evidence, as someone in the middle must.
    pub(crate) relays_evidence: bool,
    pub(crate) sends_certificates: bool,
    script: Arc<Script>,
}

pub(crate) struct Liar {
    pub(crate) address: String,
    pub(crate) plan: Arc<Mutex<Plan>>,
}

fn certificate() -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(PEM.as_bytes()).unwrap()
}

impl Plan {
    pub(crate) fn honest(site: &Site) -> Self {
        let store_id = site.store.head().unwrap().store_id();
        Self {
            upstream: site.address.clone(),
            attester: site.attester.clone(),
            store_id,
            bound_store_id: store_id,
            bound_stage: Stage::Serving,
            bound_certificate: certificate().to_vec(),
            relays_evidence: false,
            sends_certificates: true,
            script: Arc::new(|request, honest| Some(honest(request))),
        }
    }
}

impl Liar {
    pub(crate) fn before(site: &Site) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let plan = Arc::new(Mutex::new(Plan::honest(site)));
        let shared = Arc::clone(&plan);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let plan = Arc::clone(&shared);
                thread::spawn(move || serve(stream, &plan));
            }
        });
        Self { address, plan }
    }

    pub(crate) fn follow(
        &self,
        script: impl Fn(Request<'_>, &mut dyn FnMut(Request<'_>) -> Vec<u8>) -> Option<Vec<u8>>
        + Send
        + Sync
        + 'static,
    ) {
        self.plan.lock().unwrap().script = Arc::new(script);
    }
}

fn serve(stream: TcpStream, plan: &Mutex<Plan>) -> io::Result<()> {
    let key = PrivateKeyDer::from_pem_slice(PEM.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate()], key);
    let tls = ServerConnection::new(config.unwrap().into()).unwrap();
    let mut client = StreamOwned::new(tls, stream);
    client.read_exact(&mut [0; GREETING.len()])?;
    client.write_all(GREETING)?;

    let address = plan.lock().unwrap().upstream.clone();
    let mut upstream = greeted(stock(&address, &PEM, &rustls::version::TLS13));
    loop {
        let frame = read_frame(&mut client)?;
        let plan = plan.lock().unwrap().clone();
        let reply = match Request::decode(&frame).unwrap() {
            Request::Evidence if !plan.relays_evidence => {
                let (id, certificate) = (&plan.bound_store_id, &plan.bound_certificate);
                let bound = wire::report_data(plan.bound_stage, id, certificate, &client.conn)?;
                let mut evidence = plan.attester.evidence(bound)?;
                evidence.certificates.retain(|_| plan.sends_certificates);
                let reply = Reply::Evidence {
                    stage: Stage::Serving,
                    store_id: plan.store_id,
                    report: &evidence.report,
                    certificates: evidence.certificates.iter().map(Vec::as_slice).collect(),
                };
                Some(reply.encode())
            }
            request => (plan.script)(request, &mut |ask| call(&mut upstream, &ask.encode())),
        };
        write_frame(&mut client, &reply.ok_or(io::ErrorKind::Other)?)?;
    }
}
