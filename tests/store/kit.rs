//! The test kit: each fault gives its error and its remedy, and ends again.

use futures_lite::future::block_on;
use kvsev::testing::{Kit, Memory, Unfit, garble};
use kvsev::{AsyncStore, Builder, Cause, Error, OpenError, Outcome, Remedy, Repair, Store};

use crate::support::{damaged_key, simulated, text};
use crate::witness::eventually;

/// Asserts an error and its remedy.
macro_rules! fails {
    ($call:expr, $error:pat, $remedy:pat) => {{
        let error = $call.map(drop).unwrap_err();
        assert!(matches!(error, $error), "{error:?}");
        assert!(matches!(error.remedy(), $remedy), "{error:?}");
    }};
}

fn durable(kit: &Kit) -> Builder {
    kit.builder().directory("data")
}

/// A store in which "key" is "old".
fn start(has_witness: bool, is_durable: bool) -> (Kit, Store) {
    let kit = [Kit::new, Kit::with_witness][usize::from(has_witness)]().unwrap();
    let store = match is_durable {
        true => durable(&kit).create().unwrap(),
        false => kit.builder().build().unwrap(),
    };
    store.insert("key", "old").unwrap();
    (kit, store)
}

fn each_store(test: impl Fn(Kit, Store, bool)) {
    for (has_witness, is_durable) in [(false, false), (false, true), (true, false), (true, true)] {
        let (kit, store) = start(has_witness, is_durable);
        test(kit, store, has_witness);
    }
}

#[test]
fn a_garbled_key_is_damaged_until_that_is_undone() {
    each_store(|_, store, _| {
        let harm = garble(&store, "key").unwrap();
        fails!(store.get("key"), Error::Damaged(_), Remedy::Alarm);
        fails!(store.insert("key", "new"), Error::Damaged(_), Remedy::Alarm);
        harm.undo(&store).unwrap();
        assert_eq!(text(&store, "key").unwrap(), "old");
    });
}

#[test]
fn garbling_finds_its_pair_among_look_alikes_of_any_size() {
    for len in [0, 1, 30, 300, 5000, 100_000] {
        let (store, value) = (simulated(), vec![b'a'; len]);
        let keys = Vec::from_iter((1..40).map(|len| "a".repeat(len)));
        store.load(keys.iter().map(|key| (key, &value))).unwrap();
        for key in [&keys[0], &keys[20], &keys[38]] {
            let harm = garble(&store, key).unwrap();
            assert_eq!(damaged_key(store.get(key)).unwrap(), key.as_bytes());
            harm.undo(&store).unwrap();
            assert!(store.scrub().unwrap().is_clean(), "{len}");
        }
    }
}

#[test]
fn garbling_is_undone_after_other_writes_have_moved_the_pair() {
    let store = simulated();
    let pairs = (0..200).map(|n| (format!("key {n:03}"), "value"));
    store.load(pairs).unwrap();
    let harm = garble(&store, "key 199").unwrap();
    store.remove("key 050").unwrap();
    harm.undo(&store).unwrap();
    assert!(store.scrub().unwrap().is_clean());
}

#[test]
fn memory_that_is_put_back_is_damaged_until_that_is_undone() {
    each_store(|_, store, _| {
        let earlier = Memory::copy(&store).unwrap();
        assert!(matches!(earlier.put_back(&store), Err(Unfit::Unchanged)));
        let pairs = (0..2000).map(|n| (format!("{n}"), "x".repeat(n)));
        store.load(pairs).unwrap();
        let harm = earlier.put_back(&store).unwrap();
        fails!(store.get("key"), Error::Damaged(_), Remedy::Alarm);
        fails!(store.insert("key", "new"), Error::Damaged(_), Remedy::Alarm);
        harm.undo(&store).unwrap();
        assert_eq!(store.scrub().unwrap().sound_pairs, 2001);
    });
}

#[test]
fn a_repair_ends_either_damage_and_leaves_nothing_to_undo() {
    let (_kit, store) = start(false, true);
    let earlier = Memory::copy(&store).unwrap();
    store.insert("key", "new").unwrap();
    let harms: [&dyn Fn() -> _; 2] = [&|| garble(&store, "key"), &|| earlier.put_back(&store)];
    for harm in harms {
        let harm = harm().unwrap();
        assert_eq!(store.repair().unwrap(), Repair::RebuiltMemory);
        assert!(matches!(harm.undo(&store), Err(Unfit::Overwritten)));
        assert_eq!(text(&store, "key").unwrap(), "new");
    }
}

