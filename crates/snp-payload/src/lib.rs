//! What a tiny guest's program implements, and what it is given.
//!
//! A [`Payload`] answers one request at a time, and does no I/O. `snp-guest` builds one into an
//! image, and `snp-mailbox` says how a host runs that. Both export all of these names.

#![no_std]
#![forbid(unsafe_code)]

mod payload;
mod shared;
#[doc(hidden)]
pub mod words;

pub use payload::{Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, SpPort, SpUnavailable};
pub use shared::{BadRange, Shared};
