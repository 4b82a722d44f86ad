//! Proofs of what a transaction left, under the head of its own epoch.

use futures_lite::future::block_on;
use kvsev::{Error, Head, Pending, Proof, Store};
use kvsev_shell::TransactionInsides;

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{in_one_round, simulated, text};

type Proving = Pending<Result<Pending<Result<(Head, Proof), Error>>, Error>>;

fn set(store: &Store, key: &'static str, value: &'static str) -> Proving {
    store.transaction_async(move |tx| {
        tx.insert(key, value);
        Ok(tx.prove_when_sealed(key))
    })
}

fn shown(proving: Proving, key: &str) -> (u64, String) {
    let (head, proof) = block_on(block_on(proving).unwrap()).unwrap();
    let value = proof.verify(&head.root(), key.as_bytes()).unwrap().unwrap();
    (head.epoch(), String::from_utf8(value.into()).unwrap())
}

#[test]
fn a_proved_write_shares_its_epoch_with_all_but_a_later_write_to_its_key() {
    let store = simulated();
    let (first, other, second, plain, third, again, cleared) = in_one_round(&store, || {
        (
            set(&store, "k", "1"),
            set(&store, "j", "x"),
            set(&store, "k", "2"),
            store.insert_async("k", "unproved"),
            set(&store, "k", "3"),
            set(&store, "k", "3"),
            store.transaction_async(|tx| {
                tx.clear();
                Ok::<_, Error>(())
            }),
        )
    });
    assert_eq!(shown(first, "k"), (1, "1".into()));
    assert_eq!(shown(other, "j"), (1, "x".into()));
    assert_eq!(shown(second, "k"), (2, "2".into()));
    assert_eq!(shown(third, "k"), (3, "3".into()));
    assert_eq!(shown(again, "k"), (3, "3".into()));
    block_on(plain).and(block_on(cleared)).unwrap();
    assert_eq!(
        (store.head().unwrap().epoch(), store.len().unwrap()),
        (4, 0)
    );
}

#[test]
fn when_one_seal_of_a_round_fails_each_caller_learns_its_own_outcome() {
    let host = FaultyHost::new();
    let store = host.builder().build().unwrap();
    let [first, second, third] = in_one_round(&store, || {
        // Up to three renewals are due. The second loses the messages after its handover.
        host.from(6, Fault::LoseRequest);
        ["1", "2", "3"].map(|value| set(&store, "k", value))
    });
    assert_eq!(shown(first, "k"), (1, "1".into()));
    let Err(Error::Indeterminate(write)) = block_on(second) else {
        panic!("the handover was sent");
    };
    assert!(matches!(block_on(third), Err(Error::NotApplied(_))));
    host.heal();
    store.resolve(&write).unwrap();
    assert_eq!(text(&store, "k").unwrap(), "2");
}

#[test]
fn many_keys_are_proved_under_one_head() {
    let store = simulated();
    store.insert("a", "1").unwrap();
    let (head, proofs) = store.prove_many(&["a", "b"]).unwrap();
    assert_eq!(proofs[0].verify(&head.root(), b"a"), Ok(Some(&b"1"[..])));
    assert_eq!(proofs[1].verify(&head.root(), b"b"), Ok(None));
}
