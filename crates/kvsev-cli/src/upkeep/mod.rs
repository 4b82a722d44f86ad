//! `kvsev head`, `backup`, `restore`, `scrub` and `repair`.
//!
//! If a server has the directory open, it does the work. Otherwise the command reads the files, and
//! never opens the store: the directory may be a copy of one that is running.

pub(crate) mod control;
mod task;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, anyhow};
use kvsev::{BackupFile, Builder, Error, FileProblem, OpenError, Store, Witness, WitnessError};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::task::{Report, Task};
use crate::serve::TierArgs;
use crate::store::{self, OwnerKeyArgs, StoreArgs, WitnessArgs, ownership};
use crate::verify::print;

/// Print a store's head: from its witness, else from its running server, else from its files
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["data_dir", "witness"]).required(true).multiple(true))]
#[command(mut_arg("owner_key", |arg| arg.help("The store's key, if no server is running")))]
pub(crate) struct HeadArgs {
    /// The store's directory
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    #[command(flatten)]
    key: OwnerKeyArgs,

    #[command(flatten)]
    witness: WitnessArgs,
}

/// Verify a backup and lay it out in a directory that holds no store, and print its head
#[derive(clap::Args)]
#[command(mut_group("key_source", |group| group.required(true)))]
pub(crate) struct RestoreArgs {
    /// What `kvsev backup` wrote
    file: PathBuf,

    /// The new directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    key: OwnerKeyArgs,

    #[command(flatten)]
    tier: TierArgs,
}

#[derive(clap::Args)]
#[command(
    after_help = "A running server needs only --data-dir: it uses its own anchor and tier, and is held to \
        any --owner-key and --expect-head. A stopped store, or a copy, needs the flags that \
        would open it. It is only read: no head moves, and no running server is disturbed."
)]
#[command(mut_arg("data_dir", |arg| arg.required(true).help("The store's directory")))]
#[command(mut_arg("owner_key", |arg| arg.help("The store's key, if no server is running")))]
#[command(mut_arg("danger_change_anchor", |arg| arg.hide(true)))]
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
    let directory = args.data_dir.context("there is no --data-dir")?;
    if let Some(report) = control::ask(&directory, &Task::Head, None)? {
        return report.show();
    }
    let files = files_in(&directory, &args.key)?;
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
    let (files, tier) = (files_in(&args.data_dir, &args.key)?, args.tier.file()?);
    let head = match &tier {
        Some(tier) => tier.restore(&files, &args.file)?,
        None => files.restore(&args.file).map_err(store::with_remedy)?,
    };
    ownership::hand_back(&args.data_dir, tier.as_ref())?;
    print(&format!("{head}\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn backup(BackupArgs { file, target }: BackupArgs) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (backup, open) = BackupFile::create(&file, target.directory()?)?;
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
    fn directory(&self) -> anyhow::Result<&Path> {
        (self.store.data_dir.as_deref()).context("there is no --data-dir")
    }

    fn perform(&self, task: &Task, file: Option<File>) -> anyhow::Result<Report> {
        if self.store.names_a_store()
            && let Some(report) = control::ask(self.directory()?, &Task::Head, None)?
        {
            if report.status != 0 {
                return Ok(report);
            }
            self.store.check_running(report.text.trim().parse()?)?;
        }
        if let Some(report) = control::ask(self.directory()?, task, file.as_ref())? {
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

fn files_in(directory: &Path, key: &OwnerKeyArgs) -> anyhow::Result<Builder> {
    let builder = Store::builder().directory(directory);
    Ok(match key.load(Some(directory))? {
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
