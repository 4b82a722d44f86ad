//! What a strict witness costs, in one etcd member on this machine.

use std::sync::Arc;

use kvsev::Store;
use kvsev_bench::{Dataset, Load, figure};

use super::row::{Target, published};
use super::{Freshness, Session};
use crate::rounds::alternate;
use crate::servers::EtcdMember;

/// The share of reads, and the threads.
const LOADS: [(u8, usize); 4] = [(100, 1), (100, 64), (0, 1), (0, 64)];

/// Two for each load: by default, and with a trusted clock.
pub(super) const TARGETS: [Target; 8] = [
    published(
        "witness-get",
        "One thread's gets with a witness, times those with none",
    ),
    published("witness-get-clock", "The same with `danger_trust_clock`"),
    published(
        "witness-get-64",
        "64 threads' gets with a witness, times those with none",
    ),
    published("witness-get-64-clock", "The same with `danger_trust_clock`"),
    published(
        "witness-write",
        "One thread's writes with a witness, times those with none",
    ),
    published("witness-write-clock", "The same with `danger_trust_clock`"),
    published(
        "witness-write-64",
        "64 threads' writes with a witness, times those with none",
    ),
    published(
        "witness-write-64-clock",
        "The same with `danger_trust_clock`",
    ),
];

/// `witness-*`: the load of `kvsev bench`. There is no TLS, which would add a handshake to each
/// exchange.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    let etcd = EtcdMember::start(&session.options.disk)?;
    let witnessed = |name| anyhow::Ok(Store::builder().witness(Arc::new(etcd.witness(name)?)));
    let stores = [
        Freshness::Leases.expect_of(Store::builder())?,
        Freshness::Challenges.expect_of(witnessed("strict")?)?,
        Freshness::Leases.expect_of(witnessed("clock")?.danger_trust_clock())?,
    ];
    let pairs = session.pairs as u64 / 10;
    let fill = |store| Dataset::fill(kvsev_bench::Target::Store(store), pairs, 128, &|_| ());
    let datasets = Result::<Vec<_>, _>::from_iter(stores.map(fill))?;

    for ((reads, threads), targets) in LOADS.into_iter().zip(TARGETS.chunks(2)) {
        if !targets.iter().any(|target| session.wants(target)) {
            continue;
        }
        let mut load = Load::new(reads, session.turn);
        load.threads = threads;
        let rates = alternate(session.rounds, datasets.len(), |contender| {
            Ok(datasets[contender].run(&load)?.per_second)
        })?;
        for (&target, ours) in targets.iter().zip(&rates[1..]) {
            let [a, b] = [ours, &rates[0]].map(|it| figure(it.median()));
            let detail = format!("{a} a second, against {b}; {pairs} pairs, and no TLS");
            session.report(target, ours.over(&rates[0]), detail);
        }
    }
    Ok(())
}
