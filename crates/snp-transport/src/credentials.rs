//! One end's key and certificate, and the authority whose certificates it accepts.

use std::{
    fmt,
    fs::{self, File},
    io::Read,
    path::Path,
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use zeroize::Zeroizing;

const MAX_LEN: usize = 64 << 10;

/// Keeps a certificate that also serves another protocol from being led into this one.
const PROTOCOL: &[u8] = b"snp-host";

/// What either end of a `tls:` address needs. `kvsev host-certs` writes such files.
///
/// It is PEM with a private key, that key's certificate, any intermediates, and **last the
/// authority that must have issued the other end's certificate**. No other authority is trusted.
///
/// So your own authority's files work too, joined with `cat`. The protocol is TLS 1.3 with no
/// resumption, and its key exchange is not post-quantum.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
    public_key: Vec<u8>,
}

/// Why a file or some text is of no use as [`Credentials`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {what}: {why}")]
pub struct CredentialsError {
    what: String,
    why: String,
}

type Why = Box<dyn std::error::Error>;

impl CredentialsError {
    fn of_file(path: &Path, why: &Why) -> Self {
        let (what, why) = (format!("the credentials in {path:?}"), why.to_string());
        Self { what, why }
    }

    fn unnamed(why: &Why) -> Self {
        let (what, why) = ("the credentials".into(), why.to_string());
        Self { what, why }
    }
}

impl Credentials {
    /// Reads a file, which only its owner may write, and only its owner and its group read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, CredentialsError> {
        let path = path.as_ref();
        let credentials = open_private(path).and_then(parse_file);
        credentials.map_err(|why| CredentialsError::of_file(path, &why))
    }

    /// Reads a file that is open already, and does not ask who else may read it.
    pub fn from_file(file: File) -> Result<Self, CredentialsError> {
        parse_file(file).map_err(|why| CredentialsError::unnamed(&why))
    }

    /// Parses what such a file holds.
    pub fn from_pem(pem: &[u8]) -> Result<Self, CredentialsError> {
        parse(pem).map_err(|why| CredentialsError::unnamed(&why))
    }

    /// Its certificate's SubjectPublicKeyInfo, in DER.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }
}

/// The first half of [`Credentials::read`], for a process that must not see the key.
pub fn open_credentials(path: &Path) -> Result<File, CredentialsError> {
    open_private(path).map_err(|why| CredentialsError::of_file(path, &why))
}

fn open_private(path: &Path) -> Result<File, Why> {
    if !fs::metadata(path)?.is_file() {
        return Err("it is not a regular file".into());
    }
    kvsev_pem::check_private(path)?;
    Ok(File::open(path)?)
}

fn parse_file(file: File) -> Result<Credentials, Why> {
    let mut pem = Zeroizing::new(Vec::with_capacity(MAX_LEN + 1));
    match file.take(MAX_LEN as u64 + 1).read_to_end(&mut pem)? {
        ..=MAX_LEN => parse(&pem),
        _ => Err(format!("it is longer than {MAX_LEN} bytes").into()),
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange")]
fn parse(pem: &[u8]) -> Result<Credentials, Why> {
    let pem = kvsev_pem::strict(pem)?;
    let pem = pem.as_bytes();
    let mut chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    let key =
        PrivateKeyDer::from_pem_slice(pem).or(Err("it holds no unencrypted private key in PEM"))?;
    let authority = chain.pop().filter(|_| !chain.is_empty());
    let authority =
        authority.ok_or("it must hold its own certificate, and then the authority's")?;

    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let identity = CertifiedKey::from_der(chain, key, &provider).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "its key is not that of its first certificate".into(),
        error => Why::from(error),
    })?;
    let leaf = ParsedCertificate::try_from(identity.end_entity_cert()?)?;
    let public_key = leaf.subject_public_key_info().to_vec();
    let identity = Arc::new(SingleCertAndKey::from(identity));
    let mut roots = RootCertStore::empty();
    roots.add(authority)?;
    let roots = Arc::new(roots);

    // Nothing is resumed, so every connection has both certificates checked against the clock.
    let mut client = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(Arc::clone(&roots))
        .with_client_cert_resolver(identity.clone());
    client.resumption = Resumption::disabled();
    client.alpn_protocols = vec![PROTOCOL.into()];

    let clients = WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&provider));
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(clients.build()?)
        .with_cert_resolver(identity);
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    server.alpn_protocols = vec![PROTOCOL.into()];

    Ok(Credentials {
        client: Arc::new(client),
        server: Arc::new(server),
        public_key,
    })
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}
