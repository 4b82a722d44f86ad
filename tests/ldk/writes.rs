//! When writes take effect, and when they are said to be done.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use kvsev::{Acknowledge, Store};
use kvsev_ldk::LdkStore;
use lightning::io::{self, ErrorKind};
use lightning::util::persist::KVStore;
use pollster::block_on;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{all_pages, simulated, while_held};

fn is_ready(future: Pin<&mut impl Future>) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    future.poll(&mut context).is_ready()
}

#[test]
fn the_last_call_wins_whatever_the_order_of_the_polls() {
    let ((store, ldk), rng) = (simulated(), &mut StdRng::seed_from_u64(1));
    for _ in 0..50 {
        let mut calls: Vec<Pin<Box<dyn Future<Output = io::Result<()>>>>> = Vec::new();
        let mut expected = Err(ErrorKind::NotFound);
        for value in 0..6 {
            if rng.random_bool(0.6) {
                calls.push(Box::pin(ldk.write("n", "", "key", vec![value])));
                expected = Ok(vec![value]);
            } else {
                calls.push(Box::pin(ldk.remove("n", "", "key", rng.random())));
                expected = Err(ErrorKind::NotFound);
            }
        }
        calls.shuffle(rng);
        // One is dropped with no poll.
        for call in calls.into_iter().skip(1) {
            block_on(call).unwrap();
        }
        store.flush().unwrap();

        let found = block_on(ldk.read("n", "", "key"));
        assert_eq!(found.map_err(|error| error.kind()), expected);
        assert_eq!(all_pages(&ldk, "n").unwrap().len(), expected.iter().len());
    }
}

#[test]
fn only_a_lazy_removal_is_done_before_its_seal() {
    for acknowledge in [Acknowledge::Sealed, Acknowledge::Queued] {
        let builder = Store::builder().simulated().acknowledge(acknowledge);
        let store = builder.build().unwrap();
        let ldk = LdkStore::new(store.clone());
        for key in ["eager", "lazy"] {
            block_on(ldk.write("n", "", key, vec![])).unwrap();
        }
        let (write, removal) = while_held(&store, || {
            assert!(is_ready(pin!(ldk.remove("n", "", "lazy", true))));
            let mut write = Box::pin(ldk.write("n", "", "new", vec![]));
            let mut removal = Box::pin(ldk.remove("n", "", "eager", false));
            assert!(!is_ready(write.as_mut()) && !is_ready(removal.as_mut()));
            (write, removal)
        });
        block_on(write).and(block_on(removal)).unwrap();
        assert_eq!(block_on(ldk.list("n", "")).unwrap(), ["new"]);
    }
}

#[test]
fn writes_that_wait_together_share_a_renewal() {
    let (store, ldk) = simulated();
    let writes = (0..50).map(|n| ldk.write("n", "", "key", vec![n]));
    for write in while_held(&store, || Vec::from_iter(writes)) {
        block_on(write).unwrap();
    }
    assert_eq!(store.stats().renewals, 1);
}

#[test]
fn any_bytes_are_a_value() {
    let (_, ldk) = simulated();
    for value in [vec![], b"\n".to_vec(), b"/\n\0\xff".repeat(1 << 18)] {
        block_on(ldk.write("n", "", "key", value.clone())).unwrap();
        assert!(block_on(ldk.read("n", "", "key")).unwrap() == value);
    }
}
