//! What size costs: memory, growth, and reads in a far larger store.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kvsev::Store;
use kvsev_bench::figure;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::row::{Target, at_most};
use super::{Filled, Session, kvm_store};
use crate::rounds::{Samples, race};
use crate::subject::in_batches;
use crate::{Subject, Workload, timed};

pub(super) const MEMORY: [Target; 2] = [
    at_most("memory", "Resident bytes a pair", 270.0),
    at_most(
        "memory-churn",
        "Resident bytes a pair after ten rewrites at mixed sizes, restored",
        270.0,
    ),
];
pub(super) const GROWTH: Target = at_most(
    "growth",
    "A reader's longest wait while 10 times the pairs load, in commits",
    5.0,
);
pub(super) const FORTY: Target = at_most("get-40x", "Cost of a get at 40 times the pairs", 1.6);

const LONGEST_MIXED_VALUE: usize = 600;
/// A reader that never paused would take a core from the commits that it is compared with.
const READER_PAUSE: Duration = Duration::from_micros(200);

/// `memory` and `memory-churn`: the growth of the process's resident memory, in one pass. The
/// rewrites have sizes from 0 to 600 bytes.
pub(super) fn memory(session: &mut Session) -> anyhow::Result<()> {
    let resident = || {
        let stats = memory_stats::memory_stats().context("cannot read the resident size")?;
        anyhow::Ok(stats.physical_mem as f64)
    };
    let (store, mut workload) = (kvm_store()?, Workload::new(session.pairs));
    let (before, pairs) = (resident()?, session.pairs as f64);
    let report = |session: &mut Session, target| {
        let grown = Samples(vec![(resident()? - before) / pairs]);
        let counted = figure(store.stats().memory_bytes as f64 / pairs);
        session.report(target, grown, format!("`stats()` counts {counted}"));
        anyhow::Ok(())
    };
    store.load(workload.pairs())?;
    report(session, MEMORY[0])?;

    if session.wants(&MEMORY[1]) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        for rewrite in 0..10 {
            let bytes = [rewrite; LONGEST_MIXED_VALUE];
            let mut mixed = || &bytes[..rng.random_range(0..=LONGEST_MIXED_VALUE)];
            store.load(workload.pairs().map(|(key, _)| (key, mixed())))?;
        }
        store.load(workload.pairs())?;
        report(session, MEMORY[1])?;
    }
    timed::gets(&store, &mut workload, 1000);
    Ok(())
}

/// `growth`, in one pass: a reader's longest get while commits of inserts fill the store, over the
/// median commit.
pub(super) fn growth(session: &mut Session) -> anyhow::Result<()> {
    let (store, workload) = (kvm_store()?, Workload::new(10 * session.pairs));
    store.insert("watched", "value")?;
    let (commits, waits) = thread::scope(|scope| {
        let loader = scope.spawn(|| load_in_commits(store.clone(), &workload));
        let mut waits = Samples::default();
        while !loader.is_finished() {
            let start = Instant::now();
            let found = store.get("watched")?;
            waits.0.push(milliseconds_since(start));
            ensure!(found.as_deref() == Some(b"value"), "the value is wrong");
            thread::sleep(READER_PAUSE);
        }
        Ok((loader.join().ok().context("the load failed")?, waits))
    })?;
    let detail = format!(
        "longest of {} reads {} ms; commit of 10,000, median {} ms and longest {} ms",
        waits.0.len(),
        figure(waits.most()),
        figure(commits.median()),
        figure(commits.most()),
    );
    session.report(
        GROWTH,
        Samples(vec![waits.most() / commits.median()]),
        detail,
    );
    Ok(())
}

fn load_in_commits(mut store: Store, workload: &Workload) -> Samples {
    let mut commits = Samples::default();
    in_batches(&mut workload.pairs(), |batch| {
        let start = Instant::now();
        store.overwrite(batch);
        commits.0.push(milliseconds_since(start));
    });
    commits
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// `get-40x`: both stores are alive at once, and take turns.
pub(super) fn forty_times(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn, start) = (session.rounds, session.turn, Instant::now());
    let mut large = Filled::new(40 * session.pairs)?;
    let (loading, bytes) = (start.elapsed(), large.store.stats().memory_bytes);
    let both = [session.shared()?, &mut large];
    let times = race(rounds, turn, 2, |contender, count| {
        let Filled { store, workload } = &mut *both[contender];
        Ok(timed::gets(store, workload, count))
    })?;
    let [small, large] = [0, 1].map(|it| figure(times[it].median()));
    let gigabytes = figure(bytes as f64 / 1e9);
    let detail = format!("{large} ns against {small}; {gigabytes} GB, loaded in {loading:.0?}");
    session.report(FORTY, times[1].over(&times[0]), detail);
    Ok(())
}
