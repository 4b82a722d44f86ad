//! A server for memcached's text, meta and binary protocols, whose items lie in a [`kvsev::Store`].
//!
//! A client gets the latest acknowledged value, a proved miss, or `SERVER_ERROR`. `kvsev serve` is
//! this crate behind memcached's flags.
//!
//! ```
//! use std::io::{Read, Write};
//! use kvsev_server::{Config, Endpoint, Server};
//!
//! let mut config = Config::default();
//! config.listen = vec![Endpoint::Tcp("127.0.0.1:0".parse()?)];
//! let server = Server::start(kvsev::Store::new()?, config)?;
//!
//! let Endpoint::Tcp(address) = server.endpoints()[0] else { unreachable!() };
//! let mut client = std::net::TcpStream::connect(address)?;
//! client.write_all(b"set motd 0 0 5\r\nhello\r\nget motd\r\nquit\r\n")?;
//! let mut replies = String::new();
//! client.read_to_string(&mut replies)?;
//! assert_eq!(replies, "STORED\r\nVALUE motd 0 5\r\nhello\r\nEND\r\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `vault` lets the TLS key be kept in a `kvsev-vault`.
//!
//! # Reference
//!
//! `kvsev serve --help` has the protocols' limits and failures, the metrics, what is not covered
//! while a request waits, and the differences from memcached. All of that holds for this crate,
//! where [`Config`] takes the place of the flags and [`Handle`] that of the signals.
//!
//! # The paper
//!
//! The KVSEV paper modifies memcached. This is a server of its own with the same protocols, and so
//! has no slabs. The paper encrypts a new pair again to compare it with its request. Here each
//! request and each answer has a keyed digest for as long as it waits.

#![forbid(unsafe_code)]

mod attested;
mod budget;
mod cache;
mod clock;
mod command;
mod config;
mod connection;
mod endpoint;
mod errands;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod held;
mod http;
mod item;
mod listener;
mod metrics;
mod nest;
mod number;
mod protocol;
mod rehearsal;
mod role;
mod server;
mod shared;
mod standby;
mod stats;
#[cfg(feature = "danger-tamper")]
mod tamper;
mod tier_file;
mod tls;
mod trimming;

pub use crate::attested::Evidence;
pub use crate::attested::{Attester, Secrets, WaitingServer};
pub use crate::config::{Config, Protocol};
pub use crate::endpoint::Endpoint;
pub use crate::error::{StartError, TlsError};
pub use crate::protocol::VERSION;
pub use crate::server::MOST_VMS;
pub use crate::server::{Handle, Prepared, Server};
pub use crate::standby::Standby;
#[cfg(feature = "danger-tamper")]
pub use crate::tamper::{DangerTamper, Target};
pub use crate::tier_file::{NewTier, TierFile, annex_of};
pub use crate::tls::{ClientCertificates, TlsFiles};
