//! What the pool of successors and group commit are worth to an embedded store.

use std::sync::Mutex;

use anyhow::ensure;
use kvsev_bench::{Dataset, Load, Target};
use kvsev_benches::Workload;
use kvsev_benches::rounds::{Samples, alternate};
use kvsev_benches::servers::Timing;

use crate::Options;
use crate::experiment::{Findings, host, rate, store_on};

/// The host keeps a fixed number of successors booted. The rate is the lasting one, after those are
/// used up.
pub(crate) fn pool_size(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    const DEPTHS: [usize; 5] = [0, 1, 4, 16, 64];
    let labels = [
        "successors booted ahead",
        "operations a second, 4 threads, 50% reads",
    ];
    let mut findings = Findings::new("Pool size", labels, DEPTHS);
    let mut load = Load::new(50, options.turn(timing));
    (load.threads, load.warm_up) = (4, load.duration / 4);
    // Each store runs its rounds back to back. A pool that refilled between turns would show its
    // burst, and not its lasting rate.
    let mut rates = Vec::new();
    for depth in DEPTHS {
        let store = store_on(host(timing).pool(depth..=depth).kvm()?)?;
        let dataset = Dataset::fill(
            Target::Store(store),
            (options.pairs / 10).into(),
            128,
            &|_| (),
        )?;
        let rounds = (0..options.rounds).map(|_| Ok(dataset.run(&load)?.per_second));
        rates.push(Samples(rounds.collect::<anyhow::Result<_>>()?).median());
    }
    let what = "Throughput with the largest pool over that with the smallest";
    findings.headline(what, "up to 2.3", rates[DEPTHS.len() - 1] / rates[0]);
    findings.line("ours", rates);
    Ok(findings)
}

/// Threads that each insert one pair at a time. For "off" they hold a lock, so that no two writes
/// share a renewal.
pub(crate) fn group_commit(options: &Options, timing: Timing) -> anyhow::Result<Findings> {
    const WRITERS: [u64; 3] = [1, 8, 64];
    let store = store_on(host(timing).kvm()?)?;
    let mut workload = Workload::new(options.pairs as usize / 10);
    store.load(workload.pairs())?;
    let keys: Vec<_> = workload
        .reads(10_000)
        .into_iter()
        .map(|(key, _)| key)
        .collect();
    let write = |number: u64| {
        let key = keys[usize::try_from(number)? % keys.len()];
        Ok(store.insert(key, number.to_le_bytes().repeat(16))?)
    };

    // Writers that take turns cannot share a renewal.
    let turns = Mutex::new(());
    let (mut on, mut off, mut gain) = (Vec::new(), Vec::new(), 0.0);
    for writers in WRITERS {
        let rates = alternate(options.rounds.into(), 2, |contender| {
            let (takes_turns, before) = (contender == 1, store.stats());
            let rate = rate(writers, options.turn(timing), |number| {
                let _turn = takes_turns.then(|| turns.lock());
                write(number)
            });
            let after = store.stats();
            let shared = after.writes - before.writes > after.renewals - before.renewals;
            ensure!(!(takes_turns && shared), "writes shared a renewal");
            rate
        })?;
        on.push(rates[0].median());
        off.push(rates[1].median());
        gain = rates[0].over(&rates[1]).median();
    }

    let mut findings = Findings::new(
        "Group commit",
        ["writers", "sealed writes a second"],
        WRITERS,
    );
    findings.headline("Writes a second, 64 writers", "at most 2,160", on[2]);
    findings.headline("The same, over that without group commit", "has none", gain);
    findings.line("ours, on", on);
    findings.line("ours, off", off);
    findings.line("the paper's bound, on SEV", [2160.0; 3]);
    Ok(findings)
}
