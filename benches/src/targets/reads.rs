//! Single gets from threads and futures, under leases and with a challenge for each read.

use std::collections::HashMap;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use kvsev::Store;
use kvsev_bench::figure;

use self::Callers::{Futures, Threads};
use self::Freshness::{Challenges, Leases};
use self::Map::{Daemon, Embedded};
use super::row::{Target, at_least, at_most, published};
use super::{Freshness, Session};
use crate::rounds::{Samples, race};
use crate::servers::HostDaemon;
use crate::subject::Tree;
use crate::workload::Pair;
use crate::{Subject, Workload, timed};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Map {
    Tree,
    Embedded(Freshness),
    Daemon(Freshness),
}

#[derive(Clone, Copy, PartialEq)]
enum Callers {
    Threads(u32),
    /// All on one thread.
    Futures(u32),
}

type Way = (Map, Callers);

#[derive(Clone, Copy)]
enum Figure {
    /// The first way's speed, times the second's.
    Speed(Way, Way),
    /// The first way's time, times the second's.
    Cost(Way, Way),
    /// The cores that this process keeps busy.
    Cores(Way),
}

const LEASED: Way = (Embedded(Leases), Threads(1));
const UNLEASED: Way = (Embedded(Challenges), Threads(1));
const TREE: Way = (Map::Tree, Threads(1));

const ROWS: [(Target, Figure); 16] = [
    (
        at_least("get-2", "Leased gets on two threads, times one", 1.7),
        Figure::Speed((Embedded(Leases), Threads(2)), LEASED),
    ),
    (
        published("get-2-no-lease", "The same, with no lease on either side"),
        Figure::Speed((Embedded(Challenges), Threads(2)), UNLEASED),
    ),
    (
        at_least("get-64", "Leased gets on 64 threads, times one", 1.4),
        Figure::Speed((Embedded(Leases), Threads(64)), LEASED),
    ),
    (
        published("get-64-no-lease", "The same, with no lease on either side"),
        Figure::Speed((Embedded(Challenges), Threads(64)), UNLEASED),
    ),
    (
        at_least(
            "get-daemon",
            "Leased gets through `kvsev host`, times embedded ones",
            0.7,
        ),
        Figure::Speed((Daemon(Leases), Threads(1)), LEASED),
    ),
    (
        published(
            "get-daemon-no-lease",
            "The same, with no lease on either side",
        ),
        Figure::Speed((Daemon(Challenges), Threads(1)), UNLEASED),
    ),
    (
        at_least(
            "get-future",
            "Leased gets, one future at a time, times blocking ones",
            0.8,
        ),
        Figure::Speed((Embedded(Leases), Futures(1)), LEASED),
    ),
    (
        published(
            "get-future-no-lease",
            "The same, with no lease on either side",
        ),
        Figure::Speed((Embedded(Challenges), Futures(1)), UNLEASED),
    ),
    (
        at_most(
            "get-tree",
            "Cost of a leased get, times the tree's own",
            1.15,
        ),
        Figure::Cost(LEASED, TREE),
    ),
    (
        published("get-tree-no-lease", "The same with no lease"),
        Figure::Cost(UNLEASED, TREE),
    ),
    (
        at_most(
            "get-cores",
            "Cores that one thread's leased gets keep busy",
            1.1,
        ),
        Figure::Cores(LEASED),
    ),
    (
        published("get-cores-no-lease", "The same with no lease"),
        Figure::Cores(UNLEASED),
    ),
    (
        at_least(
            "shared-64",
            "Gets on 64 threads with no lease, times one leased thread",
            0.5,
        ),
        Figure::Speed((Embedded(Challenges), Threads(64)), LEASED),
    ),
    (
        at_least(
            "shared-256",
            "Gets in 256 futures with no lease, times one leased thread",
            0.5,
        ),
        Figure::Speed((Embedded(Challenges), Futures(256)), LEASED),
    ),
    (
        published(
            "get-256",
            "Leased gets in 256 futures, times one leased thread",
        ),
        Figure::Speed((Embedded(Leases), Futures(256)), LEASED),
    ),
    (
        published(
            "no-lease",
            "One thread's gets with no lease, times leased ones",
        ),
        Figure::Speed(UNLEASED, LEASED),
    ),
];

pub(super) const TARGETS: [Target; ROWS.len()] = super::row::targets_of(&ROWS);

impl Figure {
    fn ways(self) -> [Way; 2] {
        match self {
            Self::Speed(ours, other) | Self::Cost(ours, other) => [ours, other],
            Self::Cores(way) => [way, way],
        }
    }
}

