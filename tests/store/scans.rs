//! Views, transactions and scans in both directions, beside a `BTreeMap`, while others write.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use kvsev::scan::Scan;
use kvsev::{AsyncStore, BadInput, Batch, Error, MAX_KEY_LEN, Remedy, Store, Transaction, View};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{damaged_key, garble, in_one_round, simulated};
use crate::witness::eventually;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;
type Pair = (Vec<u8>, Vec<u8>);
type Ends = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// It names the version that a reader sees, and is the highest key.
const STAMP: [u8; 9] = [0xff; 9];

fn random_key(rng: &mut StdRng) -> Vec<u8> {
    let len = rng.random_range(0..=5);
    Vec::from_iter((0..len).map(|_| [0, 1, 7, 0xff][rng.random_range(0..4)]))
}

fn random_ends(rng: &mut StdRng) -> Ends {
    let mut bound = || match rng.random_range(0..3) {
        0 => Bound::Unbounded,
        1 => Bound::Included(random_key(rng)),
        _ => Bound::Excluded(random_key(rng)),
    };
    (bound(), bound())
}

fn within(model: &Model, ends: &Ends) -> Vec<Pair> {
    let pairs = model.clone().into_iter();
    pairs.filter(|(key, _)| ends.contains(key)).collect()
}

/// Takes each item from a random end.
fn drain<T>(
    mut scan: impl DoubleEndedIterator<Item = Result<T, Error>>,
    rng: &mut StdRng,
) -> Vec<T> {
    let (mut front, mut back, odds) = (
        Vec::new(),
        Vec::new(),
        [0.0, 0.5, 1.0][rng.random_range(0..3)],
    );
    loop {
        let (item, side) = match rng.random_bool(odds) {
            true => (scan.next_back(), &mut back),
            false => (scan.next(), &mut front),
        };
        match item {
            Some(item) => side.push(item.unwrap()),
            None => return front.into_iter().chain(back.into_iter().rev()).collect(),
        }
    }
}

/// One of each read of a view or a transaction.
macro_rules! check {
    ($source:expr, $model:expr, $rng:expr) => {{
        let (key, ends) = (random_key($rng), random_ends($rng));
        let mut expected = within($model, &ends);
        assert_eq!($source.get(&key).unwrap().as_ref(), $model.get(&key));
        assert_eq!(
            $source.contains_key(&key).unwrap(),
            $model.contains_key(&key)
        );
        assert_eq!($source.first().unwrap(), $model.clone().pop_first());
        assert_eq!($source.last().unwrap(), $model.clone().pop_last());
        assert_eq!(drain($source.range(ends.clone()), $rng), expected);
        expected.reverse();
        assert_eq!(drain($source.range(ends).rev(), $rng), expected);
        let prefixed = $model.keys().filter(|it| it.starts_with(&key)).cloned();
        assert_eq!(
            drain($source.scan_prefix(&key).keys(), $rng),
            Vec::from_iter(prefixed)
        );
    }};
}

/// Each version so far. A transaction has its turn alone, so it may add to them.
type History = Arc<Mutex<Vec<Model>>>;

fn change(tx: &mut Transaction, history: &History, seed: u64) -> Result<(), Error> {
    let (rng, mut model) = (
        &mut StdRng::seed_from_u64(seed),
        history.lock().last().unwrap().clone(),
    );
    check!(tx, &model, rng);
    for _ in 0..[1, 10, 200][rng.random_range(0..3)] {
        let (key, len) = (
            random_key(rng),
            [0, 3, 3, 3, 300, 5000][rng.random_range(0..6)],
        );
        match rng.random_range(0..1000) {
            0 => {
                tx.clear();
                model.clear();
            }
            1..6 => {
                let (ends, before) = (random_ends(rng), model.len());
                model.retain(|key, _| !ends.contains(key));
                assert_eq!(tx.remove_range(ends)?, (before - model.len()) as u64);
            }
            6..200 => {
                tx.remove(&key);
                model.remove(&key);
            }
            _ => {
                let value = vec![rng.random(); len];
                tx.insert(&key, &value);
                model.insert(key, value);
            }
        }
    }
    check!(tx, &model, rng);
    if rng.random_ratio(1, 8) {
        return Err(Error::Closed);
    }
    let stamp = history.lock().len().to_le_bytes();
    tx.insert(STAMP, stamp);
    model.insert(STAMP.into(), stamp.into());
    history.lock().push(model);
    Ok(())
}

