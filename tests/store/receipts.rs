//! Receipts as the store issues them. Their checker has its own tests.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::SystemTime;

use futures_lite::future::{block_on, poll_once};
use kvsev::{Acknowledge, BadInput, Error, Head, Policy, Receipt, Store};
use kvsev_receipt::{Checker, Refusal, release_measurements};

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{damaged_key, in_time, with_alarms};

const NONCE: [u8; 32] = [7; 32];

fn checker(store: &Store) -> Checker {
    let pin = store.software_sp_pin().unwrap();
    let policy = Policy::standard().danger().trust_test_root_sha256(pin);
    Checker::new(store.head().unwrap().store_id()).policy(policy)
}

/// Checks the receipt after a trip through its encoding.
fn shown(checker: &Checker, receipt: &Receipt, key: &str) -> Result<Option<String>, Refusal> {
    let receipt = Receipt::decode(&receipt.encode()).unwrap();
    let verified = checker.check(&receipt, key.as_bytes(), &NONCE, SystemTime::now())?;
    assert!(!verified.signed_head().report().is_hardware());
    Ok((verified.value()).map(|value| String::from_utf8(value.into()).unwrap()))
}

fn revealing(builder: kvsev::Builder) -> kvsev::Builder {
    builder.danger_reveal_neighbours_in_receipts()
}

fn simulated() -> Store {
    revealing(Store::builder().simulated()).build().unwrap()
}

#[test]
fn by_default_no_receipt_shows_an_absent_keys_neighbours() {
    let store = Store::simulated().unwrap();
    store.load([("a", "secret"), ("c", "secret")]).unwrap();
    for refused in [
        store.receipt("b", NONCE),
        store.receipt_since("b", NONCE, 0),
        block_on(store.receipt_async("b", NONCE)),
        block_on(store.receipt_since_async("b", NONCE, 0)),
    ] {
        assert!(matches!(
            refused,
            Err(Error::BadInput(BadInput::AbsenceNotAllowed))
        ));
    }
    store.insert("b", "mine").unwrap();
    let file = store.receipt("b", NONCE).unwrap().encode();
    assert!(!file.windows(6).any(|bytes| bytes == b"secret"));
}

fn shows_values_and_absences(store: &Store) {
    let checker = checker(store);
    let show = |key| shown(&checker, &store.receipt(key, NONCE).unwrap(), key).unwrap();
    assert_eq!(show(""), None);
    let long = "x".repeat(100_000);
    store.load([("", ""), ("long", &long)]).unwrap();
    assert_eq!(show("").unwrap(), "");
    assert_eq!(show("long").unwrap(), long);
    assert_eq!(show("other"), None);
}

#[test]
fn a_receipt_shows_a_value_or_an_absence() {
    shows_values_and_absences(&simulated());
    assert_eq!(release_measurements()[0], kvsev::auth_vm_measurement());
}

#[test]
#[ignore = "needs /dev/kvm"]
fn a_kvm_guest_signs_receipts() {
    let builder = Store::builder().require(kvsev::Platform::Kvm);
    shows_values_and_absences(&revealing(builder).build().unwrap());
}

#[test]
fn a_receipt_covers_writes_that_were_acknowledged_early() {
    let builder = Store::builder().simulated();
    let store = builder.acknowledge(Acknowledge::Queued).build().unwrap();
    let checker = checker(&store);
    for n in 0..10 {
        store.insert("k", n.to_string()).unwrap();
        let receipt = match n % 2 {
            0 => store.receipt("k", NONCE),
            _ => block_on(store.receipt_async("k", NONCE)),
        };
        let value = shown(&checker, &receipt.unwrap(), "k").unwrap();
        assert_eq!(value.unwrap(), n.to_string());
    }
    let too_long = store.receipt(vec![0; kvsev::MAX_KEY_LEN + 1], NONCE);
    let named = matches!(too_long, Err(Error::BadInput(BadInput::KeyTooLong(_))));
    assert!(named);
}

