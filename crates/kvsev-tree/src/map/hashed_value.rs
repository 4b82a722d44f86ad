//! Long values, which are copied once and hashed once on their way into the map.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::memory::{PIECE, Segment, detach, reserve_huge};
use crate::layout::{Digest, sha256};

/// A copy of a long value, in the memory where the map will keep it, and its digest.
///
/// [`prepare_hashed`](super::prepare_hashed) puts the digest under the root without
/// reading the bytes again. So the bytes count as stored from the start: if they are damaged, the
/// write still commits to the right value, and reads of it fail.
#[derive(Clone)]
pub struct HashedValue {
    pub(super) bytes: Arc<Segment>,
    pub(super) digest: Digest,
}

impl HashedValue {
    /// The length from which a value always has an allocation of its own.
    pub const MIN_LEN: usize = super::records::LARGEST_CELL;

    /// Copies and hashes `value`.
    pub fn new(value: &[u8]) -> Self {
        let mut bytes = Segment::zeroed(value.len());
        let mut hasher = Sha256::new();
        for (copy, piece) in bytes.chunks_mut(PIECE).zip(value.chunks(PIECE)) {
            copy.copy_from_slice(piece);
            hasher.update(piece);
        }
        Self {
            bytes: Arc::new(bytes),
            digest: hasher.finalize().into(),
        }
    }

    /// The SHA-256 of the value that was given.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// The bytes as they are now.
    pub fn unchecked(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the bytes still have their digest.
    pub fn is_intact(&self) -> bool {
        sha256(&self.bytes) == self.digest
    }

    /// A copy of the bytes, if it has their digest.
    pub fn checked_copy(&self) -> Option<Vec<u8>> {
        self.copy_with_digest(&self.digest)
    }

    /// A copy of the bytes, if it has this digest.
    pub fn copy_with_digest(&self, digest: &[u8]) -> Option<Vec<u8>> {
        let mut copy = Vec::new();
        (append_and_hash(&self.bytes, &mut copy) == digest).then_some(copy)
    }

    /// Its digest and, unless a clone shares them, its bytes, for attack simulations.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let bytes = Arc::get_mut(&mut self.bytes).map(|bytes| &mut **bytes);
        [&mut self.digest[..]].into_iter().chain(bytes)
    }
}

impl fmt::Debug for HashedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HashedValue").finish_non_exhaustive()
    }
}

/// Appends a copy of `stored`, and returns the digest of that copy.
pub(super) fn append_and_hash(stored: &[u8], out: &mut Vec<u8>) -> Digest {
    reserve_huge(out, stored.len());
    let mut hasher = Sha256::new();
    for piece in stored.chunks(PIECE) {
        let start = out.len();
        out.extend_from_slice(piece);
        detach(&mut out[start..]);
        hasher.update(&out[start..]);
    }
    hasher.finalize().into()
}
