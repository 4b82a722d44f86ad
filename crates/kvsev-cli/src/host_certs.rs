//! `kvsev host-certs`: an authority, and credentials from it for a daemon and its clients.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use snp_host::daemon::{Address, Credentials, Peer, RevokedKeys};
use time::{Duration, OffsetDateTime};
use zeroize::Zeroizing;

use crate::secret_file;

const DAEMON: &str = "daemon";

/// The list's name in the folder. A daemon looks for it beside its own file.
pub(crate) const REVOKED_KEYS: &str = "revoked-keys";

/// Make the credentials with which `kvsev host` and its stores know each other over TLS, or revoke a client's
///
/// The first run also makes an authority, which later runs use again. No file is ever replaced.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("wanted").required(true).multiple(true))]
#[command(after_long_help = help!("host-certs", "secrets"))]
pub(crate) struct Args {
    /// The folder for the authority and the new files; made if absent
    folder: PathBuf,

    /// Write daemon.pem, for a daemon that clients reach by these DNS names or IP addresses
    #[arg(long, value_name = "HOST,...", value_delimiter = ',', value_parser = host, group = "wanted")]
    daemon: Vec<String>,

    /// Write NAME.pem for each of these clients
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = name, group = "wanted")]
    client: Vec<String>,

    /// Shut out these clients, each by the NAME of its file in the folder, or by the audit log's key:HEX
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = client, group = "wanted", conflicts_with_all = ["daemon", "client", "days"])]
    revoke: Vec<Client>,

    /// How long the new certificates last
    #[arg(long, default_value_t = 1825, value_parser = clap::value_parser!(u16).range(1..))]
    days: u16,
}

#[derive(Clone)]
enum Client {
    Name(String),
    Key(Peer),
}

fn client(text: &str) -> anyhow::Result<Client> {
    let Some(digits) = text.strip_prefix("key:") else {
        return name(text).map(Client::Name);
    };
    // A peer's name, and so its file's, has only the first half of the digest.
    let mut digest = [0; 32];
    let decoded = hex::decode_to_slice(digits, &mut digest[..16]);
    decoded.ok().context("a key has 32 hex digits")?;
    Ok(Client::Key(Peer::Key(digest)))
}

fn host(text: &str) -> anyhow::Result<String> {
    let is_host = text.parse::<std::net::IpAddr>().is_ok()
        || !text.starts_with('[') && format!("tls:{text}:1").parse::<Address>().is_ok();
    ensure!(is_host, "give a DNS name or an IP address, with no port");
    Ok(text.into())
}

