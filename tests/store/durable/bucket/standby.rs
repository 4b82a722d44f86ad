//! A standby that follows, and a primary that loses its place.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use kvsev::{
    BadInput, Bid, Cause, Error, Head, OpenError, Remedy, Seat, Standby, Testimony, Witness,
    WitnessError, WitnessRecord,
};

use super::hostile::Election;
use super::{Cloud, assert_holds, fill, pairs};
use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{text, with_alarms};
use crate::witness::{Link, eventually};

fn standby_of(cloud: &Cloud) -> Standby {
    cloud.another_machine().builder().standby().unwrap()
}

#[test]
fn a_standby_changes_nothing_until_the_primary_closes() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    let mut standby = standby_of(&cloud);
    // Few records, enough to be fetched side by side, and a map that is cleared.
    for count in [3, 100, 0] {
        primary.clear().unwrap();
        fill(&primary, 0..count);
        let (puts, gets) = (cloud.bucket.count("put"), cloud.bucket.count("get"));
        assert!(standby.poll().unwrap().is_none());
        assert_eq!(cloud.bucket.count("put"), puts);
        assert_eq!(cloud.bucket.count("get") - gets, 1 + count as usize);
    }
    let gets = cloud.bucket.count("get");
    assert!(standby.poll().unwrap().is_none() && cloud.bucket.count("get") == gets);

    fill(&primary, 0..2);
    let (before, pin) = (pairs(&primary), primary.software_sp_pin());
    primary.close().unwrap();
    let store = standby.poll().unwrap().unwrap();
    assert!(pin == store.software_sp_pin() && pin != Cloud::new().begin().software_sp_pin());
    assert_holds(&store, &before);
    store.insert("key", "new").unwrap();
    assert!(cloud.stored() == pairs(&store));
}

#[test]
fn a_standby_needs_a_bucket_and_a_seat() {
    let (cloud, directory) = (Cloud::new(), tempfile::tempdir().unwrap());
    let seatless = cloud.builder().witness(cloud.witness.register.clone());
    for builder in [cloud.builder().directory(&directory), seatless] {
        builder.clone().create().ok();
        assert!(matches!(
            builder.standby(),
            Err(Error::BadInput(BadInput::NoStandby))
        ));
    }
}

#[test]
fn a_primary_that_thaws_gives_no_old_value_and_leaves_its_successors_records_alone() {
    let cloud = Cloud::new();
    let (old, mut standby) = (cloud.begin(), standby_of(&cloud));
    // It is frozen with a record on its way, of the epoch that its successor's first will have.
    let (is_frozen, witness) = (Arc::new(AtomicBool::new(false)), cloud.witness.clone());
    let flag = is_frozen.clone();
    cloud.bucket.on_request(move |_, _| {
        if thread::current().name() == Some("kvsev-commit") && !*witness.is_silent.lock() {
            flag.store(true, SeqCst);
            witness.lapse();
            eventually(|| (!flag.load(SeqCst)).then_some(()));
        }
        Ok(())
    });
    let write = thread::spawn({
        let old = old.clone();
        move || old.insert("key", "lost")
    });
    let new = standby.wait().unwrap();
    new.insert("key", "new").unwrap();
    is_frozen.store(false, SeqCst);

    let failure = write.join().unwrap().unwrap_err();
    assert!(matches!(
        failure,
        Error::Superseded(_) | Error::Indeterminate(_)
    ));
    assert!(matches!(old.get("key"), Err(Error::Superseded(_))));
    assert!(matches!(old.snapshot(), Err(Error::Superseded(_))));
    assert_eq!(cloud.stored()[&b"key"[..]], b"new");

    // Though its program keeps it, it takes no seat that a standby needs.
    eventually(|| {
        *cloud.witness.is_silent.lock() = false;
        (*cloud.witness.last_bid.lock() == Some(Bid::Look)).then_some(())
    });
}

#[test]
fn of_two_standbys_that_both_try_one_goes_on_and_the_other_follows_it() {
    let cloud = Cloud::new();
    cloud.begin().close().unwrap();
    let (slow, quick) = (
        cloud.another_machine(),
        parking_lot::Mutex::new(Some(standby_of(&cloud))),
    );
    let (mut loser, winner) = (
        slow.builder().standby().unwrap(),
        Arc::new(std::sync::OnceLock::new()),
    );
    let (witness, won) = (slow.witness.clone(), winner.clone());
    cloud.bucket.on_request(move |kind, name| {
        let quick = quick
            .lock()
            .take_if(|_| kind == "put" && name.starts_with("log"));
        if let Some(mut quick) = quick {
            witness.lapse();
            won.set(quick.wait().unwrap()).unwrap();
        }
        Ok(())
    });
    assert!(loser.poll().unwrap().is_none());
    *slow.witness.is_silent.lock() = false;
    let winner = winner.get().unwrap().clone();
    winner.insert("key", "new").unwrap();
    assert!(loser.poll().unwrap().is_none());
    winner.close().unwrap();
    assert_eq!(text(&loser.wait().unwrap(), "key").unwrap(), "new");
    assert_eq!(cloud.bucket.replaced.load(SeqCst), 0);
}

