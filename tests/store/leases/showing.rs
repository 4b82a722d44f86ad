//! Nothing shows a write while a lease on the version before it can run.

use futures_lite::future::{block_on, poll_once};
use kvsev::{Cause, Error, Outcome};

use super::support::{Counter, LOCAL, REMOTE, Site, settle, with_old};
use crate::support::text;

#[test]
fn nothing_of_a_running_store_shows_a_write_during_its_wait() {
    let (site, counter) = (Site::new(), Counter::stepping(LOCAL));
    let store = with_old(counter.on(site.at_daemon("a")));
    let mut watch = store.watch("").unwrap();
    counter.lease(&store);
    let before = store.head().unwrap();
    let mut write = store.insert_async("key", "new");
    let mut mismatch = store.compare_and_swap_async("key", Some(b"old"), Some(b"other"));
    let mut looked = store.transaction_async(|tx| tx.get("key"));
    let mut idle = store.insert_async("key", "new");
    settle();
    let mut receipt = store.receipt_async("key", [7; 32]);
    let mut signed = store.signed_head_async([7; 32], 0);
    for _ in 0..2 {
        assert!(block_on(poll_once(&mut write)).is_none());
        assert!(block_on(poll_once(&mut mismatch)).is_none());
        assert!(block_on(poll_once(&mut looked)).is_none());
        assert!(block_on(poll_once(&mut idle)).is_none());
        assert!(block_on(poll_once(&mut receipt)).is_none());
        assert!(block_on(poll_once(&mut signed)).is_none());
        settle();
    }
    assert_eq!(store.prove("key").unwrap().0, before);
    assert_eq!(store.danger_unconfirmed_head(), before);
    assert_eq!(store.view().unwrap().epoch(), before.epoch());
    assert_eq!(watch.next_timeout(Default::default()).unwrap(), None);

    // The wait gives up.
    let Err(Error::Indeterminate(open)) = block_on(write) else {
        panic!("the lease has not run out");
    };
    assert!(open.to_string().contains(&Cause::ClockStopped.to_string()));
    // A lease may give the old version, but nothing that outlasts it is made from that.
    assert_eq!(text(&store, "key").unwrap(), "old");
    assert!(store.backup(site.path("backup")).is_err());
    assert!(block_on(mismatch).is_err() && block_on(looked).is_err() && block_on(idle).is_err());
    counter.step(LOCAL);
    assert_eq!(store.resolve(&open).unwrap(), Outcome::Applied);
    assert_eq!(watch.next().unwrap().unwrap().epoch, before.epoch() + 1);
    assert_eq!(text(&store, "key").unwrap(), "new");
}

#[test]
fn nor_does_an_inspection_of_its_files() {
    for is_witnessed in [true, false] {
        let (site, counter) = (Site::new(), Counter::stepping(REMOTE));
        let builder = |name| match is_witnessed {
            true => site.witnessed(name).danger_trust_clock(),
            false => site.at_daemon(name),
        };
        let store = with_old(counter.on(builder("a")));
        counter.lease(&store);
        let (before, deadline) = (store.head().unwrap(), counter.ticks() + LOCAL);
        assert!(matches!(
            store.insert("key", "new"),
            Err(Error::Indeterminate(_))
        ));
        site.copy("a", "b");
        let own = Counter::stepping(LOCAL);
        own.pass(counter.ticks());
        let seen = own.on(builder("b")).inspect().unwrap();
        assert_eq!(seen.head().epoch(), before.epoch() + 1);
        assert!(own.ticks() >= deadline + [7 * LOCAL, 7 * REMOTE][usize::from(is_witnessed)]);
        counter.step(REMOTE);
    }
}

#[test]
fn a_store_that_is_closed_in_a_wait_names_no_head_and_opens_again() {
    let (site, counter) = (Site::new(), Counter::stepping(LOCAL));
    let store = with_old(counter.on(site.at_daemon("a")));
    counter.lease(&store);
    let (before, deadline) = (store.head().unwrap(), counter.ticks() + LOCAL);
    assert!(matches!(
        store.insert("key", "new"),
        Err(Error::Indeterminate(_))
    ));
    assert!(store.close().is_err());
    counter.step(LOCAL / 64);
    let again = counter.on(site.at_daemon("a").expect_head(before));
    let again = again.build().unwrap();
    assert!(counter.ticks() >= deadline);
    assert_eq!(text(&again, "key").unwrap(), "new");
}
