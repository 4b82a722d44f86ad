//! The witness against real etcd members, and against servers that only pretend to be one.

mod checks;
mod cluster;
mod failover;
mod impostors;
mod seat;
mod security;

use std::sync::Arc;

use kvsev::{Error, Head, Store, Witness, WitnessRecord};
use kvsev_etcd::{Builder, Etcd};

use crate::cluster::{Cluster, free_ports};

fn builder(address: &str) -> Builder {
    Etcd::builder(address.parse().unwrap())
}

fn store(witness: Builder) -> Result<Store, Error> {
    let witness = Arc::new(witness.build().unwrap());
    Store::builder().simulated().witness(witness).build()
}

fn witnessed_head(witness: Builder) -> Head {
    let testimony = witness.build().unwrap().read([0; 16]).unwrap();
    testimony.record.unwrap().head
}

fn record(n: u8) -> WitnessRecord {
    WitnessRecord::new(format!("{n:02x}").repeat(112).parse().unwrap(), [n; 16])
}

#[test]
#[ignore = "needs etcd"]
fn etcd_swaps_only_from_the_expected_head_and_echoes_each_challenge() {
    let cluster = Cluster::start(1, &[]);
    let witness = builder(&cluster.address("a")).build().unwrap();
    let [one, two] = [1, 2].map(record);
    let steps = [
        (Some(&one.head), two, None),
        (None, one, Some(one)),
        (None, two, Some(one)),
        (Some(&two.head), two, Some(one)),
        (Some(&one.head), two, Some(two)),
        (
            Some(&one.head),
            WitnessRecord::new(two.head, [9; 16]),
            Some(two),
        ),
    ];
    for (n, (expected, new, after)) in (0..).zip(steps) {
        let swapped = witness.swap(expected, &new, [n; 16]).unwrap();
        assert_eq!((swapped.record, swapped.echo), (after, [n; 16]));
        let read = witness.read([!n; 16]).unwrap();
        assert_eq!((read.record, read.echo), (after, [!n; 16]));
    }

    // Names that sort around the first are registers of their own.
    for name in ["a-", "a0", "a.head"] {
        let store = store(builder(&cluster.address(name))).unwrap();
        store.insert("name", name).unwrap();
        assert_eq!(
            witnessed_head(builder(&cluster.address(name))),
            store.head().unwrap()
        );
    }
    assert_eq!(witness.read([0; 16]).unwrap().record, Some(two));
    assert!(matches!(
        store(builder(&cluster.address("a"))),
        Err(Error::Superseded(_))
    ));
}

#[test]
#[ignore = "needs etcd"]
fn a_register_is_known_by_its_etcd_cluster_and_name_whichever_member_answers() {
    let (ours, theirs) = (Cluster::start(2, &[]), Cluster::start(1, &[]));
    let register = |port: u16, name: &str| {
        let witness = builder(&format!("etcd://127.0.0.1:{port}/{name}")).build();
        witness.unwrap().read([0; 16]).unwrap().register.unwrap()
    };
    let own = register(ours.ports[0], "a");
    assert_eq!(own, register(ours.ports[1], "a"));
    assert_ne!(own, register(ours.ports[0], "b"));
    assert_ne!(own, register(theirs.ports[0], "a"));
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_without_its_gateway_is_named_with_the_line_that_mends_it() {
    const MEND: &str = "enable-grpc-gateway: true";
    let read = |line: &str| {
        let (ports, file) = (free_ports(2), tempfile::NamedTempFile::new().unwrap());
        let [client, peer] = [0, 1].map(|n| format!("http://127.0.0.1:{}", ports[n]));
        let config = format!(
            "listen-client-urls: {client}\nadvertise-client-urls: {client}\n\
             listen-peer-urls: {peer}\n{line}\n"
        );
        std::fs::write(&file, config).unwrap();
        let _cluster = Cluster::start(1, &[format!("--config-file={}", file.path().display())]);
        let witness = builder(&format!("etcd://127.0.0.1:{}/a", ports[0]));
        witness.build().unwrap().read([0; 16])
    };
    // This is what 3.4 takes when the file says nothing.
    let error = read("enable-grpc-gateway: false").unwrap_err().to_string();
    assert!(error.contains(MEND), "{error}");
    read(MEND).unwrap();
}