#[test]
fn the_requester_says_how_many_heads_it_needs() {
    let store = simulated();
    let write = |n: u32| store.insert("k", n.to_string()).and_then(|()| store.head());
    let heads: Vec<Head> = (0..260).map(|n| write(n).unwrap()).collect();
    let given = |seen, receipt: &Receipt| shown(&checker(&store).seen(seen), receipt, "k");

    let recent = store.receipt("k", NONCE).unwrap();
    assert!(given(heads[3], &recent).is_ok());
    let gap = given(heads[2], &recent);
    assert!(matches!(gap, Err(Refusal::TooFarAhead { .. })));

    let since = |head: Head| store.receipt_since("k", NONCE, head.epoch()).unwrap();
    for seen in [heads[0], heads[258], heads[259]] {
        assert!(given(seen, &since(seen)).is_ok());
    }
    let awaited = block_on(store.receipt_since_async("k", NONCE, heads[0].epoch()));
    assert!(given(heads[0], &awaited.unwrap()).is_ok());
    let len = |head| since(head).encode().len();
    assert_eq!(len(heads[0]) - len(heads[259]), 259 * 112);

    let signed = block_on(store.signed_head_async(NONCE, 1)).unwrap();
    let (checker, now) = (checker(&store).seen(heads[0]), SystemTime::now());
    let verified = checker.check_head(&signed, &NONCE, now).unwrap();
    assert_eq!(verified.head(), heads[259]);
    let stale = checker.check_head(&signed, &[8; 32], now);
    assert_eq!(stale.unwrap_err(), Refusal::Signature);

    let rollback = given(write(260).unwrap(), &recent);
    assert!(matches!(rollback, Err(Refusal::Rollback { .. })));
}

#[test]
fn the_chain_of_heads_runs_on_through_a_recovery() {
    for keep_the_write in [true, false] {
        let host = FaultyHost::new();
        let store = host.builder().build().unwrap();
        let first = store.head().unwrap();
        store.insert("k", "old").unwrap();
        host.during(3..4, Fault::Kill);
        let Err(Error::Indeterminate(write)) = store.insert("k", "new") else {
            panic!("the handover was sent");
        };
        let lost = store.receipt("k", NONCE);
        assert!(matches!(lost, Err(Error::AuthVmLost(_))));

        let (head, value) = match keep_the_write {
            true => (write.head_after(), "new"),
            false => (write.head_before(), "old"),
        };
        store.recover(&head).unwrap();
        let receipt = store.receipt("k", NONCE).unwrap();
        let given = |seen| shown(&checker(&store).seen(seen), &receipt, "k");
        assert_eq!(given(first).unwrap().unwrap(), value);
        let dropped = (!keep_the_write).then_some(Refusal::Fork { seen: 2 });
        assert_eq!(given(write.head_after()).err(), dropped);
    }
}

#[test]
fn requests_that_wait_together_share_a_signature() {
    in_time(|| {
        let store = simulated();
        let checker = checker(&store);
        // The signer takes at most one group before it stops at the lock.
        let futures = store.danger_tamper(|_, _| {
            let mut futures = Vec::from_iter((0..40).map(|n| store.receipt_async([n], [n; 32])));
            let mut polled = futures.iter_mut().map(|future| block_on(poll_once(future)));
            assert!(polled.all(|answer| answer.is_none()));
            futures
        });
        let mut signatures = HashSet::new();
        for (future, n) in futures.into_iter().zip(0..) {
            let receipt = block_on(future).unwrap();
            let verdict = checker.check(&receipt, &[n], &[n; 32], SystemTime::now());
            let report = verdict.unwrap().signed_head().report().report().report_data;
            // The signature and the origin come just before the report, whose REPORT_DATA is at 0x50.
            let file = receipt.encode();
            let end = file.windows(64).position(|w| w == report).unwrap() - 0x50 - 64;
            signatures.insert(file[end - 64..end].to_vec());
        }
        assert!(signatures.len() <= 2, "{}", signatures.len());
    });
}

