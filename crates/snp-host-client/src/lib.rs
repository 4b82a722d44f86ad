//! Reaches tiny guests through a host daemon, such as `kvsev host`.
//!
//! ```no_run
//! use snp_host_client::RemoteHost;
//! use snp_mailbox::Host;
//!
//! let host = RemoteHost::connect(&"unix:/run/kvsev/host.sock".parse()?)?;
//! println!("guests run on {}", host.info()?.platform);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A call does its I/O on the calling thread. A cut connection is replaced and its request sent
//! again, which the daemon runs at most once. `tls:` addresses need the `tls` feature.

#![forbid(unsafe_code)]

mod client;
mod error;
mod exchange;
mod heartbeat;
mod link;
mod remote;

pub use error::ConnectError;
pub use remote::{KeptGuest, Options, RemoteHost};
#[doc(inline)]
pub use snp_mailbox::wire::{LastingClient, LastingName, Limit, Refusal, WireError};
#[doc(inline)]
pub use snp_transport::{Address, AddressError, ChannelError};
#[cfg(feature = "tls")]
#[doc(inline)]
pub use snp_transport::{Credentials, CredentialsError};
