//! What vouches for the files, and what it refuses.

use std::time::SystemTime;

use kvsev::Authority::{AuthVm, NamedHead, Witness};
use kvsev::{BadInput, Error, OpenError, Opened, OwnerKey, Policy, Store};
use kvsev_receipt::Checker;

use super::{ANCHORS, Contents, Site, open_or_create};
use crate::faulty_host::Fault;
use crate::support::text;
use crate::witness::Link;

#[test]
fn yesterdays_directory_and_an_emptied_one_are_refused_under_each_anchor() {
    for by in ANCHORS {
        let site = Site::new();
        let old = site.visit(by, None, "old");
        let yesterday = site.contents();
        let new = site.visit(by, Some(old), "new");
        let today = site.contents();

        for (contents, found) in [(yesterday, Some(old.epoch())), (Contents::new(), None)] {
            site.put_back(&contents);
            let (builder, expected) = (site.under(by, Some(new)), new.epoch());
            let rollback = OpenError::RolledBack {
                by,
                expected,
                found,
            };
            assert_eq!(site.open_error(builder.clone()), rollback);
            let unchecked = builder.danger_skip_rollback_check();
            assert_eq!(site.open_error(unchecked), rollback);
        }
        std::fs::remove_dir(site.data()).unwrap();
        let error = site.under(by, Some(new)).build().unwrap_err();
        assert!(error.to_string().starts_with("rollback: "), "{error}");

        // The refusals have cost nothing.
        std::fs::create_dir_all(site.data()).unwrap();
        site.put_back(&today);
        let store = site.under(by, Some(new)).build().unwrap();
        assert_eq!(store.opened(), Some(Opened::VouchedBy(by)));
        assert_eq!(text(&store, "key").unwrap(), "new");
    }
}

#[test]
fn a_copy_that_went_another_way_is_refused_under_each_anchor() {
    for by in ANCHORS {
        let site = Site::new();
        let old = site.visit(by, None, "old");
        let common = site.contents();
        let copy = site.under(NamedHead, Some(old));
        let store = copy.danger_change_anchor().build().unwrap();
        store.insert("key", "forked").unwrap();
        drop(store);
        let fork = site.contents();

        site.put_back(&common);
        let mut new = site.visit(by, Some(old), "new");
        if by == AuthVm {
            new = site.visit(by, None, "as far as the fork");
        }
        site.put_back(&fork);
        let epoch = new.epoch();
        let error = site.open_error(site.under(by, Some(new)));
        assert_eq!(error, OpenError::Forked { by, epoch });
    }
}

#[test]
fn with_no_anchor_opening_takes_the_opt_in() {
    let site = Site::new();
    let error = site.builder().build().unwrap_err();
    assert!(matches!(error, Error::Open(OpenError::NoStore(_))));
    assert!(!site.data().exists());
    let created = site.builder().create().unwrap();
    assert_eq!(created.opened(), Some(Opened::Created));
    drop(created);
    let error = site.open_error(site.builder());
    assert!(matches!(error, OpenError::NoAnchor { found: 0, .. }));

    for value in ["first", "second"] {
        let store = site.builder().danger_skip_rollback_check().build().unwrap();
        assert_eq!(store.opened(), Some(Opened::RollbackUnchecked));
        assert_eq!(store.len().unwrap(), u64::from(value == "second"));
        store.insert("key", value).unwrap();
    }
}

#[test]
fn an_old_head_loses_no_write_and_a_reopening_does_not_outdate_it() {
    let site = Site::new();
    let old = site.visit(NamedHead, None, "old");
    for line in 1..=2 {
        let store = site.under(NamedHead, Some(old)).build().unwrap();
        assert_eq!(store.head().unwrap().line(), line);
    }
    let new = site.visit(NamedHead, Some(old), "new");
    let stale = OpenError::StaleAnchor {
        by: NamedHead,
        expected: old.epoch(),
        found: new.epoch(),
    };
    assert_eq!(site.open_error(site.under(NamedHead, Some(old))), stale);
}