#[test]
fn a_bent_or_replayed_answer_never_becomes_a_receipt() {
    // The confirmation, and then the signature.
    for message in 0..2 {
        for fault in [Fault::Garble, Fault::Replay] {
            let host = FaultyHost::new();
            let (store, alarms) = with_alarms(revealing(host.builder()));
            store.receipt("k", NONCE).unwrap();
            host.during(message..message + 1, fault);
            damaged_key(store.receipt("k", NONCE));
            host.during(message..message + 1, fault);
            damaged_key(block_on(store.receipt_async("k", NONCE)));
            host.during(message..message + 1, fault);
            damaged_key(block_on(store.signed_head_async(NONCE, 0)));
            assert_eq!(alarms.lock().len(), 3);
            store.receipt("k", NONCE).unwrap();
        }
    }
}

#[test]
fn a_rolled_back_map_gives_no_receipt() {
    let store = simulated();
    store.insert("k", "v").unwrap();
    store.danger_tamper(|map, _| *map = Default::default());
    damaged_key(store.receipt("k", NONCE));
}

#[test]
fn a_host_that_fails_during_a_signature_fails_the_request() {
    let host = FaultyHost::new();
    let store = revealing(host.builder()).build().unwrap();
    let receipt = || store.receipt("k", NONCE);
    host.during(1..2, Fault::LoseReply);
    receipt().unwrap();
    host.from(1, Fault::LoseRequest);
    assert!(matches!(receipt(), Err(Error::Unavailable(_))));
    host.during(1..2, Fault::Kill);
    assert!(matches!(receipt(), Err(Error::AuthVmLost(_))));
    assert!(matches!(store.get("k"), Err(Error::AuthVmLost(_))));
}

#[test]
fn reads_writes_and_receipts_each_finish_under_a_flood_of_the_others() {
    in_time(|| {
        let store = simulated();
        let read = || store.get("k").map(drop);
        let write = || store.insert("k", format!("{:?}", SystemTime::now()));
        let sign = || store.receipt("k", NONCE).map(drop);
        let calls: [&(dyn Fn() -> Result<(), Error> + Sync); 3] = [&read, &write, &sign];
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            for call in [calls[0], calls[0], calls[0], calls[2], calls[2]] {
                let done = &done;
                scope.spawn(move || {
                    while !done.load(Relaxed) {
                        call().unwrap();
                    }
                });
            }
            let outcome = calls.iter().cycle().take(90).try_for_each(|call| call());
            done.store(true, Relaxed);
            outcome.unwrap();
        });
    });
}

/// Holds up the thread that wakes it, from one meeting with the test to the next.
struct Pause(Barrier);

impl Wake for Pause {
    fn wake(self: Arc<Self>) {
        self.0.wait();
        self.0.wait();
    }
}

#[test]
fn a_read_is_served_between_any_two_signatures() {
    fn is_ready(future: &mut (impl Future + Unpin), waker: &Waker) -> bool {
        let context = &mut Context::from_waker(waker);
        Pin::new(future).poll(context).is_ready()
    }

    in_time(|| {
        let store = Store::builder().simulated().without_leases();
        let store = store.build().unwrap();
        store.insert("k", "v").unwrap();
        let pause = Arc::new(Pause(Barrier::new(2)));
        let (pausing, meet) = (Waker::from(Arc::clone(&pause)), || pause.0.wait());
        let waiting = |waker| loop {
            let mut receipt = store.receipt_async("k", NONCE);
            if !is_ready(&mut receipt, waker) {
                break receipt;
            }
        };

        let _holds_the_signer = waiting(&pausing);
        meet();
        // One signature serves 1,024, so the last of these needs another.
        let wakers = [&pausing].into_iter().chain([Waker::noop(); 1023]);
        let _receipts = Vec::from_iter(wakers.chain([&pausing]).map(waiting));
        meet();

        meet();
        let mut read = store.get_async("k");
        let was_ready = is_ready(&mut read, Waker::noop());
        meet();

        meet();
        let is_served = !was_ready && is_ready(&mut read, Waker::noop());
        meet();
        assert!(is_served);
    });
}

#[test]
fn a_closed_store_refuses_receipts() {
    let store = simulated();
    store.receipt("k", NONCE).unwrap();
    store.clone().close().unwrap();
    assert!(matches!(store.receipt("k", NONCE), Err(Error::Closed)));
}
