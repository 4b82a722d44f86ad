use std::fmt;

use crate::{MAX_KEY_LEN, MAX_VALUE_LEN};

/// Stored memory is not what the map wrote: it was garbled or rolled back.
///
/// Its message and its `Debug` form leave out the key.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("the stored map is damaged: {fault}")]
pub struct Damage {
    fault: Fault,
    key: Option<Box<[u8]>>,
}

impl Damage {
    /// The key that was being read or written, where that is known.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }
}

impl fmt::Debug for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Damage")
            .field("fault", &self.fault)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("its header is impossible")]
    Header,
    #[error("a record is missing or does not match its digest")]
    Record,
    #[error("a node is missing or does not match its digest")]
    Node,
    #[error("a value does not match its digest")]
    Value,
    #[error("its links and indexes do not lead to the key")]
    Link,
    #[error("a slot on its free list is not free")]
    FreeList,
    #[error("it does not hash to the trusted root")]
    Root,
}

impl Fault {
    pub(super) fn at(self, key: &[u8]) -> Damage {
        self.at_known(Some(key.into()))
    }

    /// For a fault that stops every one of `keys`.
    pub(super) fn at_first(self, keys: &[&[u8]]) -> Damage {
        self.at_known(keys.first().map(|&key| key.into()))
    }

    pub(super) fn at_known(self, key: Option<Box<[u8]>>) -> Damage {
        Damage { fault: self, key }
    }

    pub(super) fn anywhere(self) -> Damage {
        self.at_known(None)
    }
}

/// Why a batch of writes was refused. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrepareError {
    /// The writes would build on damaged memory.
    #[error(transparent)]
    Damage(#[from] Damage),
    /// A key is longer than [`MAX_KEY_LEN`].
    #[error("a key of {len} bytes is over the limit of {MAX_KEY_LEN}")]
    KeyTooLong {
        /// The key's length.
        len: usize,
    },
    /// A value is longer than [`MAX_VALUE_LEN`].
    #[error("a value of {len} bytes is over the limit of {MAX_VALUE_LEN}")]
    ValueTooLong {
        /// The value's length.
        len: usize,
    },
    /// The map would need more than 2<sup>32</sup> − 1 slots.
    #[error("the map is full")]
    Full,
}