#[test]
fn the_store_the_daemon_or_both_restart() {
    let mut site = Site::new();
    let first = site.visit(AuthVm, None, "first");

    // The store alone: the line goes on, and an old head does no harm beside a live Auth VM.
    let second = site.visit(AuthVm, None, "second");
    let store = site.under(AuthVm, None).expect_head(first).build().unwrap();
    assert_eq!((store.head().unwrap(), second.line()), (second, 0));

    // The daemon alone.
    site.restart_daemon();
    assert!(matches!(store.get("key"), Err(Error::AuthVmLost(_))));
    store.recover(&second).unwrap();
    store.insert("key", "third").unwrap();
    drop(store);
    let store = site.under(AuthVm, None).build().unwrap();
    assert_eq!(text(&store, "key").unwrap(), "third");
    let third = store.close().unwrap();

    // Both.
    site.restart_daemon();
    let error = site.open_error(site.under(AuthVm, None));
    assert!(matches!(error, OpenError::NoAnchor { .. }));
    let store = site.under(AuthVm, None).expect_head(third).build().unwrap();
    assert_eq!(text(&store, "key").unwrap(), "third");
    assert_eq!(store.head().unwrap().line(), 2);
}

#[test]
fn with_a_witness_they_restart_unattended() {
    let mut site = Site::new();
    for round in 0..12 {
        let builder = site.under(Witness, None).connect(site.address());
        let store = open_or_create(builder).unwrap();
        assert_eq!(store.len().unwrap(), round);
        if round % 4 == 1 {
            site.restart_daemon();
            while store.insert(round.to_string(), "").is_err() {}
        }
        store.insert(round.to_string(), "").unwrap();
        drop(store);
        if round % 4 == 2 {
            site.restart_daemon();
        }
    }
}

#[test]
fn a_crash_at_each_message_of_a_handover_recovers_by_itself() {
    for by in [AuthVm, Witness] {
        let site = Site::new();
        let builder = site.under(by, None).connect(site.address());
        let (mut outcomes, mut expected) = (Vec::new(), None);
        for message in 0..6 {
            let store = open_or_create(builder.clone()).unwrap();
            let value = message.to_string();
            site.host.from(message, Fault::LoseRequest);
            let written = store.insert("key", &value);
            drop(store);
            site.host.heal();

            let store = builder.clone().build().unwrap();
            assert_eq!(store.opened(), Some(Opened::VouchedBy(by)));
            let found = text(&store, "key");
            let is_applied = found.as_ref() == Some(&value);
            assert!(is_applied || found == expected);
            expected = found;
            outcomes.push(match (written, is_applied) {
                (Ok(()), true) => "acknowledged",
                (Err(Error::Indeterminate(_)), true) => "finished",
                (Err(_), false) => "dropped",
                other => panic!("{other:?}"),
            });
        }
        // Take, confirm, hand over, retire, install. The witness commits before the third.
        let third = if by == Witness { "finished" } else { "dropped" };
        let rest = ["finished", "finished", "acknowledged"];
        assert_eq!(outcomes, [["dropped", "dropped", third], rest].concat());
    }
}

#[test]
fn the_log_follows_however_an_indeterminate_write_ends() {
    let (site, mut known) = (Site::new(), None);
    let endings = [
        "resolved",
        "recovered after",
        "recovered before",
        "changed its mind",
    ];
    for (message, ending) in [2, 4].into_iter().flat_map(|n| endings.map(|e| (n, e))) {
        let store = open_or_create(site.under(NamedHead, known)).unwrap();
        store.insert("key", "old").unwrap();
        store.remove("key").unwrap();
        let fault = match ending {
            "resolved" => Fault::LoseReply,
            _ => Fault::Kill,
        };
        site.host.from(message, fault);
        let Err(Error::Indeterminate(write)) = store.insert("key", ending) else {
            panic!("message {message} is not part of the handover");
        };
        if ending == "changed its mind" {
            // This fails once the new line is in the log.
            store.recover(&write.head_after()).unwrap_err();
        }
        site.host.heal();
        match ending {
            "resolved" => _ = store.resolve(&write).unwrap(),
            "recovered after" => store.recover(&write.head_after()).unwrap(),
            _ => store.recover(&write.head_before()).unwrap(),
        }
        let expected = endings[..2].contains(&ending).then(|| ending.to_string());
        store.repair().unwrap();
        assert_eq!(text(&store, "key"), expected);
        store.insert("later", ending).unwrap();

        let head = store.close().unwrap();
        let store = site.under(NamedHead, Some(head)).build().unwrap();
        assert_eq!(text(&store, "key"), expected);
        known = Some(head);
    }
}

