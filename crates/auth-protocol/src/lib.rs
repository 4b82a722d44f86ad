//! The protocol between a store and its Auth VMs. Both ends are state machines with no I/O.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev`.
//!
//! An `AuthVm` holds one [`Head`] for its whole life. It confirms that head to the store, signs
//! it for others, and at last hands the next head to one successor and retires. The store's end is
//! in [`owner`]. The host carries every message, and is never trusted.
//!
//! Neither end draws random numbers or reads a clock: challenges come from the caller.
//!
//! `docs/spec/protocol.md` specifies the messages and keys.
//!
//! The KVSEV paper encrypts every message, and has the Auth VM decrypt at a random place. Here orders and
//! confirmations only have tags, since nothing but a handover holds a secret. The guest copies each request
//! into private memory to check it, so the host chooses that buffer's plaintext. The buffer needs no random
//! place: ciphertext fits only its own address, and the state never lies there. The state has a checksum.
//!
//! An Auth VM does not read back the erasure of its keys, since whoever can replay that memory would pass the check.
//!
//! The feature `vm` (default) builds the Auth VM's end.

#![no_std]
#![forbid(unsafe_code)]
// Some of the messages and keys are the VM's alone.
#![cfg_attr(not(feature = "vm"), allow(dead_code))]

mod head;
mod keys;
mod message;
pub mod owner;
mod parameters;
#[cfg(feature = "vm")]
mod vm;

pub use head::{Head, LineOrigin, ReportKeys};
pub use message::{Challenge, Refusal};
#[cfg(feature = "vm")]
pub use vm::AuthVm;
#[cfg(feature = "danger-weaken")]
pub use vm::danger;
