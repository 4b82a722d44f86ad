//! What a store asks of its bucket, and requests that fail.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kvsev::{BadInput, Cause, Error, OpenError, Store};
use rand::prelude::*;

use super::hostile::timeout;
use super::{Cloud, assert_holds, fill, pairs};
use crate::support::text;
use crate::witness::{Link, eventually};

#[test]
fn a_commit_is_one_put_and_a_read_asks_nothing() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    cloud.bucket.requests.lock().clear();
    fill(&store, 0..20);
    assert_eq!(
        (0..20)
            .filter(|n| store.contains_key(n.to_string()).unwrap())
            .count(),
        20
    );
    assert_eq!(
        ["put", "get", "delete"].map(|kind| cloud.bucket.count(kind)),
        [20, 0, 0]
    );
    let before = pairs(&store);
    store.close().unwrap();
    assert_holds(&cloud.builder().build().unwrap(), &before);
}

#[test]
fn a_bucket_needs_a_strict_witness_and_opening_never_creates() {
    let cloud = Cloud::new();
    let bare = Store::builder().simulated().owner_key(cloud.key.clone());
    let lax = cloud.builder().witness_interval(Duration::from_secs(1));
    for builder in [bare.bucket(cloud.bucket.clone()), lax] {
        let refusals = [
            builder.clone().create().err(),
            builder.clone().build().err(),
            builder.standby().err(),
        ];
        let is_named = |it: &_| matches!(it, Some(Error::BadInput(BadInput::BucketNeedsWitness)));
        assert!(refusals.iter().all(is_named), "{refusals:?}");
    }
    assert!(matches!(
        cloud.refusal(),
        Error::Open(OpenError::NoStore(_))
    ));
    let _running = cloud.begin();
    let again = cloud.builder().create();
    assert!(matches!(again, Err(Error::Open(OpenError::NotEmpty(_)))));
}

#[test]
fn a_write_whose_record_may_not_be_there_is_not_applied_and_can_be_repeated() {
    for step in ["put", "landed"] {
        let cloud = Cloud::new();
        let store = cloud.begin();
        cloud.bucket.fail(step);
        let failure = store.insert("key", "new").unwrap_err();
        assert!(matches!(failure, Error::NotApplied(Cause::Disk(_))));
        assert_eq!(text(&store, "key").unwrap(), "old");
        assert_eq!(cloud.stored()[&b"key"[..]], b"old");

        cloud.bucket.fail("get");
        assert_eq!(store.insert("key", "new").is_ok(), step == "put");
        cloud.bucket.mend();
        store.insert("key", "new").unwrap();
        assert_eq!(cloud.stored()[&b"key"[..]], b"new");
        assert_eq!(cloud.bucket.replaced.load(SeqCst), 0);
    }
}

#[test]
fn a_record_that_is_torn_or_swapped_does_not_block_its_write_or_pass_for_it() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    for value in ["torn", "swapped"] {
        cloud.bucket.fail("landed");
        store.insert("key", value).unwrap_err();
        cloud.bucket.mend();
        let (names, mut objects) = (cloud.bucket.names("log"), cloud.bucket.copy());
        let other = objects[&names[0]].clone();
        let record = objects.get_mut(names.last().unwrap()).unwrap();
        match value {
            "torn" => _ = record.pop(),
            _ => *record = other,
        }
        *cloud.bucket.objects.lock() = objects;
        store.insert("key", value).unwrap();
        assert_eq!(cloud.stored()[&b"key"[..]], value.as_bytes());
    }
}

#[test]
fn a_transaction_that_writes_nothing_fails_where_a_write_would() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    let look = || store.transaction(|tx| tx.get("key"));
    cloud.bucket.fail("put");
    assert!(matches!(look(), Err(Error::NotApplied(Cause::Disk(_)))));
    cloud.bucket.mend();
    look().unwrap();
    store.snapshot().unwrap();
    assert_eq!(cloud.bucket.names("rehearsal"), [""; 0]);
}

#[test]
fn a_creation_or_an_opening_that_was_cut_short_can_be_run_again() {
    let cloud = Cloud::new();
    cloud.bucket.fail("landed");
    cloud.builder().create().unwrap_err();
    cloud.bucket.mend();
    assert!(matches!(
        cloud.refusal(),
        Error::Open(OpenError::NoStore(_))
    ));
    cloud.begin().close().unwrap();

    cloud.bucket.fail("landed");
    cloud.builder().build().unwrap_err();
    cloud.bucket.mend();
    cloud
        .builder()
        .build()
        .unwrap()
        .insert("key", "new")
        .unwrap();
    assert_eq!(cloud.stored()[&b"key"[..]], b"new");
    assert_eq!(cloud.bucket.replaced.load(SeqCst), 0);
}

#[test]
fn a_failed_change_of_witness_does_not_become_the_stores() {
    let cloud = Cloud::new();
    let head = cloud.begin().close().unwrap();
    let other = Arc::new(crate::witness::Register::default());
    *other.name.lock() = "other";
    cloud.bucket.fail("landed");
    let moving = cloud.builder().witness(other).expect_head(head);
    moving.danger_change_anchor().build().unwrap_err();
    cloud.bucket.mend();
    for _ in 0..2 {
        cloud.builder().build().unwrap().close().unwrap();
    }
}

