//! `kvsev get`, `kvsev set` and `kvsev provision`: commands that attest a server first.

pub(crate) mod get;
pub(crate) mod provision;
pub(crate) mod set;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use kvsev_client::{Alarm, Builder, Client, Crl, Error, Identity, Policy, Refusal, VerifiedReport};
use snp_verify::files::{self, Folder, read_pem};
use snp_verify::{Check, VerifyError};

use crate::verify::{GuestPolicyArgs, REFUSED};

#[derive(clap::Args)]
#[command(next_help_heading = "The server")]
struct ServerArgs {
    /// Where `kvsev serve -Z` listens
    #[arg(long, value_name = "HOST:PORT")]
    server: String,
    #[command(flatten)]
    policy: GuestPolicyArgs,
    /// A folder that holds the certificate of the server's chip, and any revocation lists for its report
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// A revocation list, which must be current and from the root of the server's report
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// How long the server may take over each step
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(clap::Args)]
struct SessionArgs {
    #[command(flatten)]
    server: ServerArgs,
    /// A PEM file with a client certificate, for a server that asks for one
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// Its key, if that is not in the same file
    #[arg(long, value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// Demand this store [default: the first that was seen at this address]
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>, help_heading = STORE)]
    store: Option<[u8; 32]>,
    /// What the Auth VM's report must show, in TOML [default: the standard profile]
    #[arg(long, value_name = "FILE", help_heading = STORE)]
    auth_vm_policy: Option<PathBuf>,
    /// A revocation list, which must be current and from the root of the Auth VM's report
    #[arg(long, value_name = "FILE", help_heading = STORE)]
    auth_vm_crl: Vec<PathBuf>,
    /// Also accept an Auth VM under the test root with this SHA-256. No hardware vouches for it
    ///
    /// The server logs it. Without a daemon it is new at each start, except that for a store in a bucket it follows from the owner key.
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>, help_heading = STORE)]
    danger_auth_vm_root_sha256: Option<[u8; 32]>,
    /// Where stores and heads are remembered [default: ~/.local/state/kvsev]
    #[arg(long, value_name = "DIR", help_heading = STORE)]
    state: Option<PathBuf>,
    /// Go on if the store is too far ahead of the remembered head for a fork to show
    #[arg(long, help_heading = STORE)]
    danger_accept_gap: bool,
}

const STORE: &str = "The store";

impl ServerArgs {
    fn builder(&self) -> anyhow::Result<Builder> {
        let timeout = Duration::from_secs(self.timeout.into());
        let builder = Client::builder(self.policy.load()?).timeout(timeout);
        let builder = crls(&self.crl)?.fold(builder, Builder::server_crl);
        let folder = self.certs.iter().map(Folder::new);
        Ok(folder.fold(builder, Builder::vcek_source))
    }
}

impl SessionArgs {
    async fn connect(&self) -> anyhow::Result<Client> {
        let mut policy = match &self.auth_vm_policy {
            Some(path) => files::read(path, |bytes| Policy::from_toml(bytes))?,
            None => Policy::standard(),
        };
        if let Some(pin) = self.danger_auth_vm_root_sha256 {
            policy = policy.danger().trust_test_root_sha256(pin);
        }
        let policy = self.server.policy.waivers().apply(policy);
        let mut builder = self.server.builder()?.auth_vm_policy(policy);
        builder = crls(&self.auth_vm_crl)?.fold(builder, Builder::auth_vm_crl);
        builder = self.store.into_iter().fold(builder, Builder::store_id);
        builder = self.state.iter().fold(builder, Builder::state_folder);
        if let Some(chain) = &self.client_cert {
            builder = builder.identity(identity(chain, self.client_key.as_deref())?);
        }
        if self.danger_accept_gap {
            builder = builder.danger_accept_gap();
        }
        let client = builder.connect(&self.server.server).await?;
        label(client.server_report(), "the server");
        label(client.auth_vm_report(), "the Auth VM");
        Ok(client)
    }
}

fn crls(paths: &[PathBuf]) -> anyhow::Result<impl Iterator<Item = Crl>> {
    let lists = paths.iter().map(|path| files::read(path, files::crls));
    Ok(lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten())
}

fn identity(chain: &Path, key: Option<&Path>) -> anyhow::Result<Identity> {
    let key = key.unwrap_or(chain);
    Identity::from_pem(read_pem(chain)?.as_bytes(), read_pem(key)?.as_bytes())
        .with_context(|| format!("cannot use {chain:?} with the key in {key:?}"))
}

fn label(report: &VerifiedReport, subject: &str) {
    if !report.is_hardware() {
        say!("kvsev: no hardware vouches for {subject}: its evidence ends in a test root");
    }
    for warning in report.checklist().warnings() {
        say!("kvsev: {subject}: {warning}");
    }
}

/// Runs a command. A refusal or an alarm is a verdict, and has its own exit status.
fn conclude(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let outcome = runtime.enable_all().build()?.block_on(command);
    match outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) {
        Some(Error::Alarm(alarm)) => say!("kvsev: ALARM: {alarm}{}", way_out(alarm)),
        Some(error @ Error::Untrusted(why))
            if (why.downcast_ref().map(VerifyError::check)) == Some(Check::Chain) =>
        {
            say!("kvsev: REFUSED: {error}\nA server without SEV-SNP logs the flags it needs.");
        }
        Some(error @ (Error::Untrusted(_) | Error::UntrustedStore(_))) => {
            say!("kvsev: REFUSED: {error}");
        }
        _ => return outcome,
    }
    Ok(REFUSED.into())
}

fn way_out(alarm: &Alarm) -> &'static str {
    match alarm {
        Alarm::OtherStore { .. } => "\nIf its owner says that this is right, name it with --store.",
        Alarm::Discontinuity {
            reason: Refusal::TooFarAhead { .. },
            ..
        } => "\nTo go on without knowing, use --danger-accept-gap.",
        Alarm::Discontinuity { .. } => {
            "\nIf its owner restarted it empty, delete that file to forget the head."
        }
        _ => "",
    }
}
