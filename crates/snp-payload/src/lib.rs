//! What a tiny guest's program implements, and what it is given.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `snp-guest` or `snp-mailbox`.
//!
//! A [`Payload`] answers one request at a time, and does no I/O. `snp-guest` builds one into an
//! image, and `snp-mailbox` says how a host runs that.

#![no_std]
#![forbid(unsafe_code)]

mod payload;
mod shared;
pub mod words;

pub use payload::{Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, SpPort, SpUnavailable};
pub use shared::{BadRange, Shared};
