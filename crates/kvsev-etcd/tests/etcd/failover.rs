//! Members die under a store that is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use kvsev::{Cause, Error, Outcome, Store};
use serde_json::Value;

use crate::cluster::{Cluster, eventually};
use crate::{builder, store, witnessed_head};

pub(crate) fn status(port: u16) -> Value {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let reply = agent
        .post(format!("http://127.0.0.1:{port}/v3/maintenance/status"))
        .send("{}");
    let status = reply.and_then(|mut reply| reply.body_mut().read_to_vec());
    serde_json::from_slice(&status.unwrap_or_default()).unwrap_or_default()
}

pub(crate) fn leader(cluster: &Cluster) -> usize {
    let leads = |port: &u16| {
        let status = status(*port);
        status["leader"].is_string() && status["leader"] == status["header"]["member_id"]
    };
    eventually(|| cluster.ports.iter().position(leads).ok_or("no leader"))
}

/// Whether the write is in the store.
fn write(store: &Store, key: &str) -> bool {
    match store.insert(key, key) {
        Ok(()) => true,
        Err(Error::Indeterminate(write)) => {
            eventually(|| store.resolve(&write)) == Outcome::Applied
        }
        Err(Error::NotApplied(_)) => {
            thread::sleep(Duration::from_millis(10));
            false
        }
        Err(error) => panic!("{error}"),
    }
}

#[test]
#[ignore = "needs etcd"]
fn killing_the_etcd_leader_under_load_loses_nothing() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let mut cluster = Cluster::start(3, &[]);
    let address = cluster.address("load");
    let store = eventually(|| store(builder(&address)));
    let (done, applied) = (AtomicBool::new(false), AtomicU64::new(0));
    let writer = |id: u8| {
        let keys = (0..).take_while(|_| !done.load(SeqCst));
        let outcomes = keys.map(|n: u64| format!("{id}/{n}")).map(|key| {
            let is_in = write(&store, &key);
            applied.fetch_add(is_in.into(), SeqCst);
            (key, is_in)
        });
        Vec::from_iter(outcomes)
    };
    let await_progress = || {
        let goal = applied.load(SeqCst) + 100;
        eventually(|| {
            (applied.load(SeqCst) >= goal)
                .then_some(())
                .ok_or("no progress")
        });
    };
    let outcomes = thread::scope(|scope| {
        let stop = Stop(&done);
        let writers = [0, 1, 2, 3].map(|id| scope.spawn(move || writer(id)));
        for _ in 0..3 {
            await_progress();
            let leader = leader(&cluster);
            cluster.kill(leader);
            await_progress();
            cluster.launch(leader);
            cluster.await_ready(leader);
        }
        drop(stop);
        writers.map(|writer| writer.join().unwrap()).concat()
    });

    for (key, is_in) in outcomes {
        assert_eq!(
            eventually(|| store.get(&key)),
            is_in.then(|| key.into_bytes())
        );
    }
    assert_eq!(
        witnessed_head(builder(&address)),
        eventually(|| store.head())
    );
}

#[test]
#[ignore = "needs etcd"]
fn without_an_etcd_quorum_a_store_stops_and_then_goes_on_by_itself() {
    let mut cluster = Cluster::start(3, &[]);
    let witness = builder(&cluster.address("quorum")).deadline(Duration::from_secs(2));
    let builder = Store::builder()
        .simulated()
        .witness(Arc::new(witness.build().unwrap()));
    let store = builder
        .witness_interval(Duration::from_millis(500))
        .build()
        .unwrap();
    store.insert("key", "old").unwrap();

    // The member that is left still believes that it leads.
    let survivor = leader(&cluster);
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    others.iter().for_each(|&n| cluster.kill(n));
    let first = store.insert("key", "new").unwrap_err();
    assert!(matches!(
        store.insert("other", ""),
        Err(Error::NotApplied(Cause::Witness(_)))
    ));
    assert!(matches!(
        store.get("key"),
        Err(Error::Unavailable(Cause::Witness(_)))
    ));

    cluster.launch(others[0]);
    let expected = match first {
        Error::Indeterminate(_) => b"new",
        _ => b"old",
    };
    eventually(|| store.insert("other", ""));
    assert_eq!(eventually(|| store.get("key")).unwrap(), expected);
}
