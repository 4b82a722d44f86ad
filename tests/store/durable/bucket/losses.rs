//! A bucket that loses, changes or rolls back what it holds, and a witness that does.

use kvsev::{Authority, Error, FileProblem, OpenError, OwnerKey, Repair};

use super::hostile::Objects;
use super::{Cloud, assert_holds, fill, pairs};
use crate::support::with_alarms;
use crate::witness::eventually;

#[test]
fn a_bucket_that_was_rolled_back_or_emptied_is_refused_by_name_and_left_alone() {
    for has_snapshot in [false, true] {
        let cloud = Cloud::new();
        let store = cloud.begin();
        let (yesterday, then) = (cloud.bucket.copy(), store.head().unwrap().epoch());
        fill(&store, 0..3);
        has_snapshot.then(|| store.snapshot().unwrap());
        let expected = store.close().unwrap().epoch();
        for (objects, found) in [(yesterday, Some(then)), (Objects::new(), None)] {
            *cloud.bucket.objects.lock() = objects;
            let by = Authority::Witness;
            let rollback = OpenError::RolledBack {
                by,
                expected,
                found,
            };
            assert!(matches!(cloud.refusal(), Error::Open(it) if it == rollback));
            assert!(matches!(cloud.builder().create(), Err(Error::Open(it)) if it == rollback));
        }
    }
}

#[test]
fn no_object_can_be_lost_changed_or_swapped_unnoticed() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    store.snapshot().unwrap();
    // The record of a write that failed is authentic, and has the next one's epoch.
    cloud.bucket.fail("landed");
    store.insert("key", "never").unwrap_err();
    cloud.bucket.mend();
    let failed = cloud.bucket.names("log").remove(0);
    fill(&store, 0..1);
    store.close().unwrap();

    let mut whole = cloud.bucket.copy();
    whole.retain(|name, _| !name.starts_with("rehearsal"));
    for (name, bytes) in whole.iter().filter(|(name, _)| **name != failed) {
        let mut flipped = bytes.clone();
        flipped.last_mut().into_iter().for_each(|byte| *byte ^= 1);
        let others = whole.values().filter(|other| *other != bytes).cloned();
        let cut = bytes[..bytes.len() / 2].to_vec();
        let changes = [flipped, cut]
            .into_iter()
            .chain(others)
            .filter(|_| !bytes.is_empty());
        for change in changes.map(Some).chain([None]) {
            let mut objects = whole.clone();
            objects.remove(name);
            objects.extend(change.map(|bytes| (name.clone(), bytes)));
            *cloud.bucket.objects.lock() = objects;
            let refusal = cloud.refusal();
            assert!(matches!(
                refusal,
                Error::File(_) | Error::Open(OpenError::RolledBack { .. })
            ));
        }
    }
    *cloud.bucket.objects.lock() = whole;
    assert_eq!(cloud.stored()[&b"key"[..]], b"old");
}

#[test]
fn an_object_that_never_ends_and_names_that_are_made_up_do_no_harm() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    store.snapshot().unwrap();
    fill(&store, 0..2);
    let (before, epoch) = (pairs(&store), store.close().unwrap().epoch());
    *cloud.bucket.is_endless.lock() = true;
    let stem = &cloud.bucket.names("log")[0]["log".len()..][..18];
    let name = |sort, epoch: u64, end| format!("{sort}{stem}{epoch:020}-{}{end}", "0".repeat(32));
    let made_up = [
        name("log", epoch, ""),
        name("snapshot", epoch, "-18446744073709551615"),
    ];
    (cloud.bucket.objects.lock()).extend(made_up.map(|name| (name, vec![])));
    assert!(cloud.stored() == before);

    (cloud.bucket.objects.lock()).insert(name("log", u64::MAX - 1, ""), vec![]);
    assert!(matches!(cloud.refusal(), Error::File(_)));
}

#[test]
fn a_wrong_key_is_named() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    for _ in ["records", "a snapshot alone"] {
        let key = OwnerKey::generate().unwrap();
        let refusal = Cloud {
            key,
            ..cloud.clone()
        }
        .refusal();
        let store_id = cloud.key.store_id();
        assert!(
            matches!(refusal, Error::File(it) if *it.problem() == FileProblem::WrongKey { store_id })
        );
        store.snapshot().unwrap();
    }
}

