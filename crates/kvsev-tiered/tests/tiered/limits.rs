//! Limits.

use kvsev::{BadInput, MAX_KEY_LEN, Store};
use kvsev_tiered::{Error, OpenError, Tier, TieredStore};

use crate::support::{Fixture, each_kind, open, space, value};

/// The cap is on private writable memory. The kernel's cache of the file is not the process's.
#[test]
#[cfg(target_os = "linux")]
fn it_serves_ten_times_more_data_than_its_memory_cap() {
    use crate::support::{as_child, assert_passes, child};
    const CAP: usize = 40 << 20;
    let Some(directory) = as_child() else {
        // `/tmp` may itself be memory.
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        return assert_passes(child(&format!("ulimit -d {}", CAP >> 10), directory.path()));
    };
    let mut more = Vec::<u8>::new();
    assert!(
        std::hint::black_box(&mut more).try_reserve(CAP).is_err(),
        "the cap does not hold"
    );
    let count = (10 * CAP / 4096) as u64;
    for index in [None, Some(Store::simulated().unwrap())] {
        let store = open(index, Tier::file(directory.join("tier"), 1 << 30).unwrap());
        let pair = |n: u64| (value(n, 16), value(n, 4096));
        store.load((0..count).map(pair)).unwrap();
        assert!(store.stats().used > 10 * CAP as u64);
        // 7919 is prime, so this visits every key.
        for (key, value) in (0..count).map(|n| pair(n * 7919 % count)) {
            assert!(store.get(key).unwrap() == Some(value));
        }
    }
}

#[test]
fn a_full_tier_refuses_writes_and_keeps_what_it_has() {
    each_kind(16 << 10, |Fixture { store, .. }| {
        let loaded = store.load((0..9_u8).map(|key| ([key], value(key.into(), 4096))));
        assert!(matches!(loaded, Err(Error::Full)));
        assert!(matches!(store.insert([0], [9; 4096]), Err(Error::Full)));
        assert_eq!(
            (store.len().unwrap(), store.stats().used),
            (3, 3 * space(4096))
        );
        assert_eq!(store.get([0]).unwrap(), Some(value(0, 4096)));

        // No hole is large enough alone.
        store.remove([1]).unwrap();
        store.insert("wide", value(7, 8000)).unwrap();
        assert_eq!(store.get("wide").unwrap(), Some(value(7, 8000)));
    });
}

#[test]
fn a_load_may_overwrite_more_than_is_free() {
    each_kind(20 << 10, |Fixture { store, .. }| {
        for round in 0..2 {
            store
                .load((0..3_u8).map(|key| ([key], value(round, 4096))))
                .unwrap();
        }
        assert_eq!(store.get([2]).unwrap(), Some(value(1, 4096)));
    });
}

#[test]
fn a_key_over_the_limit_is_refused_by_name() {
    each_kind(1 << 20, |Fixture { store, .. }| {
        let key = vec![1; MAX_KEY_LEN + 1];
        store.insert(&key[1..], [2; 99]).unwrap();
        assert_eq!(store.get(&key[1..]).unwrap().unwrap(), [2; 99]);
        let reads = [store.get(&key).map(drop), store.get_many(&[&key]).map(drop)];
        for call in reads
            .into_iter()
            .chain([store.insert(&key, [2; 99]), store.remove(&key)])
        {
            assert!(matches!(
                call,
                Err(Error::BadInput(BadInput::KeyTooLong(_)))
            ));
        }
        assert_eq!(store.stats().used, space(99));
    });
}

#[test]
fn an_index_that_does_not_fit_its_tier_is_refused() {
    let index = Store::simulated().unwrap();
    let open = |capacity| {
        let tier = Tier::from_file(tempfile::tempfile().unwrap(), capacity)?;
        TieredStore::with_store_index(index.clone(), tier)
    };
    open(1 << 20).unwrap().insert("a", [1; 8000]).unwrap();
    assert!(matches!(open(4096), Err(OpenError::TooSmall(8064))));
    index.insert("b", "a plain value").unwrap();
    assert!(matches!(
        open(1 << 20),
        Err(OpenError::Index(Error::ForeignEntry { .. }))
    ));
}
