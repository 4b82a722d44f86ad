//! What files cost: the log, a snapshot, and opening.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use kvsev::{Builder, OwnerKey, Platform, Store};
use kvsev_bench::figure;
use tempfile::TempDir;

use super::row::{Target, at_least, at_most};
use super::{Filled, Session};
use crate::rounds::{Samples, alternate};
use crate::{Workload, timed};

pub(super) const LOGGED: Target = at_least(
    "logged-commit",
    "Sealed batches of 10,000 with the log on, share of their speed without",
    0.5,
);
pub(super) const OPEN: Target =
    at_most("open", "Opening 10 times the pairs, in loads of them", 1.0);

const BATCH: usize = 10_000;

pub(super) fn durable(session: &Session) -> anyhow::Result<(Builder, TempDir)> {
    let directory = tempfile::tempdir_in(&session.options.disk)?;
    let builder = Store::builder()
        .require(Platform::Kvm)
        .directory(&directory);
    Ok((builder.owner_key(OwnerKey::generate()?), directory))
}

/// `logged-commit`: a turn overwrites the store two and a half times, so that two snapshots run
/// beside it. The files lie under `--disk`.
pub(super) fn logged(session: &mut Session) -> anyhow::Result<()> {
    let (builder, _directory) = durable(session)?;
    let (store, workload) = (builder.create()?, Workload::new(session.pairs));
    store.load(workload.pairs())?;
    // Enough for two snapshots to run beside each turn.
    let (rounds, count) = (session.rounds, (5 * session.pairs / 2 / BATCH) as u64);
    let both = [&mut Filled { store, workload }, session.shared()?];
    let rates = alternate(rounds, 2, |contender| {
        let Filled { store, workload } = &mut *both[contender];
        let time = timed::commits(store, workload, BATCH, count);
        if contender == 0 {
            // No snapshot runs on into the other's turn.
            store.snapshot()?;
        }
        Ok(BATCH as f64 * count as f64 / time.as_secs_f64())
    })?;
    let [with, without] = [0, 1].map(|it| figure(rates[it].median()));
    let detail = format!("{with} writes a second; in memory {without}");
    session.report(LOGGED, rates[0].over(&rates[1]), detail);
    Ok(())
}

/// `open`, in one pass: `load` into a durable store, close it, and open it at its head, with the
/// files still in the page cache.
pub(super) fn open(session: &mut Session) -> anyhow::Result<()> {
    let (builder, _directory) = durable(session)?;
    let (store, mut workload) = (builder.clone().create()?, Workload::new(10 * session.pairs));
    let start = Instant::now();
    store.load(workload.pairs())?;
    let loading = start.elapsed();
    let head = store.close()?;

    let start = Instant::now();
    let mut store = builder.expect_head(head).build()?;
    let opening = start.elapsed();
    timed::gets(&store, &mut workload, 1000);

    let (start, snapshotter) = (Instant::now(), store.clone());
    let snapshot = thread::spawn(move || snapshotter.snapshot());
    let (mut get, mut insert) = (Duration::ZERO, Duration::ZERO);
    while !snapshot.is_finished() {
        get = get.max(timed::gets(&store, &mut workload, 1));
        insert = insert.max(timed::commits(&mut store, &mut workload, 1, 1));
    }
    snapshot.join().ok().context("the snapshot failed")??;
    let detail = format!(
        "{opening:.1?} against {loading:.1?}; a snapshot takes {:.1?}, \
         and beside it the longest get {get:.1?} and insert {insert:.1?}",
        start.elapsed()
    );
    session.report(
        OPEN,
        Samples(vec![opening.div_duration_f64(loading)]),
        detail,
    );
    Ok(())
}
