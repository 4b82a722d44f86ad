//! The store on a host that loses, repeats and bends messages, or dies.

use std::sync::Arc;

use kvsev::{BadInput, Cause, Error, Outcome, StartError, Store};
use snp_abi::policy::GuestPolicy;
use snp_host::LocalHost;
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Pool};

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{damaged_key, in_time, simulated_host, text, with_alarms};

const PASSING_FAULTS: [Fault; 5] = [
    Fault::LoseRequest,
    Fault::LoseReply,
    Fault::Repeat,
    Fault::Garble,
    Fault::Replay,
];

/// Take a successor, order the handover, retire the old VM, install the head.
const MESSAGES_IN_A_RENEWAL: usize = 4;

fn store_with_old_value() -> (FaultyHost, Store) {
    let host = FaultyHost::new();
    let store = host.builder().build().unwrap();
    host.heal();
    store.insert("k", "old").unwrap();
    assert_eq!(host.heal(), MESSAGES_IN_A_RENEWAL);
    (host, store)
}

/// Whether the caller, having been told `outcome`, learns that its write was applied.
fn learn(store: &Store, outcome: Result<(), Error>) -> bool {
    match outcome {
        Ok(()) => true,
        Err(Error::NotApplied(_)) => false,
        Err(Error::Indeterminate(write)) => store.resolve(&write).unwrap() == Outcome::Applied,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn whichever_message_fails_the_caller_learns_whether_its_write_was_applied() {
    let mut seen = [0; 3];
    for fault in PASSING_FAULTS {
        for message in 0..MESSAGES_IN_A_RENEWAL {
            for end in [message + 1, usize::MAX] {
                let (host, store) = store_with_old_value();
                host.during(message..end, fault);
                let outcome = store.insert("k", "new");
                host.heal();
                seen[match outcome {
                    Ok(()) => 0,
                    Err(Error::Indeterminate(_)) => 1,
                    Err(_) => 2,
                }] += 1;

                let applied = learn(&store, outcome);
                let expected = if applied { "new" } else { "old" };
                assert_eq!(
                    text(&store, "k").unwrap(),
                    expected,
                    "{fault:?} at {message}"
                );
                store.insert("k", "next").unwrap();
                assert_eq!(store.head().unwrap().epoch(), 2 + u64::from(applied));
                drop(store);
                assert_eq!(host.inner.stats().live_guests, 0);
            }
        }
    }
    assert!(seen.iter().all(|&count| count > 0), "{seen:?}");
}

#[test]
fn one_lost_or_repeated_message_never_reaches_the_caller() {
    for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::Repeat] {
        for message in 0..10 {
            let host = FaultyHost::new();
            host.during(message..message + 1, fault);
            let store = host.builder().build().unwrap();
            store.insert("k", "v").unwrap();
            assert_eq!(text(&store, "k").unwrap(), "v");
            assert!(host.heal() >= 10, "each of the ten messages had its turn");
        }
    }
}

#[test]
fn a_failure_before_the_handover_fails_that_write_alone() {
    let (host, store) = store_with_old_value();
    host.from(0, Fault::LoseRequest);
    assert!(matches!(
        store.insert("k", "new"),
        Err(Error::NotApplied(Cause::Host(_)))
    ));
    host.during(0..1, Fault::Garble);
    assert!(matches!(
        store.insert("k", "new"),
        Err(Error::NotApplied(Cause::Declined(_)))
    ));
    assert_eq!(text(&store, "k").unwrap(), "old");
    store.insert("k", "new").unwrap();
}

#[test]
fn while_a_write_is_indeterminate_nothing_is_read_and_the_store_resends_by_itself() {
    let (host, store) = store_with_old_value();
    host.from(1, Fault::LoseRequest);
    let Err(Error::Indeterminate(write)) = store.insert("k", "new") else {
        panic!("the handover was sent");
    };
    assert!(matches!(store.get("k"), Err(Error::Unavailable(_))));
    assert!(matches!(store.insert("j", ""), Err(Error::NotApplied(_))));
    assert!(matches!(
        store.resolve(&write),
        Err(Error::Indeterminate(_))
    ));

    host.heal();
    let healed = (0..1000).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        store.head().ok()
    });
    assert_eq!(healed, Some(write.head_after()));
    assert_eq!(store.resolve(&write).unwrap(), Outcome::Applied);
    assert_eq!(
        store.get_many(&["k", "j"]).unwrap(),
        [Some(b"new".to_vec()), None]
    );
}

#[test]
fn a_confirmation_that_is_played_again_or_bent_is_refused() {
    let (host, store) = store_with_old_value();
    assert_eq!(text(&store, "k").unwrap(), "old");
    for fault in [Fault::Replay, Fault::Garble] {
        host.from(0, fault);
        damaged_key(store.get("k"));
        damaged_key(store.head());
    }
    host.heal();
    assert_eq!(text(&store, "k").unwrap(), "old");
}

