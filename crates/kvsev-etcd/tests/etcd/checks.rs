//! A check passes through etcd's log, and leaves nothing in its database.

use std::time::Duration;

use kvsev::Witness;

use crate::cluster::{Cluster, eventually};
use crate::failover::{leader, status};
use crate::{builder, record};

#[test]
#[ignore = "needs etcd"]
fn each_check_enters_etcds_log_and_adds_no_revision() {
    const CHECKS: u8 = 255;
    let cluster = Cluster::start(1, &["--backend-batch-limit=1".into()]);
    let witness = builder(&cluster.address("a")).build().unwrap();
    assert_eq!(witness.read([0; 16]).unwrap().record, None);
    witness.swap(None, &record(1), [1; 16]).unwrap();

    let figures = || {
        let status = status(cluster.ports[0]);
        [
            &status["header"]["revision"],
            &status["raftIndex"],
            &status["dbSizeInUse"],
        ]
        .map(|figure| figure.as_str().unwrap().parse::<u64>().unwrap())
    };
    let [revision, entries, size] = figures();
    for n in 0..CHECKS {
        let challenge = std::array::from_fn(|at| n.wrapping_mul(at.try_into().unwrap()));
        let found = witness.read(challenge).unwrap();
        assert_eq!((found.record, found.echo), (Some(record(1)), challenge));
    }
    let [revision_after, entries_after, size_after] = figures();
    assert_eq!(revision_after, revision);
    assert!(entries_after >= entries + u64::from(CHECKS));
    // A page or two may be in use twice for a moment.
    assert!(size_after <= size + 2 * 4096, "{size}, then {size_after}");
}

#[test]
#[ignore = "needs etcd"]
fn no_check_passes_without_an_etcd_quorum() {
    let mut cluster = Cluster::start(3, &[]);
    let witness = builder(&cluster.address("a")).deadline(Duration::from_secs(2));
    let witness = witness.build().unwrap();
    eventually(|| witness.swap(None, &record(1), [1; 16]));

    // The member that is left still believes that it leads.
    let survivor = leader(&cluster);
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    others.iter().for_each(|&n| cluster.kill(n));
    witness.read([2; 16]).unwrap_err();

    cluster.launch(others[0]);
    let found = eventually(|| witness.read([3; 16]));
    assert_eq!((found.record, found.echo), (Some(record(1)), [3; 16]));
}