#[test]
fn a_witness_that_went_back_or_was_wiped_drops_no_write() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    let (early, record) = (store.head().unwrap(), &cloud.witness.register.record);
    let then = *record.lock();
    fill(&store, 0..2);
    let (before, head) = (pairs(&store), store.close().unwrap());
    let is_stale = |error| matches!(error, Error::Open(OpenError::StaleAnchor { .. }));

    *record.lock() = None;
    assert!(matches!(cloud.refusal(), Error::Open(_)));
    assert!(is_stale(
        cloud.builder().expect_head(early).inspect().unwrap_err()
    ));
    assert_eq!(cloud.builder().danger_unconfirmed_head().unwrap(), head);
    *record.lock() = then;
    assert!(is_stale(cloud.refusal()));
    assert_holds(&cloud.builder().expect_head(head).build().unwrap(), &before);
}

#[test]
fn a_running_store_mends_a_bucket_that_went_back_and_rings_its_alarm() {
    for is_emptied in [false, true] {
        let cloud = Cloud::new();
        cloud.builder().create().unwrap().close().unwrap();
        let (store, alarms) = with_alarms(cloud.builder());
        let lists = cloud.bucket.count("list");
        fill(&store, 0..2);
        let yesterday = cloud.bucket.copy();
        eventually(|| (cloud.bucket.count("list") > lists).then_some(()));
        fill(&store, 2..4);
        *cloud.bucket.objects.lock() = if is_emptied {
            Objects::new()
        } else {
            yesterday
        };
        fill(&store, 4..6);
        let files = eventually(|| cloud.builder().inspect().ok());
        assert_eq!(files.scrub().unwrap().sound_pairs, 6);
        assert!(
            matches!(&alarms.lock()[..], [Error::File(it)] if *it.problem() == FileProblem::Missing)
        );
    }
}

#[test]
fn so_does_one_whose_snapshot_has_gone_and_one_that_closes_or_else_it_fails() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    let lose = |sort| {
        let name = cloud.bucket.names(sort).remove(0);
        cloud.bucket.objects.lock().remove(&name)
    };
    let await_audit = || {
        let lists = cloud.bucket.count("list");
        eventually(|| (cloud.bucket.count("list") > lists).then_some(()));
    };
    store.snapshot().unwrap();
    fill(&store, 0..2);
    await_audit();
    lose("part");
    fill(&store, 2..3);
    eventually(|| cloud.builder().inspect().ok());

    fill(&store, 3..6);
    await_audit();
    let before = pairs(&store);
    lose("log");
    store.close().unwrap();
    assert!(cloud.stored() == before);

    let store = cloud.builder().build().unwrap();
    cloud.bucket.fail("put");
    lose("snapshot");
    assert!(matches!(store.close(), Err(Error::File(_))));
}

#[test]
fn a_late_listing_or_an_outage_rings_no_alarm() {
    let cloud = Cloud::new();
    cloud.begin().close().unwrap();
    *cloud.bucket.unlisted.lock() = Some(Default::default());
    for failing in ["nothing", "list"] {
        let (store, alarms) = with_alarms(cloud.builder());
        store.insert("key", failing).unwrap();
        cloud.bucket.fail(failing);
        assert_eq!(store.scrub().is_ok(), failing == "nothing");
        store.close().unwrap();
        assert!(alarms.lock().is_empty() && cloud.bucket.names("snapshot").is_empty());
    }
}

#[test]
fn a_scrub_finds_a_damaged_object_and_a_repair_mends_it_or_memory() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    store.snapshot().unwrap();
    for sort in ["part", "log"] {
        (sort == "log").then(|| fill(&store, 0..3));
        assert!(store.scrub().unwrap().is_clean());
        let name = cloud.bucket.names(sort).remove(0);
        cloud.bucket.objects.lock().get_mut(&name).unwrap()[120] ^= 1;
        let fault = store.scrub().unwrap().damaged_file.unwrap();
        assert!(fault.to_string().contains(&name[name.len() - 34..][..20]));
        assert_eq!(store.repair().unwrap(), Repair::RewroteFiles(fault));
        assert!(store.scrub().unwrap().is_clean() && cloud.stored() == pairs(&store));
    }

    fill(&store, 3..6);
    let (before, objects) = (pairs(&store), cloud.bucket.copy());
    crate::support::garble(&store, "key");
    assert!(matches!(store.snapshot(), Err(Error::Damaged(_))));
    assert!(cloud.bucket.copy() == objects);
    assert_eq!(store.repair().unwrap(), Repair::RebuiltMemory);
    assert_holds(&store, &before);
}
