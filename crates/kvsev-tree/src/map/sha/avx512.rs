//! Sixteen messages at once, one in each 32-bit lane of the AVX-512 registers.

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::{Block, Digest, INITIAL_STATE, LANES, ROUND_CONSTANTS};

/// Evidence that this CPU has AVX-512 F and BW.
#[derive(Clone, Copy)]
pub(super) struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw"))
            .then_some(Self(()))
    }

    pub(super) fn digest(self, messages: &[&[Block]], digests: &mut [Digest; LANES]) {
        // SAFETY: `self` exists only if the CPU has the features that `digest` enables.
        unsafe { digest(messages, digests) }
    }
}

// Truth tables for `vpternlogd`.
const XOR: i32 = 0x96;
const CHOOSE: i32 = 0xca;
const MAJORITY: i32 = 0xe8;

#[target_feature(enable = "avx512f,avx512bw")]
fn digest(messages: &[&[Block]], digests: &mut [Digest; LANES]) {
    let swap_words = _mm512_set4_epi32(0x0c0d_0e0f, 0x0809_0a0b, 0x0405_0607, 0x0001_0203);
    let mut state = INITIAL_STATE.map(|word| _mm512_set1_epi32(word.cast_signed()));

    for step in 0..messages
        .iter()
        .map(|blocks| blocks.len())
        .max()
        .unwrap_or(0)
    {
        let mut rows = [_mm512_setzero_si512(); LANES];
        let mut busy: __mmask16 = 0;
        for (lane, (row, message)) in rows.iter_mut().zip(messages).enumerate() {
            if let Some(block) = message.get(step) {
                *row = _mm512_shuffle_epi8(transmute!(*block), swap_words);
                busy |= 1 << lane;
            }
        }
        let mixed = rounds(state, transpose(rows));
        for (word, mixed) in state.iter_mut().zip(mixed) {
            *word = _mm512_mask_add_epi32(*word, busy, *word, mixed);
        }
    }

    let mut columns = [_mm512_setzero_si512(); LANES];
    for (column, word) in columns.iter_mut().zip(state) {
        *column = _mm512_shuffle_epi8(word, swap_words);
    }
    for (digest, row) in digests.iter_mut().zip(transpose(columns)) {
        *digest = transmute!(_mm512_castsi512_si256(row));
    }
}

/// Transposes a 16 by 16 matrix of words. Interleaving the top half of the rows with the bottom
/// half rotates a word's 8-bit address by one, so four passes swap row and column.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut rows: [__m512i; LANES]) -> [__m512i; LANES] {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for _ in 0..4 {
        let before = rows;
        for row in 0..8 {
            rows[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + 8]);
            rows[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + 8]);
        }
    }
    rows
}

/// The 64 rounds of FIPS 180-4, section 6.2.2.
#[inline]
#[target_feature(enable = "avx512f")]
fn rounds(mut state: [__m512i; 8], mut w: [__m512i; 16]) -> [__m512i; 8] {
    macro_rules! sum {
        ($first:expr $(, $rest:expr)+) => {{
            let sum = $first;
            $(let sum = _mm512_add_epi32(sum, $rest);)+
            sum
        }};
    }
    macro_rules! sigma {
        ($x:expr, $first:literal, $second:literal, $last:ident $third:literal) => {
            _mm512_ternarylogic_epi32::<XOR>(
                _mm512_ror_epi32::<$first>($x),
                _mm512_ror_epi32::<$second>($x),
                $last::<$third>($x),
            )
        };
    }

    for (pass, constants) in ROUND_CONSTANTS.as_chunks::<16>().0.iter().enumerate() {
        // A macro, so that every index is a constant and the schedule stays in registers.
        macro_rules! round {
            ($($t:literal)*) => {$(
                if pass > 0 {
                    let s0 = sigma!(w[($t + 1) % 16], 7, 18, _mm512_srli_epi32 3);
                    let s1 = sigma!(w[($t + 14) % 16], 17, 19, _mm512_srli_epi32 10);
                    w[$t] = sum!(w[$t], s0, w[($t + 9) % 16], s1);
                }
                let [a, b, c, d, e, f, g, h] = state;
                let constant = _mm512_set1_epi32(constants[$t].cast_signed());
                let choice = _mm512_ternarylogic_epi32::<CHOOSE>(e, f, g);
                let majority = _mm512_ternarylogic_epi32::<MAJORITY>(a, b, c);
                let t1 = sum!(w[$t], constant, h, choice, sigma!(e, 6, 11, _mm512_ror_epi32 25));
                let t2 = sum!(majority, sigma!(a, 2, 13, _mm512_ror_epi32 22));
                state = [sum!(t1, t2), a, b, c, sum!(d, t1), e, f, g];
            )*};
        }
        round!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    }
    state
}
