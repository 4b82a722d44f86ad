//! What a host daemon and its clients say to each other, over any reliable byte stream.
//!
//! Each message is one [`frame`]. A connection opens with a [`Hello`] and a [`Welcome`]. After that
//! the client sends one [`Request`] at a time, and the daemon answers each with a [`Reply`].
//! Every message has one encoding, and integers are little-endian.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `snp-mailbox`, which exports it as `wire`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod codec;
mod framing;
mod hello;
mod lasting;
mod refusal;
mod reply;
mod request;
mod terms;
#[cfg(test)]
mod tests;

pub use framing::{Deframer, frame};
pub use hello::{Hello, Holder, Token, Welcome};
pub use lasting::{LastingClient, LastingName};
pub use refusal::{Limit, Refusal};
pub use reply::{Kept, Outcome, Reply};
pub use request::{Fingerprint, Id, Operation, Request};
use snp_payload::{MAX_MESSAGE, MAX_PARAMETERS};
pub use terms::{HostError, HostInfo, LaunchSpec, Platform};

/// The version of this format. Both ends must speak the same one.
pub const VERSION: u16 = 1;

/// The longest image that a launch can carry.
pub const MAX_IMAGE: usize = 4 << 20;

/// The longest request or reply.
pub const MAX_FRAME: usize = MAX_IMAGE + 1024;

/// The most guests that a takeover or a look can list, and the most lasting clients in one message.
pub const MAX_KEPT: usize = 512;
const _: () = assert!(MAX_KEPT * (2 * MAX_MESSAGE + 64) < MAX_FRAME);

/// The longest hello or welcome, in this version and in any later one.
pub const MAX_HELLO: usize = 1024;

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The bytes do not follow the format.
    #[error("the peer sent a malformed message")]
    Malformed,
    /// The peer speaks this other version.
    #[error("the peer speaks version {0} of the wire format, not version {VERSION}")]
    Version(u16),
    /// A frame announces more bytes than this limit.
    #[error("the peer announced a message of more than {0} bytes")]
    TooLong(usize),
}
