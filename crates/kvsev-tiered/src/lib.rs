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

#![forbid(unsafe_code)]

pub use kvsev_tiering::{Error, MAX_INLINE_LEN, OpenError, Stats, Tier, TieredStore};
