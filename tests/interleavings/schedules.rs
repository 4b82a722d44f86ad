use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use kvsev_core::lease::Now;
use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

use crate::{
    Acknowledge, Builder, Error, Head, Store, Testimony, Witness, WitnessError, WitnessRecord,
};

/// Of each of the two schedulers, for each test and each kind of store.
const SCHEDULES: usize = 25;

#[derive(Default)]
struct Register(Mutex<Option<WitnessRecord>>);

impl Witness for Register {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        let record = *self.0.lock().unwrap();
        thread::yield_now();
        Ok(Testimony::new(record, challenge))
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        let mut record = self.0.lock().unwrap();
        if record.as_ref().map(|record| &record.head) == expected {
            *record = Some(*new);
        }
        drop(record);
        self.read(challenge)
    }
}

/// Runs `test` on stores with leases, with none, and with a strict witness.
fn explore(test: fn(Builder)) {
    let kinds: [fn(Builder) -> Builder; 3] = [
        |builder| builder,
        Builder::without_leases,
        |builder| builder.witness(Arc::new(Register::default())),
    ];
    let times = std::env::var("KVSEV_SCHEDULES").map_or(SCHEDULES, |it| it.parse().unwrap());
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    for kind in kinds {
        let run = move || {
            // Time passes in jumps, so that leases are granted, renewed and run out.
            let readings = AtomicU64::new(0);
            let counter = Arc::new(move || {
                let count = readings.fetch_add(1, SeqCst);
                let ticks = count * 300_000 + count / 16 * 60_000_000;
                Now { ticks, era: 0 }
            });
            test(kind(Store::builder().simulated().danger_counter(counter)));
        };
        Runner::new(RandomScheduler::new_from_seed(1, times), config.clone()).run(run);
        Runner::new(PctScheduler::new_from_seed(1, 5, times), config.clone()).run(run);
    }
}

fn side_by_side(store: &Store, callers: &[fn(&Store, &AtomicU64)]) {
    let shared = Arc::new(AtomicU64::new(0));
    let start = |&caller: &fn(&Store, &AtomicU64)| {
        let (store, shared) = (store.clone(), shared.clone());
        thread::spawn(move || caller(&store, &shared))
    };
    for caller in Vec::from_iter(callers.iter().map(start)) {
        caller.join().unwrap();
    }
}

fn number(value: Option<Vec<u8>>) -> u64 {
    value.map_or(0, |value| value[0].into())
}

/// `known` is the latest number that anyone has had acknowledged, or has read.
fn keep_reading(known: &AtomicU64, read: impl Fn() -> u64) {
    for _ in 0..6 {
        let (least, found) = (known.load(SeqCst), read());
        assert!(found >= least, "read {found} after {least}");
        known.fetch_max(found, SeqCst);
        thread::yield_now();
    }
}

fn count_up(store: &Store, known: &AtomicU64) {
    for n in 1..=3 {
        store.insert("key", [n]).unwrap();
        known.fetch_max(n.into(), SeqCst);
    }
}

fn read(store: &Store, known: &AtomicU64) {
    keep_reading(known, || number(store.get("key").unwrap()));
}

fn read_as_future(store: &Store, known: &AtomicU64) {
    keep_reading(known, || number(block_on(store.get_async("key")).unwrap()));
}

#[test]
fn no_thread_or_future_reads_an_older_value_than_was_known() {
    explore(|builder| {
        let sign = |store: &Store, known: &AtomicU64| {
            block_on(store.signed_head_async([0; 32], 0)).unwrap();
            keep_reading(known, || store.head().unwrap().epoch());
        };
        let store = builder.build().unwrap();
        side_by_side(&store, &[count_up, read, read, read_as_future, sign]);
    });
}

#[test]
fn nor_while_writes_are_acknowledged_early() {
    explore(|builder| {
        let store = builder.acknowledge(Acknowledge::Queued).build().unwrap();
        side_by_side(&store, &[count_up, read, read_as_future]);
    });
}

#[test]
fn transactions_of_threads_and_futures_lose_no_increment() {
    fn add(tx: &mut crate::Transaction) -> Result<(), Error> {
        let next = number(tx.get("key")?) + 1;
        tx.insert("key", [next as u8]);
        Ok(())
    }
    explore(|builder| {
        let store = builder.build().unwrap();
        side_by_side(
            &store,
            &[
                |store, _| (0..2).for_each(|_| store.transaction(add).unwrap()),
                |store, _| store.transaction(add).unwrap(),
                |store, _| block_on(store.transaction_async(add)).unwrap(),
                read,
            ],
        );
        assert_eq!(number(store.get("key").unwrap()), 4);
    });
}

#[test]
fn a_close_leaves_no_caller_waiting() {
    fn ends<T>(outcome: Result<T, Error>) {
        assert!(matches!(outcome, Ok(_) | Err(Error::Closed)));
    }
    explore(|builder| {
        side_by_side(
            &builder.build().unwrap(),
            &[
                |store, _| ends(store.clone().close()),
                |store, _| (0..2).for_each(|n| ends(store.insert("key", [n]))),
                |store, _| (0..4).for_each(|_| ends(store.get("key"))),
                |store, _| (0..4).for_each(|_| ends(block_on(store.get_async("key")))),
                |store, _| ends(block_on(store.signed_head_async([0; 32], 0))),
            ],
        );
    });
}