#[test]
fn a_primary_waits_while_another_has_its_seat_and_goes_on_if_that_one_fails() {
    let cloud = Cloud::new();
    let (primary, mut n) = (cloud.begin(), 0);
    let mut write = || {
        n += 1;
        primary.insert("other", n.to_string())
    };
    *cloud.witness.seat.lock() = Some(0);
    let refusal = eventually(|| write().err());
    assert!(matches!(refusal, Error::NotApplied(Cause::HandingOver)));
    assert_eq!(text(&primary, "key").unwrap(), "old");
    *cloud.witness.seat.lock() = None;
    eventually(|| write().ok());
    assert!(cloud.witness.seat.lock().is_some());
}

#[test]
fn a_primary_that_cannot_store_a_record_or_hear_the_witness_stops_renewing_its_seat() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    let bids = |bid| eventually(|| (*cloud.witness.last_bid.lock() == Some(bid)).then_some(()));
    cloud.bucket.fail("put");
    primary.insert("key", "new").unwrap_err();
    bids(Bid::Look);
    cloud.bucket.mend();
    bids(Bid::Keep);
    *cloud.witness.is_deaf.lock() = true;
    bids(Bid::Look);
    *cloud.witness.seat.lock() = None;
    thread::sleep(std::time::Duration::from_millis(1200));
    assert!(cloud.witness.seat.lock().is_none());
    *cloud.witness.is_deaf.lock() = false;
    bids(Bid::Keep);
}

#[test]
fn an_opening_takes_over_from_a_primary_that_never_pauses() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    // Each of the opening's records is slower than a commit.
    cloud.bucket.on_request(|kind, _| {
        let is_opening = kind == "put" && thread::current().name() != Some("kvsev-commit");
        thread::sleep(std::time::Duration::from_millis(if is_opening {
            50
        } else {
            1
        }));
        Ok(())
    });
    let writer = thread::spawn(move || {
        let outcomes = (0u32..).map(|n| (n, primary.insert("n", n.to_string())));
        let outcomes = outcomes.take_while(|(_, it)| {
            !matches!(it, Err(Error::Superseded(_) | Error::Indeterminate(_)))
        });
        outcomes.filter(|(_, it)| it.is_ok()).last().unwrap().0
    });
    eventually(|| (cloud.bucket.count("put") > 5).then_some(()));
    let store = cloud.another_machine().builder().build().unwrap();
    assert_eq!(
        text(&store, "n").unwrap(),
        writer.join().unwrap().to_string()
    );
}

#[test]
fn a_standby_goes_on_when_what_it_reads_is_removed() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    let mut warm = standby_of(&cloud);
    primary.snapshot().unwrap();
    fill(&primary, 0..3);
    let (store, is_due) = (primary.clone(), AtomicBool::new(true));
    cloud.bucket.on_request(move |kind, name| {
        if kind == "get" && name.starts_with("part") && is_due.swap(false, SeqCst) {
            fill(&store, 3..6);
            store.snapshot().unwrap();
        }
        Ok(())
    });
    let mut cold = standby_of(&cloud);
    let before = pairs(&primary);
    assert_eq!(before.len(), 7);
    primary.close().unwrap();
    for standby in [&mut warm, &mut cold] {
        let store = standby.poll().unwrap().unwrap();
        assert_holds(&store, &before);
        store.close().unwrap();
    }
}

#[test]
fn a_standby_that_lacks_a_write_does_not_take_over_and_says_how_far_behind_it_is() {
    let cloud = Cloud::new();
    let (primary, mut standby) = (cloud.begin(), standby_of(&cloud));
    let (lag, yesterday) = (standby.lag(), cloud.bucket.copy());
    fill(&primary, 0..3);
    let (before, head) = (pairs(&primary), primary.close().unwrap());
    let today = std::mem::replace(&mut *cloud.bucket.objects.lock(), yesterday.clone());

    cloud.bucket.fail("get");
    assert!(matches!(
        standby.poll().unwrap_err().remedy(),
        Remedy::Retry
    ));
    cloud.bucket.mend();
    assert!(matches!(
        standby.wait(),
        Err(Error::Open(OpenError::RolledBack { .. }))
    ));
    assert!(lag.epochs() == 3 && lag.time().as_secs() >= 1);
    assert!(cloud.bucket.copy() == yesterday && cloud.witness.register.head() == head);

    *cloud.bucket.objects.lock() = today;
    assert_holds(&standby.wait().unwrap(), &before);
    assert_eq!(lag.epochs(), 0);
}

