//! The flags that open a store, for `kvsev serve` and the commands that look after its directory.

mod key_command;
mod leases;
mod owner_key;
pub(crate) mod ownership;
mod place;
#[cfg(feature = "danger-unfenced")]
mod unfenced;
mod vault;
mod witness;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::ValueEnum;
use kvsev::{
    Authority, BadInput, Builder, Error, Head, OpenError, Platform, Policy, StartError, Store,
};
use snp_verify::files::{self, Folder};
use snp_verify::{Check, VerifyError};
use tracing::warn;

pub(crate) use self::leases::LeaseArgs;
pub(crate) use self::owner_key::OwnerKeyArgs;
pub(crate) use self::place::PlaceArgs;
pub(crate) use self::witness::WitnessArgs;
use crate::verify::Waivers;

const FINDING_THE_HEAD: &str = "`kvsev init` prints the head to give --expect-head, and a stop logs it. After a crash, only \
    the store's --witness, or its --host daemon if that still runs, knows the latest head. With \
    neither, and if nobody can have replaced the files, start once with \
    --danger-skip-rollback-check and no --expect-head.";

#[derive(clap::Args)]
#[command(next_help_heading = "Protection")]
#[command(mut_arg("owner_key", |arg| arg.help("The store's key, from `kvsev keygen`. A store in memory makes its own by default")))]
pub(crate) struct StoreArgs {
    #[command(flatten)]
    pub(crate) key: OwnerKeyArgs,

    #[command(flatten)]
    pub(crate) place: PlaceArgs,

    /// The store's latest head, as it was reported when the store stopped
    ///
    /// `kvsev init` prints the first. If the store went on after this head, as when its last run
    /// was killed, the head is out of date, which is no rollback.
    #[arg(long, value_name = "HEAD", requires = "place")]
    expect_head: Option<Head>,

    /// Open files that nothing vouches for. Whoever controls the disk can then roll them back
    ///
    /// It does not open files that an anchor shows to be rolled back.
    #[arg(long, requires = "place")]
    danger_skip_rollback_check: bool,

    /// Leave the witness or the daemon that the store last ran with. A copy that stays there is not
    /// stopped, and goes on giving its old values
    #[arg(long, requires = "place")]
    danger_change_anchor: bool,

    /// Keep the root in this `kvsev host` daemon, at unix:PATH, vsock:host:PORT or tls:HOST:PORT
    ///
    /// Without it, the Auth VMs run in this process. An SEV-SNP guest cannot launch any, so there
    /// it takes a daemon, or a --witness with no interval, beside which the Auth VM is a library. A
    /// daemon that is named and does not answer is an error.
    #[arg(long, value_name = "ADDR")]
    host: Option<String>,

    /// This store's file from `kvsev host-certs`, which a tls: address needs
    #[arg(long, value_name = "FILE", requires = "host")]
    host_credentials: Option<PathBuf>,

    /// Refuse to start on any weaker platform
    ///
    /// `snp` refuses any report that AMD has not signed, whatever the host claims. An Auth VM that
    /// is a library meets neither that, nor `kvm`, nor a --policy.
    #[arg(long, value_name = "PLATFORM", ignore_case = true)]
    require: Option<Level>,

    /// What the Auth VM's report must show, as for `kvsev verify`
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    #[command(flatten)]
    waivers: Waivers,

    /// Believe only the software Secure Processor with this root, which `kvsev host` prints
    ///
    /// A daemon without SEV-SNP needs it at a vsock: or tls: address, and beside a --policy.
    #[arg(long, value_name = "SHA256", value_parser = digest)]
    pin_software_sp: Option<[u8; 32]>,

    /// A folder that holds the certificate of the host's chip, and any revocation lists. It is read
    /// again for each report
    ///
    /// A daemon passes no revocation list on, so give a store behind one a folder of its own.
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,

    #[command(flatten)]
    leases: LeaseArgs,

    #[command(flatten)]
    witness: WitnessArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Simulated,
    Kvm,
    Snp,
}

