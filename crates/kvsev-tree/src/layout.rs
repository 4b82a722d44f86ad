//! What is hashed, byte for byte. The map and the proof checker share these definitions.

use core::ops::Bound;

use sha2::{Digest as _, Sha256};

use crate::Root;

/// The longest key, in bytes: 64 KiB.
pub const MAX_KEY_LEN: usize = 64 << 10;
/// The longest value, in bytes: 1 GiB.
pub const MAX_VALUE_LEN: usize = 1 << 30;
/// A longer value enters its leaf as a digest.
pub(crate) const MAX_INLINE_LEN: u32 = 256;

pub(crate) const VERSION: u8 = 1;

/// The children of a node.
///
/// A node is one domain byte and its children, and SHA-256 pads it with at least 9 bytes more. An
/// odd number of children leaves room for those in the last block, while an even number pays a
/// whole block for them. Five beats every smaller arity in time and memory. Seven is about as fast,
/// but its proofs are a third larger. `cargo bench -p kvsev-merkle --bench arity` compares them.
pub(crate) const ARITY: u32 = 5;

/// The sentinel's slot. As a link it means "none", since nothing precedes the sentinel.
pub(crate) const SENTINEL: u32 = 0;

/// The first byte of each kind of hashed message.
pub(crate) mod domain {
    pub(crate) const LIVE: u8 = 0;
    pub(crate) const SENTINEL: u8 = 1;
    #[cfg(feature = "map")]
    pub(crate) const FREE: u8 = 2;
    pub(crate) const NODE: u8 = 3;
    pub(crate) const ROOT: u8 = 4;
    // These three are `digest_in_lanes`'s, and no part of the stored format.
    #[cfg(feature = "map")]
    pub(crate) const WHOLE: u8 = 0xfd;
    #[cfg(feature = "map")]
    pub(crate) const PIECE: u8 = 0xfe;
    #[cfg(feature = "map")]
    pub(crate) const PIECES: u8 = 0xff;
}

pub(crate) type Digest = [u8; 32];

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

/// What the root binds besides the tree.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    /// Slots of every kind, the sentinel included.
    pub(crate) size: u32,
    pub(crate) live: u32,
    pub(crate) first_free: u32,
}

impl Counts {
    pub(crate) fn from_bytes(bytes: &[u8; 12]) -> Self {
        let [size, live, first_free] =
            core::array::from_fn(|at| u32::from_be_bytes(bytes.as_chunks().0[at]));
        Self {
            size,
            live,
            first_free,
        }
    }

    pub(crate) fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        let words = [self.size, self.live, self.first_free].map(u32::to_be_bytes);
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }

    /// The root of a tree with these counts, whose top node hashes to `top`.
    pub(crate) fn root(self, top: &Digest) -> Root {
        let mut message = [0; 46];
        message[..2].copy_from_slice(&[domain::ROOT, VERSION]);
        message[2..14].copy_from_slice(&self.to_bytes());
        message[14..].copy_from_slice(top);
        Root::from_bytes(sha256(&message))
    }
}

/// For each level of nodes over `size` slots, from the bottom up, how many children it has in all.
pub(crate) fn child_counts(size: u32) -> impl Iterator<Item = u32> {
    core::iter::successors(Some(size), |&count| {
        (count > ARITY).then(|| count.div_ceil(ARITY))
    })
}

/// The front of a live leaf. The key follows, and then the value or its digest.
#[cfg(feature = "map")]
pub(crate) const LIVE_HEAD_LEN: usize = 13;

/// How many bytes stand for a value in its leaf.
pub(crate) fn committed_len(value_len: u32) -> usize {
    if value_len <= MAX_INLINE_LEN {
        value_len as usize
    } else {
        size_of::<Digest>()
    }
}

/// Whether `key` sorts before every key that `start` admits.
pub(crate) fn is_before(key: &[u8], start: Bound<&[u8]>) -> bool {
    match start {
        Bound::Included(start) => key < start,
        Bound::Excluded(start) => key <= start,
        Bound::Unbounded => false,
    }
}

/// Whether `key` sorts after every key that `end` admits.
pub(crate) fn is_after(key: &[u8], end: Bound<&[u8]>) -> bool {
    match end {
        Bound::Included(end) => key > end,
        Bound::Excluded(end) => key >= end,
        Bound::Unbounded => false,
    }
}
