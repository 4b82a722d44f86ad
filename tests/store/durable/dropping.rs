//! Dropping the last handle while the store's end is held up.

use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use futures_lite::future::{block_on, poll_once};
use kvsev::{Acknowledge, AsyncStore, Authority, Error, OwnerKey, Store};

use super::Site;
use crate::support::{in_time, text};

/// Holds up the committer, as a stalled host would, until the result is dropped.
fn stall(store: &Store) -> mpsc::Sender<()> {
    let (release, released) = mpsc::channel();
    drop(store.transaction_async(move |_| Ok::<_, Error>(released.recv())));
    release
}

#[test]
fn a_drop_returns_while_the_store_is_stalled_and_the_next_opening_has_every_write() {
    in_time(|| {
        for is_async in [false, true] {
            let site = Site::new();
            let builder = site.under(Authority::AuthVm, None);
            let store = builder
                .clone()
                .acknowledge(Acknowledge::Queued)
                .create()
                .unwrap();
            let stalled = stall(&store);
            store.insert("acknowledged", "early").unwrap();
            match is_async {
                true => drop(AsyncStore::from(store)),
                false => drop(store),
            }

            let mut opening = Box::pin(builder.build_async());
            for _ in 0..2 {
                assert!(block_on(poll_once(&mut opening)).is_none());
                thread::sleep(Duration::from_millis(100));
            }
            drop(stalled);
            let store = block_on(opening).unwrap();
            assert_eq!(text(store.blocking(), "acknowledged").unwrap(), "early");

            let (stalled, mut closing) = (stall(store.blocking()), Box::pin(store.close()));
            assert!(block_on(poll_once(&mut closing)).is_none());
            drop(stalled);
            block_on(closing).unwrap();
        }
    });
}

#[test]
fn a_process_that_exits_right_after_a_drop_loses_no_queued_write() {
    const PLACE: &str = "KVSEV_TEST_EXITING_STORE";
    const CLOSES: &str = "KVSEV_TEST_CLOSES";
    let builder = |place: &std::ffi::OsStr| {
        let key = OwnerKey::from_bytes(&[7; 32]);
        Store::builder().simulated().directory(place).owner_key(key)
    };
    if let Some(place) = env::var_os(PLACE) {
        let store = builder(&place)
            .acknowledge(Acknowledge::Queued)
            .create()
            .unwrap();
        let stalled = stall(&store);
        thread::spawn(|| (thread::sleep(Duration::from_millis(500)), drop(stalled)));
        store.insert("acknowledged", "early").unwrap();
        // The thread that drops it lives on.
        let (dropped, is_dropped) = mpsc::channel();
        thread::spawn(move || {
            let mut closing = Box::pin(AsyncStore::from(store).close());
            // The other way is a `close` that is given up.
            if env::var_os(CLOSES).is_some() {
                assert!(block_on(poll_once(&mut closing)).is_none());
            }
            drop(closing);
            dropped.send(()).unwrap();
            thread::park();
        });
        is_dropped.recv().unwrap();
        std::process::exit(0);
    }
    for way in [None, Some((CLOSES, "yes"))] {
        let (place, this_test) = (tempfile::tempdir().unwrap(), thread::current());
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", this_test.name().unwrap()]);
        let output = child.env(PLACE, place.path()).envs(way).output();
        assert!(output.unwrap().status.success());
        let store = builder(place.path().as_ref())
            .danger_skip_rollback_check()
            .build()
            .unwrap();
        assert_eq!(text(&store, "acknowledged").unwrap(), "early");
    }
}
