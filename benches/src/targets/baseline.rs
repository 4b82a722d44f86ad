//! `kvsev bench` beside that of the last commit that had no leases.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use kvsev_bench::figure;

use super::row::{Target, at_least, published};
use super::{Freshness, Session};
use crate::rounds::alternate;

/// The share of reads, the threads, and how this build's reads are confirmed.
type Load = (u8, u8, Freshness);

const ROWS: [(Target, Load); 4] = [
    (
        at_least(
            "mixed-64",
            "90% reads on 64 threads, times commit 14082f9's",
            3.0,
        ),
        (90, 64, Freshness::Leases),
    ),
    (
        published("mixed-64-no-lease", "The same with no lease"),
        (90, 64, Freshness::Challenges),
    ),
    (
        at_least("writer", "A lone writer, times that commit's", 0.8),
        (0, 1, Freshness::Leases),
    ),
    (
        at_least(
            "writers-64",
            "64 threads that only write, times that commit's",
            0.9,
        ),
        (0, 64, Freshness::Leases),
    ),
];

pub(super) const TARGETS: [Target; ROWS.len()] = super::row::targets_of(&ROWS);

/// `mixed-*`, `writer` and `writers-64`: both commands run the same load on an embedded store, of a
/// tenth of the pairs.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    let baseline = session.options.baseline.clone();
    let baseline = baseline.context("--baseline must name that commit's kvsev")?;
    // Each turn fills a store of its own.
    let pairs = session.pairs / 10;
    let seconds = (2 * session.turn).as_secs_f64();
    for (target, (reads, threads, freshness)) in ROWS {
        if !session.wants(&target) {
            continue;
        }
        let flags =
            format!("--pairs {pairs} --seconds {seconds} --reads {reads} --threads {threads}");
        let rates = alternate(session.rounds, 2, |contender| {
            let ours = &session.options.kvsev;
            match (contender, freshness) {
                (0, Freshness::Leases) => rate(ours, &flags, "KVM, software SP, leases"),
                (0, Freshness::Challenges) => rate(
                    ours,
                    &format!("{flags} --no-leases"),
                    "KVM, software SP, no leases",
                ),
                _ => rate(&baseline, &flags, "KVM, software SP"),
            }
        })?;
        let [ours, theirs] = [0, 1].map(|it| figure(rates[it].median()));
        let detail = format!("{ours} a second, against {theirs}; {pairs} pairs");
        session.report(target, rates[0].over(&rates[1]), detail);
    }
    Ok(())
}

/// Operations a second, if the store was of this `kind`.
fn rate(kvsev: &Path, flags: &str, kind: &str) -> anyhow::Result<f64> {
    let mut bench = Command::new(kvsev);
    let output = bench
        .args(["bench", "--json"])
        .args(flags.split(' '))
        .output();
    let output = output.with_context(|| format!("cannot run {kvsev:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{kvsev:?} failed: {complaint}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let (found, expected) = (&report["target"], format!("embedded store ({kind})"));
    ensure!(
        *found == expected,
        "{kvsev:?} measured {found}, and not an {expected}"
    );
    report["runs"][0]["per_second"]
        .as_f64()
        .context("it printed no rate")
}
