//! Counts for monitoring. Nothing authenticates them.

use std::sync::atomic::AtomicU64;

/// What a store has done since it started. These counts are not authenticated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Moves to a new Auth VM.
    pub renewals: u64,
    /// Inserts and removals that were sealed. Divided by `renewals`, it shows how well they group.
    pub writes: u64,
    /// Questions put to an Auth VM. Reads that wait together share one, and so do those under its lease.
    pub confirmations: u64,
    /// Calls that met garbled or rolled-back memory.
    pub integrity_failures: u64,
    /// Bytes of writes that wait for the next renewal.
    pub queued_bytes: usize,
    /// Bytes that the map takes: pairs, tree and indexes.
    pub memory_bytes: usize,
    /// Bytes of earlier versions that are kept, besides, for views, scans and a snapshot under way.
    pub view_bytes: usize,
    /// Booted successors that wait in the pool of the embedded KVM host. Other hosts do not say.
    pub pool_depth: Option<u64>,
    /// Whether the witness answered when it was last asked, if the store has one.
    pub witness_answers: Option<bool>,
    /// How many millionths of its storage the witness has used, if it says. A full one stops the store.
    pub witness_fullness_ppm: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Commits {
    pub(crate) renewals: AtomicU64,
    pub(crate) writes: AtomicU64,
}
