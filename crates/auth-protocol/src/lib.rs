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
