//! Reads and writes beside the other authenticated maps.

use std::collections::HashMap;

use anyhow::Context;
use kvsev::Store;
use kvsev_bench::{figure, markdown};

use super::row::{Target, at_least, published};
use super::{Freshness, Session};
use crate::rounds::{Samples, race};
use crate::subject::Tree;
use crate::{Subject, Workload, timed};

const GET: Target = at_least(
    "get",
    "Leased get, times the fastest peer's verified get",
    5.0,
);
const GET_NO_LEASE: Target = published("get-no-lease", "The same with no lease");
const GET_MANY: Target = at_least(
    "get-many",
    "`get_many` of 1,000, per key, times that get",
    10.0,
);
const COMMIT: Target = at_least(
    "commit",
    "Sealed commit of 10,000 overwrites, times the fastest peer",
    2.0,
);
const OVERWRITE: Target = at_least(
    "overwrite",
    "Tree alone, one overwrite, times the fastest peer",
    4.0,
);
pub(super) const TARGETS: [Target; 5] = [GET, GET_NO_LEASE, GET_MANY, COMMIT, OVERWRITE];

const READ_BATCH: usize = 1000;
const WRITE_BATCH: usize = 10_000;

/// The order of the contenders.
const STORE: usize = 0;
const TREE: usize = 1;
const FIRST_PEER: usize = 3;

/// `get`, `get-no-lease`, `get-many`, `commit` and `overwrite`, each against whichever peer is
/// fastest at that job.
///
/// A peer's get makes a proof and checks it against a root that the caller keeps. Its write returns
/// once there is a new root. No peer has anything like the Auth VM to pay for, nor syncs a disk.
/// `HashMap` proves nothing, so it is shown but never counts as a peer.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn) = (session.rounds, session.turn);
    let ours: [Box<dyn Subject>; 2] = [Box::<Tree>::default(), Box::new(HashMap::new())];
    let others = ours
        .into_iter()
        .chain(session.peers.iter().map(|make| make()));
    let fill = |mut subject: Box<dyn Subject>| {
        eprintln!("  filling {}", subject.name());
        let workload = Workload::new(session.pairs);
        subject.fill(&mut workload.pairs());
        (subject, workload)
    };
    let mut others: Vec<_> = others.map(fill).collect();
    let [get, no_lease, get_many, commit, overwrite] = TARGETS.map(|target| session.wants(&target));
    let mut unleased = match no_lease {
        true => Some(fill(Box::new(
            Freshness::Challenges.build(Store::builder())?,
        ))),
        false => None,
    };

    let shared = session.shared()?;
    let (store, mut handle) = (shared.store.clone(), shared.store.clone());
    let mut all = vec![(&mut handle as &mut dyn Subject, &mut shared.workload)];
    all.extend(
        others
            .iter_mut()
            .map(|(it, workload)| (&mut **it as _, workload)),
    );
    let names: Vec<_> = all.iter().map(|(subject, _)| subject.name()).collect();

    let reads = (get || no_lease || get_many).then(|| {
        // After the named ones come `get_many`, and the store with no lease.
        let contenders = names.len() + 1 + usize::from(no_lease);
        race(rounds, turn, contenders, |contender, count| {
            Ok(match (all.get_mut(contender), &mut unleased) {
                (Some((subject, workload)), _) => timed::gets(*subject, workload, count),
                (None, Some((store, workload))) if contender > names.len() => {
                    timed::gets(&**store, workload, count)
                }
                (None, _) => timed::batched_gets(&store, all[STORE].1, READ_BATCH, 1, count),
            })
        })
    });
    let mut writes = |len| {
        let times = race(rounds, turn, names.len(), |contender, count| {
            let (subject, workload) = &mut all[contender];
            Ok(timed::commits(*subject, workload, len, count))
        });
        anyhow::Ok(
            times?
                .iter()
                .map(|it| it.per(len as f64))
                .collect::<Vec<_>>(),
        )
    };
    let commits = commit.then(|| writes(WRITE_BATCH)).transpose()?;
    let overwrites = overwrite.then(|| writes(1)).transpose()?;
    let reads = reads.transpose()?;

    let mut report = |target, ours: &Samples, times: &[Samples]| {
        let peers = names.iter().zip(times).skip(FIRST_PEER);
        let fastest = peers.min_by(|a, b| a.1.median().total_cmp(&b.1.median()));
        let (name, theirs) = fastest.context("there is no peer")?;
        let [a, b] = [ours, theirs].map(|it| figure(it.median()));
        session.report(target, theirs.over(ours), format!("{a} ns; {name} {b} ns"));
        anyhow::Ok(())
    };
    if let Some(times) = &reads {
        report(GET, &times[STORE], times)?;
        if no_lease {
            report(GET_NO_LEASE, &times[names.len() + 1], times)?;
        }
        report(GET_MANY, &times[names.len()].per(READ_BATCH as f64), times)?;
    }
    if let Some(times) = &commits {
        report(COMMIT, &times[STORE], times)?;
    }
    if let Some(times) = &overwrites {
        report(OVERWRITE, &times[TREE], times)?;
    }
    session
        .appendices
        .push(table(&names, [reads, commits, overwrites]));
    Ok(())
}

fn table(names: &[&str], columns: [Option<Vec<Samples>>; 3]) -> String {
    let header = [
        "Nanoseconds a pair",
        "verified get",
        "10,000 overwrites",
        "one overwrite",
    ];
    let rows = names.iter().enumerate().map(|(row, &name)| {
        let cell = |column: &Option<Vec<Samples>>| Some(figure(column.as_ref()?[row].median()));
        let cells = columns.iter().map(|it| cell(it).unwrap_or_default());
        [name.into()].into_iter().chain(cells).collect()
    });
    markdown([header.map(String::from).into()].into_iter().chain(rows))
}
