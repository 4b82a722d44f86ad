//! Memory follows what the map holds now.

use kvsev_tree::Map;
use rand::RngExt;

use crate::support::*;

#[test]
fn an_empty_map_is_small() {
    assert!(
        Map::new().memory_usage() < 2048,
        "{}",
        Map::new().memory_usage()
    );
}

#[test]
fn memory_returns_after_rewrites_at_mixed_sizes() {
    let (rng, keys) = (&mut rng(1), || (0..30_000_u128).map(u128::to_be_bytes));
    let mut subject = Subject::with(keys().map(|key| put(key, [1; 128])));
    let before = subject.map.memory_usage();
    for longest in [40, 600, 300] {
        let mut len = || {
            if rng.random_ratio(1, 50) {
                5000
            } else {
                rng.random_range(0..longest)
            }
        };
        subject.commit(keys().map(|key| put(key, vec![2; len()])));
        subject.read_all().unwrap();
    }
    subject.commit(keys().map(|key| put(key, [1; 128])));
    subject.read_all().unwrap();
    assert!(subject.map.memory_usage() < before + before / 100);
}

#[test]
fn a_queue_reuses_its_slots() {
    let keys = |round: u32| (500 * round..).take(500).map(u32::to_be_bytes);
    let mut subject = Subject::with(keys(0).map(|key| put(key, "job")));
    let mut usage = Vec::new();
    for round in 1..40 {
        subject.commit(
            keys(round)
                .map(|key| put(key, "job"))
                .chain(keys(round - 1).map(remove)),
        );
        usage.push(subject.map.memory_usage());
    }
    subject.read_all().unwrap();
    assert_eq!(usage[2], usage[38]);
}
