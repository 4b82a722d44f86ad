//! Scans, and what views and watchers cost the writers.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kvsev::{Error, Store, Watch};
use kvsev_bench::figure;

use super::row::{Target, at_least, at_most, targets_of};
use super::{Filled, Session, kvm_store};
use crate::rounds::race;
use crate::{Workload, timed};

pub(super) const REVERSE: Target =
    at_most("scan-reverse", "A reverse scan, times a forward one", 2.0);
pub(super) const KEYS: Target = at_most(
    "scan-keys",
    "Listing the keys of values of 1 MB, times those of 100 bytes",
    3.0,
);

const WATCHERS: u8 = 100;

/// What goes on beside the commits.
#[derive(Clone, Copy)]
enum Company {
    /// A new one for each turn, since a view costs most while writes still find something new to keep.
    View,
    /// Threads, each with a first byte of its own.
    OwnPrefixes,
    EveryKey,
}

const COMMITS: [(Target, (Company, usize)); 7] = [
    (
        at_least(
            "view-1",
            "Single writes while a view is open, share of their speed without",
            0.8,
        ),
        (Company::View, 1),
    ),
    (
        at_least("view-100", "The same for batches of 100", 0.8),
        (Company::View, 100),
    ),
    (
        at_least("view-10000", "The same for batches of 10,000", 0.8),
        (Company::View, 10_000),
    ),
    (
        at_least(
            "watch-1",
            "Single writes with 100 watchers of every key, share of their speed without",
            0.8,
        ),
        (Company::EveryKey, 1),
    ),
    (
        at_least("watch-100", "The same for batches of 100", 0.8),
        (Company::EveryKey, 100),
    ),
    (
        at_least(
            "watch-own-100",
            "Batches of 100, with a prefix for each watcher",
            0.8,
        ),
        (Company::OwnPrefixes, 100),
    ),
    (
        at_least("watch-own-10000", "The same for batches of 10,000", 0.8),
        (Company::OwnPrefixes, 10_000),
    ),
];
pub(super) const BESIDE: [Target; 7] = targets_of(&COMMITS);

/// The time of `count` whole scans, each of which must have `len` items.
fn scans<T, I>(count: u64, len: usize, scan: impl Fn() -> I) -> anyhow::Result<Duration>
where
    I: Iterator<Item = Result<T, Error>>,
{
    let start = Instant::now();
    for _ in 0..count {
        let seen = scan().try_fold(0, |seen, item| black_box(item).map(|_| seen + 1))?;
        ensure!(seen == len, "a scan gave {seen} items");
    }
    Ok(start.elapsed())
}

/// `scan-reverse`: whole scans of the standard store, in each direction.
pub(super) fn reverse(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn, pairs) = (session.rounds, session.turn, session.pairs);
    let store = &session.shared()?.store;
    let times = race(rounds, turn, 2, |contender, count| match contender {
        0 => scans(count, pairs, || store.iter().rev()),
        _ => scans(count, pairs, || store.iter()),
    })?;
    let [back, forth] = [0, 1].map(|it| figure(times[it].median() / pairs as f64));
    let detail = format!("{back} ns a pair, against {forth}");
    session.report(REVERSE, times[0].over(&times[1]), detail);
    Ok(())
}

/// `scan-keys`: whole listings of the keys of two stores, one with large values and one with small.
pub(super) fn keys(session: &mut Session) -> anyhow::Result<()> {
    let (len, stores) = (session.pairs / 100, [kvm_store()?, kvm_store()?]);
    for (store, value) in stores.iter().zip([vec![7; 1_000_000], vec![7; 100]]) {
        store.load(Workload::new(len).pairs().map(|(key, _)| (key, &value)))?;
    }
    let list = |contender: usize, count| scans(count, len, || stores[contender].iter().keys());
    let times = race(session.rounds, session.turn, 2, list)?;
    let [long, short] = [0, 1].map(|it| figure(times[it].median() / len as f64));
    let detail = format!("{len} keys; {long} ns each, against {short}");
    session.report(KEYS, times[0].over(&times[1]), detail);
    Ok(())
}

/// How many writes it saw. A watcher that lags fails the row.
fn follow(mut watch: Watch, is_over: &AtomicBool) -> Result<usize, Error> {
    let mut seen = 0;
    loop {
        let was_over = is_over.load(Relaxed);
        match watch.next_timeout(Duration::from_millis(if was_over { 0 } else { 100 }))? {
            Some(changes) => seen += changes.writes.len(),
            None if was_over => return Ok(seen),
            None => {}
        }
    }
}

fn commits_beside(
    Filled { store, workload }: &mut Filled,
    (company, len): (Company, usize),
    count: u64,
) -> anyhow::Result<Duration> {
    let watch = |store: &Store, nth| match company {
        Company::EveryKey => store.watch(""),
        _ => store.watch([nth]),
    };
    if let Company::View = company {
        let (view, pairs) = (store.view()?, workload.reads(100));
        let time = timed::commits(store, workload, len, count);
        for (key, value) in pairs {
            ensure!(
                view.get(key)?.is_some_and(|it| it == value),
                "the view moved"
            );
        }
        return Ok(time);
    }
    let watches: Result<Vec<_>, _> = (0..WATCHERS).map(|nth| watch(store, nth)).collect();
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let threads = Vec::from_iter(
            watches?
                .into_iter()
                .map(|it| scope.spawn(move || follow(it, is_over))),
        );
        let time = timed::commits(store, workload, len, count);
        is_over.store(true, Relaxed);
        for thread in threads {
            let seen = thread.join().ok().context("a watcher panicked")??;
            let is_whole =
                matches!(company, Company::OwnPrefixes) || seen as u64 == len as u64 * count;
            ensure!(is_whole, "a watcher missed writes");
        }
        Ok(time)
    })
}

/// `view-*` and `watch-*`: one writer overwrites, alone and then beside a view or the watchers,
/// each of which has a thread.
pub(super) fn beside(session: &mut Session) -> anyhow::Result<()> {
    for (target, row @ (_, len)) in COMMITS {
        if !session.wants(&target) {
            continue;
        }
        let (rounds, turn) = (session.rounds, 3 * session.turn);
        let filled = session.shared()?;
        let times = race(rounds, turn, 2, |contender, count| match contender {
            0 => commits_beside(filled, row, count),
            _ => Ok(timed::commits(
                &mut filled.store,
                &mut filled.workload,
                len,
                count,
            )),
        })?;
        let [with, without] = [0, 1].map(|it| figure(1e9 * len as f64 / times[it].median()));
        let detail = format!("{with} writes a second, against {without}");
        session.report(target, times[1].over(&times[0]), detail);
    }
    Ok(())
}
