//! An operator's ordinary mistakes lose nothing, and disturb no running store.

use std::fs;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use kvsev::Authority::{AuthVm, NamedHead, Witness};
use kvsev::{Builder, Error, OpenError, Opened, Store};
use snp_host::LocalHost;
use snp_host::daemon::Daemon;

use super::{ANCHORS, Contents, Site};
use crate::support::{simulated_host, text};
use crate::witness::Register;

impl Site {
    /// A builder like `original`, for a copy of the files as they are now.
    fn copy(&self, name: &str, original: Builder) -> Builder {
        fs::create_dir(self.path(name)).unwrap();
        for (file, bytes) in self.contents() {
            fs::write(self.path(name).join(file), bytes).unwrap();
        }
        original.directory(self.path(name))
    }

    fn on_daemon(&self, address: &str) -> Builder {
        let builder = Store::builder().connect(address).directory(self.data());
        builder.owner_key(self.key.clone())
    }

    fn start_daemon(&self, name: &str, host: LocalHost) -> (Daemon, String) {
        let address = format!("unix:{}", self.path(name).display());
        let daemon = Daemon::start(Arc::new(host), &address.parse().unwrap());
        (daemon.unwrap(), address)
    }
}

#[track_caller]
fn refusal(outcome: Result<Store, Error>) -> OpenError {
    match outcome {
        Err(Error::Open(refusal)) => refusal,
        other => panic!("expected a refused directory, got {other:?}"),
    }
}

#[track_caller]
fn goes_on(store: &Store) {
    let value = store.head().unwrap().epoch().to_string();
    store.insert("key", &value).unwrap();
    assert_eq!(text(store, "key"), Some(value));
}

#[test]
fn opening_never_creates() {
    for by in ANCHORS {
        let mut site = Site::new();
        let no_store = OpenError::NoStore(site.data());
        let unchecked = site.under(by, None).danger_skip_rollback_check();
        assert_eq!(refusal(unchecked.build()), no_store);
        assert!(!site.data().exists());

        // Every anchor has forgotten the store, and its directory has been emptied.
        site.visit(by, None, "value");
        site.put_back(&Contents::new());
        site.restart_daemon();
        site.witness = Arc::default();
        assert_eq!(site.open_error(site.under(by, None)), no_store);
    }
}

#[test]
fn creating_never_opens() {
    for by in ANCHORS {
        let site = Site::new();
        let store = site.under(by, None).create().unwrap();
        assert_eq!(store.opened(), Some(Opened::Created));
        if by != NamedHead {
            let elsewhere = site.under(by, None).directory(site.path("typo"));
            let known = refusal(elsewhere.create());
            assert!(matches!(known, OpenError::RolledBack { found: None, .. }));
            assert!(!site.path("typo").exists());
            goes_on(&store);
        }
        drop(store);
        let before = site.contents();
        let again = site.under(by, None).create();
        assert_eq!(refusal(again), OpenError::NotEmpty(site.data()));
        assert!(site.contents() == before);
    }
}

#[test]
fn a_refused_opening_disturbs_no_running_store() {
    for by in [AuthVm, Witness] {
        let site = Site::new();
        let builder = || site.under(by, None).connect(site.address());
        let store = builder().create().unwrap();
        let stale = site.copy("stale", builder());
        goes_on(&store);
        let current = site.copy("current", builder());
        for second in [
            builder().directory(site.path("typo")),
            stale,
            current.clone().pin_software_sp([0; 32]),
            current.clone().require(kvsev::Platform::Kvm),
        ] {
            second.build().unwrap_err();
        }
        let stranger = Site::new();
        stranger.visit(Witness, None, "value");
        let mistaken = current.clone().witness(stranger.witness.clone());
        assert_eq!(refusal(mistaken.build()), OpenError::OtherStore(Witness));
        if by == Witness {
            let forgotten = site.copy("forgotten", site.on_daemon(&site.address()));
            assert_eq!(refusal(forgotten.build()), OpenError::NoWitness);
        }
        let vetoed = kvsev_shell::build_if(current, |_| Err(Error::Closed));
        assert!(matches!(vetoed, Err(Error::Closed)));
        goes_on(&store);
    }
}

#[test]
fn looking_into_a_copy_takes_nothing_over() {
    for by in [AuthVm, Witness] {
        let site = Site::new();
        let builder = || site.under(by, None).connect(site.address());
        let store = builder().create().unwrap();
        goes_on(&store);
        let copy = site.copy("copy", builder());
        let files = copy.inspect().unwrap();
        assert_eq!(files.opened(), Opened::VouchedBy(by));
        assert_eq!(files.scrub().unwrap().sound_pairs, 1);
        let head = files.backup(site.path("backup")).unwrap();
        assert_eq!(head, store.head().unwrap());
        drop(files);

        goes_on(&store);
        let stale = copy.inspect().unwrap_err();
        assert!(matches!(stale, Error::Open(OpenError::RolledBack { .. })));
        let alone = site.builder().directory(site.path("copy"));
        let unvouched = alone.inspect().unwrap_err();
        assert!(matches!(unvouched, Error::Open(OpenError::NoAnchor { .. })));
        assert_eq!(alone.expect_head(head).inspect().unwrap().head(), head);
        goes_on(&store);
    }
}

