//! Two interleaved SHA-NI streams: each fills the other's instruction latency.

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::{Block, Digest, INITIAL_STATE, LANES, ROUND_CONSTANTS};

/// Evidence that this CPU has the SHA extensions.
#[derive(Clone, Copy)]
pub(super) struct ShaNi(());

impl ShaNi {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("sha") && is_x86_feature_detected!("sse4.1")).then_some(Self(()))
    }

    pub(super) fn digest(self, messages: &[&[Block]], digests: &mut [Digest; LANES]) {
        // SAFETY: `self` exists only if the CPU has the features that `digest` enables.
        unsafe { digest(messages, digests) }
    }
}

/// The working variables as the instructions want them: ABEF and CDGH, highest lane first.
type State = [__m128i; 2];

const START: State = {
    let [a, b, c, d, e, f, g, h] = INITIAL_STATE;
    transmute!([f, e, b, a, h, g, d, c])
};

const CONSTANTS: [__m128i; 16] = transmute!(ROUND_CONSTANTS);

#[target_feature(enable = "sha,sse4.1")]
fn digest(messages: &[&[Block]], digests: &mut [Digest; LANES]) {
    for (pair, digests) in messages.chunks(2).zip(digests.chunks_mut(2)) {
        let mut states = [START; 2];
        let mut shared = 0;
        if let [first, second] = pair {
            shared = first.len().min(second.len());
            for (first, second) in first.iter().zip(*second) {
                states = compress(states, [first, second]);
            }
        }
        for ((message, mut state), digest) in pair.iter().zip(states).zip(digests) {
            for block in &message[shared..] {
                [state] = compress([state], [block]);
            }
            *digest = finish(state);
        }
    }
}

#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn compress<const N: usize>(before: [State; N], blocks: [&Block; N]) -> [State; N] {
    let swap_words = _mm_set_epi64x(0x0c0d_0e0f_0809_0a0b, 0x0405_0607_0001_0203);
    let mut states = before;
    let mut schedules = [[_mm_setzero_si128(); 4]; N];

    // A macro, so that every index is a constant and the schedules stay in registers.
    macro_rules! four_rounds {
        ($($step:literal)*) => {$(
            for stream in 0..N {
                let [w0, w1, w2, w3] = schedules[stream];
                let words = if $step < 4 {
                    let bytes = blocks[stream].as_chunks::<16>().0[$step % 4];
                    _mm_shuffle_epi8(transmute!(bytes), swap_words)
                } else {
                    let partial = _mm_sha256msg1_epu32(w0, w1);
                    _mm_sha256msg2_epu32(_mm_add_epi32(partial, _mm_alignr_epi8::<4>(w3, w2)), w3)
                };
                schedules[stream] = [w1, w2, w3, words];
                let input = _mm_add_epi32(words, CONSTANTS[$step]);
                let [abef, cdgh] = states[stream];
                let cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
                let abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32::<0x0e>(input));
                states[stream] = [abef, cdgh];
            }
        )*};
    }
    four_rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

    for stream in 0..N {
        let ([abef, cdgh], [old_abef, old_cdgh]) = (states[stream], before[stream]);
        states[stream] = [_mm_add_epi32(abef, old_abef), _mm_add_epi32(cdgh, old_cdgh)];
    }
    states
}

#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn finish([abef, cdgh]: State) -> Digest {
    let reverse = _mm_set_epi64x(0x0001_0203_0405_0607, 0x0809_0a0b_0c0d_0e0f);
    let abcd = _mm_shuffle_epi8(_mm_unpackhi_epi64(cdgh, abef), reverse);
    let efgh = _mm_shuffle_epi8(_mm_unpacklo_epi64(cdgh, abef), reverse);
    transmute!([abcd, efgh])
}