#[test]
fn a_lost_auth_vm_is_replaced_only_once_the_host_is_back() {
    each_store(|kit, store, has_witness| {
        let head = store.head().unwrap();
        kit.lose_auth_vm();
        let lost = [store.insert("key", "x"), store.get("key").map(drop)];
        for error in lost.map(Result::unwrap_err) {
            assert!(matches!(error, Error::AuthVmLost(_)), "{error}");
            let remedy = (error.remedy(), has_witness);
            assert!(matches!(
                remedy,
                (Remedy::Retry, true) | (Remedy::Alarm, false)
            ));
        }
        fails!(store.recover(&head), Error::Start(_), Remedy::Retry);
        kit.heal();
        if !has_witness {
            fails!(store.get("key"), Error::AuthVmLost(_), Remedy::Alarm);
            store.recover(&head).unwrap();
        }
        store.insert("other", "new").unwrap();
        assert_eq!(text(&store, "key").unwrap(), "old");
    });
}

#[test]
fn an_interrupted_write_resolves_as_asked() {
    each_store(|kit, store, has_witness| {
        for (outcome, value) in [(Outcome::NotApplied, "old"), (Outcome::Applied, "new")] {
            // This leaves the store with a successor in hand.
            store.transaction(|tx| tx.get("key")).unwrap();
            let armed = kit.interrupt_next_write(&store, outcome);
            if has_witness && outcome == Outcome::NotApplied {
                assert!(matches!(armed, Err(Unfit::HasWitness)));
                continue;
            }
            armed.unwrap();
            store.transaction(|tx| tx.get("key")).unwrap();
            let error = store.insert("key", "new").unwrap_err();
            let Remedy::Resolve(write) = error.remedy() else {
                panic!("{error:?}");
            };
            let open = store.resolve(write);
            fails!(open, Error::Indeterminate(_), Remedy::Resolve(_));
            fails!(store.get("key"), Error::Unavailable(_), Remedy::Retry);
            kit.heal();
            assert_eq!(store.resolve(write).unwrap(), outcome);
            assert_eq!(text(&store, "key").unwrap(), value);
        }
    });
}

#[test]
fn a_write_that_is_indeterminate_at_the_close_is_there_after_reopening() {
    let (kit, store) = start(true, true);
    kit.interrupt_next_write(&store, Outcome::Applied).unwrap();
    let write = store.insert("key", "new");
    fails!(write, Error::Indeterminate(_), Remedy::Resolve(_));
    store.close().unwrap_err();
    kit.heal();
    assert_eq!(text(&durable(&kit).build().unwrap(), "key").unwrap(), "new");
}

#[test]
fn a_superseded_store_stops_for_good() {
    for is_durable in [false, true] {
        let (kit, store) = start(true, is_durable);
        kit.supersede().unwrap();
        fails!(
            store.insert("key", "x"),
            Error::Superseded(_),
            Remedy::Alarm
        );
        kit.heal();
        fails!(store.get("key"), Error::Superseded(_), Remedy::Alarm);
        fails!(store.close(), Error::Superseded(_), Remedy::Alarm);
        if is_durable {
            fails!(durable(&kit).build(), Error::Open(_), Remedy::Alarm);
        }
    }
}

#[test]
fn a_cloned_machine_takes_over_unless_its_disk_is_old() {
    let (kit, store) = start(true, true);
    let stale = kit.clone_machine().unwrap();
    store.insert("key", "new").unwrap();
    fails!(
        durable(&stale).build(),
        Error::Open(OpenError::RolledBack { .. }),
        Remedy::Alarm
    );
    let second = durable(&kit).build();
    fails!(second, Error::Open(OpenError::Locked(_)), Remedy::Retry);

    let copy = durable(&kit.clone_machine().unwrap()).build().unwrap();
    fails!(store.get("key"), Error::Superseded(_), Remedy::Alarm);
    assert_eq!(text(&copy, "key").unwrap(), "new");
}

