//! The store on memory that is garbled or replayed.

use std::sync::{Arc, OnceLock};

use futures_lite::future::block_on;
use kvsev::{Cause, Error, Store};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::model::{Model, step};
use crate::support::{damaged_key, garble, in_one_round, simulated, text, with_alarms};

fn regions(store: &Store) -> Vec<Vec<u8>> {
    store.danger_tamper(|map, _| {
        map.danger_regions()
            .iter()
            .map(|(_, r)| r.to_vec())
            .collect()
    })
}

fn replay(store: &Store, old: &[Vec<u8>], chosen: impl Fn(usize) -> bool) {
    store.danger_tamper(|map, _| {
        for (index, ((_, region), old)) in map.danger_regions().into_iter().zip(old).enumerate() {
            let len = if chosen(index) {
                old.len().min(region.len())
            } else {
                0
            };
            region[..len].copy_from_slice(&old[..len]);
        }
    });
}

fn far_apart_pairs(store: &Store) {
    let pairs = (0..200).map(|n| (format!("key {n:03}"), format!("value {n:03}")));
    store.load(pairs).unwrap();
}

#[test]
fn a_garbled_value_is_an_error_that_names_its_key_and_rings_the_alarm() {
    let (store, alarms) = with_alarms(Store::builder().simulated());
    far_apart_pairs(&store);
    garble(&store, "value 007");

    let key = Some(b"key 007".to_vec());
    assert_eq!(damaged_key(store.get("key 007")), key);
    assert_eq!(damaged_key(store.get_many(&["key 150", "key 007"])), key);
    assert_eq!(damaged_key(block_on(store.get_async("key 007"))), key);
    assert_eq!(damaged_key(store.prove("key 007")), key);
    assert_eq!(damaged_key(store.insert("key 007", "laundered")), key);
    assert_eq!(
        damaged_key(store.transaction(|tx| Ok(tx.get("key 007").ok()))),
        key
    );
    damaged_key(store.range(..).collect::<Result<Vec<_>, _>>());
    assert_eq!(
        (alarms.lock().len(), store.stats().integrity_failures),
        (7, 7)
    );

    store.insert("key 150", "new").unwrap();
    assert_eq!(text(&store, "key 150").unwrap(), "new");
    assert_eq!(damaged_key(store.get("key 007")), key);

    store.clear().unwrap();
    store.insert("key 007", "again").unwrap();
    assert_eq!(text(&store, "key 007").unwrap(), "again");
}

#[test]
fn an_error_shows_no_value_and_its_key_only_on_request() {
    let store = simulated();
    store.insert("zzzz", "zzzz value").unwrap();
    let mismatch = store.compare_and_swap("zzzz", None, None).unwrap();
    garble(&store, " value");
    let in_map = store.danger_tamper(|map, _| map.get(b"zzzz").map(drop).unwrap_err());
    let (error, scrub) = (store.get("zzzz").unwrap_err(), store.scrub().unwrap());
    let shown = format!("{error} {error:?} {mismatch:?} {in_map} {in_map:?} {scrub:?}");
    assert!(!shown.contains("zzzz") && !shown.contains("122"), "{shown}");
    assert_eq!(damaged_key(Err::<(), _>(error)).unwrap(), b"zzzz");
}

#[test]
fn nothing_is_read_or_built_on_a_store_that_is_rolled_back_head_and_all() {
    for with_head in [false, true] {
        let store = simulated();
        store.insert("balance", "100").unwrap();
        let old = regions(&store);
        let old_epoch = store.danger_tamper(|_, epoch| epoch.clone());
        store.load([("balance", "000"), ("debt", "1")]).unwrap();

        replay(&store, &old, |_| true);
        if with_head {
            store.danger_tamper(|_, epoch| *epoch = old_epoch);
            damaged_key(store.head());
        }
        let named = [
            store.get("balance"),
            block_on(store.get_async("debt")),
            store.transaction(|tx| tx.get("balance")),
        ];
        let named = named.map(|read| damaged_key(read).unwrap());
        assert_eq!(named, [&b"balance"[..], b"debt", b"balance"]);
        damaged_key(store.len());
        damaged_key(store.prove_range(..));
        damaged_key(store.compare_and_swap("balance", Some(b"100"), None));
        // Under the old root these change nothing, so no handover would check them.
        damaged_key(store.remove("debt"));
        damaged_key(store.insert("balance", "100"));
        // With an old head the store agrees with itself, and only the Auth VM objects.
        let alarms = store.stats().integrity_failures;
        match store.insert("other", "x") {
            Err(Error::Indeterminate(_)) if with_head => {}
            outcome => _ = damaged_key(outcome),
        }
        assert_eq!(store.stats().integrity_failures, alarms + 1);
        damaged_key(store.get("balance"));
    }
}