#[test]
fn a_second_copy_opens_only_once_the_first_can_no_longer_answer() {
    let site = Site::new();
    let builder = site.builder().witness(site.witness.clone());
    let slow = builder.clone().witness_interval(Duration::from_secs(2));
    let first = slow.create().unwrap();
    first.insert("key", "old").unwrap();
    // The first copy is cut off, and the second knows its interval only from the files.
    let hasty = builder.witness_interval(Duration::from_millis(200));
    let link = Arc::new(Register::default());
    *link.record.lock() = *site.witness.record.lock();
    *site.witness.link.lock() = crate::witness::Link::Refused;
    let second = site.copy("second", hasty.witness(link)).build().unwrap();
    while second.insert("key", "new").is_err() {
        thread::yield_now();
    }
    assert!(matches!(first.get("key"), Err(Error::Unavailable(_))));
}

#[test]
fn another_witness_takes_the_store_only_by_the_explicit_step() {
    let site = Site::new();
    *site.witness.name.lock() = "the first";
    let head = site.visit(Witness, None, "value");
    let [empty, twin] = [None, *site.witness.record.lock()].map(|record| {
        let other = Register::default();
        *other.record.lock() = record;
        *other.name.lock() = if record.is_some() {
            "a twin"
        } else {
            "the first"
        };
        site.under(Witness, None)
            .witness(Arc::new(other))
            .expect_head(head)
    });
    for other in [empty.clone(), twin] {
        assert_eq!(site.open_error(other), OpenError::OtherAnchor(Witness));
    }
    drop(empty.clone().danger_change_anchor().build().unwrap());
    assert_eq!(text(&empty.build().unwrap(), "key").unwrap(), "value");
}

#[test]
fn another_daemon_takes_the_store_only_by_the_explicit_step() {
    let site = Site::new();
    let head = site.visit(AuthVm, None, "value");
    let (_other, address) = site.start_daemon("other.sock", simulated_host());
    let without = site.under(NamedHead, Some(head));
    let other = site.on_daemon(&address).expect_head(head);
    for builder in [other.clone(), site.witnessed(without.clone()), without] {
        assert_eq!(site.open_error(builder), OpenError::OtherAnchor(AuthVm));
    }

    let moved = other
        .danger_change_anchor()
        .build()
        .unwrap()
        .close()
        .unwrap();
    let back = site.under(AuthVm, None).expect_head(moved);
    assert_eq!(site.open_error(back), OpenError::OtherAnchor(AuthVm));
    goes_on(&site.on_daemon(&address).build().unwrap());
}

#[test]
fn a_daemon_with_lasting_keys_is_told_from_another_at_its_address() {
    let site = Site::new();
    let start = |seed| {
        let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
        let host = LocalHost::builder().sp(soft_sp::SoftSp::builder().seed([seed; 32]).build());
        site.start_daemon(
            "seeded.sock",
            host.simulated(auth_vm_kernel::IMAGE, payload).unwrap(),
        )
    };
    let (daemon, address) = start(1);
    let builder = site.on_daemon(&address);
    let builder = builder
        .clone()
        .expect_head(builder.create().unwrap().close().unwrap());
    drop(daemon);
    let another = start(2);
    assert_eq!(
        site.open_error(builder.clone()),
        OpenError::OtherAnchor(AuthVm)
    );
    drop(another);
    let _restarted = start(1);
    goes_on(&builder.build().unwrap());
}

#[test]
fn a_restored_store_records_the_daemon_that_it_is_first_opened_on() {
    let site = Site::new();
    let store = site.under(AuthVm, None).create().unwrap();
    let head = store.backup(site.path("backup")).unwrap();
    drop(store);
    site.put_back(&Contents::new());
    site.builder().restore(site.path("backup")).unwrap();
    // Its old line goes on there, so no new one records this.
    drop(site.under(AuthVm, None).build().unwrap());
    let without = site.under(NamedHead, Some(head));
    assert_eq!(site.open_error(without), OpenError::OtherAnchor(AuthVm));
}

#[test]
fn a_backup_touches_no_other_file() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    fs::write(site.path("backup.partial"), "mine").unwrap();
    std::os::unix::fs::symlink(site.data(), site.path("link")).unwrap();
    std::os::unix::fs::symlink("nowhere", site.path("dangling")).unwrap();
    let before = site.contents();
    for name in [
        "data/backup",
        "link/backup",
        "snapshot-0000000009",
        "backup.partial",
        "dangling",
    ] {
        let refused = store.backup(site.path(name));
        assert!(matches!(refused, Err(Error::File(_))), "{name}");
    }
    store.backup(site.path("backup")).unwrap();
    assert_eq!(fs::read(site.path("backup.partial")).unwrap(), b"mine");
    assert!(site.contents() == before && site.path("dangling").is_symlink());
    // Beside those four are the directory and the daemon's socket.
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 6);
}
