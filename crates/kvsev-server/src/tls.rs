//! TLS, from PEM files that can be read again while the server runs.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};
use snp_verify::files::{self, FileError};
use tokio_rustls::TlsAcceptor;

use crate::error::TlsError;

/// What is asked of TLS clients. Each path names a PEM file of the authorities to trust.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientCertificates {
    /// Anyone may connect.
    Unasked,
    /// Anyone may connect, but a certificate that is shown must be valid.
    Optional(PathBuf),
    /// Only a client with a valid certificate may connect.
    Required(PathBuf),
}

/// The files and settings of TLS.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The server's certificate, followed by any intermediates, in PEM.
    pub chain: PathBuf,
    /// Its private key, in PEM. This may be the same file. Only its owner may write a file with a
    /// key, and only its owner and its group read it.
    pub key: PathBuf,
    /// What is asked of clients.
    pub client_certificates: ClientCertificates,
    /// Whether TLS 1.2 is allowed beside 1.3.
    pub allow_tls12: bool,
    /// Whether a client may resume an earlier session.
    pub resume_sessions: bool,
    /// Where to keep the key, which is then P-256 or Ed25519, in a file of its own.
    #[cfg(feature = "vault")]
    pub vault: Option<kvsev_vault::Vault>,
    /// What the owner provisioned, which takes the place of `chain` and `key`.
    pub(crate) handed_over: Option<Arc<CertifiedKey>>,
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, as the manual says"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(path: &Path, reason: impl Display) -> TlsError {
    TlsError {
        path: path.into(),
        reason: reason.to_string(),
    }
}

fn unreadable(path: &Path, error: FileError) -> TlsError {
    let cause = std::error::Error::source(&error);
    unusable(path, cause.unwrap_or(&error))
}

/// Every object of one kind in a PEM file, of which there is at least one.
fn read<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, TlsError> {
    let text = files::read_pem(path).map_err(|error| unreadable(path, error))?;
    let objects: Result<Vec<T>, pem::Error> = T::pem_slice_iter(text.as_bytes()).collect();
    let objects = objects.map_err(|error| unusable(path, error))?;
    match objects.is_empty() {
        true => Err(unusable(path, format_args!("it holds no {kind} in PEM"))),
        false => Ok(objects),
    }
}

impl TlsFiles {
    /// TLS 1.2 and 1.3 with this certificate and key, for any client.
    pub fn new(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            chain: chain.into(),
            key: key.into(),
            client_certificates: ClientCertificates::Unasked,
            allow_tls12: true,
            resume_sessions: false,
            #[cfg(feature = "vault")]
            vault: None,
            handed_over: None,
        }
    }

    fn identity(&self) -> Result<Arc<CertifiedKey>, TlsError> {
        if let Some(identity) = &self.handed_over {
            return Ok(Arc::clone(identity));
        }
        let chain = read(&self.chain, "certificate")?;
        let identity = CertifiedKey::new(chain, self.signing_key()?);
        let checked = identity.keys_match().map(|()| Arc::new(identity));
        checked.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                unusable(&self.key, "it is not the key of the first certificate")
            }
            rustls::Error::InvalidCertificate(_) => unusable(&self.chain, error),
            _ => unusable(&self.key, error),
        })
    }

    fn signing_key(&self) -> Result<Arc<dyn SigningKey>, TlsError> {
        #[cfg(feature = "vault")]
        if let Some(vault) = &self.vault {
            // Reading the certificates would leave copies of a key that lay among them.
            if self.key == self.chain {
                return Err(unusable(&self.key, "a vault's key needs a file of its own"));
            }
            kvsev_pem::check_private(&self.key).map_err(|error| unusable(&self.key, error))?;
            let key = files::read(&self.key, |bytes| Ok(vault.import_pem(bytes)));
            let key = key.map_err(|error| unreadable(&self.key, error))?;
            let key = key.and_then(kvsev_vault::Key::into_signing_key);
            return key.map_err(|error| unusable(&self.key, error));
        }
        let key = read::<PrivateKeyDer<'_>>(&self.key, "unencrypted private key")?.swap_remove(0);
        let key = provider().key_provider.load_private_key(key);
        key.map_err(|error| unusable(&self.key, error))
    }

    fn load(&self) -> Result<(Arc<ServerConfig>, Arc<CertifiedKey>), TlsError> {
        let identity = self.identity()?;
        let versions = match self.allow_tls12 {
            true => &[&TLS13, &TLS12][..],
            false => &[&TLS13],
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(versions)
            .map_err(|error| unusable(&self.chain, error))?
            .with_client_cert_verifier(self.client_verifier()?)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&identity))));
        if !self.resume_sessions {
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        Ok((Arc::new(config), identity))
    }

    fn client_verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let (path, required) = match &self.client_certificates {
            ClientCertificates::Unasked => return Ok(WebPkiClientVerifier::no_client_auth()),
            ClientCertificates::Optional(path) => (path, false),
            ClientCertificates::Required(path) => (path, true),
        };
        let mut roots = RootCertStore::empty();
        for root in read::<CertificateDer<'_>>(path, "certificate")? {
            roots.add(root).map_err(|error| unusable(path, error))?;
        }
        let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        if !required {
            verifier = verifier.allow_unauthenticated();
        }
        verifier.build().map_err(|error| unusable(path, error))
    }
}

pub(crate) struct Tls {
    files: TlsFiles,
    current: RwLock<(Arc<ServerConfig>, Arc<CertifiedKey>)>,
}

impl Tls {
    pub(crate) fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let current = RwLock::new(files.load()?);
        Ok(Self { files, current })
    }

    /// Reads the files again, for later connections. After an error the old ones stay in use.
    pub(crate) fn refresh(&self) -> Result<(), TlsError> {
        let config = self.files.load()?;
        *self.current.write() = config;
        Ok(())
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.current.read().0).into()
    }

    /// The certificate that new connections are shown.
    pub(crate) fn certificate(&self) -> CertificateDer<'static> {
        // `keys_match` refuses an empty chain.
        self.current.read().1.cert[0].clone()
    }
}
