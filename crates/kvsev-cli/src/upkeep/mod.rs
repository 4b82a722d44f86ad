//! `kvsev head`, `backup`, `restore`, `scrub` and `repair`.
//!
//! If a server on this machine has the store open, it does the work. Otherwise the command reads the files, and
//! never opens the store: it may be running elsewhere, or be a copy of one that is.

pub(crate) mod control;
mod task;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, anyhow};
use kvsev::{Builder, Error, FileProblem, OpenError, Store, Witness, WitnessError};
use kvsev_shell::{BackupFile, InspectionInsides};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::control::Spot;
use self::task::{Report, Task};
use crate::serve::TierArgs;
use crate::stdout::print;
use crate::store::{self, OwnerKeyArgs, PlaceArgs, StoreArgs, WitnessArgs, ownership};

/// Print a store's head: from its witness, else from its running server, else from its files
///
/// A running server gives the head that its Auth VM confirms. The files need the key, and where
/// they end proves nothing. A witness needs the server's other --witness-* flags too.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["data_dir", "data_url", "witness"]).required(true).multiple(true))]
#[command(mut_arg("owner_key", |arg| arg.help("The store's key, if no server is running")))]
pub(crate) struct HeadArgs {
    #[command(flatten)]
    place: PlaceArgs,

    #[command(flatten)]
    key: OwnerKeyArgs,

    #[command(flatten)]
    witness: WitnessArgs,
}

/// Verify a backup and lay it out in a directory or a bucket that holds no store, and print its head
///
/// That head is only what the backup claims, so compare it with the one that you kept. A store with
/// a tier needs -o ext_path, with a new file.
#[derive(clap::Args)]
#[command(mut_group("place", |group| group.required(true)))]
#[command(mut_group("key_source", |group| group.required(true)))]
pub(crate) struct RestoreArgs {
    /// What `kvsev backup` wrote
    file: PathBuf,

    #[command(flatten)]
    place: PlaceArgs,

    #[command(flatten)]
    key: OwnerKeyArgs,

    #[command(flatten)]
    tier: TierArgs,
}

#[derive(clap::Args)]
#[command(
    after_help = "A server that runs on this machine needs only --data-dir, or --data-url and the key: it uses its own anchor and tier, and is held to \
        any --owner-key and --expect-head. Any other store, or a copy, needs the flags that \
        would open it. It is only read: no head moves, and no running server is disturbed."
)]
#[command(mut_group("place", |group| group.required(true)))]
#[command(mut_arg("owner_key", |arg| arg.help("The store's key, if no server is running")))]
#[command(mut_arg("danger_change_anchor", |arg| arg.hide(true)))]
#[command(after_long_help = help!("upkeep"))]
pub(crate) struct Target {
    #[command(flatten)]
    tier: TierArgs,

    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The new file, outside the data directory
    file: PathBuf,

    #[command(flatten)]
    target: Target,
}

pub(crate) fn head(args: HeadArgs) -> anyhow::Result<ExitCode> {
    if let Some(witness) = args.witness.etcd()? {
        let mut challenge = [0; 16];
        getrandom::fill(&mut challenge)?;
        let testimony = witness.read(challenge)?;
        anyhow::ensure!(testimony.echo == challenge, WitnessError::NotFresh);
        let record = testimony
            .record
            .context("the witness holds no head under that name")?;
        return Report::head(&record.head).show();
    }
    if let Some(report) = control::ask_head(&Spot::named(&args.place, &args.key)?)? {
        return report.show();
    }
    let files = files_in(&args.place, &args.key)?;
    let head = files
        .danger_unconfirmed_head()
        .map_err(|e| explain_offline(e, Into::into))?;
    say!(
        "kvsev: the files end at epoch {}; nothing here shows that they are the latest",
        head.epoch()
    );
    Report::head(&head).show()
}

pub(crate) fn restore(args: RestoreArgs) -> anyhow::Result<ExitCode> {
    let (files, tier) = (files_in(&args.place, &args.key)?, args.tier.file()?);
    let head = match &tier {
        Some(tier) => tier.restore(&files, &args.file)?,
        None => files.restore(&args.file).map_err(store::with_remedy)?,
    };
    ownership::hand_back(args.place.data_dir.as_deref(), tier.as_ref())?;
    print(&format!("{head}\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn backup(BackupArgs { file, target }: BackupArgs) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (backup, open) = BackupFile::create(&file, target.store.place.data_dir.as_deref())?;
    // A signal ends the wait and not the process, so that the unfinished file is removed.
    let (finished, outcome) = mpsc::channel();
    let interrupted = finished.clone();
    thread::Builder::new().spawn(move || {
        signals.forever().next();
        interrupted.send(Err(anyhow!("interrupted, so there is no backup")))
    })?;
    thread::Builder::new()
        .spawn(move || finished.send(target.perform(&Task::Backup(file), Some(open))))?;
    let report = outcome.recv()??;
    if report.status == 0 {
        backup.publish()?;
    }
    report.show()
}

pub(crate) fn scrub(target: Target) -> anyhow::Result<ExitCode> {
    target.perform(&Task::Scrub, None)?.show()
}

pub(crate) fn repair(target: Target) -> anyhow::Result<ExitCode> {
    target.perform(&Task::Repair, None)?.show()
}

impl Target {
    fn perform(&self, task: &Task, file: Option<File>) -> anyhow::Result<Report> {
        let spot = Spot::named(&self.store.place, &self.store.key)?;
        let may_have_server = match self
            .store
            .names_a_store()
            .then(|| control::ask_head(&spot))
            .transpose()?
        {
            Some(Some(report)) if report.status != 0 => return Ok(report),
            Some(Some(report)) => {
                (self.store.check_running(report.text.trim().parse()?)).map(|()| true)?
            }
            Some(None) => false,
            None => true,
        };
        if may_have_server && let Some(report) = control::ask(&spot, task, file.as_ref())? {
            return Ok(report);
        }
        let mut files = match self.store.builder()?.inspect() {
            Ok(files) => files,
            Err(Error::File(fault))
                if matches!(task, Task::Scrub) && !is_operators_slip(fault.problem()) =>
            {
                return Ok(Report::damaged_file(&fault));
            }
            Err(error) => return Err(explain_offline(error, |e| self.store.explain(e))),
        };
        files.attach(kvsev_server::annex_of(
            self.tier.file()?.as_ref(),
            &files.contents(),
        )?);
        let (head, opened) = (files.head(), files.opened());
        say!(
            "kvsev: the files are {opened}, in epoch {}, at --expect-head {head}",
            head.epoch()
        );
        Ok(task.perform_on_files(&files, file))
    }
}

fn is_operators_slip(problem: &FileProblem) -> bool {
    use FileProblem::{Io, NewerFormat, WrongKey};
    matches!(problem, Io { .. } | NewerFormat { .. } | WrongKey { .. })
}

fn files_in(place: &PlaceArgs, key: &OwnerKeyArgs) -> anyhow::Result<Builder> {
    let builder = place.add_to(Store::builder())?;
    Ok(match key.load(place.data_dir.as_deref())? {
        Some(key) => builder.owner_key(key),
        None => builder,
    })
}

fn explain_offline(error: Error, otherwise: impl FnOnce(Error) -> anyhow::Error) -> anyhow::Error {
    match error {
        Error::Open(OpenError::NoOwnerKey) => {
            anyhow!("no server answers for this directory, so its files need --owner-key FILE")
        }
        Error::Open(OpenError::Locked(_)) => anyhow!(
            "{error}, which is no `kvsev serve` in this network namespace, or is still starting"
        ),
        error => otherwise(error),
    }
}
