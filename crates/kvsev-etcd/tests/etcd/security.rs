//! TLS, client certificates and etcd's users.

use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use kvsev::{Witness, WitnessError};
use kvsev_etcd::{Builder, ConfigError};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::cluster::{Cluster, eventually};
use crate::{builder, store, witnessed_head};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for loopback, followed by its key.
    fn issue(&self, common_name: Option<&str>) -> Vec<u8> {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::OrganizationName, "test");
        if let Some(name) = common_name {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()).into()
    }

    fn trusted_by(&self, address: &str) -> Builder {
        builder(address).trust(self.0.pem().as_bytes()).unwrap()
    }

    fn client(&self, address: &str, identity: &[u8]) -> Builder {
        self.trusted_by(address)
            .client_certificate(identity, identity)
            .unwrap()
    }

    /// One member, which demands client certificates.
    fn cluster(&self) -> (Cluster, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let flag = |name: &str, contents: &[u8]| {
            let path = folder.path().join(name);
            std::fs::write(&path, contents).unwrap();
            format!("--{name}={}", path.display())
        };
        let identity = self.issue(None);
        let flags = [
            flag("cert-file", &identity),
            flag("key-file", &identity),
            flag("trusted-ca-file", self.0.pem().as_bytes()),
            "--client-cert-auth".into(),
        ];
        (Cluster::start(1, &flags), folder)
    }

    /// Calls etcd as its administrator does.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    fn administer(&self, port: u16, calls: &[(&str, Value)]) {
        let identity = self.issue(None);
        let chain = [Certificate::from_pem(&identity).unwrap()];
        let key = PrivateKey::from_pem(&identity).unwrap();
        let root = Certificate::from_der(self.0.der()).to_owned();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .root_certs(RootCerts::new_with_certs(&[root]))
            .client_cert(Some(ClientCert::new_with_certs(&chain, key)));
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .tls_config(tls.build());
        let agent: ureq::Agent = config.build().into();
        let mut token = String::new();
        for (path, body) in calls {
            let mut request = agent.post(format!("https://127.0.0.1:{port}/v3/auth/{path}"));
            if !token.is_empty() {
                request = request.header("authorization", &token);
            }
            let reply = request
                .send(body.to_string())
                .expect(path)
                .body_mut()
                .read_to_vec();
            let reply: Value = serde_json::from_slice(&reply.unwrap()).unwrap();
            token = reply["token"].as_str().unwrap_or(&token).into();
        }
    }
}

#[track_caller]
fn assert_refused(witness: Builder, cause: &str) {
    let error = witness.build().unwrap().read([0; 16]).unwrap_err();
    let is_named = matches!(&error, WitnessError::NoEffect(why) if why.contains(cause));
    assert!(is_named, "{error}");
}

