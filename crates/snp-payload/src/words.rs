//! Copies bytes to and from atomic words, and touches each word once.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Pads the last word with zeros, so that nothing past the message is shared.
#[inline]
pub fn store(shared: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    // The odd bytes are gathered first: the reader takes the cache line back in any gap between stores.
    let last = rest.iter().rfold(0, |word, &b| word << 8 | u64::from(b));
    for (word, bytes) in shared.iter().zip(whole) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
    if let (Some(word), [_, ..]) = (shared.get(whole.len()), rest) {
        word.store(last, Relaxed);
    }
}

/// Fills `bytes` from the first words.
#[inline]
pub fn load(shared: &[AtomicU64], bytes: &mut [u8]) {
    let (whole, rest) = bytes.as_chunks_mut();
    if let (Some(word), [_, ..]) = (shared.get(whole.len()), &rest) {
        let mut last = word.load(Relaxed);
        for byte in rest {
            *byte = last.to_le_bytes()[0];
            last >>= 8;
        }
    }
    for (word, bytes) in shared.iter().zip(whole) {
        *bytes = word.load(Relaxed).to_le_bytes();
    }
}
