//! An ordered map under a Merkle tree, for memory that may be garbled or rolled back.
//!
//! The map holds no trusted root. A read returns its answer together with the root that the bytes
//! it copied hash to, and only the caller's trusted root unlocks that answer. A write is prepared
//! against the old root, and applied once the caller has moved its trust to the new one.
//!
//! ```
//! # #[cfg(feature = "map")] {
//! use kvsev_merkle::{Map, Write};
//!
//! let mut map = Map::new();
//! let mut trusted = Map::empty_root();
//!
//! let update = map.prepare(&[Write { key: b"motd", value: Some(b"hello") }])?;
//! assert_eq!(update.old_root(), trusted);
//! trusted = update.new_root();
//! map.apply(update);
//!
//! assert_eq!(map.get(b"motd")?.confirm(&trusted)?, Some(b"hello".to_vec()));
//!
//! let proof = map.prove(b"news")?.confirm(&trusted)?;
//! assert_eq!(proof.verify(&trusted, b"news")?, None);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A root depends on the batches that led to it, and not only on the pairs: the same batches in
//! the same order always give the same root. `docs/proof-format.md` specifies every hash and proof.
//!
//! # After damage
//!
//! A read needs its record, its slot's entry, the nodes above that slot and the header; an absent
//! key needs those of both neighbours. Damage elsewhere does not stop it. Either index alone finds
//! a present key, but for the rare one that the hash index had no room for. Nothing repairs the
//! ordered index: where it is damaged, absent keys, inserts, removals, the starts of ranges and the
//! ends of reverse ones are found by following up to 1,024 links, and give `Damage` beyond that.
//!
//! # Features
//!
//! - `map` (default): the map. Without it the crate is `no_std`, and checks proofs.
//! - `danger-tamper`: raw access to everything the map stores, for KVSEV's own attack lab. Any
//!   release may change it.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "danger-tamper")]
pub use kvsev_tree::RegionKind;
#[cfg(feature = "map")]
pub use kvsev_tree::{
    Damage, MAX_RANGE_PROOF, Map, Page, PageLimit, PrepareError, ProveRangeError, Unconfirmed,
    Update, Write,
};
pub use kvsev_tree::{MAX_KEY_LEN, MAX_VALUE_LEN, Proof, ProofError, RangeProof, Root, Row};
