//! What can go wrong, sorted by what a caller can do about it.

use std::{fmt, io};

/// Why a call failed. A write that fails was not applied, unless [`Error::Index`] says otherwise.
///
/// Neither its message nor its `Debug` form shows a key or a value.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key's value was changed, rolled back or cut off in the tier. Other keys still work, and
    /// this one can be written or removed.
    ///
    /// The tier's [`Stats`](crate::Stats) count it. The store's alarm does not ring.
    #[error("integrity failure: the tier does not hold the key's value")]
    #[non_exhaustive]
    Damaged {
        /// The key that was being read.
        key: Vec<u8>,
    },
    /// The value does not fit into the tier's capacity. Reads and removals still work.
    ///
    /// An overwrite needs room for both values, and the last few percent may lie in holes too small
    /// to use.
    #[error("the tier is full")]
    Full,
    /// The system could not read, write or sync the tier, or had no memory for the index.
    ///
    /// That includes a full disk, and a durable store's tier that has lost its name. After a failed
    /// sync, every write to the tier fails until it is opened again.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A key or a value is over its limit, which is that of [`kvsev::Store`].
    #[error(transparent)]
    BadInput(#[from] kvsev::BadInput),
    /// The [`kvsev::Store`] that holds the index failed, or is damaged.
    #[error(transparent)]
    Index(#[from] kvsev::Error),
    /// Something else has written this key to the index's store.
    #[error("the index holds a pair that is not a tiered store's")]
    #[non_exhaustive]
    ForeignEntry {
        /// The key of that pair.
        key: Vec<u8>,
    },
    /// The random number generator failed, so there is no fresh secret.
    #[error("the random number generator failed")]
    NoEntropy,
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged { .. } => f.debug_struct("Damaged").finish_non_exhaustive(),
            Self::Full => f.write_str("Full"),
            Self::Io(error) => f.debug_tuple("Io").field(error).finish(),
            Self::BadInput(error) => f.debug_tuple("BadInput").field(error).finish(),
            Self::Index(error) => f.debug_tuple("Index").field(error).finish(),
            Self::ForeignEntry { .. } => f.debug_struct("ForeignEntry").finish_non_exhaustive(),
            Self::NoEntropy => f.write_str("NoEntropy"),
        }
    }
}

/// Why a tier cannot be opened, or cannot serve an index.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Another tier has the file open.
    #[error("the tier's file is in use")]
    InUse,
    /// The file holds something else, which would be overwritten.
    #[error("the file is neither empty nor a tier of this version; name another")]
    NotATier,
    /// The file holds the values of another durable store, which would be overwritten.
    #[error("the tier belongs to another durable store, or to another copy of this one")]
    OtherStore,
    /// A copy of this store has gone further with the tier, and its values would be overwritten.
    #[error(
        "another copy of the store has since used this tier, or its header is damaged; start that \
         copy, name a copy of the tier that is as old as this store, or, if no other store needs \
         it, keep the values that are left with danger_format (-o ext_danger_format)"
    )]
    Overtaken,
    /// The file's header does not show it to be current, and it lacks the store's values.
    #[error(
        "the store's values are not all in this tier, so it is an old copy, another store's, or \
         badly damaged; name the one that the store last used, or, if no other store needs this \
         one, keep the values that are left with danger_format (-o ext_danger_format)"
    )]
    Outdated,
    /// The store has a tier, and this file is missing or holds none.
    #[error("the store's tier is not there; mount or name it, or restore a backup")]
    Missing,
    /// The store is durable, and the tier has no name, so its values would go with the process.
    #[error("a durable store's tier must be a file with a name, or a device")]
    NotDurable,
    /// The capacity is below 4 KiB, or above 256 TiB.
    #[error("a tier's capacity must be from 4 KiB to 256 TiB, and not {0} bytes")]
    Capacity(u64),
    /// The index has a value that ends at this offset, beyond the capacity.
    #[error("the tier's capacity is too small for its values: one of them ends at byte {0}")]
    TooSmall(u64),
    /// The index cannot be read, written or restored.
    #[error("cannot use the tier's index")]
    Index(#[from] Error),
}
