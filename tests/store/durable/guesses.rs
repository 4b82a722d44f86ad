//! A PIN check that counts its failures, where no failure can be counted.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use kvsev::{
    Authority, Builder, Cause, Error, Head, Store, Testimony, Witness, WitnessError, WitnessRecord,
};

use super::Site;
use super::faulty_disk::{Fault, FaultyDisk, Loss};
use crate::faulty_host::{self, FaultyHost};
use crate::support::{in_one_round, text};
use crate::witness::Register;

/// The right PIN writes nothing, or only what changes nothing.
fn guess(store: &Store, pin: &'static str, resets: bool) -> kvsev::Pending<Result<bool, Error>> {
    store.transaction_async(move |tx| {
        let is_right = tx.get("pin")?.is_some_and(|it| it == pin.as_bytes());
        match is_right {
            true if resets => tx.remove("failures"),
            true => {}
            false => tx.insert("failures", "1"),
        }
        Ok(is_right)
    })
}

fn try_pin(store: &Store, pin: &'static str, resets: bool) -> Result<bool, Error> {
    futures_lite::future::block_on(guess(store, pin, resets))
}

#[track_caller]
fn assert_tells_nothing(store: &Store, is_cause: impl Fn(&Cause) -> bool) {
    for (pin, resets) in [
        ("1234", false),
        ("1234", true),
        ("0000", false),
        ("1234", false),
    ] {
        let outcome = try_pin(store, pin, resets);
        assert!(
            matches!(&outcome, Err(Error::NotApplied(it)) if is_cause(it)),
            "{pin}: {outcome:?}"
        );
    }
}

fn with_pin(builder: Builder) -> Store {
    let store = builder.create().unwrap();
    store.insert("pin", "1234").unwrap();
    store
}

fn on(disk: &FaultyDisk, site: &Site) -> Builder {
    let builder = site.under(Authority::Witness, None).directory("/data");
    builder.danger_disk(Arc::new(disk.clone()))
}

#[test]
fn the_right_pin_fails_on_a_full_or_failing_disk_also_first_after_a_restart() {
    for fault in [Fault::Full, Fault::Fail] {
        let (site, disk) = (Site::new(), FaultyDisk::default());
        with_pin(on(&disk, &site)).close().unwrap();
        let store = on(&disk, &site).build().unwrap();
        let head = store.head().unwrap();
        disk.during(0..usize::MAX, fault);
        assert_tells_nothing(&store, |it| matches!(it, Cause::Disk(_)));
        assert!(store.view().unwrap().contains_key("pin").unwrap());

        let aborted = store.transaction(|_| Err::<(), _>(Error::Closed));
        assert!(matches!(aborted, Err(Error::NotApplied(_))));

        // Nor does it ride on a round whose writes fail.
        let [_, right] = in_one_round(&store, || {
            ["0000", "1234"].map(|it| guess(&store, it, false))
        });
        assert!(futures_lite::future::block_on(right).is_err());

        disk.heal();
        assert!(try_pin(&store, "1234", false).unwrap());
        assert_eq!((store.head().unwrap(), site.witness.head()), (head, head));
        assert!(store.scrub().unwrap().is_clean());
    }
}

#[test]
fn it_needs_each_step_of_the_disk_and_a_power_cut_at_any_loses_nothing() {
    let run = |step: usize| {
        let (site, disk) = (Site::new(), FaultyDisk::default());
        let store = with_pin(on(&disk, &site));
        disk.during(step..usize::MAX, Fault::Fail);
        let is_told = try_pin(&store, "1234", false).is_ok();
        for loss in [Loss::Nothing, Loss::All, Loss::Some(1), Loss::Some(2)] {
            let builder = on(&disk.restarted(loss), &site);
            assert!(builder.inspect().unwrap().scrub().unwrap().is_clean());
        }
        let again = on(&disk.restarted(Loss::Some(3)), &site).build().unwrap();
        assert_eq!(text(&again, "pin").unwrap(), "1234");
        is_told
    };
    // A write, a sync and a truncation.
    assert_eq!([0, 1, 2, 3].map(run), [false, false, false, true]);
}

