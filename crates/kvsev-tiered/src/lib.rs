//! A map for values that outgrow trusted memory.
//!
//! A trusted index holds each value's place, and a secret that is fresh for every write. The values
//! lie encrypted in a [`Tier`], which anyone may read, change, roll back or truncate. **A read
//! returns the latest acknowledged write, or an error**, because nothing else opens under that secret.
//!
//! ```
//! use kvsev_tiered::{Tier, TieredStore};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("values");
//! let tier = Tier::file(path, 10 << 30)?; // grows to 10 GiB at most
//! let store = TieredStore::with_store_index(kvsev::Store::new()?, tier)?;
//! store.insert("photo", [7; 4096])?;
//! assert_eq!(store.get("photo")?.unwrap(), [7; 4096]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Which index
//!
//! If the data fits in memory, use a plain `kvsev::Store`: a tiered one has no ranges,
//! transactions, proofs or futures. Otherwise choose by whether the process's own memory is
//! trusted.
//!
//! | | [`TieredStore::with_store_index`] | [`TieredStore::with_plain_index`] |
//! |---|---|---|
//! | The tier is changed, replayed or cut off | An error | An error |
//! | The process's memory is garbled or replayed | As the store's protection says | **Not caught** |
//! | Trusted memory for a pair | A store's, with 41 bytes for the value | A 64-byte slot, in a table 40 to 80% full |
//! | A write waits for | A renewal | Nothing |
//! | Survives a restart | With a directory | No |
//!
//! # What the tier's holder can do
//!
//! They can make reads fail. They see each value's size to 16 bytes, where and when it is read and
//! written, and a stamp of a durable store's epoch and root. They never see a key, or a value of up
//! to [`MAX_INLINE_LEN`] bytes, which stays in the index. A read copies the ciphertext once into
//! private memory, and decrypts the copy.
//!
//! Each secret comes whole from the CPU's generator, since a counter in memory would be rewound
//! with that memory. Without RDRAND it comes from the operating system, and a `kvsev::Store`'s
//! `protection()` says so.
//!
//! # The paper
//!
//! The design is XTENSTORE's (Oh and others): a small trusted table, a new secret for each write in
//! place of a Merkle tree, and short values in the table. The paper's table lies on an FPGA, out of
//! the memory bus's reach. Here a store or trusted memory takes that place, and the FPGA's network
//! port and cipher cores are left out. AES-GCM replaces AES-CTR with a hash MAC, and a prefetch
//! that overlaps encryption replaces the parallel lookup. A full table does not chain into
//! untrusted memory but grows, so the index must fit in memory.

#![forbid(unsafe_code)]

pub use kvsev_tiering::{Error, MAX_INLINE_LEN, OpenError, Stats, Tier, TieredStore};
