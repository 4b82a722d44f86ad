//! What a store and its server share with those who check their answers.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev-receipt` or `kvsev-client`.

#![forbid(unsafe_code)]

#[cfg(feature = "attested")]
pub mod attested;
mod head;
pub mod issue;

pub use head::{Head, ParseHeadError};

/// The most earlier heads that a store keeps, and that a receipt carries.
pub const MAX_EARLIER_HEADS: usize = 1 << 15;
