//! An undamaged map behaves as a `BTreeMap` does.

use std::collections::BTreeMap;
use std::ops::Bound::Unbounded;

use kvsev_tree::{MAX_KEY_LEN, MAX_VALUE_LEN, Map, PrepareError, Write};
use rand::RngExt;

use crate::support::*;

#[test]
fn random_histories_agree_with_a_btree_map() {
    for seed in 0..60 {
        let rng = &mut rng(seed);
        let (longest_key, most) = (rng.random_range(0..6), [1, 8, 120][rng.random_range(0..3)]);
        let mut subject = Subject::new();
        for _ in 0..30 {
            subject.commit(random_batch(rng, most, longest_key));
            subject.read_all().unwrap();
            for _ in 0..5 {
                subject.read(&random_key(rng, longest_key + 1)).unwrap();
            }
            let range = random_range(rng, longest_key);
            subject.scan(&range, random_limit(rng)).unwrap();
            assert!(subject.prove_range(&range));
        }
        subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap();
    }
}

#[test]
fn a_batch_that_touches_neighbours_many_times_equals_its_net_effect() {
    for seed in 0..300 {
        let rng = &mut rng(seed);
        let (start, batch) = (random_batch(rng, 20, 1), random_batch(rng, 60, 1));
        let (mut noisy, mut net) = (Subject::with(start.clone()), Subject::with(start));
        net.commit(BTreeMap::from_iter(batch.clone()).into_iter().rev());
        noisy.commit(batch);
        assert_eq!(noisy.root, net.root);
        noisy.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap();
    }
}

#[test]
fn a_new_map_reads_as_empty_under_the_empty_root() {
    let subject = Subject::new();
    subject.read_all().unwrap();
    subject.read(b"").unwrap();
    subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap();
    assert!(subject.prove_range(&(Unbounded, Unbounded)));
}

#[test]
fn writes_without_effect_keep_the_root() {
    let subject = Subject::with([put("a", "1"), put("long", [1; 300])]);
    for batch in [
        vec![],
        vec![remove("b")],
        vec![put("a", "1"), put("long", [1; 300])],
        vec![put("b", "2"), remove("b")],
        vec![remove("a"), put("a", "1")],
    ] {
        let update = subject.map.prepare(&writes(&batch)).unwrap();
        assert_eq!(
            [update.old_root(), update.new_root()],
            [subject.root; 2],
            "{batch:?}"
        );
    }
}

#[test]
fn reads_see_the_old_version_until_an_update_is_applied() {
    let mut subject = Subject::with([put("a", "1"), put("b", "2")]);
    let batch = [put("a", "3"), remove("b"), put("c", "4")];
    let update = subject.map.prepare(&writes(&batch)).unwrap();
    subject.read_all().unwrap();
    subject.read(b"c").unwrap();

    let new_root = update.new_root();
    drop(update);
    subject.commit(batch);
    assert_eq!(subject.root, new_root);
}

#[test]
fn get_many_answers_repeated_and_absent_keys_in_order() {
    let rng = &mut rng(1);
    let subject = Subject::with((0..200).map(|_| put(random_key(rng, 4), random_value(rng))));
    let keys: Vec<_> = (0..1000).map(|_| random_key(rng, 4)).collect();
    let values = subject
        .map
        .get_many(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let expected: Vec<_> = keys
        .iter()
        .map(|key| subject.model.get(key).cloned())
        .collect();
    assert_eq!(values.unwrap().confirm(&subject.root).unwrap(), expected);
}

#[test]
fn the_longest_key_is_stored_and_anything_longer_is_refused() {
    let (longest, too_long) = (vec![1; MAX_KEY_LEN], vec![1; MAX_KEY_LEN + 1]);
    let subject = Subject::with([put(&longest, vec![2; 3 << 20]), put(&longest[1..], "")]);
    subject.read(&longest).unwrap();
    subject.read(&too_long).unwrap();

    let refusal = |key, value| subject.map.prepare(&[Write { key, value }]).unwrap_err();
    assert_eq!(
        refusal(&too_long, None),
        PrepareError::KeyTooLong {
            len: MAX_KEY_LEN + 1
        }
    );
    // Zeroed pages that nobody touches cost no memory.
    let huge = vec![0; MAX_VALUE_LEN + 1];
    assert_eq!(
        refusal(b"", Some(&huge)),
        PrepareError::ValueTooLong {
            len: MAX_VALUE_LEN + 1
        }
    );
}

#[test]
fn maps_and_updates_cross_threads() {
    let (map, batch) = (Map::new(), [put("a", "1")]);
    let update = std::thread::scope(|scope| scope.spawn(|| map.prepare(&writes(&batch))).join());
    let update = update.unwrap().unwrap();
    let old_root = std::thread::scope(|scope| scope.spawn(|| update.old_root()).join());
    assert_eq!(old_root.unwrap(), Map::empty_root());
}
