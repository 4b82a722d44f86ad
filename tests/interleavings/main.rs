//! The store's shell, with each lock, atomic and wake-up under a seeded scheduler.
//!
//! A schedule fails if it ends in a deadlock, loses a write, or lets a read go back in time.

#![allow(dead_code, unused_imports, unexpected_cfgs, reason = "of the copy")]

include!(concat!(env!("OUT_DIR"), "/lib.rs"));

mod locks;
mod schedules;
