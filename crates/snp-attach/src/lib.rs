//! Chooses a host for tiny guests, and decides whether to believe them.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev` or `kvsev-vault`.
//!
//! [`Settings::attach`] finds the host. The [`Attached`] that it returns says how to launch a guest
//! there, judges each guest's report, and says what this process's [`Clock`] is worth beside it.
//!
//! | The host | Its software Secure Processor is believed |
//! |---|---|
//! | In this process, or a daemon at a Unix socket | If it is pinned, or if there is neither a pin nor a policy |
//! | Any other daemon, or one that the caller gives | If it is pinned |
//!
//! A host says that it has SEV-SNP if and only if AMD signs its reports, or else it is refused.
//! One that says that it can disable page swapping must do so.
//!
//! The feature `embedded-host` lets this process be the host. Without it, no VMM is built.

#![deny(unsafe_code)]

mod attached;
mod clock;
mod daemon;
#[cfg(feature = "embedded-host")]
mod embedded;
mod embedding;
mod error;
#[allow(unsafe_code)]
mod exit;
mod settings;
mod trust;

pub use attached::Attached;
pub use clock::Clock;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use clock::cpu::read_counter;
pub use daemon::Daemon;
pub use error::Error;
pub use exit::at_exit;
pub use settings::{Choice, Program, Settings};
pub use trust::Verdict;