fn name(text: &str) -> anyhow::Result<String> {
    let in_name = |c: char| c.is_alphanumeric() || "-._".contains(c);
    let is_name = (1..=64).contains(&text.len()) && text.chars().all(in_name);
    ensure!(
        is_name,
        "a name has up to 64 letters, digits, dots and dashes"
    );
    ensure!(text != DAEMON, "that is the name of the daemon's file");
    Ok(text.into())
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder = &args.folder;
    let file = |name: &str| folder.join(format!("{name}.pem"));
    if !args.revoke.is_empty() {
        return revoke(folder, args.revoke);
    }
    let mut wanted = Vec::new();
    if !args.daemon.is_empty() {
        wanted.push((DAEMON, args.daemon, ExtendedKeyUsagePurpose::ServerAuth));
    }
    for name in itertools::Itertools::unique(args.client.iter()) {
        wanted.push((name, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth));
    }
    for path in wanted.iter().map(|(name, ..)| file(name)) {
        ensure!(
            path.symlink_metadata().is_err(),
            "{path:?} exists; move it away first"
        );
    }

    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {folder:?}"))?;
    let (issuer, authority) =
        authority(folder).with_context(|| format!("cannot use the authority in {folder:?}"))?;
    for (name, hosts, purpose) in wanted {
        let (key, mut terms) = (KeyPair::generate()?, terms(name, hosts)?);
        terms.not_after = OffsetDateTime::now_utc() + Duration::days(args.days.into());
        terms.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // So a client cannot pose as the daemon.
        terms.extended_key_usages = vec![purpose];
        terms.use_authority_key_identifier_extension = true;
        let certificate = terms.signed_by(&key, &issuer)?.pem();
        let secret = Zeroizing::new(key.serialize_pem());
        let (path, text) = (
            file(name),
            [secret.as_str(), &certificate, &authority].concat(),
        );
        secret_file::create(&path, &Zeroizing::new(text))
            .with_context(|| format!("cannot create {path:?}"))?;
        let peer = Peer::with_key(&key.subject_public_key_info());
        writeln!(io::stdout(), "{peer}  {}", path.display())?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn revoked_keys(folder: &Path) -> anyhow::Result<RevokedKeys> {
    RevokedKeys::open(folder).with_context(|| format!("cannot use the revoked keys in {folder:?}"))
}

fn revoke(folder: &Path, clients: Vec<Client>) -> anyhow::Result<ExitCode> {
    let key_of = |client| match client {
        Client::Key(key) => Ok((key, String::new())),
        Client::Name(name) => Credentials::read(folder.join(format!("{name}.pem")))
            .map(|it| (Peer::with_key(it.public_key()), name)),
    };
    let keys: Vec<_> = clients.into_iter().map(key_of).collect::<Result<_, _>>()?;
    let list = revoked_keys(&folder.join(REVOKED_KEYS))?;
    ensure!(
        list.exists() || has_issued(folder).with_context(|| format!("cannot read {folder:?}"))?,
        "{folder:?} holds no credentials; name the folder of the daemon's file"
    );
    for (key, name) in keys {
        let added = list.add(key, &name);
        added.with_context(|| format!("cannot write to {:?}", list.path()))?;
        writeln!(
            io::stdout(),
            "{}",
            format!("{key}  revoked {name}").trim_end()
        )?;
    }
    say!(
        "A daemon whose --credentials file is in {folder:?} heeds this at once. For any other, run \
         `kvsev host-certs FOLDER --revoke key:HEX` on its machine, with the folder of that file."
    );
    Ok(ExitCode::SUCCESS)
}

fn has_issued(folder: &Path) -> io::Result<bool> {
    let is_issued = |file: PathBuf| {
        let is_pem = file.extension().is_some_and(|it| it == "pem") && file.is_file();
        is_pem && (file.ends_with("daemon.pem") || Credentials::read(&file).is_ok())
    };
    Ok(folder.read_dir()?.flatten().any(|it| is_issued(it.path())))
}

fn terms(name: &str, hosts: Vec<String>) -> anyhow::Result<CertificateParams> {
    let mut terms = CertificateParams::new(hosts)?;
    terms.distinguished_name = DistinguishedName::new();
    terms.distinguished_name.push(DnType::CommonName, name);
    // The other machines' clocks may be behind.
    terms.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    Ok(terms)
}

/// The folder's authority, and its certificate in PEM.
fn authority(folder: &Path) -> anyhow::Result<(Issuer<'static, KeyPair>, String)> {
    let key_path = folder.join("authority.key");
    if !key_path.exists() {
        // A new authority's certificates would not work with those that are here.
        ensure!(
            !has_issued(folder)?,
            "authority.key is missing; put it back, or name a new folder"
        );
        let key = Zeroizing::new(KeyPair::generate()?.serialize_pem());
        secret_file::create(&key_path, &key)?;
    }
    let key = secret_file::read(&key_path).context("authority.key")?;
    let key = snp_verify::files::pem(key.as_bytes()).context("authority.key")?;
    let key = KeyPair::from_pem(&key).context("authority.key")?;

    // The certificate follows from the key, so only the key needs keeping.
    let mut terms = terms("kvsev host authority", Vec::new())?;
    terms.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    terms.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let certificate = terms.self_signed(&key)?.pem();
    Ok((Issuer::new(terms, key), certificate))
}