#[test]
fn damage_fails_only_the_jobs_of_a_round_that_meet_it() {
    let store = simulated();
    far_apart_pairs(&store);
    garble(&store, "value 007");
    let copy = |from: &'static str, to: &'static str| {
        store.transaction_async(move |tx| {
            let value = tx.get(from)?.unwrap();
            tx.insert(to, value);
            Ok::<_, Error>(())
        })
    };
    let (before, hit, dependent, independent) = in_one_round(&store, || {
        let before = store.insert_async("key 100", "before");
        let hit = store.commit_async(
            [("key 120", "half"), ("key 007", "x")]
                .into_iter()
                .collect(),
        );
        (
            before,
            hit,
            copy("key 120", "key 140"),
            copy("key 100", "key 160"),
        )
    });

    block_on(before).unwrap();
    assert_eq!(damaged_key(block_on(hit)).unwrap(), b"key 007");
    assert!(matches!(
        block_on(dependent),
        Err(Error::NotApplied(Cause::ReadFailedWrite))
    ));
    block_on(independent).unwrap();
    let found = ["key 120", "key 140", "key 160"].map(|key| text(&store, key).unwrap());
    assert_eq!(found, ["value 120", "value 140", "before"]);
}

#[test]
fn a_queued_write_that_is_altered_in_any_byte_is_not_applied() {
    let store = simulated();
    let entry_len = 9 + "key".len() + "value".len();
    for from_end in 1..=entry_len {
        let (altered, intact) = in_one_round(&store, || {
            let writes = (
                store.insert_async("key", "value"),
                store.insert_async("intact", [0]),
            );
            store.danger_tamper_queue(|mut batches| {
                let at = batches[0].len() - from_end;
                batches[0][at] ^= 1 << (from_end % 8);
            });
            writes
        });
        damaged_key(block_on(altered));
        block_on(intact).unwrap();
        assert_eq!(store.len().unwrap(), 1);
    }
}

#[test]
fn a_transaction_never_sees_an_input_that_was_altered_while_it_waited() {
    let store = simulated();
    let submit = |key: &'static str| {
        store.bound_transaction_async(b"input".into(), move |tx, input| {
            assert_eq!(input, b"input");
            tx.insert(key, input);
            Ok(b"output".into())
        })
    };
    let (altered, intact) = in_one_round(&store, || {
        let calls = (submit("altered"), submit("intact"));
        store.danger_tamper_queue(|mut inputs| inputs[0][4] ^= 1);
        calls
    });
    damaged_key(block_on(altered));
    assert_eq!(block_on(intact).unwrap(), b"output");
    assert_eq!(crate::support::keys(store.range(..)), [b"intact"]);
}

#[test]
fn a_queued_write_that_is_dropped_is_not_acknowledged() {
    let store = simulated();
    let dropped = in_one_round(&store, || {
        let write = store.insert_async("key", "value");
        assert!(store.danger_take_queued_write().is_some());
        write
    });
    damaged_key(block_on(dropped));
    store.insert("later", "").unwrap();
    assert_eq!(store.get("key").unwrap(), None);
}

#[test]
fn an_alarm_may_read_the_store_or_panic() {
    let handle = Arc::new(OnceLock::<Store>::new());
    let seen = Arc::downgrade(&handle);
    let builder = Store::builder().simulated().on_alarm(move |_| {
        damaged_key(seen.upgrade().unwrap().get().unwrap().get("key"));
        panic!("a careless alarm");
    });
    let store = handle.get_or_init(|| builder.build().unwrap());
    store.insert("key", "the value").unwrap();
    garble(store, "the value");
    damaged_key(store.get("key"));
    damaged_key(store.insert("key", "new"));
    assert_eq!(store.stats().integrity_failures, 4);
    store.clear().unwrap();
}

#[test]
fn after_random_damage_each_call_is_right_or_an_error() {
    let (mut caught, mut answered) = (0, 0);
    for seed in 0..150 {
        let (store, mut model, mut rng) = (simulated(), Model::new(), StdRng::seed_from_u64(seed));
        let mut run = |steps, rng: &mut StdRng| -> Vec<Error> {
            (0..steps)
                .filter_map(|_| step(&store, &mut model, rng).err())
                .collect()
        };
        assert!(run(25, &mut rng).is_empty());
        let old = regions(&store);
        assert!(run(10, &mut rng).is_empty());

        let target = rng.random_range(0..old.len());
        match seed % 3 {
            0 => replay(&store, &old, |index| index == target),
            1 => replay(&store, &old, |index| index != target),
            _ => store.danger_tamper(|map, _| {
                for (_, region) in map.danger_regions() {
                    let at = rng.random_range(0..=region.len().min(1024));
                    region[at..]
                        .iter_mut()
                        .take(16)
                        .for_each(|byte| *byte = rng.random());
                }
            }),
        }
        let errors = run(40, &mut rng);
        assert!(
            errors
                .iter()
                .all(|error| matches!(error, Error::Damaged(_))),
            "{errors:?}"
        );
        caught += errors.len();
        answered += 40 - errors.len();
    }
    assert!(
        caught > 500 && answered > 500,
        "{caught} caught, {answered} answered"
    );
}