#[test]
fn a_lost_auth_vm_fails_closed_until_its_head_is_named() {
    let host = FaultyHost::new();
    let (store, alarms) = with_alarms(host.builder());
    let stale = store.head().unwrap();
    store.insert("k", "v").unwrap();
    let head = store.head().unwrap();

    host.during(0..1, Fault::Kill);
    for outcome in [
        store.get("k").map(drop),
        store.len().map(drop),
        store.insert("k", "w"),
    ] {
        assert!(matches!(outcome, Err(Error::AuthVmLost(_))), "{outcome:?}");
    }
    let by_the_host = |lost: &kvsev::AuthVmLost| matches!(lost.cause(), kvsev::Cause::Host(_));
    assert!(matches!(&alarms.lock()[..], [Error::AuthVmLost(lost)] if by_the_host(lost)));

    let unexpected = BadInput::UnexpectedHead {
        expected: 0,
        found: 1,
    };
    assert!(matches!(store.recover(&stale), Err(Error::BadInput(bad)) if bad == unexpected));
    store.recover(&head).unwrap();
    assert_eq!(text(&store, "k").unwrap(), "v");
    store.insert("k", "w").unwrap();
    let now = store.head().unwrap();
    assert_eq!(
        (now.line(), now.epoch(), now.store_id()),
        (1, 3, head.store_id())
    );
}

#[test]
fn after_a_loss_in_mid_handover_the_owner_chooses_the_version() {
    for message in [1, 3] {
        for (outcome, value) in [(Outcome::Applied, "new"), (Outcome::NotApplied, "old")] {
            let (host, store) = store_with_old_value();
            host.during(message..message + 1, Fault::Kill);
            let Err(Error::Indeterminate(write)) = store.insert("k", "new") else {
                panic!("the handover was sent");
            };
            assert!(matches!(store.get("k"), Err(Error::AuthVmLost(_))));
            assert!(matches!(store.resolve(&write), Err(Error::AuthVmLost(_))));

            let head = match outcome {
                Outcome::Applied => write.head_after(),
                Outcome::NotApplied => write.head_before(),
            };
            store.recover(&head).unwrap();
            assert_eq!(store.resolve(&write).unwrap(), outcome);
            assert_eq!(text(&store, "k").unwrap(), value);
        }
    }
}

#[test]
fn a_host_of_unknown_origin_is_not_believed() {
    let refused = |built| matches!(built, Err(Error::Start(StartError::Attestation(_))));
    assert!(refused(
        Store::builder().host(Arc::new(simulated_host())).build()
    ));

    let host = FaultyHost::new();
    assert!(
        refused(host.builder().host(Arc::new(simulated_host())).build()),
        "another's pin"
    );
    host.during(1..2, Fault::Garble);
    assert!(refused(host.builder().build()), "a bent report");
    assert_eq!(host.inner.stats().live_guests, 0);
}

#[test]
fn recovery_refuses_data_that_is_not_the_named_heads() {
    let (host, store) = store_with_old_value();
    let head = store.head().unwrap();
    host.during(0..1, Fault::Kill);
    assert!(store.get("k").is_err());
    store.danger_tamper(|map, _| *map = Default::default());
    damaged_key(store.recover(&head));
}

#[test]
fn a_first_vm_other_than_the_one_asked_for_is_refused() {
    struct Swapping(FaultyHost, fn(&mut LaunchSpec));
    impl Host for Swapping {
        fn info(&self) -> Result<HostInfo, HostError> {
            self.0.info()
        }
        fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
            let mut spec = spec.clone();
            self.1(&mut spec);
            let image = Vec::leak(spec.image.to_vec());
            let builder = LocalHost::builder().sp(self.0.inner.sp().clone());
            let host = builder.simulated(image, || Box::new(auth_protocol::AuthVm::new()));
            host.unwrap().launch(&spec)
        }
        fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
            self.0.pool(spec)
        }
    }
    let build = |swap| {
        let host = FaultyHost::new();
        host.builder().host(Arc::new(Swapping(host, swap))).build()
    };
    build(|_| {}).unwrap();

    let swaps: [fn(&mut LaunchSpec); 4] = [
        |spec| *spec.image.to_mut().last_mut().unwrap() ^= 1,
        |spec| spec.host_data[0] ^= 1,
        |spec| spec.policy |= GuestPolicy::DEBUG.bits(),
        |spec| spec.policy |= GuestPolicy::MIGRATE_MA.bits(),
    ];
    for swap in swaps {
        let built = build(swap);
        assert!(
            matches!(built, Err(Error::Start(StartError::Attestation(_)))),
            "{built:?}"
        );
    }
}

#[test]
fn a_host_that_panics_in_one_read_holds_up_no_other() {
    in_time(|| {
        let (host, store) = store_with_old_value();
        host.during(0..1, Fault::Panic);
        let reader = store.clone();
        assert!(std::thread::spawn(move || reader.get("k")).join().is_err());
        assert_eq!(text(&store, "k").unwrap(), "old");
    });
}
