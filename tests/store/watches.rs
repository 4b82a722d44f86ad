//! Watches: what they show, when, and what a slow one hears.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::{block_on, poll_once, zip};
use kvsev::{Acknowledge, AsyncStore, Batch, Changes, Error, Outcome, Store, WATCH_BUFFER, Watch};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{in_one_round, in_time, simulated};

fn now(watch: &mut Watch) -> Option<Changes> {
    watch.next_timeout(Duration::ZERO).unwrap()
}

fn put(key: &str, value: &str) -> (Vec<u8>, Option<Vec<u8>>) {
    (key.into(), Some(value.into()))
}

#[test]
fn a_watch_gives_each_epochs_last_writes_under_its_prefix() {
    let store = simulated();
    store.insert("b/earlier", "").unwrap();
    let mut watch = store.watch("b/").unwrap();
    store.load([("a", "before"), ("c", "after")]).unwrap();
    assert_eq!(now(&mut watch), None);

    let long = "long".repeat(5000);
    let last =
        in_one_round(&store, || {
            let batch = [("b/2", "first"), ("b0", ""), ("b/1", &long), ("b", "")];
            drop(store.commit_async(Batch::from_iter(batch)));
            drop(store.compare_and_swap_async("b/1", None, Some(b"mismatch")));
            drop(store.transaction_async(|tx| {
                Err::<(), _>((tx.insert("b/aborted", ""), Error::Closed).1)
            }));
            drop(store.remove_async("b/earlier"));
            store.insert_async("b/2", "second")
        });
    block_on(last).unwrap();
    let changes = now(&mut watch).unwrap();
    assert_eq!((changes.epoch, changes.cleared), (3, false));
    assert_eq!(
        changes.writes,
        [
            put("b/1", &long),
            put("b/2", "second"),
            ("b/earlier".into(), None)
        ]
    );

    store.clear().unwrap();
    drop(store);
    let rest = Vec::from_iter(watch);
    assert!(matches!(&rest[..], [Ok(it), Err(Error::Closed)] if it.cleared && it.epoch == 4));
}

#[test]
fn a_view_and_a_watch_that_begin_among_writers_make_a_mirror() {
    let store = Store::builder()
        .simulated()
        .acknowledge(Acknowledge::Queued)
        .build()
        .unwrap();
    let write = |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        for step in 0..300_u32 {
            let key = [rng.random_range(0..3), rng.random_range(0..20)];
            match rng.random_range(0..100) {
                0 => store.clear().unwrap(),
                1..30 => store.remove(key).unwrap(),
                30..60 => store.flush().unwrap(),
                _ => store.insert(key, step.to_le_bytes()).unwrap(),
            }
        }
    };
    let mirror = |first: u8| {
        let (watch, view) = (store.watch([first]).unwrap(), store.view().unwrap());
        let mut pairs: BTreeMap<_, _> = view.scan_prefix([first]).map(Result::unwrap).collect();
        let mut epoch = view.epoch();
        for changes in watch
            .map(Result::unwrap)
            .skip_while(|it| it.epoch <= view.epoch())
        {
            if pairs.contains_key(&[first][..]) {
                break;
            }
            assert!(std::mem::replace(&mut epoch, changes.epoch) < changes.epoch);
            pairs.retain(|_, _| !changes.cleared);
            for (key, value) in changes.writes {
                match value {
                    Some(value) => pairs.insert(key, value),
                    None => pairs.remove(&key),
                };
            }
        }
        pairs
    };
    thread::scope(|scope| {
        let writers = [0, 1].map(|seed| scope.spawn(move || write(seed)));
        let mirrors = [0, 1, 2].map(|first| scope.spawn(move || mirror(first)));
        writers.into_iter().for_each(|it| it.join().unwrap());
        while !mirrors.iter().all(|it| it.is_finished()) {
            store.load([0, 1, 2].map(|first| ([first], "end"))).unwrap();
            store
                .insert("other", store.head().unwrap().to_string())
                .unwrap();
            store
                .load([0, 1, 2].map(|first| ([first], store.head().unwrap().to_string())))
                .unwrap();
        }
        let seen = mirrors.into_iter().flat_map(|it| it.join().unwrap());
        let is_data = |(key, _): &(Vec<u8>, _)| key.len() == 2;
        assert!(
            seen.filter(is_data)
                .eq(store.iter().map(Result::unwrap).filter(is_data))
        );
    });
}

#[test]
fn a_slow_watcher_is_told_that_it_lagged_and_goes_on() {
    let store = simulated();
    let [mut slow, mut quick] = ["", ""].map(|it| store.watch(it).unwrap());
    for (epoch, len) in (1..).zip([1, WATCH_BUFFER + 1, 1]) {
        store.insert("key", vec![7; len]).unwrap();
        assert_eq!(now(&mut quick).unwrap().epoch, epoch);
    }
    assert!(matches!(slow.next(), Some(Err(Error::Lagged(it))) if it.epochs == (1..=3)));
    store.insert("key", "next").unwrap();
    assert_eq!(now(&mut slow).unwrap().writes, [put("key", "next")]);
}

