//! The core through its public interface, with real Auth VMs and no shell.
//!
//! These are quick enough to run for every mutant: see `.cargo/mutants.toml`.

mod bulletins;
mod commits;
mod drafts;
mod leases;
mod opening;
mod pairs;
mod questions;
mod support;
