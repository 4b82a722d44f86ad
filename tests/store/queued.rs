//! `Acknowledge::Queued`.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use kvsev::{Acknowledge, Error, Store};

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{damaged_key, garble, in_one_round, text, with_alarms};

fn queued() -> Store {
    let builder = Store::builder().simulated();
    builder.acknowledge(Acknowledge::Queued).build().unwrap()
}

/// What `first` queues forms one round, and what `second` queues before its seal forms the next.
fn in_two_rounds<T>(store: &Store, first: impl FnOnce(), second: impl FnOnce() -> T) -> T {
    let ((entered, has_entered), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    in_one_round(store, || {
        first();
        drop(store.transaction_async(move |_| {
            entered.send(()).unwrap();
            released.recv().unwrap_err();
            Ok::<_, Error>(())
        }));
    });
    has_entered.recv().unwrap();
    second()
}

#[test]
fn a_write_returns_before_its_seal_and_only_reads_of_its_key_wait() {
    let store = queued();
    let read = in_one_round(&store, || {
        (0..100).for_each(|n| store.insert("k", n.to_string()).unwrap());
        assert_eq!(store.stats().renewals, 0);
        assert_eq!(store.get("other").unwrap(), None);
        let mut read = store.get_async("k");
        assert!(block_on(poll_once(&mut read)).is_none());
        read
    });
    assert_eq!(text(&store, "k").unwrap(), "99");
    assert_eq!(block_on(read).unwrap().unwrap(), b"99");

    store.insert("last", "").unwrap();
    store.flush().unwrap();
    assert_eq!(store.stats().renewals, 2);
}

#[test]
fn an_acknowledged_write_that_fails_stops_the_store_until_its_owner_lets_it_go() {
    let host = FaultyHost::new();
    let (store, alarms) = with_alarms(host.builder().acknowledge(Acknowledge::Queued));
    store.insert("k", "old").unwrap();
    store.flush().unwrap();

    host.from(0, Fault::LoseRequest);
    store.insert("k", "new").unwrap();
    let is_lost = |outcome| matches!(outcome, Err(Error::QueuedWriteFailed(_)));
    assert!(is_lost(store.get("k").map(drop)));
    host.heal();
    assert!(is_lost(block_on(store.get_async("k")).map(drop)));
    assert!(is_lost(store.insert("other", "")));
    assert!(matches!(alarms.lock()[..], [Error::QueuedWriteFailed(_)]));

    assert!(is_lost(store.flush()));
    store.danger_forget_failed_writes().unwrap();
    store.flush().unwrap();
    assert_eq!(text(&store, "k").unwrap(), "old");
}

#[test]
fn an_acknowledged_write_that_is_dropped_from_the_queue_is_reported() {
    let store = queued();
    in_one_round(&store, || {
        store.insert("k", "v").unwrap();
        assert!(store.danger_take_queued_write().is_some());
    });
    assert!(matches!(store.flush(), Err(Error::QueuedWriteFailed(_))));
}

#[test]
fn nothing_that_was_queued_behind_a_failed_write_runs_without_it() {
    let store = queued();
    store.insert("k", "old").unwrap();
    store.flush().unwrap();

    let doomed_write = || {
        store.insert("k", "new").unwrap();
        store.danger_tamper_queue(|mut batches| *batches[0].last_mut().unwrap() ^= 1);
    };
    let (read, swap) = in_two_rounds(&store, doomed_write, || {
        store.insert("k is new", "yes").unwrap();
        let read = store.transaction_async(|tx| tx.get("k"));
        (read, store.compare_and_swap_async("k", Some(b"old"), None))
    });
    let (read, swap) = (block_on(read), block_on(swap));
    assert!(matches!(read, Err(Error::QueuedWriteFailed(_))), "{read:?}");
    assert!(matches!(swap, Err(Error::QueuedWriteFailed(_))), "{swap:?}");

    store.danger_forget_failed_writes().unwrap();
    assert_eq!(text(&store, "k").unwrap(), "old");
    assert_eq!(store.get("k is new").unwrap(), None);
}

#[test]
fn an_indeterminate_write_that_is_applied_after_all_hides_no_other_failure() {
    for in_the_same_round in [false, true] {
        let host = FaultyHost::new();
        let builder = host.builder().acknowledge(Acknowledge::Queued);
        let store = builder.build().unwrap();
        let first = || {
            store.insert("indeterminate", "v").unwrap();
            if in_the_same_round {
                store.insert("lost", "v").unwrap();
                store.danger_tamper_queue(|mut batches| *batches[1].last_mut().unwrap() ^= 1);
            }
        };
        let second_round = in_two_rounds(&store, first, || {
            if !in_the_same_round {
                store.insert("lost", "v").unwrap();
            }
            host.from(0, Fault::LoseRequest);
            store.transaction_async(|_| Ok::<_, Error>(()))
        });
        block_on(second_round).unwrap_err();

        host.heal();
        let resent = (0..3000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            store.stats().renewals == 1
        });
        assert!(resent);
        let (read, flushed) = (store.get("lost"), store.flush());
        assert!(matches!(read, Err(Error::QueuedWriteFailed(_))), "{read:?}");
        assert!(matches!(flushed, Err(Error::QueuedWriteFailed(_))));
        store.danger_forget_failed_writes().unwrap();
        assert_eq!(text(&store, "indeterminate").unwrap(), "v");
        assert_eq!(store.get("lost").unwrap(), None);
    }
}

#[test]
fn a_load_waits_for_its_seals_so_that_a_failure_leaves_a_first_part() {
    let store = queued();
    store.insert("key 00000", "the value").unwrap();
    store.flush().unwrap();
    garble(&store, "the value");
    damaged_key(store.load([("key 00000", "")]));
    store.flush().unwrap();
}

#[test]
fn no_flush_uses_up_the_failure_that_another_must_hear_of() {
    let store = queued();
    let flushes = in_one_round(&store, || {
        store.insert("k", "v").unwrap();
        assert!(store.danger_take_queued_write().is_some());
        [store.flush_async(), store.flush_async()]
    });
    for flush in flushes {
        assert!(matches!(block_on(flush), Err(Error::QueuedWriteFailed(_))));
    }
    assert!(matches!(store.flush(), Err(Error::QueuedWriteFailed(_))));
    assert!(matches!(store.close(), Err(Error::QueuedWriteFailed(_))));
}