impl From<Level> for Platform {
    fn from(level: Level) -> Self {
        match level {
            Level::Simulated => Self::Simulated,
            Level::Kvm => Self::Kvm,
            Level::Snp => Self::Snp,
        }
    }
}

fn digest(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim().trim_start_matches("sha256:"))
        .map_err(|_| "expected 64 hexadecimal digits")
}

pub(crate) fn is_stores_file(name: &OsStr) -> bool {
    let begins = |kind: &str| name.as_encoded_bytes().starts_with(kind.as_bytes());
    begins("log-") || begins("snapshot-") || name == "reserve"
}

impl StoreArgs {
    /// Reads every file that the flags name, except the store's own.
    pub(crate) fn builder(&self) -> anyhow::Result<Builder> {
        let mut builder = self.witness.add_to(self.leases.add_to(Store::builder()))?;
        if let Some(key) = self.key.load(self.place.data_dir.as_deref())? {
            builder = builder.owner_key(key);
        }
        builder = self.place.add_to(builder)?;
        if let Some(head) = self.expect_head {
            builder = builder.expect_head(head);
        }
        if self.danger_skip_rollback_check {
            builder = builder.danger_skip_rollback_check();
        }
        if self.danger_change_anchor {
            builder = builder.danger_change_anchor();
        }
        if let Some(address) = &self.host {
            builder = builder.connect(address);
        }
        if let Some(path) = &self.host_credentials {
            builder = builder.host_credentials(kvsev::HostCredentials::read(path)?);
        }
        if let Some(level) = self.require {
            builder = builder.require(level.into());
        }
        if let Some(path) = &self.policy {
            builder = builder.policy(files::read(path, |bytes| Policy::from_toml(bytes))?);
        }
        builder = (self.waivers.bulletins()).fold(builder, Builder::danger_waive);
        if let Some(root) = self.pin_software_sp {
            builder = builder.pin_software_sp(root);
        }
        if let Some(folder) = &self.certs {
            builder = builder.vcek_source(Folder::new(folder));
        }
        Ok(builder)
    }

    /// Logs each flag under which a read can give an old value.
    pub(crate) fn warn_of_staleness(&self) {
        if let Some(interval) = self.witness.witness_interval {
            warn!(
                "--witness-interval: if this server is rolled back or another copy goes on, it gives \
                 old values for up to {interval:?}, and for longer if its host stops its clock"
            );
        }
        if self.leases.danger_trust_clock {
            warn!(
                "--danger-trust-clock: if this machine is paused, or its host bends the CPU's \
                 counter, reads can give old values"
            );
        }
    }

    pub(crate) fn names_a_store(&self) -> bool {
        self.key.is_given() || self.expect_head.is_some()
    }

    /// Holds a running server's head to the flags. As in an opening, a named head is a lower bound.
    pub(crate) fn check_running(&self, head: Head) -> anyhow::Result<()> {
        if let Some(key) = self.key.load(self.place.data_dir.as_deref())? {
            ensure!(
                key.store_id() == head.store_id(),
                "the running server has another owner key than the one given"
            );
        }
        let is_passed =
            |named: Head| named.store_id() == head.store_id() && named.epoch() < head.epoch();
        ensure!(
            (self.expect_head).is_none_or(|named| named == head || is_passed(named)),
            "the running server has not reached --expect-head; it is at {head}"
        );
        Ok(())
    }

    pub(crate) fn has_daemon(&self) -> bool {
        self.host.is_some()
    }

    pub(crate) fn has_witness(&self) -> bool {
        self.witness.is_given()
    }

    pub(crate) fn has_only_named_head(&self) -> bool {
        self.place.data_dir.is_some() && !self.has_daemon() && !self.has_witness()
    }

