//! Whoever follows a holder with leases waits them out, whatever became of those in between.

use std::sync::Arc;

use kvsev::{Cause, Error, OpenError, StartError};

use super::support::{Counter, Elsewhere, LOCAL, REMOTE, Site, dies_waiting, in_memory, with_old};
use crate::support::{simulated_host, text};

#[test]
fn an_opener_that_dies_in_its_wait_spares_the_next_no_wait() {
    let (mut site, counter) = (Site::new(), Counter::stepping(LOCAL));
    let first = with_old(counter.on(site.at_daemon("a")));
    counter.lease(&first);
    let head = first.head().unwrap();
    site.copy("a", "b");
    site.restart_daemon();
    let next = site.at_daemon("b").expect_head(head).without_leases();
    dies_waiting(next.clone());
    counter.step(LOCAL / 16);
    let next = counter.on(next).build().unwrap();
    next.insert("key", "new").unwrap();
    assert!(first.get("key").is_err());
}

/// Two openings of one head have the same next head, and the files of one know nothing of the other.
#[test]
fn a_takeover_waits_for_leases_that_its_own_files_do_not_record() {
    let (mut site, counter) = (Site::new(), Counter::stepping(LOCAL));
    let unleased = |site: &Site| site.at_daemon("b").without_leases();
    let head = with_old(unleased(&site)).close().unwrap();
    site.copy("b", "a");
    site.restart_daemon();
    let twin = unleased(&site).expect_head(head).build().unwrap();
    let twin = twin.close().unwrap();
    site.restart_daemon();
    let first = counter.on(site.at_daemon("a").expect_head(head));
    let first = first.build().unwrap();
    counter.lease(&first);
    assert_eq!(first.head().unwrap(), twin);

    counter.step(LOCAL / 16);
    let next = counter.on(unleased(&site).expect_head(twin));
    next.build().unwrap().insert("key", "new").unwrap();
    assert!(first.get("key").is_err());
}

#[test]
fn each_takeover_at_a_daemon_outwaits_the_holder_even_after_a_dead_opener() {
    for (dead_has_leases, next_has_leases) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let (site, counter) = (Site::new(), Counter::stepping(LOCAL));
        let a = with_old(counter.on(site.at_daemon("a")));
        counter.lease(&a);
        site.copy("a", "b");
        let opener = |has_leases| match has_leases {
            true => site.at_daemon("b"),
            false => site.at_daemon("b").without_leases(),
        };
        dies_waiting(opener(dead_has_leases));
        counter.step(LOCAL / 16);
        let c = counter.on(opener(next_has_leases)).build().unwrap();
        counter.step(0);
        assert!(a.get("key").is_err());
        assert_eq!(text(&c, "key").unwrap(), "old");
    }
}

#[test]
fn a_fourth_holder_at_a_witness_outwaits_the_first_after_two_dead_openers() {
    let (site, counter) = (Site::new(), Counter::stepping(REMOTE));
    let a = with_old(counter.on(site.witnessed("a").danger_trust_clock()));
    counter.lease(&a);
    site.copy("a", "b");
    let next = || site.witnessed("b").danger_trust_clock().without_leases();
    dies_waiting(next());
    dies_waiting(next());
    let error = site.witnessed("b").build().unwrap_err();
    assert!(
        matches!(error, Error::Open(OpenError::NoTrustedClock)),
        "{error}"
    );
    let fast = Counter::stepping(REMOTE / 8);
    let d = fast.on(next()).build().unwrap();
    counter.pass(fast.ticks() / 8);
    d.insert("key", "new").unwrap();
    assert!(a.get("key").is_err());
}

#[test]
fn a_store_leaves_its_leases_behind_by_one_write_without_them() {
    let site = Site::new();
    let trusted = || Counter::stepping(REMOTE).on(site.witnessed("a").danger_trust_clock());
    with_old(trusted()).close().unwrap();
    let error = site.witnessed("a").build().unwrap_err();
    assert!(matches!(error, Error::Open(OpenError::NoTrustedClock)));
    let store = trusted().without_leases().build().unwrap();
    store.insert("key", "new").unwrap();
    store.close().unwrap();
    site.witnessed("a").build().unwrap();
}

#[test]
fn a_recovery_outwaits_a_lease_that_is_replayed_after_it() {
    for is_garbled in [false, true] {
        let (store, counter) = in_memory();
        counter.lease(&store);
        let head = store.head().unwrap();
        let recorded = store.danger_tamper(|_, believed| believed.clone());
        if is_garbled {
            store.danger_tamper(|_, believed| believed.danger_tenure()[0] = 0);
        }
        counter.step(LOCAL / 4);
        store.recover(&head).unwrap();
        counter.step(0);
        assert_eq!(text(&store, "key").unwrap(), "old");
        store.danger_tamper(|_, believed| *believed = recorded);
        assert!(store.get("key").is_err());
    }
}

#[test]
fn no_line_with_leases_starts_under_a_daemon_on_another_kernel() {
    let (mut site, counter) = (Site::new(), Counter::stepping(LOCAL));
    let store = with_old(counter.on(site.at_daemon("a")));
    let head = store.head().unwrap();
    site.host = Arc::new(Elsewhere(simulated_host()));
    site.restart_daemon();
    assert!(store.get("key").is_err());
    let error = store.recover(&head).unwrap_err();
    let is_for_the_clock = matches!(error, Error::Start(StartError::Failed(Cause::ClockChanged)));
    assert!(is_for_the_clock, "{error}");
}
