//! Values that are hashed as they enter a batch, and never again on their way in.

use futures_lite::future::block_on;
use kvsev::{Batch, Error};

use crate::support::{damaged_key, garble, in_one_round, simulated};

fn long(byte: u8) -> Vec<u8> {
    vec![byte; 5000]
}

#[test]
fn a_value_gives_the_root_that_the_map_alone_gives_it() {
    use kvsev_tree::{Map, Write};
    for len in [256, 257, 4000, 4095, 4096, 4097, 3 << 20] {
        let (store, value) = (simulated(), Vec::from_iter((0..=250).cycle().take(len)));
        store.insert("k", &value).unwrap();
        assert_eq!(store.get("k").unwrap().unwrap(), value);
        let write = Write {
            key: b"k",
            value: Some(&value),
        };
        let root = Map::new().prepare(&[write]).unwrap().new_root();
        assert_eq!(store.head().unwrap().root(), root, "{len}");
    }
}

#[test]
fn transactions_and_copies_of_a_batch_see_them() {
    let (store, other) = (simulated(), simulated());
    let batch = Batch::from_iter([("a", long(1)), ("b", long(2)), ("a", long(3))]);
    other.commit(batch.clone()).unwrap();
    let seen = in_one_round(&store, || {
        drop(store.commit_async(batch));
        store.transaction_async(|tx| {
            tx.insert("b", long(4));
            Ok::<_, Error>([tx.get("a")?, tx.get("b")?])
        })
    });
    assert_eq!(block_on(seen).unwrap(), [Some(long(3)), Some(long(4))]);
    drop(store);
    let values = other.get_many(&["a", "b"]).unwrap();
    assert_eq!(values, [Some(long(3)), Some(long(2))]);
}

#[test]
fn a_long_value_that_is_garbled_while_it_waits_is_never_read() {
    let store = simulated();
    let (write, read) = in_one_round(&store, || {
        let write = store.insert_async("k", long(b'x'));
        store.danger_tamper_queue(|mut regions| regions.last_mut().unwrap()[4321] ^= 1);
        (write, store.transaction_async(|tx| tx.get("k")))
    });
    assert!(matches!(block_on(read), Err(Error::Damaged(_))));
    block_on(write).unwrap();
    assert_eq!(damaged_key(store.get("k")).unwrap(), b"k");

    // The root covers what the caller wrote.
    let intact = simulated();
    intact.insert("k", long(b'x')).unwrap();
    assert_eq!(store.head().unwrap().root(), intact.head().unwrap().root());
    garble(&intact, "xxxx");
    assert_eq!(damaged_key(intact.get("k")).unwrap(), b"k");
}

#[test]
fn a_long_values_digest_is_bound_to_its_caller() {
    let store = simulated();
    let write = in_one_round(&store, || {
        let write = store.insert_async("k", long(1));
        store.danger_tamper_queue(|mut regions| regions[1][0] ^= 1);
        write
    });
    assert!(matches!(block_on(write), Err(Error::Damaged(_))));
    assert_eq!(store.get("k").unwrap(), None);
}