#[test]
fn settings_that_cannot_work_are_named() {
    // Building sends nothing.
    let remote = "etcd://127.0.0.1:1,witness.invalid:2379/a";
    assert!(matches!(
        builder(remote).build(),
        Err(ConfigError::NeedsTls(_))
    ));
    builder(remote).danger_allow_plaintext().build().unwrap();

    let authority = Authority::new();
    let (own, other) = (authority.issue(None), authority.issue(None));
    let on_windows = format!("\u{feff}{}", authority.0.pem().replace('\n', "\t\r\n  "));
    builder(remote)
        .trust(on_windows.as_bytes())
        .unwrap()
        .build()
        .unwrap();
    let garbled = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let with_key = |key: &[u8]| builder(remote).client_certificate(&own, key);
    for (refused, cause) in [
        (builder(remote).trust(b"").err(), "no certificate"),
        (builder(remote).trust(garbled).err(), "certificate"),
        (with_key(garbled).err(), "no unencrypted private key"),
        (with_key(&other).err(), "not the certificate's"),
        (with_key(&own).unwrap().build().err(), "authority"),
    ] {
        let message = refused.expect(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
#[ignore = "needs etcd"]
fn etcd_and_the_store_each_check_the_others_certificate() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (cluster, _files) = authority.cluster();
    let (address, own) = (cluster.address("tls"), authority.issue(Some("store")));
    let store = store(authority.client(&address, &own)).unwrap();
    store.insert("motd", "hello").unwrap();
    assert_eq!(
        witnessed_head(authority.client(&address, &own)),
        store.head().unwrap()
    );

    assert_refused(stranger.client(&address, &own), "invalid peer certificate");
    let misnamed = address.replace("127.0.0.1", "localhost");
    assert_refused(authority.client(&misnamed, &own), "not valid for name");
    for unwelcome in [
        authority.trusted_by(&address),
        authority.client(&address, &stranger.issue(None)),
        builder(&address),
    ] {
        let witness = unwelcome.deadline(std::time::Duration::from_secs(1));
        witness.build().unwrap().read([0; 16]).unwrap_err();
    }
}

/// The address of a way to `member`, and how many connections have taken it.
fn counting_relay(member: u16) -> (String, Arc<AtomicUsize>) {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("etcd://{}/relayed", relay.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let counted = connections.clone();
    thread::spawn(move || {
        for client in relay.incoming().map(Result::unwrap) {
            counted.fetch_add(1, SeqCst);
            let server = TcpStream::connect(("127.0.0.1", member)).unwrap();
            let upstream = (client.try_clone().unwrap(), server.try_clone().unwrap());
            for (mut from, mut to) in [upstream, (server, client)] {
                thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
    (address, connections)
}

#[test]
#[ignore = "needs etcd"]
fn without_tls_one_connection_to_etcd_carries_every_check() {
    let cluster = Cluster::start(1, &[]);
    let (address, connections) = counting_relay(cluster.ports[0]);
    let witness = builder(&address).build().unwrap();
    (0..20).for_each(|n| assert_eq!(witness.read([n; 16]).unwrap().echo, [n; 16]));
    // One more asks how full etcd is.
    eventually(|| witness.fullness().ok_or("not known yet"));
    assert_eq!(connections.load(SeqCst), 2);
}

#[test]
#[ignore = "needs etcd"]
fn no_tls_connection_to_etcd_carries_two_exchanges_unless_asked() {
    let authority = Authority::new();
    let (cluster, _files) = authority.cluster();
    let (address, connections) = counting_relay(cluster.ports[0]);
    let client = || authority.client(&address, &authority.issue(None));
    // One more asks how full etcd is.
    for (witness, expected) in [(client(), 6), (client().danger_reuse_connections(), 2)] {
        let witness = witness.build().unwrap();
        (0..5).for_each(|n| assert_eq!(witness.read([n; 16]).unwrap().echo, [n; 16]));
        eventually(|| witness.fullness().ok_or("not known yet"));
        assert_eq!(connections.swap(0, SeqCst), expected);
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_user_needs_only_its_own_prefix_and_outlives_its_token() {
    let authority = Authority::new();
    let (mut cluster, _files) = authority.cluster();
    let (root, password) = (json!({ "name": "root", "password": "r" }), "p\"ss wörd");
    let user = json!({ "name": "shop", "password": password });
    let [key, end] = ["kvsev/shop/", "kvsev/shop0"].map(|key| BASE64_STANDARD.encode(key));
    let prefix = json!({ "permType": "READWRITE", "key": key, "range_end": end });
    let calls = [
        ("user/add", root.clone()),
        ("role/add", json!({ "name": "root" })),
        ("user/grant", json!({ "user": "root", "role": "root" })),
        ("user/add", user.clone()),
        ("role/add", json!({ "name": "shop" })),
        ("role/grant", json!({ "name": "shop", "perm": prefix })),
        ("user/grant", json!({ "user": "shop", "role": "shop" })),
        ("enable", json!({})),
    ];
    authority.administer(cluster.ports[0], &calls);

    let (address, own) = (cluster.address("shop"), authority.issue(None));
    let client = |address| authority.client(address, &own);
    let store = store(client(&address).login("shop", password)).unwrap();
    store.insert("motd", "hello").unwrap();
    let witnessed = witnessed_head(client(&address).login("shop", password));
    assert_eq!(witnessed, store.head().unwrap());

    assert_refused(client(&address), "user name is empty");
    assert_refused(
        client(&address).login("shop", "wrong"),
        "invalid user ID or password",
    );
    let foreign = cluster.address("bank");
    assert_refused(
        client(&foreign).login("shop", password),
        "permission denied",
    );
    let named = authority.client(&address, &authority.issue(Some("shop")));
    assert_refused(named.login("shop", password), "CommonName");

    // Setting a password, even the same one, voids the user's tokens.
    let calls = [("authenticate", root), ("user/changepw", user)];
    authority.administer(cluster.ports[0], &calls);
    store.insert("motd", "hello again").unwrap();
    cluster.kill(0);
    cluster.launch(0);
    eventually(|| store.insert("motd", "and again"));
}
