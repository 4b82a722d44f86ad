//! Typed maps.

mod format;
mod key_types;
mod order;
mod scans;
mod values;

use futures_lite::future::block_on;
use kvsev::Error;
use kvsev::typed::{Key, Map, Range};
use serde::{Deserialize, Serialize};

use crate::support::simulated;

fn keys<K: Key>(range: Range<K, ()>) -> Vec<K> {
    range.map(|pair| pair.unwrap().0).collect()
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Ring(u8),
    Bar(u8, u8),
    Box { w: u8 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note {
    text: String,
    #[serde(default)]
    stars: Option<u8>,
}

#[test]
fn maps_commit_and_abort_together() {
    const STOCK: Map<String, u32> = Map::new("stock");
    const SOLD: Map<u64, String> = Map::new("sold");
    let store = simulated();
    STOCK.insert(&store, "tea", &1).unwrap();
    let sell = |outcome: Result<(), Error>| {
        store.transaction(|tx| {
            assert_eq!(STOCK.get_in(tx, "tea")?, Some(1));
            STOCK.remove_in(tx, "tea");
            SOLD.insert_in(tx, 7, &"tea".into())?;
            assert_eq!(STOCK.get_in(tx, "tea")?, None);
            outcome
        })
    };
    let state = || {
        let sold = block_on(SOLD.get_async(&store, 7)).unwrap();
        (STOCK.get(&store, "tea").unwrap(), sold)
    };
    sell(Err(Error::Closed)).unwrap_err();
    assert_eq!(state(), (Some(1), None));
    sell(Ok(())).unwrap();
    assert_eq!(state(), (None, Some("tea".into())));
    assert_eq!(SOLD.range(&store, 7..).count(), 1);
    assert_eq!(STOCK.range(&store, "a".."z").count(), 0);
    SOLD.remove(&store, 7).unwrap();
    assert!(store.is_empty().unwrap());
}
