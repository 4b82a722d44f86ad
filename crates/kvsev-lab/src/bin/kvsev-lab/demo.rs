//! `kvsev demo`: stores a directory, reads it back, and shows a rollback being refused.

mod figures;
mod files;
mod steps;

use std::io;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, ensure};
use indicatif::{HumanBytes, HumanCount};
use kvsev::Store;
use kvsev_lab::MemoryCopy;

use self::figures::{counted, progress, rate};
use self::files::{Directory, LeftOut};
use self::steps::Stored;
use crate::args::Demo;
use crate::output::row;

/// Each rewrite launches a VM.
const MAX_REWRITES: usize = 100;

pub(crate) fn run(args: Demo) -> anyhow::Result<ExitCode> {
    let directory = Directory::open(&args.dir);
    let directory = directory.with_context(|| format!("cannot read directory {:?}", args.dir))?;
    let store = Store::new()?;
    let sentences = store.protection().to_string();
    row("protection", sentences.replace(". ", ".\n"))?;
    row("directory", format_args!("{:?}", directory.path()))?;

    let files = store_files(&store, &directory, args.max_mib)?;
    match read_back(&store, &directory, &files).and_then(|()| roll_back(&store, &files)) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if error.is::<io::Error>() => Err(error),
        Err(error) => {
            row("FAILED", format_args!("{error:#}"))?;
            Ok(ExitCode::FAILURE)
        }
    }
}

fn store_files(store: &Store, directory: &Directory, max_mib: u32) -> anyhow::Result<Vec<Stored>> {
    let mut left_out = LeftOut::default();
    let seen = progress("listing", None);
    let listed = directory.list(max_mib, &mut left_out, || seen.inc(1));
    drop(seen);

    let start = Instant::now();
    let listed = progress("storing", Some(listed.len())).wrap_iter(listed.into_iter());
    let files = steps::load(store, directory, listed, &mut left_out)?;
    if !files.is_empty() {
        let (time, epoch) = (start.elapsed(), store.head()?.epoch());
        let (count, bytes) = (files.len(), files.iter().map(|file| file.len).sum());
        let text = format!(
            "{}, {}, sealed by epoch {epoch} ({} files/s, {}/s, with the disk)",
            counted(count, "file"),
            HumanBytes(bytes),
            HumanCount(rate(count as u64, time)),
            HumanBytes(rate(bytes, time)),
        );
        row("stored", text)?;
    }
    if !left_out.is_empty() {
        row("left out", left_out)?;
    }
    let some = !files.is_empty();
    ensure!(some, "no file to store here; try `kvsev demo DIR`");
    Ok(files)
}

fn read_back(store: &Store, directory: &Directory, files: &[Stored]) -> anyhow::Result<()> {
    let start = Instant::now();
    let each = progress("reading", Some(files.len())).wrap_iter(files.iter());
    let changed = steps::compare(store, directory, each)?;
    let text = format!(
        "{} equal to the disk, each confirmed by the Auth VM ({} files/s, with the disk)",
        counted(files.len() - changed.len(), "file"),
        HumanCount(rate(files.len() as u64, start.elapsed())),
    );
    row("read back", text)?;
    if let Some(first) = changed.first() {
        let count = counted(changed.len(), "file");
        let text = format!("{count} changed on the disk, and read back as stored: {first:?}");
        row("", text + figures::and_more(changed.len()))?;
    }
    Ok(())
}

fn roll_back(store: &Store, files: &[Stored]) -> anyhow::Result<()> {
    let files = &files[..files.len().min(MAX_REWRITES)];
    let old_epoch = store.head()?.epoch();
    let old_memory = MemoryCopy::take(store);

    let start = Instant::now();
    let each = progress("rewriting", Some(files.len())).wrap_iter(files.iter());
    steps::rewrite(store, each)?;
    let (time, epoch) = (start.elapsed(), store.head()?.epoch());
    let text = format!(
        "{} in the store only, with a new Auth VM for each: now epoch {epoch} ({} renewals/s)",
        counted(files.len(), "file"),
        HumanCount(rate(epoch - old_epoch, time)),
    );
    row("rewrote", text)?;

    old_memory.put_back(store);
    let text = format!("put back the store's memory of epoch {old_epoch}: pairs, tree and root");
    row("attacked", text)?;

    let refusal = steps::refusal(store, files)?;
    let key = refusal.key().unwrap_or_default().escape_ascii();
    let text =
        format!("every read of a rewritten file; no old contents came back\n\"{key}\": {refusal}");
    Ok(row("refused", text)?)
}