#[test]
fn a_standby_that_has_every_write_keeps_them_through_a_failed_try_and_mends_the_bucket() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    let (before, mut standby) = (pairs(&primary), standby_of(&cloud));
    primary.close().unwrap();
    cloud.bucket.objects.lock().clear();
    cloud.bucket.fail("landed");
    standby.poll().unwrap_err();
    assert!(cloud.witness.seat.lock().is_none());

    cloud.bucket.mend();
    let _store = standby.wait().unwrap();
    eventually(|| cloud.builder().inspect().ok());
    assert!(cloud.stored() == before);
}

#[test]
fn a_new_primary_counts_the_log_that_it_inherits() {
    let cloud = Cloud::new();
    let primary = cloud.begin();
    let builder = cloud.another_machine().builder().snapshot_after(40 << 10);
    let mut standby = builder.standby().unwrap();
    fill(&primary, 0..10);
    primary.close().unwrap();
    let _store = standby.wait().unwrap();
    eventually(|| cloud.bucket.names("snapshot").pop());
}

#[test]
fn a_standby_takes_over_while_a_primary_that_closes_ends_its_snapshot() {
    let cloud = Cloud::new();
    cloud.begin().close().unwrap();
    let (store, alarms) = with_alarms(cloud.builder().snapshot_after(1 << 20));
    let (mut standby, may_go_on) = (standby_of(&cloud), Arc::new(AtomicBool::new(false)));
    let flag = may_go_on.clone();
    cloud.bucket.on_request(move |kind, name| {
        if kind == "landed" && name.starts_with("part") {
            eventually(|| flag.load(SeqCst).then_some(()));
        }
        Ok(())
    });
    store.insert("large", vec![7; 2 << 20]).unwrap();
    let head = store.head().unwrap();
    eventually(|| cloud.bucket.names("part").pop());
    let closing = thread::spawn(move || store.close());
    let successor = standby.wait().unwrap();
    assert!(!closing.is_finished());
    may_go_on.store(true, SeqCst);
    assert_eq!(closing.join().unwrap().unwrap(), head);
    assert!(alarms.lock().is_empty() && cloud.stored() == pairs(&successor));
}

#[test]
fn a_copy_that_cannot_store_a_record_leaves_the_seat_alone() {
    let cloud = Cloud::new();
    let (_primary, other) = (cloud.begin(), cloud.another_machine());
    cloud.bucket.fail("put");
    other.builder().build().unwrap_err();
    assert_eq!(*other.witness.last_bid.lock(), None);
}

#[test]
fn a_primary_whose_host_launches_nothing_stops_renewing_its_seat() {
    let (cloud, host) = (Cloud::new(), FaultyHost::new());
    let builder = host
        .builder()
        .owner_key(cloud.key.clone())
        .bucket(cloud.bucket.clone());
    let primary = builder
        .witness(Arc::new(cloud.witness.clone()))
        .create()
        .unwrap();
    host.from(0, Fault::NoLaunch);
    primary.insert("key", "new").unwrap_err();
    let bids = |bid| eventually(|| (*cloud.witness.last_bid.lock() == Some(bid)).then_some(()));
    bids(Bid::Look);
    host.heal();
    bids(Bid::Keep);
}

/// It calls a hook after each swap, and sends that again if the hook says that its answer was lost.
struct Hooked<F>(Election, F);

impl<F: Fn() -> bool + Send + Sync> Witness for Hooked<F> {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        self.0.read(challenge)
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        let send = || self.0.swap(expected, new, challenge);
        let answer = send();
        if self.1() { send() } else { answer }
    }

    fn seat(&self) -> Option<Box<dyn Seat>> {
        self.0.seat()
    }
}

#[test]
fn a_takeover_that_fails_after_its_swap_leaves_the_standby_sound() {
    let cloud = Cloud::new();
    cloud.begin().close().unwrap();
    let (register, is_first) = (cloud.witness.register.clone(), AtomicBool::new(true));
    let witness = Hooked(cloud.witness.clone(), move || {
        is_first
            .swap(false, SeqCst)
            .then(|| *register.link.lock() = Link::Refused);
        false
    });
    let mut standby = cloud
        .builder()
        .witness(Arc::new(witness))
        .standby()
        .unwrap();
    standby.poll().unwrap_err();
    *cloud.witness.register.link.lock() = Link::Sound;
    let store = standby.wait().unwrap();
    assert!(store.snapshot().is_ok() && store.scrub().unwrap().is_clean());
}

#[test]
fn a_write_that_a_successor_went_on_from_is_not_called_refused() {
    let cloud = Cloud::new();
    let other = cloud.another_machine();
    let witness = Hooked(cloud.witness.clone(), move || {
        let is_write = thread::current().name() == Some("kvsev-commit");
        is_write.then(|| fill(&other.builder().build().unwrap(), 0..1));
        is_write
    });
    let old = cloud.builder().witness(Arc::new(witness)).create().unwrap();
    assert!(matches!(
        old.insert("key", "new"),
        Err(Error::Indeterminate(_))
    ));
    assert_eq!(cloud.stored()[&b"key"[..]], b"new");
}