#[test]
fn a_snapshot_replaces_the_objects_before_it_and_nobody_elses() {
    let (cloud, stranger) = (Cloud::new(), Cloud::new());
    let store = cloud.begin();
    stranger.begin().close().unwrap();
    let mut foreign = stranger.bucket.copy();
    foreign.extend(["log-0000000000", "notes"].map(|name| (name.into(), vec![1])));
    cloud.bucket.objects.lock().extend(foreign.clone());

    store.insert("large", vec![7; 17 << 20]).unwrap();
    store.snapshot().unwrap();
    store.snapshot().unwrap();
    let (before, mut left) = (pairs(&store), cloud.bucket.copy());
    store.close().unwrap();
    assert!(
        foreign
            .iter()
            .all(|(name, bytes)| left.remove(name).as_ref() == Some(bytes))
    );
    let sorts = left.keys().map(|name| name.split('-').next().unwrap());
    assert_eq!(Vec::from_iter(sorts), ["part", "part", "part", "snapshot"]);
    assert_holds(&cloud.builder().build().unwrap(), &before);
}

#[test]
fn an_opening_fetches_each_record_once_whichever_the_listing_lacks() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    fill(&store, 0..60);
    store.close().unwrap();
    let records = cloud.bucket.names("log");
    let (newest, scattered) = (records.iter().skip(40), records.iter().step_by(3));
    *cloud.bucket.unlisted.lock() = Some(newest.chain(scattered).cloned().collect());
    cloud.bucket.requests.lock().clear();
    assert_eq!(cloud.stored().len(), 61);
    assert_eq!(cloud.bucket.count("get"), records.len());
}

#[test]
fn nothing_is_deleted_until_a_listing_shows_the_snapshot() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    *cloud.bucket.unlisted.lock() = Some(Default::default());
    fill(&store, 0..5);
    store.snapshot().unwrap();
    fill(&store, 5..10);
    assert!(cloud.stored() == pairs(&store));

    *cloud.bucket.unlisted.lock() = None;
    eventually(|| (cloud.bucket.names("log").len() == 5).then_some(()));
    assert!(cloud.stored() == pairs(&store));
}

#[test]
fn nothing_is_deleted_behind_a_snapshot_that_does_not_read_back_or_without_the_witness() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    let (before, bucket) = (cloud.bucket.copy(), cloud.bucket.clone());
    cloud.bucket.on_request(move |kind, name| {
        if kind == "landed" {
            bucket.objects.lock().get_mut(name).unwrap().pop();
        }
        Ok(())
    });
    assert!(matches!(store.snapshot(), Err(Error::File(_))));
    assert!(cloud.bucket.copy() == before);

    let register = cloud.witness.register.clone();
    cloud.bucket.on_request(move |_, name| {
        if name.starts_with("snapshot") {
            *register.link.lock() = Link::Refused;
        }
        Ok(())
    });
    assert!(matches!(store.snapshot(), Err(Error::Unavailable(_))));
    assert!(
        before
            .keys()
            .all(|name| cloud.bucket.copy().contains_key(name))
    );
}

#[test]
fn the_objects_show_no_pair_and_no_hash_of_a_head() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    let hash = store.head().unwrap().to_string();
    store.insert("a secret key", "a secret value").unwrap();
    // A head ends in the hash of the one before it.
    let next = store.head().unwrap().to_string();
    for (name, bytes) in cloud.bucket.copy() {
        assert!(!bytes.windows(6).any(|it| it == b"secret"));
        assert!(
            [&hash, &next]
                .iter()
                .all(|head| !name.contains(&head[160..176]))
        );
    }
}

#[test]
fn under_requests_that_fail_at_random_the_bucket_holds_just_what_was_acknowledged() {
    for seed in 0..4 {
        let (cloud, mut random) = (Cloud::new(), StdRng::seed_from_u64(seed));
        let builder = cloud.builder().snapshot_after(40 << 10);
        let (mut store, mut failures) = (cloud.begin(), 0);
        let mut expected = pairs(&store);
        let dice = parking_lot::Mutex::new(StdRng::seed_from_u64(seed));
        cloud.bucket.on_request(move |_, _| {
            if dice.lock().random_ratio(1, 20) {
                timeout()
            } else {
                Ok(())
            }
        });
        for _ in 0..300 {
            let [key, value] = [4, 3].map(|most| vec![random.random_range(0..most)]);
            match random.random_range(0..40) {
                0 => store = eventually(|| builder.clone().build().ok()),
                1 => _ = store.snapshot(),
                _ if store.insert(&key, &value).is_ok() => _ = expected.insert(key, value),
                _ => failures += 1,
            }
            assert_holds(&store, &expected);
        }
        drop(store);
        cloud.bucket.mend();
        assert!(failures > 0 && cloud.stored() == expected, "seed {seed}");
    }
}
