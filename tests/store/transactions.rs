use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_lite::future::block_on;
use kvsev::{AsyncStore, BadInput, Error, Store};

use crate::support::{in_one_round, in_time, simulated, text};

#[derive(Debug)]
enum AppError {
    Store,
    Declined,
}

impl From<Error> for AppError {
    fn from(_: Error) -> Self {
        Self::Store
    }
}

#[test]
fn an_error_or_a_panic_aborts_and_the_store_goes_on() {
    let store = simulated();
    let aborted = store.transaction(|tx| {
        tx.insert("k", "v");
        Err::<(), _>(AppError::Declined)
    });
    assert!(matches!(aborted, Err(AppError::Declined)));

    let panics = |tx: &mut kvsev::Transaction| -> Result<(), Error> {
        tx.insert("k", "v");
        panic!("in a transaction")
    };
    assert!(catch_unwind(AssertUnwindSafe(|| store.transaction(panics))).is_err());
    assert!(
        catch_unwind(AssertUnwindSafe(|| block_on(
            store.transaction_async(panics)
        )))
        .is_err()
    );

    assert_eq!(store.head().unwrap().epoch(), 0);
    store.insert("k", "w").unwrap();
}

#[test]
fn a_transaction_sees_the_writes_queued_before_it_and_shares_their_renewal() {
    let store = simulated();
    store.load([("gone", "x"), ("kept", "y")]).unwrap();
    let read = || {
        store.transaction_async(|tx| {
            Ok::<_, Error>([tx.get("new")?, tx.get("gone")?, tx.get("kept")?].map(|v| v.is_some()))
        })
    };
    let (first, swap, second, third) = in_one_round(&store, || {
        let first = read();
        drop((store.insert_async("new", "1"), store.remove_async("gone")));
        let swap = store.compare_and_swap_async("new", Some(b"1"), Some(b"2"));
        let second = read();
        drop(store.transaction_async(|tx| {
            tx.clear();
            tx.insert("gone", "back");
            Ok::<_, Error>(())
        }));
        (first, swap, second, read())
    });
    assert_eq!(block_on(first).unwrap(), [false, true, true]);
    assert_eq!(block_on(swap).unwrap(), Ok(()));
    assert_eq!(block_on(second).unwrap(), [true, false, true]);
    assert_eq!(block_on(third).unwrap(), [false, true, false]);
    assert_eq!((store.stats().renewals, store.len().unwrap()), (2, 1));
    assert_eq!(text(&store, "gone").unwrap(), "back");
}

#[test]
fn waiting_for_a_write_inside_a_transaction_is_an_error_and_no_deadlock() {
    in_time(|| {
        let store = simulated();
        let inner = store.clone();
        let body = move |_: &mut kvsev::Transaction| {
            let waits = [
                inner.insert("k", "v"),
                inner.flush(),
                inner.transaction(|_| Ok(())),
                inner.clone().close().map(drop),
            ];
            let refused =
                |outcome| matches!(outcome, Err(Error::BadInput(BadInput::WouldDeadlock)));
            Ok::<_, Error>(waits.into_iter().all(refused))
        };
        assert!(store.transaction(body.clone()).unwrap());
        assert!(block_on(store.transaction_async(body)).unwrap());
    });
}

#[test]
fn a_transaction_may_hold_the_last_handle() {
    let store = simulated();
    let (last, (go, wait)) = (store.clone(), std::sync::mpsc::channel());
    let done = store.transaction_async(move |tx| {
        wait.recv().unwrap();
        drop(last);
        tx.insert("k", "v");
        Ok::<_, Error>(7)
    });
    drop(store);
    go.send(()).unwrap();
    assert_eq!(block_on(done).unwrap(), 7);
}

#[test]
fn a_call_on_the_same_store_is_refused_and_fails_the_transaction_even_if_it_is_swallowed() {
    type Call = fn(&Store) -> Result<(), Error>;
    let calls: [Call; 12] = [
        |store| store.get("k").map(drop),
        |store| store.len().map(drop),
        |store| store.scan_prefix("k").next().unwrap().map(drop),
        |store| store.view().map(drop),
        |store| store.prove("k").map(drop),
        |store| store.receipt("k", [0; 32]).map(drop),
        |store| block_on(store.get_async("k")).map(drop),
        |store| block_on(store.insert_async("k", "escaped")),
        |store| block_on(store.flush_async()),
        |store| block_on(AsyncStore::from(store.clone()).last()).map(drop),
        |store| block_on(AsyncStore::from(store.clone()).scrub()).map(drop),
        |store| simulated().transaction(|_| store.get("k").map(drop)),
    ];
    let is_refused = |outcome| matches!(outcome, Err(Error::BadInput(BadInput::InsideTransaction)));
    let (store, other) = (simulated(), simulated());
    store.insert("k", "old").unwrap();
    for call in calls {
        let (inner, other) = (store.clone(), other.clone());
        let body = move |tx: &mut kvsev::Transaction| {
            assert!(is_refused(call(&inner)));
            other.get("k")?;
            tx.insert("k", "decided on a refusal");
            Ok(())
        };
        assert!(is_refused(store.transaction(body.clone())));
        assert!(is_refused(block_on(store.transaction_async(body))));
        assert_eq!(text(&store, "k").unwrap(), "old");
    }
}
