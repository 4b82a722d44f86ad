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
