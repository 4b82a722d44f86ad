//! Where a store has leases, and what a caller sees of them. The attack lab tries to break them.

mod showing;
mod support;
mod takeovers;
mod waiting_keys;

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use kvsev::{Builder, OwnerKey, Store};
use kvsev_core::lease::Now;
use sha2::{Digest, Sha256};
use snp_host::daemon::Daemon;
use snp_mailbox::Host;

use self::support::{Elsewhere, LOCAL, in_memory};
use crate::faulty_host::FaultyHost;
use crate::support::{simulated_host, text};
use crate::witness::Register;

#[test]
fn leases_are_on_only_where_the_counter_is_as_good_as_the_auth_vm() {
    let folder = tempfile::tempdir().unwrap();
    let address = |name: &str| format!("unix:{}/{name}", folder.path().display());
    let serve = |host: Arc<dyn Host>, name| Daemon::start(host, &address(name).parse().unwrap());
    let far = Elsewhere(simulated_host());
    let pin = Sha256::digest(far.info().unwrap().certificates.pop().unwrap());
    let _daemons = [
        serve(Arc::new(simulated_host()), "near").unwrap(),
        serve(Arc::new(far), "far").unwrap(),
    ];
    let embedded = || Store::builder().simulated();
    let near = || Store::builder().connect(address("near"));
    let far = || (Store::builder().connect(address("far"))).pin_software_sp(pin.into());
    let witnessed = |builder: Builder| builder.witness(Arc::new(Register::default()));
    let has = |builder: Builder| builder.build().unwrap().protection().has_leases();
    let durable_has = |builder: Builder| {
        let (place, key) = (tempfile::tempdir().unwrap(), OwnerKey::generate().unwrap());
        let builder = builder.directory(&place).owner_key(key);
        builder.create().unwrap().protection().has_leases()
    };

    assert!(has(embedded()) && has(near()) && durable_has(near()));
    assert!(!has(embedded().without_leases()));
    assert!(!has(witnessed(embedded())) && !has(witnessed(near())));
    assert!(!has(far()) && !has(FaultyHost::new().builder()));

    let vouched = || far().danger_trust_clock();
    assert!(has(vouched()) && durable_has(witnessed(vouched())));
    assert!(!durable_has(vouched()));
}

#[test]
fn one_question_serves_every_read_until_the_deadline() {
    let (store, counter) = in_memory();
    let before = store.stats().confirmations;
    counter.lease(&store);
    let asked = || store.stats().confirmations - before;
    for _ in 0..100 {
        assert_eq!(text(&store, "key").unwrap(), "old");
        let at_first_poll = block_on(poll_once(store.get_async("key")));
        assert_eq!(at_first_poll.unwrap().unwrap().unwrap(), b"old");
    }
    assert_eq!(asked(), 1);
    counter.pass(LOCAL);
    assert_eq!(text(&store, "key").unwrap(), "old");
    assert_eq!(asked(), 2);
}

#[test]
fn a_read_near_the_deadline_has_the_lease_renewed_and_an_idle_store_asks_nothing() {
    let (store, counter) = in_memory();
    counter.lease(&store);
    let before = store.stats().confirmations;
    counter.pass(LOCAL - 1);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(store.stats().confirmations, before);

    store.get("key").unwrap();
    let deadline = || store.danger_tamper(|_, believed| believed.lease_hint().end);
    let is_renewed = |_| {
        std::thread::sleep(Duration::from_millis(5));
        deadline() == counter.ticks() + LOCAL
    };
    assert!((0..6000).any(is_renewed));
}

#[test]
fn no_mix_of_two_leases_or_two_tenures_revives_an_old_root() {
    let (store, counter) = in_memory();
    counter.lease(&store);
    let mut old = store.danger_tamper(|_, it| it.clone());
    counter.step(LOCAL / 8);
    store.insert("key", "new").unwrap();
    counter.step(0);
    counter.pass(LOCAL);
    store.get("key").unwrap();
    let mut new = store.danger_tamper(|_, it| it.clone());
    let now = Now {
        ticks: counter.ticks(),
        era: 0,
    };
    let root = new.leased(now).unwrap().root();
    let words = [
        old.danger_lease().map(|it| *it),
        new.danger_lease().map(|it| *it),
    ];
    let terms = [*old.danger_tenure(), *new.danger_tenure()];
    for (mut base, mix) in
        (0..1usize << 14).flat_map(|mix| [(old.clone(), mix), (new.clone(), mix)])
    {
        for (at, word) in base.danger_lease().into_iter().enumerate() {
            *word = words[mix >> at & 1][at];
        }
        *base.danger_tenure() = std::array::from_fn(|at| terms[mix >> (9 + at) & 1][at]);
        assert!(base.leased(now).is_none_or(|it| it.root() == root));
    }
}
