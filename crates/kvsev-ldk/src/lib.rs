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
//! An error's [`get_ref`](lightning::io::Error::get_ref) gives the [`kvsev::Error`] or the [`Error`]
//! behind it. Only an absent key is `NotFound`.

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
