use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use kvsev::{OwnerKey, Store};
use kvsev_client::{Alarm, Builder, Client, Error, Policy};
use kvsev_server::{Attester, Config, Endpoint, Server, TlsFiles};
use kvsev_wire::attested as wire;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use snp_verify::{Check, VerifyError};
use tempfile::TempDir;

/// A certificate for `localhost` and its key, in one PEM text.
pub(crate) fn new_pem() -> String {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    made.cert.pem() + &made.signing_key.serialize_pem()
}

pub(crate) static PEM: LazyLock<String> = LazyLock::new(new_pem);

pub(crate) fn run<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(future)
}

pub(crate) fn trusting(pin: Option<[u8; 32]>) -> Policy {
    (Policy::standard().danger()).trust_test_root_sha256(pin.unwrap())
}

#[track_caller]
pub(crate) fn alarm<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Alarm {
    match outcome {
        Err(Error::Alarm(alarm)) => alarm,
        other => panic!("expected an alarm, got {other:?}"),
    }
}

#[track_caller]
pub(crate) fn failed_check(outcome: Result<Client, Error>) -> Check {
    match outcome {
        Err(Error::Untrusted(error)) => error.downcast_ref::<VerifyError>().unwrap().check(),
        other => panic!("{other:?}"),
    }
}

pub(crate) struct Site {
    pub(crate) store: Store,
    pub(crate) attester: Attester,
    pub(crate) address: String,
    pub(crate) folder: TempDir,
    pub(crate) alarms: Arc<Mutex<Vec<Alarm>>>,
    _server: Server,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::with(OwnerKey::generate().unwrap(), |_| {})
    }

    pub(crate) fn with(owner: OwnerKey, adjust: impl FnOnce(&mut Config)) -> Self {
        let store = Store::builder().simulated().owner_key(owner);
        let (store, attester) = (store.build().unwrap(), Attester::software().unwrap());
        let folder = tempfile::tempdir().unwrap();
        let pem = folder.path().join("tls.pem");
        let private = tempfile::NamedTempFile::new_in(&folder).unwrap();
        std::fs::write(&private, &*PEM).unwrap();
        private.persist(&pem).unwrap();

        let mut config = Config::default();
        config.listen = vec![Endpoint::Tls("127.0.0.1:0".parse().unwrap())];
        config.tls = Some(TlsFiles::new(&pem, &pem));
        config.attester = Some(attester.clone());
        config.threads = 1.try_into().unwrap();
        adjust(&mut config);
        let server = Server::start(store.clone(), config).unwrap();
        let Endpoint::Tls(address) = server.endpoints()[0] else {
            unreachable!()
        };
        Self {
            store,
            attester,
            address: address.to_string(),
            folder,
            alarms: Arc::default(),
            _server: server,
        }
    }

    pub(crate) fn builder(&self) -> Builder {
        self.builder_for(trusting(self.attester.software_sp_pin()))
    }

    pub(crate) fn builder_for(&self, server: Policy) -> Builder {
        let alarms = Arc::clone(&self.alarms);
        Client::builder(server)
            .auth_vm_policy(trusting(self.store.software_sp_pin()))
            .state_folder(self.folder.path().join("state"))
            .timeout(Duration::from_secs(60))
            .on_alarm(move |alarm| alarms.lock().unwrap().push(alarm.clone()))
    }

    pub(crate) async fn connect(&self) -> Client {
        self.builder().connect(&self.address).await.unwrap()
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub(crate) type Stock = StreamOwned<ClientConnection, TcpStream>;

/// A TLS client that knows nothing of attestation, and trusts the certificate in `pem`.
pub(crate) fn stock(
    address: &str,
    pem: &str,
    version: &'static rustls::SupportedProtocolVersion,
) -> Stock {
    let mut roots = RootCertStore::empty();
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes());
    roots.add(certificate.unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    StreamOwned::new(tls.unwrap(), TcpStream::connect(address).unwrap())
}

pub(crate) fn memcached(address: &str, pem: &str, commands: &str) -> String {
    let mut stream = stock(address, pem, &rustls::version::TLS13);
    write!(stream, "{commands}quit\r\n").unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    replies
}

pub(crate) fn greeted(mut stream: Stock) -> Stock {
    stream.write_all(wire::GREETING).unwrap();
    stream.read_exact(&mut [0; wire::GREETING.len()]).unwrap();
    stream
}

pub(crate) fn write_frame(stream: &mut impl Write, frame: &[u8]) -> std::io::Result<()> {
    let len = u32::try_from(frame.len()).unwrap().to_be_bytes();
    stream.write_all(&[&len, frame].concat())?;
    stream.flush()
}

pub(crate) fn read_frame(stream: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

pub(crate) fn call(stream: &mut Stock, request: &[u8]) -> Vec<u8> {
    write_frame(stream, request).unwrap();
    read_frame(stream).unwrap()
}