#[test]
fn a_full_or_failing_disk_stops_writes_and_openings_but_no_read() {
    for fault in [Kit::fill_disk, Kit::fail_disk] {
        let (kit, store) = start(false, true);
        fault(&kit);
        let write = store.insert("key", "lost");
        fails!(write, Error::NotApplied(Cause::Disk(_)), Remedy::Retry);
        assert_eq!(text(&store, "key").unwrap(), "old");
        kit.heal();
        store.insert("other", "new").unwrap();
        store.snapshot().unwrap();

        let reopening = durable(&kit).expect_head(store.close().unwrap());
        fault(&kit);
        reopening.clone().build().unwrap_err();
        kit.heal();
        let values = reopening.build().unwrap().get_many(&["key", "other"]);
        assert_eq!(values.unwrap(), ["old", "new"].map(|it| Some(it.into())));
    }
}

#[test]
fn a_backup_lies_on_the_kits_disk() {
    let (kit, store) = start(false, true);
    let head = store.backup("kit.backup").unwrap();
    assert!(!std::fs::exists("kit.backup").unwrap());
    let restored = kit.builder().directory("restored");
    restored.restore("kit.backup").unwrap();
    let restored = restored.expect_head(head).build().unwrap();
    assert_eq!(text(&restored, "key").unwrap(), "old");
}

#[test]
fn a_witness_that_is_away_stops_reads_and_writes() {
    for is_durable in [false, true] {
        let (kit, store) = start(true, is_durable);
        kit.cut_off_witness().unwrap();
        let (write, read) = (store.insert("key", "lost"), store.get("key"));
        // A durable store asks for its head before it logs.
        fails!(
            write,
            Error::NotApplied(_) | Error::Unavailable(_),
            Remedy::Retry
        );
        fails!(read, Error::Unavailable(Cause::Witness(_)), Remedy::Retry);
        kit.heal();
        assert_eq!(text(&store, "key").unwrap(), "old");
        store.insert("key", "new").unwrap();
    }
}

#[test]
fn an_asynchronous_store_meets_the_same_faults() {
    let (kit, store) = start(true, true);
    let store = AsyncStore::from(store);
    block_on(async {
        let harm = garble(store.blocking(), "key").unwrap();
        fails!(store.get("key").await, Error::Damaged(_), Remedy::Alarm);
        harm.undo(store.blocking()).unwrap();

        kit.lose_auth_vm();
        fails!(store.get("key").await, Error::AuthVmLost(_), Remedy::Retry);
        kit.heal();
        store.insert("key", "back").await.unwrap();

        kit.fill_disk();
        let write = store.insert("key", "lost").await;
        fails!(write, Error::NotApplied(_), Remedy::Retry);
        kit.heal();

        (kit.interrupt_next_write(store.blocking(), Outcome::Applied)).unwrap();
        let Err(Error::Indeterminate(write)) = store.insert("key", "new").await else {
            panic!("its handover got no reply");
        };
        kit.heal();
        assert_eq!(store.resolve(&write).await.unwrap(), Outcome::Applied);

        kit.supersede().unwrap();
        fails!(store.get("key").await, Error::Superseded(_), Remedy::Alarm);
    });
}

#[test]
fn a_fault_that_does_not_fit_is_refused() {
    let (kit, store) = start(false, false);
    store.insert("", "").unwrap();
    for key in ["absent", ""] {
        assert!(matches!(garble(&store, key), Err(Unfit::NothingStored)));
    }
    assert!(matches!(kit.supersede(), Err(Unfit::NoWitness)));
    assert!(matches!(kit.cut_off_witness(), Err(Unfit::NoWitness)));
    let foreign = kit.interrupt_next_write(&simulated(), Outcome::Applied);
    assert!(matches!(foreign, Err(Unfit::OtherStore)));
    store.insert("key", "new").unwrap();
}

#[test]
fn a_witnessed_store_that_cannot_recover_stops_saying_retry() {
    let (kit, store) = start(true, false);
    let earlier = Memory::copy(&store).unwrap();
    store.insert("key", "new").unwrap();
    earlier.put_back(&store).unwrap();
    kit.lose_auth_vm();
    store.get("key").unwrap_err();
    kit.heal();
    eventually(|| (store.stats().integrity_failures == 1).then_some(()));
    fails!(store.get("key"), Error::AuthVmLost(_), Remedy::Alarm);
}
