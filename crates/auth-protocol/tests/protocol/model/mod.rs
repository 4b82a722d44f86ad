//! A model check of `kvsev-core`'s commits, reads and leases against the real Auth VM.
//!
//! `docs/protocol.md` gives its bounds. With `--nocapture` it prints each trace.
//!
//! Each memory, message and state of the store gets a number, and the real code runs only once for
//! each step. So a state of the model is a few small sets of numbers.

mod clock;
mod leases;
mod numbered;
mod reads;
mod search;
mod setting;
mod stores;
mod table;
mod vms;
mod world;
