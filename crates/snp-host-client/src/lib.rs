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
//!
//! | Event | Result |
//! |---|---|
//! | A connection is cut, or a reply is garbled or stale | The request is sent again, up to six times |
//! | Nothing listens | `Unreachable`, at once |
//! | Either end refuses the other's certificate | [`ConnectError::Tls`], or on a later connection `Unreachable` |
//! | The daemon is stopped or slow, or the link is down | `Unreachable`, at the [deadline](Options::deadline) |
//! | The daemon has restarted | `Gone` for old guests and pools. The same [`RemoteHost`] can make new ones |
//! | A limit is reached | `Refused`, with the limit's name and value |
//!
//! Dropping a guest or a pool frees it, and waits at most 1 s. If that fails, the next launch, take or
//! new pool tries again. A [`RemoteHost`] keeps a connection open, so the daemon does not reap it.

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