fn number(stamp: Option<&Vec<u8>>) -> usize {
    stamp.map_or(0, |it| usize::from_le_bytes(it[..].try_into().unwrap()))
}

#[test]
fn views_scans_and_transactions_each_see_one_version_while_others_write() {
    let (store, history) = (simulated(), History::new(Mutex::new(vec![Model::new()])));
    let (is_over, outdated_reads) = (AtomicBool::new(false), AtomicUsize::new(0));
    let write = |writer: u64| {
        for round in 0..25 {
            // These wait together, so that each scans over the unsealed writes of those before it.
            let queue = |nth| {
                let (history, seed) = (history.clone(), 1000 * writer + 4 * round + nth);
                store.transaction_async(move |tx| change(tx, &history, seed))
            };
            for outcome in Vec::from_iter((0..4).map(queue)).into_iter().map(block_on) {
                assert!(
                    matches!(outcome, Ok(()) | Err(Error::Closed)),
                    "{outcome:?}"
                );
            }
        }
    };
    let read = |seed| {
        let (rng, mut views) = (
            &mut StdRng::seed_from_u64(seed),
            Vec::<(View, usize)>::new(),
        );
        while !is_over.load(Relaxed) {
            let view = store.view().unwrap();
            let latest = number(view.get(STAMP).unwrap().as_ref());
            views.push((view, latest));
            let (view, at) = &views[rng.random_range(0..views.len())];
            let model = history.lock()[*at].clone();
            check!(view, &model, rng);
            assert_eq!(view.len().unwrap(), model.len() as u64);
            outdated_reads.fetch_add(usize::from(*at < latest), Relaxed);
            if views.len() > 8 {
                views.swap_remove(rng.random_range(0..views.len()));
            }

            let scanned = match rng.random() {
                true => drain(store.iter(), rng),
                false => {
                    block_on(AsyncStore::from(store.clone()).iter().rev().try_collect()).unwrap()
                }
            };
            let scanned = Model::from_iter(scanned);
            let at = number(scanned.get(&STAMP[..]));
            assert!(at >= latest && scanned == history.lock()[at]);
        }
    };
    thread::scope(|scope| {
        for seed in 0..2 {
            scope.spawn(move || read(seed));
        }
        let written = [0, 1]
            .map(|it| scope.spawn(move || write(it)))
            .map(|it| it.join());
        is_over.store(true, Relaxed);
        assert!(written.iter().all(Result::is_ok));
    });
    let (last, rng) = (history.lock().pop().unwrap(), &mut StdRng::seed_from_u64(9));
    (0..50).for_each(|_| check!(store, &last, rng));
    assert!(outdated_reads.into_inner() > 0);
    store.insert("", "frees what was kept").unwrap();
    assert_eq!(store.stats().view_bytes, 0);
}

#[test]
fn a_scan_sees_no_half_of_a_transfer() {
    let (store, account) = (simulated(), |n: u32| n.to_be_bytes());
    store.load((0..2000).map(|n| (account(n), [100]))).unwrap();
    let sum = |scan: Scan<Store>| {
        let mut total = 0;
        for (n, pair) in (0..).zip(scan) {
            total += u32::from(pair.unwrap().1[0]);
            if n == 0 {
                let [from, to] = [0, 1999].map(|n| store.get(account(n)).unwrap().unwrap()[0]);
                let transfer = [(account(0), [from - 10]), (account(1999), [to + 10])];
                store.commit(Batch::from_iter(transfer)).unwrap();
            }
        }
        total
    };
    assert_eq!(sum(store.iter()), 200_000);
    assert_eq!(sum(store.iter().rev()), 200_000);
    assert_eq!(sum(store.view().unwrap().iter()), 200_000);
    assert_eq!(sum(store.iter().danger_mix_versions()), 200_010);
}

#[test]
fn a_quota_holds_among_transactions_that_share_a_round() {
    let store = simulated();
    let grant = |n: u32| {
        store.transaction_async(move |tx| {
            let held = tx.scan_prefix("token/").collect::<Result<Vec<_>, _>>()?;
            (held.len() < 5)
                .then(|| tx.insert(format!("token/{n}"), ""))
                .ok_or(Error::Closed)
        })
    };
    let asked = in_one_round(&store, || Vec::from_iter((0..100).map(grant)));
    assert_eq!(asked.into_iter().flat_map(block_on).count(), 5);
    assert_eq!((store.len().unwrap(), store.stats().renewals), (5, 1));
}

