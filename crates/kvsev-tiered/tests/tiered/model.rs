//! Random histories, beside a `BTreeMap`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kvsev::Store;
use kvsev_tiered::{Error, Tier, TieredStore};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Fixture, HEADER_LEN, each_kind, open, space, value};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Keys of every length up to 39 share their first bytes.
fn key(rng: &mut StdRng) -> Vec<u8> {
    let mut key = vec![0; rng.random_range(0..40)];
    key.last_mut()
        .into_iter()
        .for_each(|last| *last = rng.random_range(0..4));
    key
}

fn pair(rng: &mut StdRng) -> (Vec<u8>, Vec<u8>) {
    let longest = [20, 40, 600, 9000][rng.random_range(0..4)];
    (key(rng), value(rng.random(), rng.random_range(0..longest)))
}

fn step(store: &TieredStore, model: &mut Model, rng: &mut StdRng) {
    match rng.random_range(0..100) {
        0..40 => {
            let (key, value) = pair(rng);
            match store.insert(&key, &value) {
                Ok(()) => _ = model.insert(key, value),
                Err(Error::Full) => {
                    let stats = store.stats();
                    let free = stats.capacity - HEADER_LEN - stats.used;
                    // Compaction leaves up to a sixteenth in holes, which may all be tiny.
                    let unusable = (stats.capacity / 16).max(2 * space(value.len()));
                    assert!(free < unusable, "{stats:?}");
                }
                Err(error) => panic!("{error}"),
            }
        }
        40..45 => {
            let pairs: Vec<_> = (0..8)
                .map(|_| (key(rng), value(rng.random(), 24)))
                .collect();
            if store.stats().used + 2000 < store.stats().capacity {
                assert_eq!(store.load(pairs.clone()).unwrap(), 8);
                model.extend(pairs);
            }
        }
        45..55 => {
            let keys = [key(rng), key(rng)];
            store.remove_many(&keys).unwrap();
            model.retain(|key, _| !keys.contains(key));
        }
        55..90 => {
            let key = key(rng);
            assert_eq!(store.get(&key).unwrap().as_ref(), model.get(&key));
        }
        90..99 => {
            let keys: Vec<_> = (0..rng.random_range(0..80)).map(|_| key(rng)).collect();
            let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
            assert_eq!(store.get_many(&keys).unwrap(), expected);
        }
        _ => store.compact().unwrap(),
    }
    assert_eq!(store.len().unwrap(), model.len() as u64);
    let needed: u64 = model.values().map(|value| space(value.len())).sum();
    assert_eq!(store.stats().used, needed, "space was lost, or freed early");
}

/// In the smaller tier, values lie in pieces and writes are refused.
#[test]
fn it_agrees_with_a_model() {
    for capacity in [48 << 10, 8 << 20] {
        each_kind(capacity, |Fixture { store, index, .. }| {
            let (mut rng, mut model) = (StdRng::seed_from_u64(capacity), Model::new());
            for _ in 0..if index.is_some() { 1500 } else { 15_000 } {
                step(&store, &mut model, &mut rng);
            }
            assert!(store.stats().moved > 0 && store.stats().len <= capacity);
        });
    }
}

#[test]
fn reopening_rebuilds_the_free_space_from_the_index() {
    let (directory, index) = (tempfile::tempdir().unwrap(), Store::simulated().unwrap());
    let (mut rng, mut model) = (StdRng::seed_from_u64(7), Model::new());
    for _ in 0..15 {
        let tier = Tier::file(directory.path().join("tier"), 48 << 10).unwrap();
        let store = open(Some(index.clone()), tier);
        (0..100).for_each(|_| step(&store, &mut model, &mut rng));
    }
}

#[test]
fn overwrites_reuse_space() {
    each_kind(1 << 30, |Fixture { store, .. }| {
        for round in 0..20 {
            let pairs = (0..50_u8).map(|key| ([key], value(round, 4096)));
            store.load(pairs).unwrap();
        }
        assert!(store.stats().len <= HEADER_LEN + 100 * space(4096));
    });
}

/// No hole holds a large value until the small ones have closed ranks.
#[test]
fn compaction_joins_small_holes_for_the_large_values_above_them() {
    each_kind(1 << 30, |Fixture { store, .. }| {
        let pair = |n: u64| {
            (
                n.to_be_bytes(),
                value(n, if n < 4000 { 500 } else { 50_000 }),
            )
        };
        store.load((0..4010).map(pair)).unwrap();
        store
            .remove_many((0..4000).step_by(2).map(|n| pair(n).0))
            .unwrap();
        store.compact().unwrap();
        let stats = store.stats();
        assert!(stats.len < stats.used + stats.used / 8, "{stats:?}");
        for (key, value) in (1..4000).step_by(2).chain(4000..4010).map(pair) {
            assert_eq!(store.get(key).unwrap(), Some(value));
        }
    });
}

#[test]
fn a_tier_that_is_mostly_holes_shrinks_by_itself() {
    use std::os::unix::fs::MetadataExt;
    each_kind(1 << 30, |Fixture { store, tier, .. }| {
        let pair = |n: u64| (n.to_be_bytes(), value(n, 16 << 10));
        let on_disk = || tier.metadata().unwrap().blocks() * 512;
        store.load((0..2048).map(pair)).unwrap();
        assert!(store.stats().len > 32 << 20);
        let doomed = (0..2048).filter(|n| n % 32 != 31);
        store.remove_many(doomed.map(|n| pair(n).0)).unwrap();
        let began = Instant::now();
        while store.stats().len > 2 << 20 {
            assert!(began.elapsed().as_secs() < 60, "{store:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(on_disk() < 4 << 20, "{}", on_disk());
        for (key, value) in (31..2048).step_by(32).map(pair) {
            assert_eq!(store.get(key).unwrap(), Some(value));
        }
    });
}
