//! The settings of the way to etcd.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use zeroize::Zeroizing;

use crate::Etcd;
use crate::address::Address;
use crate::error::ConfigError;
use crate::gateway::Gateway;
use crate::gauge::Gauge;
use crate::register::Register;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);

/// The settings of an [`Etcd`].
#[must_use]
pub struct Builder {
    address: Address,
    roots: Option<RootCerts>,
    identity: Option<ClientCert>,
    login: Option<Zeroizing<String>>,
    deadline: Duration,
    allow_plaintext: bool,
    reuse_connections: bool,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(reason: impl fmt::Display) -> ConfigError {
    ConfigError::Pem(reason.to_string())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let pem = kvsev_pem::strict(pem).map_err(unusable)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    Some(found.map_err(unusable)?)
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable("there is no certificate in PEM"))
}

fn for_agent(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    Vec::from_iter(
        certificates
            .iter()
            .map(|der| Certificate::from_der(der).to_owned()),
    )
}

impl Builder {
    pub(crate) fn new(address: Address) -> Self {
        Self {
            address,
            roots: None,
            identity: None,
            login: None,
            deadline: DEFAULT_DEADLINE,
            allow_plaintext: false,
            reuse_connections: false,
        }
    }

    /// Uses TLS, and believes only these authorities, in PEM.
    ///
    /// Without it, only members on loopback are accepted. Each TLS connection carries one exchange,
    /// so each commit and each check pays for a handshake:
    /// [`danger_reuse_connections`](Self::danger_reuse_connections) says why.
    pub fn trust(mut self, authorities: &[u8]) -> Result<Self, ConfigError> {
        let roots = certificates(authorities)?;
        // The agent would skip a bad one in silence.
        for root in &roots {
            RootCertStore::empty().add(root.clone()).map_err(unusable)?;
        }
        self.roots = Some(RootCerts::new_with_certs(&for_agent(&roots)));
        Ok(self)
    }

    /// Shows this chain to etcd. Both are in PEM, and may be the same text.
    ///
    /// The gateway takes no user's name from a certificate. If etcd has users, it needs a
    /// [`login`](Self::login) too, and a certificate without a common name.
    pub fn client_certificate(mut self, chain: &[u8], key: &[u8]) -> Result<Self, ConfigError> {
        const NO_KEY: &str = "there is no unencrypted private key in PEM";
        let (chain, key) = (
            certificates(chain)?,
            kvsev_pem::strict(key).map_err(unusable)?,
        );
        let key = key.as_bytes();
        let der = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable(NO_KEY))?;
        // The agent would panic at its first connection.
        CertifiedKey::from_der(chain.clone(), der, &provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => unusable("the key is not the certificate's"),
            error => unusable(error),
        })?;
        let key = PrivateKey::from_pem(key).map_err(unusable)?;
        self.identity = Some(ClientCert::new_with_certs(&for_agent(&chain), key));
        Ok(self)
    }

    /// Logs in as this etcd user, who must be able to read and write the prefix `kvsev/NAME/`.
    pub fn login(mut self, user: &str, password: &str) -> Self {
        let login = serde_json::json!({ "name": user, "password": password });
        self.login = Some(login.to_string().into());
        self
    }

    /// Sets how long one exchange may take, up to an hour. One try gets a quarter of it, and the
    /// next goes to another member.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline.min(LONGEST_DEADLINE);
        self
    }

    /// Talks to other machines without TLS. **Anyone on the way can then answer as the witness.**
    pub fn danger_allow_plaintext(mut self) -> Self {
        self.allow_plaintext = true;
        self
    }

    /// Keeps TLS connections open, which saves a handshake in each commit and each check.
    ///
    /// **A replay of the store's memory then makes it encrypt two requests under one nonce.** From
    /// those, someone on the network can forge a request that puts an old head back.
    pub fn danger_reuse_connections(mut self) -> Self {
        self.reuse_connections = true;
        self
    }

    /// Checks the settings. Nothing is sent until the witness is used.
    pub fn build(self) -> Result<Etcd, ConfigError> {
        // The environment must not choose who answers.
        let mut config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .timeout_global(Some(self.deadline))
            .http_status_as_error(false);
        let has_tls = self.roots.is_some();
        if let Some(roots) = self.roots {
            let tls = TlsConfig::builder()
                .unversioned_rustls_crypto_provider(provider())
                .root_certs(roots)
                .client_cert(self.identity);
            config = config.tls_config(tls.build());
        } else if self.identity.is_some() {
            return Err(ConfigError::NeedsAuthority);
        } else if let (Some(member), false) = (self.address.remote_member(), self.allow_plaintext) {
            return Err(ConfigError::NeedsTls(member.to_string()));
        }
        let reuses_connections = !has_tls || self.reuse_connections;
        if !reuses_connections {
            config = config
                .max_idle_connections(0)
                .max_idle_connections_per_host(0);
        }
        let scheme = if has_tls { "https" } else { "http" };
        let url = |member| format!("{scheme}://{member}");
        let members = Vec::from_iter(self.address.members.iter().map(url));
        let config = config.build();
        Ok(Etcd {
            // An agent of its own never holds the connection that a commit wants.
            gauge: Gauge::new(config.clone().into(), members.clone()),
            register: Register::named(&self.address.name),
            gateway: Arc::new(Gateway {
                agent: config.into(),
                members,
                preferred: Default::default(),
                login: self.login,
                token: Default::default(),
                deadline: self.deadline,
                reuses_connections,
            }),
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut builder = f.debug_struct("Builder");
        builder
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