/// `get-2` to `no-lease`. Futures share one tokio thread. Cores are the whole process's CPU time,
/// with its guests', over the time that passes.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    let rows = Vec::from_iter(ROWS.iter().filter(|(target, _)| session.wants(target)));
    let mut ways = Vec::new();
    for way in rows.iter().flat_map(|(_, figure)| figure.ways()) {
        if !ways.contains(&way) {
            ways.push(way);
        }
    }

    // Every map is new and has the same pairs, so one workload serves them all.
    let mut workload = Workload::new(session.pairs);
    let (mut daemons, mut tree, mut stores) = (Vec::new(), Tree::default(), HashMap::new());
    for &(map, _) in &ways {
        let (mut builder, freshness) = match map {
            _ if stores.contains_key(&map) => continue,
            Map::Tree => {
                tree.fill(&mut workload.pairs());
                continue;
            }
            Embedded(freshness) | Daemon(freshness) => (Store::builder(), freshness),
        };
        if matches!(map, Daemon(_)) {
            let daemon = HostDaemon::start(&session.options.kvsev, &[])?;
            builder = builder.connect(&daemon.address);
            daemons.push(daemon);
        }
        let store = freshness.build(builder)?;
        store.load(workload.pairs())?;
        stores.insert(map, store);
    }

    let mut cores = vec![Vec::new(); ways.len()];
    let times = race(session.rounds, session.turn, ways.len(), |way, count| {
        let (map, callers @ (Threads(width) | Futures(width))) = ways[way];
        let reads = Vec::from_iter((0..width).map(|_| workload.reads(count)));
        let (time, cpu_time) = match (stores.get(&map), callers) {
            (None, _) => on_threads(&tree, &reads),
            (Some(store), Threads(_)) => on_threads(store, &reads),
            (Some(store), Futures(_)) => in_futures(store, reads),
        }?;
        cores[way].push(cpu_time.div_duration_f64(time));
        Ok(time)
    })?;

    let measured = |way: Way| {
        let at = ways.iter().position(|it| *it == way).expect("it was raced");
        let (Threads(width) | Futures(width)) = way.1;
        // The turns before the rounds were the warm-up.
        let cores = Samples(cores[at][cores[at].len() - session.rounds..].into());
        (times[at].per(width.into()), cores)
    };
    let rows = Vec::from_iter(rows.into_iter().map(|&(target, wanted)| {
        let [(ours, cores), (other, _)] = wanted.ways().map(measured);
        let [a, b, busy] = [&ours, &other, &cores].map(|it| figure(it.median()));
        let both = format!("{a} ns a get, on {busy} cores; against {b} ns");
        match wanted {
            Figure::Speed(..) => (target, other.over(&ours), both),
            Figure::Cost(..) => (target, ours.over(&other), both),
            Figure::Cores(_) => (target, cores, "the whole process, with its guests".into()),
        }
    }));
    for (target, samples, detail) in rows {
        session.report(target, samples, detail);
    }
    Ok(())
}

/// The time that `work` takes, and the CPU time that the process uses meanwhile.
fn meter(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<(Duration, Duration)> {
    let (start, used) = (Instant::now(), timed::cpu_time());
    work()?;
    Ok((start.elapsed(), timed::cpu_time() - used))
}

fn on_threads(
    map: &(dyn Subject + Sync),
    reads: &[Vec<Pair>],
) -> anyhow::Result<(Duration, Duration)> {
    let [ready, go] = &[(); 2].map(|()| Barrier::new(reads.len() + 1));
    thread::scope(|scope| {
        let threads = Vec::from_iter(reads.iter().map(|reads| {
            scope.spawn(move || {
                ready.wait();
                go.wait();
                timed::check(map, reads);
            })
        }));
        ready.wait();
        meter(|| {
            go.wait();
            let failures = threads.into_iter().filter_map(|it| it.join().err()).count();
            ensure!(failures == 0, "a reader failed");
            Ok(())
        })
    })
}

fn in_futures(store: &Store, reads: Vec<Vec<Pair>>) -> anyhow::Result<(Duration, Duration)> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let tasks = Vec::from_iter(reads.into_iter().map(|reads| {
        let store = store.clone();
        runtime.spawn(async move {
            for (key, value) in &reads {
                let found = store.get_async(key).await?;
                ensure!(found.as_deref() == Some(value), "a value is wrong");
            }
            // They are freed once the clock has stopped.
            Ok(reads)
        })
    }));
    let mut done = Vec::new();
    meter(|| {
        for task in tasks {
            done.push(runtime.block_on(task)??);
        }
        Ok(())
    })
}
