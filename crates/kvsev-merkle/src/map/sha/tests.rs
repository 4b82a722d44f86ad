use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::{Digest as _, Sha256};

use super::{Block, Digest, LANES, digest_each, digest_portably, pad, padded_blocks};

fn message(rng: &mut StdRng, len: usize) -> (Vec<Block>, Digest) {
    let mut blocks = vec![[0; 64]; padded_blocks(len)];
    rng.fill(&mut blocks.as_flattened_mut()[..len]);
    let digest = Sha256::digest(&blocks.as_flattened()[..len]).into();
    pad(&mut blocks, len);
    (blocks, digest)
}

/// Every length up to five blocks, in groups of every size, with equal and unequal neighbours.
fn agrees_with_sha2(kernel: impl Fn(&[&[Block]], &mut [Digest; LANES])) {
    let mut rng = StdRng::seed_from_u64(1);
    for len in (0..320).step_by(if cfg!(miri) { 107 } else { 1 }) {
        for count in 0..=LANES {
            let spread = [0, 300][(len + count) % 2];
            let (messages, expected): (Vec<_>, Vec<_>) = (0..count)
                .map(|_| {
                    let len = len + rng.random_range(0..=spread);
                    message(&mut rng, len)
                })
                .unzip();
            let messages: Vec<_> = messages.iter().map(Vec::as_slice).collect();
            let mut digests = [[0; 32]; LANES];
            kernel(&messages, &mut digests);
            assert_eq!(
                digests[..count],
                expected,
                "{count} messages from {len} bytes"
            );
        }
    }
}

#[test]
fn portable_kernel_agrees_with_sha2() {
    agrees_with_sha2(digest_portably);
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs a CPU with SHA-NI"]
fn sha_ni_kernel_agrees_with_sha2() {
    let kernel = super::sha_ni::ShaNi::detect().expect("this CPU lacks SHA-NI");
    agrees_with_sha2(|messages, digests| kernel.digest(messages, digests));
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs a CPU with AVX-512 F and BW"]
fn avx512_kernel_agrees_with_sha2() {
    let kernel = super::avx512::Avx512::detect().expect("this CPU lacks AVX-512");
    agrees_with_sha2(|messages, digests| kernel.digest(messages, digests));
}

#[test]
fn any_number_of_messages_come_back_in_order() {
    let mut rng = StdRng::seed_from_u64(2);
    for count in 0..=3 * LANES + 1 {
        let (messages, expected): (Vec<_>, Vec<_>) =
            (0..count).map(|at| message(&mut rng, 150 + at)).unzip();
        let mut digests = Vec::new();
        digest_each(messages.iter().map(Vec::as_slice), |at, digest| {
            assert_eq!(at, digests.len());
            digests.push(*digest);
        });
        assert_eq!(digests, expected);
    }
}

#[test]
fn digest_in_lanes_agrees_with_sha2() {
    const PIECE: usize = 2038;
    let sha2 = |parts: &[&[u8]]| Digest::from(Sha256::digest(parts.concat()));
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
        assert_eq!(super::digest_in_lanes(bytes), expected, "{len} bytes");
    }
}
