//! Moving the pairs to a new map, to free the slots of those that were removed.

use std::time::Duration;

use futures_lite::future::block_on;
use kvsev::{Batch, Error, OwnerKey, Store};
use kvsev_shell::StoreInsides;

use crate::support::{damaged_key, garble, in_one_round, simulated, text};

fn pairs(store: &Store) -> Vec<(Vec<u8>, Vec<u8>)> {
    store.range(..).map(Result::unwrap).collect()
}

/// Several pages of pairs of each kind, among many free slots.
fn thin_out(store: &Store) {
    let key = |n: u32| format!("key {n}");
    store.load((0..30_000).map(|n| (key(n), "small"))).unwrap();
    let mut batch = Batch::new();
    (0..30_000)
        .filter(|n| n % 12 > 0)
        .for_each(|n| batch.remove(key(n)));
    for len in [0, 32, 256, 257, 4000, 4096, 100_000] {
        batch.insert(format!("{len} bytes"), vec![b'v'; len]);
        batch.insert(format!("{len:05000}"), vec![b'w'; len]);
    }
    batch.insert("", "the empty key");
    store.commit(batch).unwrap();
}

#[test]
fn the_pairs_stay_and_the_memory_falls() {
    let store = simulated();
    block_on(store.repack_async()).unwrap();
    thin_out(&store);
    let (before, stats) = (pairs(&store), store.stats());
    block_on(store.repack_async()).unwrap();
    assert!(pairs(&store) == before);
    assert!(store.scrub().unwrap().is_clean());
    let after = store.stats();
    assert!(
        after.memory_bytes < stats.memory_bytes / 2,
        "{stats:?} {after:?}"
    );
    assert_eq!((after.renewals, after.view_bytes), (stats.renewals + 1, 0));
}

#[test]
fn long_values_are_not_copied() {
    let store = simulated();
    store.insert("long", vec![1; 5000]).unwrap();
    let place = || {
        store.danger_tamper(|map, _| {
            kvsev_tree::Hints::of(map)
                .find(b"long")
                .unwrap()
                .value
                .as_ptr()
        })
    };
    let before = place();
    block_on(store.repack_async()).unwrap();
    assert_eq!(place(), before);
}

#[test]
fn views_watchers_and_the_writes_of_its_round_go_on() {
    let store = simulated();
    thin_out(&store);
    let (before, older) = (pairs(&store), store.view().unwrap());
    store.insert("key 0", "changed").unwrap();
    let (newer, mut watch) = (store.view().unwrap(), store.watch("").unwrap());
    let (first, repack, second) = in_one_round(&store, || {
        let first = store.transaction_async(|tx| tx.get("key 0").inspect(|_| tx.insert("a", "1")));
        let repack = store.repack_async();
        let second = store.compare_and_swap_async("key 12", Some(b"small"), Some(b"2"));
        (first, repack, second)
    });
    assert_eq!(block_on(first).unwrap().unwrap(), b"changed");
    block_on(repack).unwrap();
    block_on(second).unwrap().unwrap();

    assert_eq!(text(&store, "a").unwrap(), "1");
    assert!(Vec::from_iter(older.range(..).map(Result::unwrap)) == before);
    assert_eq!(newer.get("key 0").unwrap().unwrap(), b"changed");
    assert_eq!(newer.get("key 12").unwrap().unwrap(), b"small");
    let changes = watch
        .next_timeout(Duration::from_secs(60))
        .unwrap()
        .unwrap();
    assert_eq!((changes.epoch, changes.cleared), (newer.epoch() + 2, false));
    assert_eq!(changes.writes.len(), 2);
}

#[test]
fn damage_fails_it_and_is_not_laundered() {
    for padding in [0, 1000] {
        let store = simulated();
        thin_out(&store);
        store
            .insert("last", format!("victim{}", " ".repeat(padding)))
            .unwrap();
        let head = store.head().unwrap();
        garble(&store, "victim");
        assert!(matches!(
            block_on(store.repack_async()),
            Err(Error::Damaged(_))
        ));
        assert_eq!(store.head().unwrap(), head);
        assert_eq!(damaged_key(store.get("last")).unwrap(), b"last");
        assert_eq!(text(&store, "key 0").unwrap(), "small");
    }
}

#[test]
fn a_damaged_long_value_stays_damaged() {
    let store = simulated();
    store.insert("long", "victim".repeat(1000)).unwrap();
    garble(&store, "victim");
    block_on(store.repack_async()).unwrap();
    assert_eq!(damaged_key(store.get("long")).unwrap(), b"long");
}

#[test]
fn memory_that_was_rolled_back_fails_it() {
    let store = simulated();
    store.insert("token", "fresh").unwrap();
    let earlier = kvsev::testing::Memory::copy(&store).unwrap();
    store.insert("token", "spent").unwrap();
    let harm = earlier.put_back(&store).unwrap();
    assert!(matches!(
        block_on(store.repack_async()),
        Err(Error::Damaged(_))
    ));
    harm.undo(&store).unwrap();
    assert_eq!(text(&store, "token").unwrap(), "spent");
}

#[test]
fn a_durable_store_does_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let builder = Store::builder().simulated().directory(&directory);
    let store = builder
        .owner_key(OwnerKey::generate().unwrap())
        .create()
        .unwrap();
    let head = store.head().unwrap();
    block_on(store.repack_async()).unwrap();
    assert_eq!(store.head().unwrap(), head);
}