    /// Adds the flags that answer an error.
    pub(crate) fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Start(StartError::NeedsHost(why)) => {
                anyhow!("{why}; run `kvsev host` and name it with --host")
            }
            Error::Start(StartError::NeedsHostOrWitness) => anyhow!(
                "an SEV-SNP guest cannot launch VMs; give --witness without --witness-interval, or \
                 run `kvsev host` outside the guest and name it with --host"
            ),
            Error::Start(StartError::Attestation(ref why)) if is_for_bulletins(&**why) => anyhow!(
                "{error}\nUpdate the host's firmware. Until then, --danger-waive lifts a bulletin."
            ),
            Error::Start(StartError::Attestation(_))
                if self.host.is_some() && self.pin_software_sp.is_none() =>
            {
                anyhow!(
                    "{error}\nIf the daemon is your own and has no SEV-SNP, give --pin-software-sp the \
                     SP root that it printed."
                )
            }
            Error::Start(StartError::Attestation(_))
                if self.host.is_none() && self.policy.is_some() =>
            {
                anyhow!(
                    "{error}\nWith --policy, only SEV-SNP or a pinned --host daemon is believed, and \
                     not this process's own software SP."
                )
            }
            Error::Open(OpenError::NoOwnerKey) => anyhow!(
                "--data-dir needs --owner-key FILE or --owner-key-command, and so does --data-url: make a \
                 new store's with `kvsev keygen FILE`, and keep it apart from the store"
            ),
            Error::BadInput(BadInput::BucketNeedsWitness) => {
                anyhow!("{error}; give --data-url a --witness, and no --witness-interval")
            }
            Error::Open(OpenError::NoAnchor { .. }) => anyhow!(
                "{error}: --expect-head, --witness or --danger-skip-rollback-check\n{FINDING_THE_HEAD}"
            ),
            Error::Superseded(found) if found.own_head().epoch() == 0 => anyhow!(
                "{found}. A new store needs a --witness name that is not in use, and an old one its \
                 --data-dir"
            ),
            Error::Open(OpenError::RolledBack { found: None, .. })
                if self.place.data_url.is_some() =>
            {
                anyhow!(
                    with_remedy(error)
                        .to_string()
                        .replace("the directory", "the bucket")
                )
            }
            error => with_remedy(error),
        }
    }
}

fn is_for_bulletins(why: &(dyn std::error::Error + 'static)) -> bool {
    why.downcast_ref().map(VerifyError::check) == Some(Check::Bulletins)
}

pub(crate) fn with_remedy(error: Error) -> anyhow::Error {
    match &error {
        Error::Open(refusal) => remedy(refusal).map(|remedy| anyhow!("{refusal}\n{remedy}")),
        _ => None,
    }
    .unwrap_or_else(|| error.into())
}

fn remedy(refusal: &OpenError) -> Option<&'static str> {
    Some(match refusal {
        OpenError::StaleAnchor {
            by: Authority::Witness,
            ..
        } => {
            "The store has been opened without this witness, or etcd has been restored. Add \
             --expect-head with the head that the last stop logged."
        }
        OpenError::StaleAnchor { .. } => FINDING_THE_HEAD,
        OpenError::NoWitness | OpenError::OtherAnchor(_) => {
            "Check --witness and --host. To move the store, end and remove every other copy, and \
             start once with --danger-change-anchor and any --expect-head that the last stop logged."
        }
        OpenError::NoStore(_) => {
            "Check --data-dir, and that its volume is mounted; or --data-url. `kvsev init` makes a new store, and \
             so does `kvsev provision --create`."
        }
        OpenError::DirectoryNotNamed => "Add --data-dir. A store in memory needs another key.",
        OpenError::NotEmpty(_) => {
            "It is left as it was. `kvsev serve` opens it, unless the store has moved away since."
        }
        OpenError::BackupNeedsTier => "Name the new file with -o ext_path=FILE:SIZE.",
        OpenError::RolledBack { found: None, .. } => {
            "Check --data-dir, and that its volume is mounted; or --data-url. A new store needs a new key from \
             `kvsev keygen FILE`."
        }
        OpenError::RolledBack { .. } | OpenError::Forked { .. } => {
            "The files are left as they were. Look for a copy that is up to date; the runbook says \
             how to go back to an old one on purpose."
        }
        OpenError::OtherStore(Authority::Witness) => {
            "Check --owner-key. Each store needs a --witness name of its own."
        }
        _ => return None,
    })
}
