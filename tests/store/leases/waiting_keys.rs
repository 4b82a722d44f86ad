//! A future's key is garbled where it lies, at each point of its wait.

use std::fs::File;
use std::os::unix::fs::FileExt;

use futures_lite::future::{block_on, poll_once};
use kvsev::{Error, Pending, Store};

use super::support::{Counter, LOCAL, in_memory, settle};
use crate::support::damaged_key;

const KEY: [u8; 333] = [b'k'; 333];
type Read = Pending<Result<Option<Vec<u8>>, Error>>;

/// A read of `KEY`, and what changes one block alike in so many of its two copies of that key.
fn read_and_garbler(store: &Store, copies: usize) -> (Read, impl FnOnce()) {
    // The allocator gives the blocks that were freed last.
    let probe = || {
        let blocks = std::hint::black_box([KEY.to_vec(), KEY.to_vec()]);
        blocks.each_ref().map(|block| block.as_ptr() as u64)
    };
    let places = [probe(), probe(), probe()][2];
    let read = store.get_async(KEY);
    (read, move || {
        let own = File::options()
            .read(true)
            .write(true)
            .open("/proc/self/mem");
        let (own, mut found) = (own.unwrap(), [0; 333]);
        for &at in &places[..copies] {
            own.read_exact_at(&mut found, at).unwrap();
            assert!(found == KEY, "the key lies elsewhere");
            own.write_all_at(&[0xa7; 16], at + 32).unwrap();
        }
    })
}

/// Both copies change, as in a replay, while the future waits for its answer, and then `meanwhile` runs.
fn garbled_while_waiting(
    meanwhile: impl FnOnce(&Store, &Counter),
) -> Result<Option<Vec<u8>>, Error> {
    let (store, counter) = in_memory();
    store.insert(KEY, "present").unwrap();
    counter.step(0);
    counter.pass(100 * LOCAL);
    let (mut read, garble) = read_and_garbler(&store, 2);
    // The first poll must not find its answer ready.
    store.danger_tamper(|_, _| assert!(block_on(poll_once(&mut read)).is_none()));
    settle();
    garble();
    meanwhile(&store, &counter);
    let early = block_on(poll_once(&mut read));
    counter.step(LOCAL);
    early.unwrap_or_else(|| block_on(read))
}

#[test]
fn a_futures_key_is_bound_however_often_it_must_ask() {
    damaged_key(garbled_while_waiting(|_, _| ()));
    damaged_key(garbled_while_waiting(|store, counter| {
        counter.pass(LOCAL);
        drop(store.insert_async("other", "value"));
        settle();
    }));
    damaged_key(garbled_while_waiting(|store, counter| {
        counter.step(LOCAL);
        store.recover(&store.head().unwrap()).unwrap();
    }));
}

#[test]
fn a_futures_key_is_bound_before_its_first_poll() {
    let (store, _counter) = in_memory();
    store.insert(KEY, "present").unwrap();
    let (read, garble) = read_and_garbler(&store, 1);
    garble();
    damaged_key(block_on(read));
}
