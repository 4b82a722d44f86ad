//! An ordered map under a Merkle tree, its proofs, and what a store needs besides: pins, exports and hints.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev-merkle`.

#![cfg_attr(not(feature = "map"), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod layout;
#[cfg(feature = "map")]
mod map;
mod proof;
mod root;

pub use layout::{MAX_KEY_LEN, MAX_VALUE_LEN};
#[cfg(feature = "danger-tamper")]
pub use map::RegionKind;
#[cfg(feature = "map")]
pub use map::{
    Damage, MAX_RANGE_PROOF, Map, Page, PageLimit, PrepareError, ProveRangeError, Unconfirmed,
    Update, Write,
};
// The store's views, snapshots, long values, scrubs and batch digests.
#[cfg(feature = "map")]
pub use map::{
    Export, ExportCheck, HashedValue, Hint, Hints, Import, LEAST_PIN_LIMIT, Litter, Pin, Pinning,
    Reading, ScrubStep, Version, copy_page, digest_in_lanes, pairs_in, prepare_hashed, scrub,
};
pub use proof::{Proof, ProofError, RangeProof, Row};
pub use root::Root;