#[test]
fn or_if_the_disk_takes_its_short_record_and_not_a_longer_one() {
    let (site, disk) = (Site::new(), FaultyDisk::default());
    let store = with_pin(on(&disk, &site));
    disk.during(0..usize::MAX, Fault::Cramped);
    store.insert("failures", "2").unwrap();
    assert!(matches!(
        try_pin(&store, "1234", true),
        Err(Error::NotApplied(Cause::Disk(_)))
    ));
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_it_fails_on_a_disk_that_is_really_full_while_removals_go_on() {
    let site = Site::new();
    // The disk lasts until the holder's input is closed.
    let script = r#"mount -t tmpfs -o size=8m none "$0"; cd "$0"; echo; read -r _"#;
    let mut holder = Command::new("unshare");
    holder.args(["--mount", "--propagation", "private", "sh", "-ec", script]);
    let holder = holder
        .arg(site.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut holder = holder.spawn().unwrap();
    holder.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let disk = PathBuf::from(format!("/proc/{}/cwd", holder.id()));

    let builder = site
        .under(Authority::Witness, None)
        .directory(disk.join("data"));
    let store = with_pin(builder.clone());
    io::copy(
        &mut io::repeat(0),
        &mut File::create(disk.join("filler")).unwrap(),
    )
    .unwrap_err();
    for len in [50_000, 1000, 0] {
        let is_refused = |n| {
            store
                .insert(format!("ballast {len} {n}"), vec![0; len])
                .is_err()
        };
        assert!((0..10_000).any(is_refused));
    }
    assert_tells_nothing(&store, |it| matches!(it, Cause::Disk(_)));
    drop(store);
    let store = builder.build().unwrap();
    assert_tells_nothing(&store, |it| matches!(it, Cause::Disk(_)));
    assert!(store.remove_prefix("ballast").unwrap() > 0);
    store.close().unwrap();
    holder.wait().unwrap();
}

#[test]
fn or_while_the_log_is_not_under_its_name() {
    let site = Site::new();
    let (store, log) = (with_pin(site.builder()), site.data().join("log-0000000000"));
    std::fs::rename(&log, site.path("away")).unwrap();
    assert_tells_nothing(&store, |it| matches!(it, Cause::Disk(_)));
    std::fs::copy(site.path("away"), &log).unwrap();
    assert!(matches!(
        try_pin(&store, "1234", false),
        Err(Error::Damaged(_))
    ));
    std::fs::rename(site.path("away"), &log).unwrap();
    assert!(try_pin(&store, "1234", false).unwrap());
}

/// It answers reads and takes no writes, as an etcd that is out of space does.
#[derive(Default)]
struct Fillable(Register, std::sync::atomic::AtomicBool);

impl Witness for Fillable {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        self.0.read(challenge)
    }

    fn swap(
        &self,
        old: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        match self.1.load(std::sync::atomic::Ordering::Relaxed) {
            true => Err(WitnessError::NoEffect("out of space".into())),
            false => self.0.swap(old, new, challenge),
        }
    }
}

#[test]
fn or_beside_a_witness_that_takes_no_writes() {
    let witness = Arc::new(Fillable::default());
    let store = with_pin(Store::builder().simulated().witness(witness.clone()));
    witness.1.store(true, std::sync::atomic::Ordering::Relaxed);
    assert_tells_nothing(&store, |it| matches!(it, Cause::Witness(_)));
    assert!(store.contains_key("pin").unwrap());
}

#[test]
fn or_with_a_host_that_launches_no_successor() {
    let host = FaultyHost::new();
    let store = with_pin(host.builder());
    host.from(0, faulty_host::Fault::NoLaunch);
    assert_tells_nothing(&store, |it| matches!(it, Cause::Host(_)));
    assert!(store.contains_key("pin").unwrap());
    host.heal();
    assert!(try_pin(&store, "1234", false).unwrap());
}
