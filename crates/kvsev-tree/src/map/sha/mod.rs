//! Standard SHA-256 of many independent messages at once.
//!
//! One message is a serial chain, which leaves most of a core idle. Callers lay their messages out
//! already padded, and the kernels here run them side by side.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx512;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod sha_ni;
#[cfg(test)]
mod tests;

pub(crate) type Block = [u8; 64];
type Digest = [u8; 32];

/// The most messages that one kernel call takes.
pub(crate) const LANES: usize = 16;

const INITIAL_STATE: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

#[cfg(target_arch = "x86_64")]
const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

/// How many blocks a message of `len` bytes fills once padded.
pub(crate) const fn padded_blocks(len: usize) -> usize {
    (len + 9).div_ceil(64)
}

/// Pads the `len`-byte message at the start of `blocks`, whose other bytes must be zero.
#[inline]
pub(crate) fn pad(blocks: &mut [Block], len: usize) {
    debug_assert_eq!(blocks.len(), padded_blocks(len));
    let bytes = blocks.as_flattened_mut();
    let end = bytes.len();
    bytes[len] = 0x80;
    bytes[end - 8..].copy_from_slice(&(len as u64 * 8).to_be_bytes());
}

/// Hashes each padded message, and passes its position and digest to `sink`, in order.
#[inline]
pub(crate) fn digest_each<'a>(
    messages: impl IntoIterator<Item = &'a [Block]>,
    mut sink: impl FnMut(usize, &Digest),
) {
    let mut messages = messages.into_iter();
    let mut group: [&[Block]; LANES] = [&[]; LANES];
    let mut digests = [[0; 32]; LANES];
    for first in (0..).step_by(LANES) {
        let mut count = 0;
        for (lane, message) in group.iter_mut().zip(&mut messages) {
            *lane = message;
            count += 1;
        }
        digest_group(&group[..count], &mut digests);
        for (lane, digest) in digests[..count].iter().enumerate() {
            sink(first + lane, digest);
        }
        if count < LANES {
            return;
        }
    }
}

/// Hashes up to [`LANES`] padded messages with the kernel that suits them and this CPU.
pub(crate) fn digest_group(messages: &[&[Block]], digests: &mut [Digest; LANES]) {
    #[cfg(target_arch = "x86_64")]
    {
        let sha_ni = sha_ni::ShaNi::detect();
        // All lanes run for as long as the longest message, so they pay only when most are busy.
        let break_even = if sha_ni.is_some() { 14 } else { 3 };
        if messages.len() >= break_even
            && let Some(avx512) = avx512::Avx512::detect()
        {
            let lengths = messages.iter().map(|message| message.len());
            if lengths.clone().sum::<usize>() >= break_even * lengths.max().unwrap_or(0) {
                return avx512.digest(messages, digests);
            }
        }
        if let Some(sha_ni) = sha_ni {
            return sha_ni.digest(messages, digests);
        }
    }
    digest_portably(messages, digests);
}

fn digest_portably(messages: &[&[Block]], digests: &mut [Digest; LANES]) {
    for (message, digest) in messages.iter().zip(digests) {
        let mut state = INITIAL_STATE;
        sha2::block_api::compress256(&mut state, message);
        digest.copy_from_slice(state.map(u32::to_be_bytes).as_flattened());
    }
}
