//! What the client remembers from one run to the next.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use kvsev::OwnerKey;
use kvsev_client::{Alarm, Builder, Error, Head, Refusal};
use kvsev_wire::attested::Request;

use crate::liar::{Liar, Plan};
use crate::support::{Site, alarm, run};

/// One run of a client that sets `value` so many times.
fn visit(builder: Builder, address: &str, value: &str, times: usize) -> Result<Head, Error> {
    run(async {
        let client = builder.connect(address).await?;
        for _ in 0..times {
            client.set("k", value).await?;
        }
        client.verified().await
    })
}

#[track_caller]
fn discontinuity(outcome: Result<Head, Error>) -> (Refusal, PathBuf) {
    match alarm(outcome) {
        Alarm::Discontinuity { reason, file } => (reason, file),
        other => panic!("{other}"),
    }
}

fn head_file(site: &Site) -> PathBuf {
    let id = hex::encode(site.store.head().unwrap().store_id());
    site.folder.path().join(format!("state/{id}.head"))
}

fn remember(file: &Path, head: Head) {
    fs::write(file, format!("{head}\n")).unwrap();
}

#[test]
fn a_restart_under_the_same_key_is_a_rollback_and_then_a_fork() {
    let owner = OwnerKey::generate().unwrap();
    let first = Site::with(owner.clone(), |_| {});
    visit(first.builder(), &first.address, "first", 3).unwrap();

    let second = Site::with(owner, |_| {});
    let returning = || {
        let builder = second
            .builder()
            .state_folder(first.folder.path().join("state"));
        visit(builder, &second.address, "", 0)
    };
    let (reason, _) = discontinuity(returning());
    assert!(matches!(reason, Refusal::Rollback { .. }));
    visit(second.builder(), &second.address, "second", 5).unwrap();
    let (reason, file) = discontinuity(returning());
    assert!(matches!(reason, Refusal::Fork { .. }));
    assert_eq!(second.alarms.lock().unwrap().len(), 2);

    fs::remove_file(file).unwrap();
    returning().unwrap();
}

#[test]
fn a_rollback_is_an_alarm_even_beside_an_unproved_miss() {
    let site = Site::with(OwnerKey::generate().unwrap(), |config| {
        config.allow_dump = false;
    });
    run(async {
        let client = site.connect().await;
        assert_eq!(client.get("k").await.unwrap(), None);
        // As if another client had seen the store go further.
        let later = site
            .store
            .head()
            .unwrap()
            .as_ref()
            .renewed([0; 32])
            .unwrap();
        remember(&head_file(&site), Head::from(later));
        let found = alarm(client.get("k").await);
        assert!(matches!(found, Alarm::Discontinuity { .. }), "{found}");
    });
}

#[test]
fn a_new_store_id_does_not_reset_the_memory() {
    let (first, second) = (Site::new(), Site::new());
    let server = Liar::before(&first);
    visit(first.builder(), &server.address, "v", 1).unwrap();

    *server.plan.lock().unwrap() = Plan::honest(&second);
    let builder = || {
        second
            .builder()
            .state_folder(first.folder.path().join("state"))
    };
    let id = server.plan.lock().unwrap().store_id;
    for builder in [builder(), builder(), builder().store_id([0; 32])] {
        let found = alarm(visit(builder, &server.address, "v", 0));
        assert!(matches!(found, Alarm::OtherStore { found, .. } if found == id));
    }
    visit(builder().store_id(id), &server.address, "v", 0).unwrap();
    visit(builder(), &server.address, "v", 0).unwrap();
}

#[test]
fn heads_that_are_withheld_are_an_alarm_even_where_a_gap_is_accepted() {
    let site = Site::new();
    let liar = Liar::before(&site);
    visit(site.builder(), &liar.address, "v", 1).unwrap();
    site.store.insert("later", "").unwrap();
    liar.follow(|request, honest| match request {
        Request::SignedHead { nonce, .. } => Some(honest(Request::SignedHead {
            nonce,
            since: u64::MAX,
        })),
        _ => None,
    });
    for builder in [site.builder(), site.builder().danger_accept_gap()] {
        let (reason, _) = discontinuity(visit(builder, &liar.address, "v", 0));
        assert!(matches!(reason, Refusal::TooFarAhead { .. }));
    }
}

#[test]
#[ignore = "needs half a minute of renewals"]
fn a_store_that_has_outrun_its_window_needs_the_gap_to_be_accepted() {
    let site = Site::new();
    visit(site.builder(), &site.address, "v", 1).unwrap();
    let renew =
        |times| (0..times).for_each(|n: usize| site.store.insert("n", n.to_le_bytes()).unwrap());
    // A long history that is still within the window needs nothing.
    renew(5000);
    visit(site.builder(), &site.address, "v", 0).unwrap();
    renew(kvsev_receipt::MAX_EARLIER_HEADS + 1);
    let (reason, _) = discontinuity(visit(site.builder(), &site.address, "v", 0));
    assert!(matches!(reason, Refusal::TooFarAhead { .. }));
    visit(site.builder().danger_accept_gap(), &site.address, "v", 1).unwrap();
    visit(site.builder(), &site.address, "v", 1).unwrap();
}

#[test]
fn a_head_that_another_client_remembers_meanwhile_is_kept_and_compared() {
    for forks in [false, true] {
        let site = Site::new();
        let liar = Liar::before(&site);
        visit(site.builder(), &liar.address, "v", 1).unwrap();
        site.store.insert("a", "").unwrap();

        let (store, file, once) = (site.store.clone(), head_file(&site), Once::new());
        liar.follow(move |request, honest| {
            let signed = honest(request);
            once.call_once(|| {
                store.insert("b", "").unwrap();
                let mut later = *store.head().unwrap().as_ref();
                later.root[0] ^= u8::from(forks);
                remember(&file, later.into());
            });
            Some(signed)
        });
        let connected = run(site.builder().connect(&liar.address));
        assert_eq!(matches!(connected, Err(Error::Alarm(_))), forks);
        let kept: Head = fs::read_to_string(head_file(&site))
            .unwrap()
            .parse()
            .unwrap();
        assert_eq!(kept.epoch(), site.store.head().unwrap().epoch());
    }
}

#[test]
fn a_damaged_file_is_an_error_and_not_an_empty_memory() {
    let site = Site::new();
    visit(site.builder(), &site.address, "v", 1).unwrap();
    for contents in ["", "0a", &"0".repeat(224)] {
        fs::write(head_file(&site), contents).unwrap();
        let outcome = visit(site.builder(), &site.address, "v", 0);
        assert!(matches!(outcome, Err(Error::Memory(path, _)) if path == head_file(&site)));
    }
}
