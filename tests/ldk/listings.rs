//! Listings, their pages, and the keys behind them.

use kvsev_ldk::{LdkStore, PAGE_KEYS};
use lightning::util::persist::{
    KVStoreSync, MigratableKVStoreSync, PaginatedKVStoreSync, migrate_kv_store_data,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{all_pages, durable, fill, garble, simulated};

/// Each key with its number, the oldest first.
#[derive(Default)]
struct Model {
    keys: Vec<(usize, String)>,
    created: usize,
}

impl Model {
    fn change(&mut self, ldk: &LdkStore, rng: &mut StdRng, changes: usize) {
        use lightning::util::persist::KVStore;
        for _ in 0..changes {
            let key = format!("key{}", rng.random_range(0..4 * PAGE_KEYS));
            if rng.random_bool(0.3) {
                drop(KVStore::remove(ldk, "n", "", &key, rng.random()));
                self.keys.retain(|(_, it)| *it != key);
                continue;
            }
            // Namespaces that sort on either side.
            for (primary, secondary) in [("n", ""), ("n", "0"), ("n-", ""), ("n0", "")] {
                drop(KVStore::write(ldk, primary, secondary, &key, vec![]));
            }
            if !self.keys.iter().any(|(_, it)| *it == key) {
                self.created += 1;
                self.keys.push((self.created, key));
            }
        }
    }

    fn older_than(&self, number: usize) -> Vec<(usize, String)> {
        let older = self.keys.iter().filter(|(it, _)| *it < number);
        older.rev().cloned().collect()
    }
}

#[test]
fn pages_follow_a_model_while_keys_come_and_go() {
    let ((store, ldk), rng) = (simulated(), &mut StdRng::seed_from_u64(1));
    let (mut model, mut later_pages) = (Model::default(), 0);
    for _ in 0..20 {
        let (mut token, mut reached) = (None, usize::MAX);
        loop {
            model.change(&ldk, rng, 100);
            store.flush().unwrap();
            let page = ldk.list_paginated("n", "", token).unwrap();
            let rest = model.older_than(reached);
            let expected = rest.iter().take(PAGE_KEYS).map(|(_, key)| key);
            assert_eq!(Vec::from_iter(&page.keys), Vec::from_iter(expected));
            assert_eq!(page.next_page_token.is_some(), rest.len() > PAGE_KEYS);
            if page.next_page_token.is_none() {
                break;
            }
            (token, reached) = (page.next_page_token, rest[PAGE_KEYS - 1].0);
            later_pages += 1;
        }
        let mut listed = ldk.list("n", "").unwrap();
        let mut expected = Vec::from_iter(model.keys.iter().map(|(_, key)| key.clone()));
        listed.sort();
        expected.sort();
        assert_eq!(listed, expected);
    }
    assert!(later_pages > 20, "{later_pages}");
}

#[test]
fn a_full_last_page_has_no_token() {
    let (_, ldk) = simulated();
    let keys = fill(&ldk, PAGE_KEYS, b"");
    let page = ldk.list_paginated("n", "", None).unwrap();
    assert_eq!((page.keys, page.next_page_token), (keys, None));
}

#[test]
fn a_token_outlives_its_key_and_the_process() {
    let folder = tempfile::tempdir().unwrap();
    let builder = durable(&folder.path().join("data"));
    let store = builder.clone().create().unwrap();
    let ldk = LdkStore::new(store.clone());
    let keys = fill(&ldk, PAGE_KEYS + 2, b"");
    let first = ldk.list_paginated("n", "", None).unwrap();
    // With the next one too, so that a place which was given twice would lie behind the token.
    for key in &keys[..=PAGE_KEYS] {
        ldk.remove("n", "", key, true).unwrap();
    }

    let ldk = LdkStore::new(builder.expect_head(store.close().unwrap()).build().unwrap());
    ldk.write("n", "", "new", vec![]).unwrap();
    let second = ldk.list_paginated("n", "", first.next_page_token).unwrap();
    assert_eq!(second.keys, ["key0"]);
    assert_eq!(all_pages(&ldk, "n").unwrap(), ["new", "key0"]);
}

#[test]
fn a_listing_meets_no_value() {
    let (store, ldk) = simulated();
    let keys = fill(&ldk, 3, b"a short value");
    keys.iter().for_each(|_| garble(&store, "a short value"));
    assert!(keys.iter().all(|key| ldk.read("n", "", key).is_err()));

    assert_eq!(ldk.list("n", "").unwrap().len(), 3);
    assert_eq!(ldk.list_all_keys().unwrap().len(), 3);
    assert_eq!(all_pages(&ldk, "n").unwrap(), keys);
}

#[test]
fn a_page_reads_little_beyond_itself() {
    let (store, ldk) = simulated();
    let keys = fill(&ldk, 4 * PAGE_KEYS, b"");
    let first = ldk.list_paginated("n", "", None).unwrap();
    for at in [PAGE_KEYS / 2, PAGE_KEYS * 5 / 2] {
        let place = store
            .get(format!("ldk/i/n//{}", keys[at]))
            .unwrap()
            .unwrap();
        garble(&store, &format!("ldk/o/n//{}", place.escape_ascii()));
    }

    assert!(ldk.list_paginated("n", "", None).is_err());
    let second = ldk.list_paginated("n", "", first.next_page_token).unwrap();
    assert_eq!(second.keys, keys[PAGE_KEYS..2 * PAGE_KEYS]);
    assert!(ldk.list_paginated("n", "", second.next_page_token).is_err());
}

#[test]
fn a_migration_keeps_the_order_of_creation() {
    let (mut source, mut target) = (simulated().1, simulated().1);
    let keys = fill(&source, 12, b"");
    migrate_kv_store_data(&mut source, &mut target).unwrap();
    assert_eq!(all_pages(&target, "n").unwrap(), keys);
}

#[test]
fn the_stored_pairs_are_those_of_the_manual() {
    let (store, ldk) = simulated();
    ldk.write("", "", "manager", b"one".to_vec()).unwrap();
    ldk.write("a", "b", "gone", b"two".to_vec()).unwrap();
    ldk.write("a", "b", "c", b"three".to_vec()).unwrap();
    ldk.remove("a", "b", "gone", false).unwrap();

    let text = |(key, value): (Vec<u8>, Vec<u8>)| {
        format!("{} {}", key.escape_ascii(), value.escape_ascii())
    };
    let expected = [
        "ldk/i///manager ffffffffffffffff",
        "ldk/i/a/b/c fffffffffffffffd",
        "ldk/o///ffffffffffffffff manager",
        "ldk/o/a/b/fffffffffffffffd c",
        "ldk/s fffffffffffffffd",
        "ldk/v///manager one",
        "ldk/v/a/b/c three",
    ];
    let pairs = store.range(..).map(Result::unwrap);
    assert_eq!(Vec::from_iter(pairs.map(text)), expected);
}

#[test]
fn nodes_and_other_data_share_a_store() {
    let store = simulated().0;
    let others = ["ldk", "ldk.", "ldk0", "orders/1"];
    store.load(others.map(|key| (key, "mine"))).unwrap();
    let prefixes = ["ldk", "ld", "ldk2"];
    let node = |prefix| LdkStore::with_prefix(store.clone(), prefix).unwrap();
    for prefix in prefixes {
        node(prefix).write("", "", "key", prefix.into()).unwrap();
    }
    for prefix in prefixes {
        assert_eq!(node(prefix).read("", "", "key").unwrap(), prefix.as_bytes());
        let names = (String::new(), String::new(), "key".to_owned());
        assert_eq!(node(prefix).list_all_keys().unwrap(), [names]);
        node(prefix).remove("", "", "key", false).unwrap();
    }
    let values = store.get_many(&others).unwrap();
    assert_eq!(values, others.map(|_| Some(b"mine".to_vec())));
}