#[test]
fn a_stream_is_woken_and_a_waker_that_hangs_holds_up_no_commit() {
    in_time(|| {
        struct Hangs(parking_lot::Mutex<()>, std::sync::mpsc::Sender<()>);
        impl std::task::Wake for Hangs {
            fn wake(self: std::sync::Arc<Self>) {
                self.1.send(()).unwrap();
                drop(self.0.lock());
            }
        }
        let store = AsyncStore::from(simulated());
        let mut watch = block_on(store.watch("")).unwrap();
        assert!(block_on(poll_once(watch.next())).is_none());
        let (changes, written) = block_on(zip(watch.next(), store.insert("a", "1")));
        assert_eq!((changes.unwrap().unwrap().epoch, written.unwrap()), (1, ()));

        let (woken, is_woken) = std::sync::mpsc::channel();
        let hangs = std::sync::Arc::new(Hangs(parking_lot::Mutex::new(()), woken));
        let (held, waker) = (hangs.0.lock(), hangs.clone().into());
        assert!(
            watch
                .poll_next(&mut std::task::Context::from_waker(&waker))
                .is_pending()
        );
        block_on(store.insert("a", "2")).unwrap();
        is_woken.recv().unwrap();
        block_on(store.insert("a", "3")).unwrap();
        drop(held);
        block_on(store.close()).unwrap();
        let epochs: Vec<_> = block_on(watch.map(|it| it.ok().map(|it| it.epoch)).collect());
        assert_eq!(epochs, [Some(2), Some(3), None]);
    });
}

#[test]
fn a_write_in_doubt_shows_once_it_is_applied_and_not_before() {
    for (fault, is_applied) in [
        (Fault::LoseReply, true),
        (Fault::Kill, true),
        (Fault::Kill, false),
    ] {
        let host = FaultyHost::new();
        let store = host.builder().build().unwrap();
        let mut watch = store.watch("").unwrap();
        host.from(0, fault);
        let Err(Error::Indeterminate(write)) = store.insert("key", "in doubt") else {
            panic!("the handover was sent");
        };
        assert_eq!(now(&mut watch), None);
        host.heal();
        if fault == Fault::Kill {
            let head = if is_applied {
                write.head_after()
            } else {
                write.head_before()
            };
            store.recover(&head).unwrap();
        }
        assert_eq!(
            store.resolve(&write).unwrap() == Outcome::Applied,
            is_applied
        );
        store.insert("key", "later").unwrap();
        let seen = Vec::from_iter(std::iter::from_fn(|| now(&mut watch)).flat_map(|it| it.writes));
        let all = [put("key", "in doubt"), put("key", "later")];
        assert_eq!(seen, all[usize::from(!is_applied)..]);
    }
}

#[test]
fn no_flipped_bit_changes_what_a_watcher_sees() {
    let (store, mut caught) = (simulated(), 0);
    for nth in 0_usize.. {
        let (mut watch, value) = (store.watch("b").unwrap(), format!("{nth:04}"));
        store
            .load(["a", "b1", "b2", "c"].map(|key| (key, &value)))
            .unwrap();
        let is_flipped = store.danger_tamper_changes(|all| {
            let mut regions = Vec::from_iter(
                std::sync::Arc::get_mut(&mut all[0])
                    .unwrap()
                    .danger_regions(),
            );
            // The batch begins with padding of any length.
            let batch = regions.remove(0);
            let start = batch.len() - (4 * (9 + 4) + 6);
            let mut bytes = batch[start..]
                .iter_mut()
                .chain(regions.into_iter().flatten());
            bytes.nth(nth).map(|byte| *byte ^= 1 << (nth % 8)).is_some()
        });
        match watch.next_timeout(Duration::ZERO) {
            Ok(changes) => assert_eq!(
                changes.unwrap().writes,
                [put("b1", &value), put("b2", &value)]
            ),
            Err(Error::Damaged(_)) => caught += 1,
            Err(other) => panic!("{other}"),
        }
        if !is_flipped {
            break;
        }
    }
    assert!(caught > 140, "{caught}");
    assert_eq!(store.stats().integrity_failures, caught);
}

#[test]
fn a_garbled_epoch_ends_the_watch_and_does_not_carry_it_past_later_ones() {
    for claimed in [2, 1000] {
        let store = simulated();
        let mut watch = store.watch("").unwrap();
        store.insert("key", "seen").unwrap();
        now(&mut watch).unwrap();
        store.danger_tamper_changes(|all| {
            let wrong_key = kvsev_core::write::BulletinKey::new([0; 16]);
            (std::sync::Arc::get_mut(&mut all[0]).unwrap()).publish(&wrong_key, claimed);
        });
        assert!(matches!(watch.next(), Some(Err(Error::Damaged(_)))));
        store
            .insert("key", "must not be skipped in silence")
            .unwrap();
        assert!(watch.next().is_none() && watch.next_timeout(Duration::ZERO).is_err());
    }
}
