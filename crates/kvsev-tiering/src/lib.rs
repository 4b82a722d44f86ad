//! The tiered store, and its tier's insides, for a server that keeps locators in records of its own.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev-tiered`.

#![deny(unsafe_code)]

mod compaction;
mod entry;
mod error;
mod plain;
mod prefetch;
mod sealed;
mod secret;
mod store;
mod tier;

pub use crate::compaction::Pass;
pub use crate::entry::Locator;
pub use crate::entry::MAX_INLINE_LEN;
pub use crate::error::{Error, OpenError};
pub use crate::store::TieredStore;
pub use crate::tier::{Fault, OpenTier, Owner, TierInsides};
pub use crate::tier::{Stats, Tier};
