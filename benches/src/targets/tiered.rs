//! The tiered store's plain index beside the store.

use std::time::{Duration, Instant};

use anyhow::ensure;
use kvsev_bench::{figure, markdown};
use kvsev_tiered::{Tier, TieredStore};

use super::row::{Target, at_least};
use super::{Filled, Session};
use crate::rounds::{alternate, race};
use crate::workload::Pair;

pub(super) const GET: Target = at_least(
    "tiered-get",
    "Gets from a tier in shared memory, times `Store::get`",
    2.2,
);

const BATCH: usize = 100;
const TIMED_ALONE: u64 = 100_000;

/// A name for the table, and a way to read pairs which says whether they are right.
type Contender<'a> = (&'a str, usize, &'a dyn Fn(&[Pair]) -> anyhow::Result<bool>);

#[cfg(target_os = "linux")]
fn shared_memory(capacity: u64) -> anyhow::Result<Tier> {
    Ok(Tier::shared_memory(capacity)?)
}

#[cfg(not(target_os = "linux"))]
fn shared_memory(_: u64) -> anyhow::Result<Tier> {
    anyhow::bail!("this row needs Linux")
}

fn one(found: Option<Vec<u8>>, pairs: &[Pair]) -> bool {
    found.as_deref() == Some(&pairs[0].1)
}

fn many(store: &TieredStore, pairs: &[Pair]) -> anyhow::Result<bool> {
    let found = store.get_many(&Vec::from_iter(pairs.iter().map(|(key, _)| key)))?;
    let expected = pairs.iter().map(|(_, value)| Some(&value[..]));
    Ok(found.iter().map(Option::as_deref).eq(expected))
}

/// `tiered-get`, on the same pairs as the store. A second table adds a file in the page cache,
/// `get_many`, and the 99th percentile of calls that are timed one by one.
pub(super) fn gets(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn, capacity) = (session.rounds, session.turn, 256 * session.pairs as u64);
    let Filled { store, workload } = session.shared()?;
    let filled = |tier| -> anyhow::Result<_> {
        let tiered = TieredStore::with_plain_index(tier)?;
        tiered.load(workload.pairs())?;
        Ok(tiered)
    };
    let memory = filled(shared_memory(capacity)?)?;
    let file = tempfile::tempfile()?;
    let cached = filled(Tier::from_file(file.try_clone()?, capacity)?)?;
    // Writing back must not run beside a turn.
    file.sync_data()?;

    let contenders: [Contender<'_>; 5] = [
        ("`Store::get`", 1, &|it| Ok(one(store.get(it[0].0)?, it))),
        ("Shared memory", 1, &|it| Ok(one(memory.get(it[0].0)?, it))),
        ("A cached file", 1, &|it| Ok(one(cached.get(it[0].0)?, it))),
        ("Shared memory, 100 keys a call", BATCH, &|it| {
            many(&memory, it)
        }),
        ("A cached file, 100 keys a call", BATCH, &|it| {
            many(&cached, it)
        }),
    ];
    let times = race(rounds, turn, contenders.len(), |contender, count| {
        let (_, len, read) = contenders[contender];
        let (reads, start) = (workload.reads(count), Instant::now());
        for pairs in reads.chunks(len) {
            ensure!(read(pairs)?, "a value is wrong");
        }
        Ok(start.elapsed())
    })?;
    let tails = alternate(rounds, contenders.len(), |contender| {
        let (_, len, read) = contenders[contender];
        let mut calls: Vec<Duration> = Vec::new();
        for pairs in workload.reads(TIMED_ALONE).chunks(len) {
            let start = Instant::now();
            ensure!(read(pairs)?, "a value is wrong");
            calls.push(start.elapsed());
        }
        calls.sort_unstable();
        Ok(calls[calls.len() * 99 / 100].as_secs_f64() * 1e9)
    })?;

    let header = [
        "Tiered gets",
        "ns a key",
        "Times `Store::get`",
        "99th percentile of a call, ns",
    ];
    let row = |at: usize| {
        let figures = [&times[at], &times[0].over(&times[at]), &tails[at]];
        let figures = figures.map(|it| figure(it.median()));
        Vec::from_iter([contenders[at].0.into()].into_iter().chain(figures))
    };
    let rows = (0..contenders.len()).map(row);
    let table = markdown([header.map(String::from).into()].into_iter().chain(rows));
    let [theirs, ours, tail] = [&times[0], &times[1], &tails[1]].map(|it| figure(it.median()));
    let detail = format!("{ours} ns, 99th percentile {tail}; `Store::get` {theirs}");
    session.report(GET, times[0].over(&times[1]), detail);
    session.appendices.push(table);
    Ok(())
}
