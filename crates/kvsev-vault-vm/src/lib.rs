//! The program in `kvsev-vault`'s guest, and the formats that it shares with its client.
//!
//! It does no I/O, so it also runs as a library.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev-vault`.

#![no_std]
#![deny(unsafe_code)]

mod algorithm;
pub mod block;
pub mod bulk;
mod ciphers;
mod keys;
pub mod message;
pub mod sealed;
mod sp;
mod vm;

pub use algorithm::Algorithm;
pub use keys::MAX_KEYS;
pub use message::Refusal;
pub use vm::{Secrets, VaultVm};

/// Fills a buffer with bytes that no state in memory decides, or fails.
pub type Entropy = fn(&mut [u8]) -> Result<(), Refusal>;