#[test]
fn a_crash_at_each_message_of_an_opening_recovers_by_itself() {
    for by in [AuthVm, NamedHead, Witness] {
        let mut site = Site::new();
        let mut known = site.visit(by, None, "value");
        for (message, fault) in
            (0..10).flat_map(|n| [(n, Fault::LoseRequest), (n, Fault::LoseReply)])
        {
            if by == NamedHead {
                site.restart_daemon();
            }
            let builder = site.under(by, Some(known)).connect(site.address());
            site.host.from(message, fault);
            drop(builder.clone().build());
            site.host.heal();
            let store = builder.build().unwrap();
            assert_eq!(text(&store, "key").unwrap(), "value");
            known = store.close().unwrap();
        }
    }
}

/// A strict store would find a failed link before it logs anything.
fn unchecked_before_its_swaps(site: &Site) -> kvsev::Store {
    let hour = std::time::Duration::from_secs(3600);
    (site.under(Witness, None).witness_interval(hour).create()).unwrap()
}

#[test]
fn the_witness_alone_decides_a_write_that_it_did_not_answer() {
    for (link, expected) in [(Link::LosesRequests, "old"), (Link::LosesReplies, "new")] {
        let site = Site::new();
        let store = unchecked_before_its_swaps(&site);
        store.insert("key", "old").unwrap();
        *site.witness.link.lock() = link;
        let error = store.insert("key", "new").unwrap_err();
        assert!(matches!(error, Error::Indeterminate(_)));
        drop(store);
        let error = site.refusal(site.under(Witness, None));
        assert!(matches!(error, Error::Unavailable(_)));

        *site.witness.link.lock() = Link::Sound;
        let store = site.under(Witness, None).build().unwrap();
        assert_eq!(text(&store, "key").unwrap(), expected);
    }
}

#[test]
fn a_dead_process_whose_swap_arrives_during_the_next_opening_raises_no_alarm() {
    let site = Site::new();
    let store = unchecked_before_its_swaps(&site);
    let before = *site.witness.record.lock();
    *site.witness.link.lock() = Link::LosesReplies;
    store.insert("key", "late").unwrap_err();
    drop(store);
    *site.witness.delayed.lock() = std::mem::replace(&mut site.witness.record.lock(), before);
    *site.witness.link.lock() = Link::Sound;

    let store = site.under(Witness, None).build().unwrap();
    assert_eq!(text(&store, "key").unwrap(), "late");
    assert_eq!(store.head().unwrap(), site.witness.head());
}

#[test]
fn a_store_leaves_its_witness_only_by_the_opt_in() {
    for (by, has_snapshot) in [(NamedHead, false), (NamedHead, true), (AuthVm, false)] {
        let site = Site::new();
        let witnessed = |known| site.witnessed(site.under(by, known));
        let head = site.visit(by, None, "before");
        let store = witnessed(Some(head)).build().unwrap();
        if has_snapshot {
            store.snapshot().unwrap();
        }
        let head = store.close().unwrap();
        let alone = site.under(by, Some(head));
        assert_eq!(site.open_error(alone.clone()), OpenError::NoWitness);

        let store = alone.danger_change_anchor().build().unwrap();
        assert_eq!(store.opened(), Some(Opened::VouchedBy(by)));
        let head = site.visit(by, Some(store.close().unwrap()), "after");
        let error = site.open_error(site.under(Witness, None));
        assert!(matches!(error, OpenError::StaleAnchor { by: Witness, .. }));

        let store = witnessed(Some(head)).build().unwrap();
        assert_eq!(store.head().unwrap(), site.witness.head());
    }
}

#[test]
fn a_witnessed_line_counts_even_if_it_has_lost_its_mark() {
    let site = Site::new();
    let head = site.visit(NamedHead, None, "before");
    let alone = site.under(NamedHead, Some(head));
    drop(alone.clone().witness(site.witness.clone()).build().unwrap());
    let mut contents = site.contents();
    let log = contents.values_mut().next().unwrap();
    log.truncate(log.len() - 16);
    site.put_back(&contents);
    assert_eq!(site.open_error(alone), OpenError::NoWitness);
}

