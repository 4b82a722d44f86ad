//! An attested server that lies about one answer is caught.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use kvsev::Store;
use kvsev_client::{Alarm, Builder, Client, Error, Head, Refusal};
use kvsev_wire::attested::{Reply, Request};

use crate::liar::Liar;
use crate::support::{PEM, Site, alarm, memcached, run};

/// A lie that both kinds of client catch before they return it.
fn caught(test: impl AsyncFn(&Client, &Liar, &Site)) {
    caught_by(|default| default, &test);
    caught_by(Builder::danger_check_in_background, &test);
}

/// Runs `test` once `k` holds `old`, and then checks that one alarm has stopped the client.
fn caught_by(kind: fn(Builder) -> Builder, test: impl AsyncFn(&Client, &Liar, &Site)) {
    let site = Site::new();
    let liar = Liar::before(&site);
    run(async {
        let client = kind(site.builder()).connect(&liar.address).await.unwrap();
        client.set("k", "old").await.unwrap();
        client.verified().await.unwrap();
        test(&client, &liar, &site).await;
        alarm(client.get("other").await);
        alarm(client.verified().await);
        assert_eq!(site.alarms.lock().unwrap().len(), 1);
    });
}

/// An answer in which `k` holds `lie`. With `own_root`, its head is changed to fit the proofs.
fn forged(mut head: Head, own_root: bool) -> Vec<u8> {
    let fake = Store::simulated().unwrap();
    fake.insert("k", [&b"lie"[..], &[0; 21]].concat()).unwrap();
    let (fake_head, proofs) = fake.prove_many(&["k", ""]).unwrap();
    if own_root {
        let mut fields = *head.as_ref();
        fields.root = fake_head.as_ref().root;
        head = fields.into();
    }
    let proofs = proofs.iter().map(|proof| proof.as_bytes()).collect();
    Reply::Proved { head, proofs }.encode()
}

fn answer_with(liar: &Liar, answer: Vec<u8>) {
    liar.follow(move |request, honest| match request {
        Request::SignedHead { .. } => Some(honest(request)),
        _ => Some(answer.clone()),
    });
}

#[test]
fn a_value_that_the_true_head_does_not_hold() {
    caught(async |client, liar, site| {
        answer_with(liar, forged(site.store.head().unwrap(), false));
        let found = alarm(client.get("k").await);
        assert!(matches!(found, Alarm::WrongAnswer { key } if key == b"k"));
    });
}

#[test]
fn a_miss_that_is_proved_for_another_key() {
    caught(async |client, liar, _| {
        liar.follow(|request, honest| match request {
            Request::Get { .. } => Some(honest(Request::Get { key: b"z" })),
            _ => Some(honest(request)),
        });
        let found = alarm(client.get("k").await);
        assert!(matches!(found, Alarm::WrongAnswer { .. }));
    });
}

#[test]
fn a_value_under_a_forged_head_is_returned_first_and_caught_afterwards() {
    caught_by(
        Builder::danger_check_in_background,
        async |client, liar, site| {
            let head = site.store.head().unwrap();
            let (answer, returned) = (forged(head, true), Arc::new(OnceLock::<()>::new()));
            // The lie then lies in the past of the head that is signed.
            site.store.insert("later", "").unwrap();
            let gate = Arc::clone(&returned);
            liar.follow(move |request, honest| match request {
                Request::SignedHead { .. } => Some((gate.wait(), honest(request)).1),
                _ => Some(answer.clone()),
            });
            assert_eq!(client.get("k").await.unwrap().unwrap(), b"lie");
            returned.set(()).unwrap();
            let found = alarm(client.verified().await);
            assert!(matches!(found, Alarm::UnsignedAnswer { epoch, .. } if epoch == head.epoch()));
        },
    );
}

#[test]
fn a_set_that_is_proved_under_a_head_that_was_never_sealed() {
    caught_by(
        Builder::danger_check_in_background,
        async |client, liar, site| {
            let next = site
                .store
                .head()
                .unwrap()
                .as_ref()
                .renewed([0; 32])
                .unwrap();
            answer_with(liar, forged(Head::from(next), true));
            client.set("k", "lie").await.unwrap();
            let found = alarm(client.verified().await);
            assert!(matches!(found, Alarm::UnsignedAnswer { .. }));
        },
    );
}

#[test]
fn by_default_an_answer_under_a_forged_head_is_never_returned() {
    for (is_set, moves_on) in [(false, false), (false, true), (true, false)] {
        caught_by(
            |default| default,
            async |client, liar, site| {
                let answer = forged(site.store.head().unwrap(), true);
                let store = site.store.clone();
                liar.follow(move |request, honest| match request {
                    Request::SignedHead { .. } => Some(honest(request)),
                    _ => {
                        moves_on.then(|| store.insert("later", "").unwrap());
                        Some(answer.clone())
                    }
                });
                let found = match is_set {
                    true => alarm(client.set("k", "lie").await),
                    false => alarm(client.get("k").await),
                };
                assert!(matches!(found, Alarm::UnsignedAnswer { .. }));
            },
        );
    }
}

