//! The contract between a tiny guest, the host that runs it and the host's clients.
//!
//! A guest runs a [`Payload`], which answers one request at a time. Clients reach it through the
//! `Host` and `Guest` traits, behind the `host` feature. Each side treats the others as hostile.
//!
//! | You write | You use |
//! |---|---|
//! | A guest's program | [`Payload`], and `snp-guest` to build it |
//! | A client | `Host`, `LaunchSpec` and `Guest`, with a host from `snp-host` or `snp-host-client`; [`measure`] |
//! | A VMM | [`Image`], [`layout`] and [`mailbox`], to implement those traits |

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "host")]
extern crate alloc;

#[cfg(feature = "host")]
mod host;
mod image;
pub mod layout;
pub mod mailbox;

#[cfg(feature = "host")]
pub use host::{Guest, Host, Pool, SharedMemory};
pub use image::{Image, ImageError, LaunchPage, measure};
#[doc(inline)]
pub use snp_payload::{
    BadRange, Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, Shared, SpPort, SpUnavailable,
};
#[cfg(feature = "host")]
#[doc(inline)]
pub use snp_wire as wire;
#[cfg(feature = "host")]
#[doc(inline)]
pub use snp_wire::{HostError, HostInfo, LaunchSpec, Platform};
