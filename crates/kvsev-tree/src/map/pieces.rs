//! A digest of one long string, at the speed of many short ones.

use sha2::{Digest as _, Sha256};

use super::sha::{LANES, digest_each, pad, padded_blocks};
use crate::layout::domain;

const PIECE_BLOCKS: usize = 32;
/// What fills those blocks, beside the domain and the padding.
const PIECE_LEN: usize = 64 * PIECE_BLOCKS - 10;
/// Up to this length there are too few pieces to pay for the second pass.
const MAX_WHOLE_LEN: usize = 8 << 10;

/// A collision-resistant digest that is quicker than SHA-256 for long strings, and the same on
/// every CPU. Any release may change it, so it must never be stored.
pub fn digest_in_lanes(bytes: &[u8]) -> [u8; 32] {
    if bytes.len() <= MAX_WHOLE_LEN {
        let whole = Sha256::new_with_prefix([domain::WHOLE]);
        return whole.chain_update(bytes).finalize().into();
    }
    let mut outer = Sha256::new_with_prefix([domain::PIECES]);
    outer.update((bytes.len() as u64).to_be_bytes());
    let mut lanes = vec![[[0; 64]; PIECE_BLOCKS]; LANES.min(bytes.len().div_ceil(PIECE_LEN))];
    for group in bytes.chunks(LANES * PIECE_LEN) {
        let messages = group
            .chunks(PIECE_LEN)
            .zip(&mut lanes)
            .map(|(piece, lane)| {
                let blocks = &mut lane[..padded_blocks(1 + piece.len())];
                let message = blocks.as_flattened_mut();
                message[0] = domain::PIECE;
                message[1..=piece.len()].copy_from_slice(piece);
                message[1 + piece.len()..].fill(0);
                pad(blocks, 1 + piece.len());
                &*blocks
            });
        digest_each(messages, |_, digest| outer.update(digest));
    }
    outer.finalize().into()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn digest_in_lanes_agrees_with_sha2() {
        const PIECE: usize = 2038;
        let sha2 = |parts: &[&[u8]]| <[u8; 32]>::from(Sha256::digest(parts.concat()));
        let mut bytes = vec![0; 34 * PIECE];
        StdRng::seed_from_u64(3).fill(&mut bytes[..]);
        // Around the switch, around each number of pieces, and a last piece of every length.
        let lengths = (0..130)
            .chain(8190..8195)
            .chain((1..34).flat_map(|pieces| pieces * PIECE - 1..=pieces * PIECE + 1))
            .chain(LANES * PIECE..(LANES + 1) * PIECE);
        for len in lengths.step_by(if cfg!(miri) { 1009 } else { 1 }) {
            let bytes = &bytes[..len];
            let expected = if len <= 8192 {
                sha2(&[&[0xfd], bytes])
            } else {
                let pieces = bytes.chunks(PIECE).map(|piece| sha2(&[&[0xfe], piece]));
                let pieces: Vec<_> = pieces.collect();
                sha2(&[&[0xff], &(len as u64).to_be_bytes(), pieces.as_flattened()])
            };
            assert_eq!(digest_in_lanes(bytes), expected, "{len} bytes");
        }
    }
}