#[test]
fn by_default_an_answer_that_hides_another_clients_write_is_never_returned() {
    for is_set in [false, true] {
        caught_by(
            |default| default,
            async |client, liar, site| {
                let first = OnceLock::new();
                liar.follow(move |request, honest| match request {
                    Request::SignedHead { .. } => Some(honest(request)),
                    _ => Some(first.get_or_init(|| honest(request)).clone()),
                });
                let ask = async || match is_set {
                    true => client.set("k", "old").await,
                    false => client.get("k").await.map(drop),
                };
                ask().await.unwrap();
                memcached(&site.address, &PEM, "set k 0 0 3\r\nnew\r\n");
                assert!(matches!(alarm(ask().await), Alarm::StaleAnswer { .. }));
            },
        );
    }
}

#[test]
fn a_write_or_a_busy_moment_between_an_answer_and_its_signature_is_no_lie() {
    let site = Site::new();
    let liar = Liar::before(&site);
    run(async {
        let client = site.builder().connect(&liar.address).await.unwrap();
        client.set("k", "v").await.unwrap();
        for busy in [false, true] {
            let (store, is_busy) = (site.store.clone(), AtomicBool::new(false));
            liar.follow(move |request, honest| match request {
                Request::Get { .. } => {
                    let answer = honest(request);
                    store.insert("later", [u8::from(busy)]).unwrap();
                    is_busy.store(busy, Relaxed);
                    Some(answer)
                }
                _ if is_busy.swap(false, Relaxed) => Some(Reply::Busy.encode()),
                _ => Some(honest(request)),
            });
            assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
        }
    });
}

#[test]
fn an_unproved_miss_from_a_server_whose_evidence_promised_proofs() {
    caught(async |client, liar, _| {
        answer_with(liar, Reply::UnprovedMiss.encode());
        let found = alarm(client.get("secret").await);
        let shown = format!("{found} {found:?}");
        assert!(!shown.contains("secret") && !shown.contains("115, 101"));
        assert!(matches!(found, Alarm::WrongAnswer { .. }));
    });
}

#[test]
fn an_answer_whose_signature_is_bad() {
    for is_cut_short in [false, true] {
        caught_by(
            |default| default,
            async |client, liar, _| {
                liar.follow(move |request, honest| match request {
                    Request::SignedHead { .. } if is_cut_short => {
                        Some(Reply::SignedHead(b"?").encode())
                    }
                    Request::SignedHead { since, .. } => {
                        let nonce = [0; 32];
                        Some(honest(Request::SignedHead { nonce, since }))
                    }
                    _ => Some(honest(request)),
                });
                let found = alarm(client.get("k").await);
                assert!(matches!(found, Alarm::Unverified { .. }));
            },
        );
    }
}

#[test]
fn a_set_that_is_dropped_or_altered() {
    for (value, flags, expires) in [(&b"old"[..], 0, 0), (b"new", 1, 0), (b"new", 0, u32::MAX)] {
        caught(async |client, liar, _| {
            let instead = Request::Set {
                key: b"k",
                value,
                flags,
                expires,
            };
            liar.follow(move |request, honest| match request {
                Request::Set { .. } => Some(honest(instead.clone())),
                _ => Some(honest(request)),
            });
            let found = alarm(client.set("k", "new").await);
            assert!(matches!(found, Alarm::WrongAnswer { .. }));
        });
    }
}

#[test]
fn a_true_answer_from_an_earlier_epoch() {
    for written_by_this_client in [true, false] {
        caught(async |client, liar, site| {
            let first = OnceLock::new();
            liar.follow(move |request, honest| match request {
                Request::Get { .. } => Some(first.get_or_init(|| honest(request)).clone()),
                _ => Some(honest(request)),
            });
            client.get("k").await.unwrap();
            if written_by_this_client {
                client.set("k", "new").await.unwrap();
            } else {
                site.connect().await.set("k", "new").await.unwrap();
                client.verified().await.unwrap();
            }
            let found = alarm(client.get("k").await);
            assert!(matches!(found, Alarm::StaleAnswer { .. }));
        });
    }
}

#[test]
fn a_lie_after_which_the_server_hangs_up() {
    caught_by(
        Builder::danger_check_in_background,
        async |client, liar, site| {
            let answer = forged(site.store.head().unwrap(), true);
            liar.follow(move |request, _| {
                matches!(request, Request::Get { .. }).then(|| answer.clone())
            });
            client.get("k").await.unwrap();
            let found = alarm(client.verified().await);
            assert!(matches!(found, Alarm::Unverified { .. }));
        },
    );
}

#[test]
fn a_signed_head_that_is_played_again() {
    let site = Site::new();
    let (liar, first) = (Liar::before(&site), OnceLock::new());
    liar.follow(move |request, honest| Some(first.get_or_init(|| honest(request)).clone()));
    run(async {
        let client = site.builder().connect(&liar.address).await.unwrap();
        let again = client.verified().await;
        assert!(matches!(
            again,
            Err(Error::UntrustedStore(Refusal::Signature))
        ));
    });
}

#[test]
fn a_servers_words_stay_text() {
    let site = Site::new();
    let liar = Liar::before(&site);
    liar.follow(|_, _| Some(Reply::Failed("a\n\x1b[2Jb").encode()));
    let error = run(site.builder().connect(&liar.address)).unwrap_err();
    assert_eq!(error.to_string(), "the server failed: a\n    ?[2Jb");
    liar.follow(|_, _| Some(Reply::Failed(&"é".repeat(100_000)).encode()));
    let error = run(site.builder().connect(&liar.address)).unwrap_err();
    assert!(error.to_string().ends_with("éé…") && error.to_string().len() < 20_000);
}
