//! Keeps the state of a [Lightning Dev Kit](lightning) node in a [`kvsev::Store`].
//!
//! [`LdkStore`] has LDK's traits for a key-value store, for paginated listings and for migration, each
//! blocking and asynchronous. A durable store refuses a directory that was put back to an earlier
//! state, so a node does not start with a revoked commitment.
//!
//! ```
//! use kvsev_ldk::LdkStore;
//! use lightning::util::persist::{KVStoreSync, PaginatedKVStoreSync};
//!
//! let ldk = LdkStore::new(kvsev::Store::simulated()?);
//! ldk.write("payments", "", "first", b"sent".to_vec())?;
//! ldk.write("payments", "", "second", b"received".to_vec())?;
//!
//! assert_eq!(ldk.read("payments", "", "first")?, b"sent");
//! assert_eq!(ldk.list_paginated("payments", "", None)?.keys, ["second", "first"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It needs `lightning` 0.3, from 0.3.0-rc3, since 0.2 has no paginated listing.
//!
//! # Starting a node
//!
//! A directory that was put back fails `build` with [`kvsev::OpenError::RolledBack`]. That takes an
//! anchor. Use a witness or the daemon, since a node that crashes has no head to name.
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use kvsev::{OwnerKey, Store, Witness};
//! # use lightning::sign::KeysManager;
//! use lightning::util::persist::read_channel_monitors;
//!
//! # fn start(key: OwnerKey, etcd: Arc<dyn Witness>, keys: &KeysManager) -> Result<(), Box<dyn std::error::Error>> {
//! let builder = Store::builder().directory("/var/lib/node").owner_key(key).witness(etcd);
//! let ldk = kvsev_ldk::LdkStore::new(builder.build()?); // `create` the first time
//! let monitors = read_channel_monitors(&ldk, keys, keys)?;
//! # Ok(()) }
//! ```
//!
//! To move a node's files into a store, stop the node and call LDK's `migrate_kv_store_data`. Their
//! pages then follow the order in which the old store listed them.
//!
//! # Errors
//!
//! An error's [`get_ref`](lightning::io::Error::get_ref) gives the [`kvsev::Error`] or the
//! [`Error`] behind it, for every kind but the first.
//!
//! | Kind | Meaning |
//! |---|---|
//! | `NotFound` | The store has proved that the key is absent. |
//! | `InvalidInput` | A name breaks LDK's rules, a token is malformed, or a value is too long. |
//! | `InvalidData` | Memory is damaged, or something else wrote under the prefix. |
//! | `Other` | Any other error of the store, an indeterminate write included. |
//!
//! LDK stops a node whose monitor it cannot persist. The next opening decides whether that write
//! stands.

#![forbid(unsafe_code)]

mod blocking;
mod error;
mod layout;
mod reads;
mod store;
mod writes;

pub use crate::error::Error;
pub use crate::reads::PAGE_KEYS;
pub use crate::store::LdkStore;
