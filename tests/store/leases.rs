//! Where a store has leases, and what a caller sees of them. The attack lab tries to break them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use kvsev::{Builder, Cause, Error, Outcome, OwnerKey, Store};
use kvsev_core::lease::{Leases, Now};
use sha2::{Digest, Sha256};
use snp_host::daemon::Daemon;
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Pool};

use crate::faulty_host::FaultyHost;
use crate::support::{simulated_host, text};
use crate::witness::Register;

const LONGEST: u64 = Leases::Local.longest();

/// It stands still, unless it runs. Then each reading is a lease later than the last.
#[derive(Default)]
struct Counter {
    ticks: AtomicU64,
    runs: AtomicBool,
}

/// A store that has been idle for long, and whose counter has then stopped.
fn stopped() -> (Store, Arc<Counter>) {
    let counter = Arc::new(Counter::default());
    let own = counter.clone();
    let builder = Store::builder().danger_counter(Arc::new(move || {
        let step = LONGEST * u64::from(own.runs.load(SeqCst));
        let ticks = own.ticks.fetch_add(step, SeqCst);
        Now { ticks, era: 0 }
    }));
    counter.runs.store(true, SeqCst);
    let store = builder.simulated().build().unwrap();
    store.insert("key", "old").unwrap();
    counter.runs.store(false, SeqCst);
    counter.ticks.fetch_add(100 * LONGEST, SeqCst);
    (store, counter)
}

/// A host that does not say under which kernel it runs.
struct Elsewhere(snp_host::LocalHost);

impl Host for Elsewhere {
    fn info(&self) -> Result<HostInfo, HostError> {
        Ok(self.0.info()?.with_boot_id(None))
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        self.0.launch(spec)
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        self.0.pool(spec)
    }
}

#[test]
fn leases_are_on_only_where_the_counter_is_as_good_as_the_anchor() {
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
    let (store, counter) = stopped();
    let before = store.stats().confirmations;
    let asked = || store.stats().confirmations - before;
    for _ in 0..100 {
        assert_eq!(text(&store, "key").unwrap(), "old");
        let at_first_poll = block_on(poll_once(store.get_async("key")));
        assert_eq!(at_first_poll.unwrap().unwrap().unwrap(), b"old");
    }
    assert_eq!(asked(), 1);
    counter.ticks.fetch_add(LONGEST, SeqCst);
    assert_eq!(text(&store, "key").unwrap(), "old");
    assert_eq!(asked(), 2);
}

#[test]
fn a_read_near_the_deadline_has_the_lease_renewed_and_an_idle_store_asks_nothing() {
    let (store, counter) = stopped();
    store.get("key").unwrap();
    let before = store.stats().confirmations;
    counter.ticks.fetch_add(LONGEST - 1, SeqCst);
    std::thread::sleep(Duration::from_millis(50));
    assert_eq!(store.stats().confirmations, before);

    store.get("key").unwrap();
    let deadline = || store.danger_tamper(|_, believed| believed.lease_hint().end);
    let is_renewed = |_| {
        std::thread::sleep(Duration::from_millis(5));
        deadline() == counter.ticks.load(SeqCst) + LONGEST
    };
    assert!((0..6000).any(is_renewed));
}

#[test]
fn a_write_is_not_acknowledged_while_the_counter_stands_still() {
    let (store, counter) = stopped();
    store.get("key").unwrap();
    let Err(Error::Indeterminate(write)) = store.insert("key", "new") else {
        panic!("the lease has not run out");
    };
    let said = write.to_string();
    assert!(said.contains(&Cause::ClockStopped.to_string()), "{said}");
    assert_eq!(text(&store, "key").unwrap(), "old");

    counter.runs.store(true, SeqCst);
    assert_eq!(store.resolve(&write).unwrap(), Outcome::Applied);
    assert_eq!(text(&store, "key").unwrap(), "new");
}
