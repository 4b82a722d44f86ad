use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use futures_lite::future::block_on;
use kvsev::{Error, Store};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{in_time, on_kvm, simulated};

const THREADS: u64 = 64;

fn on_each_thread<T: Send>(work: impl Fn(u64, &mut StdRng) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |id| scope.spawn(move || work(id, &mut StdRng::seed_from_u64(id)));
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn number(value: Option<Vec<u8>>) -> u64 {
    u64::from_le_bytes(value.unwrap().try_into().unwrap())
}

/// A read or a write of one key. Each value is written once.
#[derive(Clone, Copy)]
struct Call {
    writes: bool,
    value: u64,
    began: u64,
    ended: u64,
}

/// The zone test of Gibbons and Korach. A value must be current from the first end to the last
/// beginning among its calls. No two such spans overlap, and none encloses all chances of another.
fn is_linearizable(calls: &[Call]) -> bool {
    let written = calls.iter().filter(|call| call.writes);
    let writes: HashMap<u64, &Call> = written.map(|write| (write.value, write)).collect();
    let mut zones: HashMap<u64, (u64, u64)> = HashMap::new();
    for call in calls {
        if writes
            .get(&call.value)
            .is_none_or(|write| call.ended < write.began)
        {
            return false;
        }
        let (first_end, last_begin) = zones.entry(call.value).or_insert((u64::MAX, 0));
        (*first_end, *last_begin) = (call.ended.min(*first_end), call.began.max(*last_begin));
    }
    let mut pairs = zones.iter().flat_map(|a| zones.iter().map(move |b| (a, b)));
    !pairs.any(|((a, zone_a), (b, zone_b))| a != b && zone_a.0 < zone_b.1 && zone_b.0 < zone_a.1)
}

#[test]
fn the_checker_refuses_stale_and_flickering_reads() {
    let call = |writes, value, began, ended| Call {
        writes,
        value,
        began,
        ended,
    };
    let (first, slow) = (call(true, 1, 0, 1), call(true, 2, 2, 9));
    assert!(is_linearizable(&[
        first,
        slow,
        call(false, 1, 3, 4),
        call(false, 2, 5, 6)
    ]));
    assert!(!is_linearizable(&[
        first,
        slow,
        call(false, 2, 3, 4),
        call(false, 1, 5, 6)
    ]));
    assert!(!is_linearizable(&[first, slow, call(false, 1, 10, 11)]));
    assert!(!is_linearizable(&[first, call(false, 2, 0, 1), slow]));
}

fn mixed_calls_are_linearizable(store: Store) {
    const KEYS: u8 = 4;
    let clock = AtomicU64::new(0);
    let record = |key: u8, write: Option<u64>, with_future: bool| {
        let began = clock.fetch_add(1, SeqCst);
        let value = match (write, with_future) {
            (Some(n), false) => store.insert([key], n.to_le_bytes()).map(|()| n),
            (Some(n), true) => block_on(store.insert_async([key], n.to_le_bytes())).map(|()| n),
            (None, false) => store.get([key]).map(number),
            (None, true) => block_on(store.get_async([key])).map(number),
        };
        let (writes, value, ended) = (write.is_some(), value.unwrap(), clock.fetch_add(1, SeqCst));
        (
            key,
            Call {
                writes,
                value,
                began,
                ended,
            },
        )
    };

    let mut history: Vec<_> = (0..KEYS).map(|key| record(key, Some(0), false)).collect();
    let per_thread = on_each_thread(|id, rng| {
        let call = |n| {
            let write = rng.random_bool(0.3).then_some(1 + id + n * THREADS);
            record(rng.random_range(0..KEYS), write, rng.random_bool(0.2))
        };
        Vec::from_iter((0..150).map(call))
    });
    history.extend(per_thread.into_iter().flatten());

    for key in 0..KEYS {
        let calls = history
            .iter()
            .filter(|(k, _)| *k == key)
            .map(|(_, call)| *call);
        assert!(is_linearizable(&Vec::from_iter(calls)));
    }
    let stats = store.stats();
    assert!(
        stats.writes > 2 * stats.renewals,
        "writers share renewals: {stats:?}"
    );
}

#[test]
fn mixed_calls_are_linearizable_when_simulated() {
    mixed_calls_are_linearizable(simulated());
}

#[test]
#[ignore = "needs /dev/kvm"]
fn mixed_calls_are_linearizable_on_kvm() {
    mixed_calls_are_linearizable(on_kvm());
}

#[test]
fn concurrent_transfers_keep_their_sum() {
    let store = simulated();
    let accounts: Vec<[u8; 1]> = (0..8).map(|n| [n]).collect();
    store
        .load(accounts.iter().map(|key| (key, 100u64.to_le_bytes())))
        .unwrap();
    store.insert("transfers", 0u64.to_le_bytes()).unwrap();
    let sum = || {
        store
            .get_many(&accounts)
            .unwrap()
            .into_iter()
            .map(number)
            .sum::<u64>()
    };

    let done = on_each_thread(|id, rng| {
        let transfer = |_: &u32| {
            let (from, to) = (
                accounts[rng.random_range(0..8)],
                accounts[rng.random_range(0..8)],
            );
            let amount = rng.random_range(1..60);
            let body = move |tx: &mut kvsev::Transaction| {
                let Some(left) = number(tx.get(from)?).checked_sub(amount) else {
                    return Ok::<_, Error>(false);
                };
                tx.insert(from, left.to_le_bytes());
                for (key, added) in [(&to[..], amount), (b"transfers", 1)] {
                    let total = number(tx.get(key)?) + added;
                    tx.insert(key, total.to_le_bytes());
                }
                Ok(true)
            };
            assert_eq!(sum(), 800);
            match id % 2 {
                0 => store.transaction(body).unwrap(),
                _ => block_on(store.transaction_async(body)).unwrap(),
            }
        };
        (0..30).filter(transfer).count() as u64
    });
    assert_eq!(sum(), 800);
    assert_eq!(
        number(store.get("transfers").unwrap()),
        done.iter().sum::<u64>()
    );
}

#[test]
fn writing_inside_a_range_loop_neither_deadlocks_nor_skips_a_pair() {
    in_time(|| {
        let store = simulated();
        store
            .load((0..400u16).map(|n| (n.to_be_bytes(), "old")))
            .unwrap();
        let mut seen = Vec::new();
        for pair in store.range(..) {
            let (key, _) = pair.unwrap();
            store.remove(&key).unwrap();
            seen.push(u16::from_be_bytes(key.try_into().unwrap()));
        }
        assert_eq!(seen, Vec::from_iter(0..400));
        assert!(store.is_empty().unwrap());
    });
}