#[test]
fn a_transaction_fails_with_a_write_that_its_scan_saw() {
    let store = simulated();
    let (write, count) = in_one_round(&store, || {
        let write = store.insert_async("token/1", "queued value");
        let count = store.transaction_async(|tx| {
            tx.danger_skip_write_check();
            Ok::<_, Error>(tx.scan_prefix("token/").count())
        });
        store.danger_tamper_queue(|mut batches| *batches[0].last_mut().unwrap() ^= 1);
        (write, count)
    });
    damaged_key(block_on(write));
    assert!(matches!(block_on(count), Err(Error::NotApplied(_))));
}

#[test]
fn a_failed_scan_fails_its_transaction_even_if_it_is_only_counted() {
    let store = simulated();
    store.insert("token/1", "to be garbled").unwrap();
    garble(&store, "to be garbled");
    let count =
        |prefix: &[u8]| store.transaction(|tx| Ok::<_, Error>(tx.scan_prefix(prefix).count()));
    damaged_key(count(b"token/"));
    assert!(matches!(
        count(&vec![0; MAX_KEY_LEN + 1]),
        Err(Error::BadInput(BadInput::KeyTooLong(_)))
    ));
}

#[test]
fn keys_are_listed_without_their_long_values() {
    let store = simulated();
    store
        .load([("a", "long value ".repeat(1000)), ("b", "short".into())])
        .unwrap();
    garble(&store, "long value");
    assert_eq!(damaged_key(store.iter().next().unwrap()).unwrap(), b"a");
    assert_eq!(
        drain(store.iter().keys(), &mut StdRng::seed_from_u64(0)),
        [b"a", b"b"]
    );
    assert!(store.contains_key("a").unwrap());
    assert_eq!(store.remove_prefix("a").unwrap(), 1);
    assert_eq!(store.remove_range(..).unwrap(), 1);
    assert_eq!(store.first().unwrap(), None);
}

#[test]
fn a_scan_ends_at_damage_from_either_side() {
    let (store, key) = (simulated(), |n: u32| format!("key {n:04}"));
    store.load((0..1000).map(|n| (key(n), "value"))).unwrap();
    garble(&store, &key(500));
    for mut scan in [store.iter(), store.iter().rev()] {
        scan.next_back().unwrap().unwrap();
        let items = Vec::from_iter(scan);
        assert!(items.len() <= 501 && matches!(items.last(), Some(Err(Error::Damaged(_)))));
    }
}

#[test]
fn a_view_fails_past_its_limit_and_its_memory_is_freed() {
    let store = Store::builder()
        .simulated()
        .view_limit(3 << 20)
        .build()
        .unwrap();
    let fill = |byte| {
        store
            .load((0..20_u8).map(|key| ([key], vec![byte; 100_000])))
            .unwrap()
    };
    fill(0);
    let (old, mut scan) = (store.view().unwrap(), store.iter().keys());
    scan.next().unwrap().unwrap();
    fill(1);
    let new = store.view().unwrap();
    assert_eq!(old.get([0]).unwrap().unwrap()[0], 0);
    // Each pair is kept once for a view, however often it changes.
    (2..10).for_each(|byte| _ = fill(byte));

    assert!(
        matches!(old.get([0]), Err(ref it @ Error::ViewExpired) if matches!(it.remedy(), Remedy::Retry))
    );
    assert!(matches!(
        scan.find(Result::is_err),
        Some(Err(Error::ViewExpired))
    ));
    assert_eq!(new.last().unwrap().unwrap().1[0], 1);
    assert!((2_000_000..3 << 20).contains(&store.stats().view_bytes));
    drop(new);
    eventually(|| (store.stats().view_bytes == 0).then_some(()));
    assert_eq!(store.stats().integrity_failures, 0);
}

#[test]
fn by_default_views_that_are_held_for_ever_keep_no_more_than_256_mib_of_a_small_store() {
    let (store, mut views) = (simulated(), Vec::new());
    for byte in 0..20 {
        store.insert("large", vec![byte; 16 << 20]).unwrap();
        assert!(store.stats().view_bytes <= 256 << 20);
        views.push(store.view().unwrap());
    }
    assert!(matches!(views[0].len(), Err(Error::ViewExpired)));
    assert_eq!(views[5].get("large").unwrap().unwrap()[0], 5);
}
