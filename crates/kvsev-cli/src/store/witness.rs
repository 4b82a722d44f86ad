//! The flags that name a witness in etcd.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use kvsev::Builder;
use kvsev_etcd::{ConfigError, Etcd};
use snp_verify::files::read_pem;
use zeroize::Zeroizing;

use crate::secret_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Witness")]
pub(crate) struct WitnessArgs {
    /// The record of the store's latest head in etcd, at etcd://HOST:PORT[,HOST:PORT...]/NAME
    ///
    /// Name up to 32 members of one cluster. NAME has up to 128 letters, digits, dots, dashes and
    /// underscores. Each store needs its own, and a new store one that holds no head, so a store in
    /// memory needs a new name at each start. `etcdctl del --prefix kvsev/NAME/` frees one.
    ///
    /// It uses etcd's JSON gateway, which etcd 3.4 turns off under --config-file unless that has
    /// `enable-grpc-gateway: true`. A check for a read adds no revision, but is an entry in etcd's
    /// log, so the reads of all stores share the cluster's rate of writes.
    ///
    /// If etcd is full, run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl
    /// alarm disarm`.
    // It is parsed later, as clap would print a password that was put in it.
    #[arg(long, value_name = "URL")]
    witness: Option<String>,

    /// Use TLS, and believe only the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "witness")]
    witness_ca: Option<PathBuf>,

    /// A client certificate, in PEM
    ///
    /// If etcd has both users and --client-cert-auth, its gateway refuses a certificate that has a
    /// common name. Issue one without, and log in.
    #[arg(long, value_name = "FILE", requires = "witness_ca")]
    witness_cert: Option<PathBuf>,

    /// Its private key [default: in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "witness_cert")]
    witness_key: Option<PathBuf>,

    /// Log in as this etcd user
    ///
    /// It must be able to read and write the prefix kvsev/NAME/.
    #[arg(long, value_name = "NAME", requires_all = ["witness", "witness_password_file"])]
    witness_user: Option<String>,

    /// That user's password, in a file that other users cannot read
    #[arg(long, value_name = "FILE", requires = "witness_user")]
    witness_password_file: Option<PathBuf>,

    /// How long one exchange may take [default: 5]
    ///
    /// Each try gets a quarter of that, and the next goes to another member.
    #[arg(long, value_name = "SECONDS", requires = "witness", value_parser = seconds)]
    witness_deadline: Option<Duration>,

    /// ALLOW STALE READS: trust the witness's last word for this long. A copy that was rolled back
    /// or left behind then gives old values meanwhile. By default no read is stale
    ///
    /// The store checks again after a third of it. It is refused with --data-url, and where the
    /// witness stands alone.
    #[arg(long, value_name = "SECONDS", requires = "witness", value_parser = seconds)]
    pub(super) witness_interval: Option<Duration>,

    /// Go without TLS beyond loopback. Anyone on the way can then answer as the witness
    #[arg(long, requires = "witness", conflicts_with = "witness_ca")]
    danger_witness_plaintext: bool,

    /// Save a handshake in each commit and each check. A replay of memory then lets the network forge requests
    #[arg(long, requires = "witness_ca")]
    danger_witness_reuse_connections: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|s| (0.01..=3600.0).contains(s));
    (seconds.map(Duration::from_secs_f64)).ok_or("expected from 0.01 to 3600 seconds")
}

fn password(path: &Path) -> anyhow::Result<Zeroizing<String>> {
    let text = secret_file::read(path)?;
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(!password.contains('\u{fffd}'), "it is not in UTF-8");
    ensure!(
        !password.contains(['\r', '\n']),
        "it has more than the password's one line"
    );
    Ok(password.to_owned().into())
}

impl WitnessArgs {
    pub(super) fn is_given(&self) -> bool {
        self.witness.is_some()
    }

    pub(crate) fn etcd(&self) -> anyhow::Result<Option<Etcd>> {
        let Some(address) = &self.witness else {
            return Ok(None);
        };
        let mut etcd = Etcd::builder(address.parse().context("--witness")?);
        if let Some(path) = &self.witness_ca {
            etcd = (etcd.trust(read_pem(path)?.as_bytes()))
                .with_context(|| format!("--witness-ca {path:?}"))?;
        }
        if let Some(chain) = &self.witness_cert {
            let key = self.witness_key.as_ref().unwrap_or(chain);
            etcd = (etcd
                .client_certificate(read_pem(chain)?.as_bytes(), read_pem(key)?.as_bytes()))
            .with_context(|| format!("--witness-cert {chain:?}, with the key in {key:?}"))?;
        }
        if let (Some(user), Some(path)) = (&self.witness_user, &self.witness_password_file) {
            let context = || format!("--witness-password-file {path:?}");
            etcd = etcd.login(user, &password(path).with_context(context)?);
        }
        if let Some(deadline) = self.witness_deadline {
            etcd = etcd.deadline(deadline);
        }
        if self.danger_witness_plaintext {
            etcd = etcd.danger_allow_plaintext();
        }
        if self.danger_witness_reuse_connections {
            etcd = etcd.danger_reuse_connections();
        }
        etcd.build().map(Some).map_err(|error| match error {
            ConfigError::NeedsTls(_) => {
                anyhow!("{error}; give --witness-ca, or --danger-witness-plaintext")
            }
            error => error.into(),
        })
    }

    pub(super) fn add_to(&self, mut builder: Builder) -> anyhow::Result<Builder> {
        if let Some(etcd) = self.etcd()? {
            #[cfg(feature = "danger-unfenced")]
            let etcd = super::unfenced::Unfenced::new(etcd);
            builder = builder.witness(Arc::new(etcd));
        }
        if let Some(interval) = self.witness_interval {
            builder = builder.witness_interval(interval);
        }
        Ok(builder)
    }
}
