//! Keys as strings of bits, and the bit at which two of them part.
//!
//! Bit 0 is set in every key, and clear in the sentinel. Byte `n` starts at bit `16 * (n + 1)`,
//! with a bit that says whether the key is that long, followed by its own eight from the highest.
//! Strings compare as their keys do, and none is a prefix of another.

use crate::map::memory::narrow;

/// The first bit in which two keys differ, where `None` is the sentinel. Equal keys have no fork.
pub(in crate::map) fn fork(a: Option<&[u8]>, b: &[u8]) -> Option<u32> {
    let Some(a) = a else { return Some(0) };
    let words = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let skipped = 16 * words.take_while(|(a, b)| a == b).count();
    let shared = skipped
        + a[skipped..]
            .iter()
            .zip(&b[skipped..])
            .take_while(|(a, b)| a == b)
            .count();
    let within = match (a.get(shared), b.get(shared)) {
        (None, None) => return None,
        (Some(a), Some(b)) => 1 + (a ^ b).leading_zeros(),
        _ => 0,
    };
    Some(narrow(16 * (shared + 1)) | within)
}

#[inline]
pub(super) fn bit(key: &[u8], position: u32) -> bool {
    let byte = key.get((position as usize / 16).wrapping_sub(1));
    let bits = byte.map_or(0, |&byte| 0x100 | u32::from(byte));
    (position == 0) | ((bits << (position % 16)) & 0x100 != 0)
}