#[test]
fn opening_a_copy_stops_the_store_that_shares_its_witness() {
    let site = Site::new();
    let store = site.under(Witness, None).create().unwrap();
    let (backup, moved) = (site.path("backup"), site.path("moved"));
    store.backup(&backup).unwrap();
    let builder = site.under(Witness, None).directory(moved);
    builder.restore(&backup).unwrap();
    let copy = builder.build().unwrap();
    assert!(store.insert("key", "left behind").is_err());
    copy.insert("key", "moved").unwrap();
}

#[test]
fn an_auth_vm_that_the_owner_no_longer_trusts_vouches_for_nothing() {
    let site = Site::new();
    let head = site.visit(AuthVm, None, "value");
    let stricter = site.under(AuthVm, None).attest_successors();
    let error = site.open_error(stricter.clone());
    assert!(error.to_string().contains("no longer counts"), "{error}");
    let store = stricter.expect_head(head).build().unwrap();
    assert_eq!(store.head().unwrap().line(), 1);
}

#[test]
fn a_vm_that_only_claims_the_head_vouches_for_nothing() {
    let site = Site::new();
    site.visit(AuthVm, None, "value");
    site.host.heal();
    drop(site.under(AuthVm, None).build().unwrap());
    // One of an opening's messages is the confirmation, after the claim.
    let refused = (0..site.host.heal()).filter(|&message| {
        site.host.from(message, Fault::Garble);
        let opened = site.under(AuthVm, None).build().map(drop);
        site.host.heal();
        matches!(
            opened,
            Err(Error::Open(OpenError::NoAnchor {
                auth_vm_refused: Some(_),
                ..
            }))
        )
    });
    assert!(refused.count() > 0);
    site.visit(AuthVm, None, "later");
}

#[test]
fn a_moved_store_keeps_its_id_and_its_heads_and_old_receipts_verify() {
    let (site, nonce) = (Site::new(), [7; 32]);
    let store = site.builder().create().unwrap();
    store.insert("key", "old").unwrap();
    let (remembered, old_pin) = (store.head().unwrap(), store.software_sp_pin().unwrap());
    let old_receipt = store.receipt("key", nonce).unwrap();
    store.insert("before", "the snapshot").unwrap();
    store.snapshot().unwrap();
    store.insert("key", "new").unwrap();
    let last = store.close().unwrap();

    let elsewhere = Store::builder().simulated().owner_key(site.key.clone());
    let store = (elsewhere.directory(site.data()).expect_head(last).build()).unwrap();
    let head = store.head().unwrap();
    assert_eq!(*head.as_ref(), last.as_ref().reopened().unwrap());
    let check = |receipt, pin| {
        let policy = Policy::standard().danger().trust_test_root_sha256(pin);
        let checker = Checker::new(site.key.store_id()).policy(policy);
        checker.check(receipt, b"key", &nonce, SystemTime::now())
    };
    let old = check(&old_receipt, old_pin).unwrap();
    assert_eq!(old.value(), Some(&b"old"[..]));
    let receipt = store
        .receipt_since("key", nonce, remembered.epoch())
        .unwrap();
    let new = check(&receipt, store.software_sp_pin().unwrap()).unwrap();
    new.signed_head().check_continues(&remembered).unwrap();
}

#[test]
fn settings_that_do_not_fit_are_named() {
    let site = Site::new();
    let keyless = Store::builder().simulated().directory(site.data());
    let error = keyless.build().unwrap_err();
    assert!(error.to_string().contains("`kvsev keygen FILE`"), "{error}");

    let store = site.builder().create().unwrap();
    assert_eq!(
        site.open_error(site.builder()),
        OpenError::Locked(site.data())
    );
    let (clone, head) = (store.clone(), store.close().unwrap());
    site.visit(NamedHead, Some(head), "although a clone is left");
    assert!(matches!(clone.snapshot(), Err(Error::Closed)));

    let error = Store::builder().expect_head(head).build().unwrap_err();
    assert!(matches!(error, Error::BadInput(BadInput::NoDirectory)));
    let other = Store::builder().simulated().witness(site.witness.clone());
    let other = other.owner_key(OwnerKey::generate().unwrap()).build();
    let foreign = other.unwrap().head().unwrap();
    for by in [NamedHead, Witness] {
        let error = site.open_error(site.under(by, Some(foreign)));
        assert_eq!(error, OpenError::OtherStore(by));
    }
}
