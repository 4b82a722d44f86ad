//! Typed maps in one [`Store`](crate::Store): ordered keys, and values through serde.
//!
//! ```
//! use kvsev::typed::Map;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     item: String,
//!     price: u64,
//! }
//!
//! const BALANCES: Map<String, u64> = Map::new("balances");
//! const ORDERS: Map<(String, u32), Order> = Map::new("orders");
//!
//! let store = kvsev::Store::new()?;
//! BALANCES.insert(&store, "ada", &100)?;
//!
//! store.transaction(|tx| {
//!     let order = Order { item: "tea".into(), price: 30 };
//!     let balance = BALANCES.get_in(tx, "ada")?.unwrap_or(0);
//!     BALANCES.insert_in(tx, "ada", &balance.saturating_sub(order.price))?;
//!     ORDERS.insert_in(tx, ("ada", 1), &order)
//! })?;
//!
//! assert_eq!(BALANCES.get(&store, "ada")?, Some(70));
//! for pair in ORDERS.scan_prefix(&store, ("ada",)) {
//!     let ((_, number), order) = pair?;
//!     assert_eq!((number, &order.item[..]), (1, "tea"));
//! }
//! # Ok::<(), kvsev::Error>(())
//! ```
//!
//! [`Key`] lists the types of keys. Values are stored as CBOR, with the names of their fields. So a
//! struct can gain a field that has a default, and a value of another shape is an
//! [error](crate::Error::Undecodable). Each write reads its value back, and is
//! [refused](crate::BadInput::Unencodable) if serde would see another one:
//!
//! - a field is written but not read back, or `Deserialize` changes what it reads;
//! - an untagged enum would come back as an earlier variant;
//! - it holds `Some(None)` or `Some(())`, since CBOR has one null;
//! - a `HashSet` or a `HashMap` is encoded into a string, as with base64, so that another order gives
//!   other characters. Use a `BTreeSet` or a `BTreeMap`. Items that are only joined may come in any order.
//!
//! A value that serializes differently each time, as with a random nonce, need only be readable.
//! One that nests over 255 deep is refused. A `Vec<u8>` takes up to two bytes for each of its own, unless it is
//! marked with `serde_bytes`. `docs/spec/files.md` specifies the bytes.
//!
//! # Another type of key
//!
//! While a map holds keys of another type, a scan, and any call whose own key is absent, gives
//! [`Undecodable`]. A scan goes on after that. A batch or a transaction is judged by what it leaves,
//! so one of them can convert a map, or mend one that holds both types:
//!
//! ```
//! # use kvsev::{Error, typed::Map};
//! const OLD: Map<u32, String> = Map::new("users");
//! const NEW: Map<u64, String> = Map::new("users");
//! # let store = kvsev::Store::simulated()?;
//! OLD.insert(&store, 7, &"ada".into())?;
//! assert!(matches!(NEW.get(&store, 7), Err(Error::Undecodable(_))));
//!
//! let mut batch = kvsev::Batch::new();
//! for pair in OLD.iter(&store) {
//!     let (key, name) = match pair {
//!         Err(Error::Undecodable(_)) => continue,
//!         pair => pair?,
//!     };
//!     OLD.remove_in(&mut batch, key);
//!     NEW.insert_in(&mut batch, u64::from(key), &name)?;
//! }
//! store.commit(batch)?;
//! assert_eq!(NEW.get(&store, 7)?.unwrap(), "ada");
//! # Ok::<(), Error>(())
//! ```

mod check;
mod map;
mod scans;

pub use kvsev_schema::{AsKey, Key, Prefix, Undecodable};

pub use self::map::{Map, Writer};
pub use self::scans::{Keys, On, Range};
