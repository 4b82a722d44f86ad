//! Memory that a payload shares with its clients, for more than a message can carry.

use core::sync::atomic::AtomicU64;

use crate::words::{load, store};

/// The memory that an image asked for with `shared_pages`. It starts as zeros.
///
/// The other side may rewrite any of it at any time, so copy once and check the copy. What a client
/// wrote before it sent a request is there when the payload handles it, and likewise for the reply.
///
/// ```
/// let words = [const { core::sync::atomic::AtomicU64::new(0) }; 512];
/// let shared = snp_payload::Shared::new(&words);
/// shared.write(64, b"hello")?;
/// let mut copy = [0; 5];
/// shared.read(64, &mut copy)?;
/// assert_eq!(&copy, b"hello");
/// assert!(shared.read(4096, &mut copy).is_err());
/// assert!(shared.read(1, &mut copy).is_err());
/// # Ok::<(), snp_payload::BadRange>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct Shared<'a>(&'a [AtomicU64]);

/// An offset is not a multiple of 8, or the bytes do not all lie in the shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the range is misaligned or past the end of the shared memory")]
pub struct BadRange;

impl<'a> Shared<'a> {
    /// Treats `words` as shared memory.
    pub const fn new(words: &'a [AtomicU64]) -> Self {
        Self(words)
    }

    /// The memory itself, as little-endian words.
    pub const fn words(self) -> &'a [AtomicU64] {
        self.0
    }

    /// Copies out the bytes at `offset`, which is a multiple of 8. Each is read once.
    pub fn read(self, offset: usize, to: &mut [u8]) -> Result<(), BadRange> {
        load(self.range(offset, to.len())?, to);
        Ok(())
    }

    /// Writes `bytes` at `offset`, which is a multiple of 8, and pads the last word with zeros.
    pub fn write(self, offset: usize, bytes: &[u8]) -> Result<(), BadRange> {
        store(self.range(offset, bytes.len())?, bytes);
        Ok(())
    }

    fn range(self, offset: usize, len: usize) -> Result<&'a [AtomicU64], BadRange> {
        const WORD: usize = size_of::<u64>();
        let rest = self.0.get(offset / WORD..);
        let words = rest.and_then(|rest| rest.get(..len.div_ceil(WORD)));
        words
            .filter(|_| offset.is_multiple_of(WORD))
            .ok_or(BadRange)
    }
}

impl core::fmt::Debug for Shared<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Shared")
            .field("len", &size_of_val(self.0))
            .finish()
    }
}
