//! The checks behind KVSEV's promise: **a read returns the latest acknowledged write, or an error.**
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev`.
//!
//! Nothing here has a thread, a lock, a clock, a file or a socket. Time and randomness come in as
//! arguments. The shell carries messages and keeps the types below, and can make none of them up.
//!
//! | Module | What goes in | What comes out |
//! |---|---|---|
//! | [`lease`] | an epoch's age | for how long an answer serves, and so for how long a writer waits |
//! | [`read`] | a [believed](read::Believed) head, and the Auth VM's answer or a running lease | a [confirmed](read::Confirmed) root, which alone opens the [pairs](read::Pairs) |
//! | [`write`](mod@write) | bound jobs | a draft, a next root, and an echo for each caller |
//! | [`commit`] | the log's, the witness's and the Auth VMs' replies | the next believed head, once it may be shown |
//! | [`open`] | the heads in the files, and what the anchors say | the version to go on from |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

// Each group is a layer, and uses only those before it. CI checks that.
mod damage;
mod key;
pub mod lease;
pub mod open;

pub mod read;

pub mod commit;
pub mod write;

pub use damage::{Damage, Finding};
#[cfg(feature = "danger-weaken")]
pub use key::Check;
