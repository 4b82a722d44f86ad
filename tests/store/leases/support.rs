use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use kvsev::{Builder, Cause, Error, OwnerKey, Store};
use kvsev_core::lease::{Leases, Now};
use snp_host::LocalHost;
use snp_host::daemon::Daemon;
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Pool};
use tempfile::TempDir;

use crate::support::{simulated_host, text};
use crate::witness::Register;

pub(super) const LOCAL: u64 = Leases::Local.longest();
pub(super) const REMOTE: u64 = Leases::Remote.longest();

/// Each reading moves it by `step`. With 0, all that happens falls within one lease.
#[derive(Clone, Default)]
pub(super) struct Counter(Arc<[AtomicU64; 2]>);

impl Counter {
    pub(super) fn stepping(step: u64) -> Self {
        let counter = Self::default();
        counter.step(step);
        counter
    }

    pub(super) fn step(&self, step: u64) {
        self.0[1].store(step, SeqCst);
    }

    pub(super) fn pass(&self, ticks: u64) {
        self.0[0].fetch_add(ticks, SeqCst);
    }

    pub(super) fn ticks(&self) -> u64 {
        self.0[0].load(SeqCst)
    }

    pub(super) fn on(&self, builder: Builder) -> Builder {
        let own = self.0.clone();
        builder.danger_counter(Arc::new(move || Now {
            ticks: own[0].fetch_add(own[1].load(SeqCst), SeqCst),
            era: 0,
        }))
    }

    /// Stops the counter, and has `store` take its longest lease.
    pub(super) fn lease(&self, store: &Store) {
        self.step(0);
        self.pass(100 * REMOTE);
        assert_eq!(text(store, "key").unwrap(), "old");
    }
}

pub(super) struct Site {
    place: TempDir,
    key: OwnerKey,
    pub(super) host: Arc<dyn Host>,
    daemon: Option<Daemon>,
    witness: Arc<Register>,
}

impl Site {
    pub(super) fn new() -> Self {
        let mut site = Self {
            place: tempfile::tempdir().unwrap(),
            key: OwnerKey::generate().unwrap(),
            host: Arc::new(simulated_host()),
            daemon: None,
            witness: Arc::default(),
        };
        site.restart_daemon();
        site
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.place.path().join(name)
    }

    pub(super) fn address(&self) -> String {
        format!("unix:{}", self.path("host.sock").display())
    }

    pub(super) fn restart_daemon(&mut self) {
        self.daemon = None;
        let address = self.address().parse().unwrap();
        self.daemon = Some(Daemon::start(self.host.clone(), &address).unwrap());
    }

    pub(super) fn files(&self, name: &str) -> Builder {
        (Store::builder().directory(self.path(name))).owner_key(self.key.clone())
    }

    pub(super) fn at_daemon(&self, name: &str) -> Builder {
        self.files(name).connect(self.address())
    }

    pub(super) fn witnessed(&self, name: &str) -> Builder {
        self.files(name).simulated().witness(self.witness.clone())
    }

    pub(super) fn copy(&self, from: &str, to: &str) {
        fs::create_dir(self.path(to)).unwrap();
        for file in fs::read_dir(self.path(from)).unwrap().map(Result::unwrap) {
            if file.file_name() != "reserve" {
                fs::copy(file.path(), self.path(to).join(file.file_name())).unwrap();
            }
        }
    }
}

pub(super) fn with_old(builder: Builder) -> Store {
    let store = builder.create().unwrap();
    store.insert("key", "old").unwrap();
    store
}

pub(super) fn in_memory() -> (Store, Counter) {
    let counter = Counter::stepping(LOCAL);
    let store = counter.on(Store::builder().simulated()).build().unwrap();
    store.insert("key", "old").unwrap();
    (store, counter)
}

pub(super) fn settle() {
    thread::sleep(Duration::from_millis(300));
}

/// An opener whose wait never ends stands for one that dies in it.
pub(super) fn dies_waiting(builder: Builder) {
    let error = Counter::default().on(builder).build().unwrap_err();
    assert!(
        matches!(error, Error::Unavailable(Cause::ClockStopped)),
        "{error}"
    );
}

/// A host that does not say under which kernel it runs.
pub(super) struct Elsewhere(pub(super) LocalHost);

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
