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
//! the same order always give the same root. `docs/spec/proofs.md` specifies every hash and proof.
//!
//! # Ranges
//!
//! A range is read a page at a time, or proved whole for someone who has only the root.
//!
//! ```
//! # #[cfg(feature = "map")] {
//! use std::ops::Bound::{Excluded, Unbounded};
//!
//! use kvsev_merkle::{Map, PageLimit, RangeProof, Write};
//!
//! let mut map = Map::new();
//! let update = map.prepare(&[b"a", b"b", b"c"].map(|key| Write { key, value: Some(b"1") }))?;
//! assert_eq!(update.old_root(), Map::empty_root());
//! let trusted = update.new_root();
//! map.apply(update);
//!
//! let (start, end) = (Excluded(&b"a"[..]), Unbounded);
//! let page = map.range(start, end, PageLimit { pairs: 10, bytes: 4096 })?.confirm(&trusted)?;
//! assert!(page.complete && page.pairs.len() == 2);
//!
//! let sent = map.prove_range(start, end)?.confirm(&trusted)?.encode();
//! assert_eq!(RangeProof::decode(&sent)?.verify(&trusted, start, end)?.len(), 2);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A proof of a range or of an absence reveals the neighbouring keys, and their values if those
//! have at most 256 bytes.
//!
//! # After damage
//!
//! A read needs its record, its slot's entry, the nodes above that slot and the header; an absent
//! key needs those of both neighbours. Damage elsewhere does not stop it. Either index alone finds
//! a present key, but for the rare one that the hash index had no room for. Nothing repairs the
//! ordered index: where it is damaged, absent keys, inserts, removals, the starts of ranges and the
//! ends of reverse ones are found by following up to 1,024 links, and give `Damage` beyond that.
//!
//! # The paper
//!
//! This is the tree of the KVSEV paper (You and others, SoCC 2023), which here also proves misses
//! and ranges. The paper guards nodes with a reserved register while it computes a root. Rust
//! reserves none, so one copy of each node feeds both the old root and the new, and that copy is
//! trusted like the stack.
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
