//! Randomness that a replay of memory cannot repeat.
//!
//! A generator whose state lies in memory is rewound with that memory. It would then draw an old
//! challenge again, and the old answer would pass. So challenges come from the CPU.

use ring::rand::{SecureRandom, SystemRandom};

use crate::error::Error;

#[cfg(target_arch = "x86_64")]
static CPU: std::sync::LazyLock<Option<rdrand::RdRand>> =
    std::sync::LazyLock::new(|| rdrand::RdRand::new().ok());

/// Whether [`fresh`] draws from the CPU, and not from the operating system.
pub(crate) fn from_cpu() -> bool {
    #[cfg(target_arch = "x86_64")]
    return CPU.is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// `N` is a multiple of 8. `kvsev-tiered` draws its secrets here.
pub fn fresh<const N: usize>() -> Result<[u8; N], Error> {
    const { assert!(N.is_multiple_of(8)) };
    #[cfg(target_arch = "x86_64")]
    if let Some(mut cpu) = *CPU {
        use rand_core::TryRng;
        let mut bytes = [0; N];
        for word in bytes.as_chunks_mut().0 {
            *word = u64::to_le_bytes(cpu.try_next_u64().map_err(|_| Error::NoEntropy)?);
        }
        return Ok(bytes);
    }
    secret()
}

/// Bytes for a long-lived key, which should not rest on the CPU's generator alone.
pub(crate) fn secret<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    fill(&mut bytes).map(|()| bytes)
}

/// Stands in for ciphertext, which no storage can compress.
pub(crate) fn noise(len: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; len];
    fill(&mut bytes).map(|()| bytes)
}

fn fill(bytes: &mut [u8]) -> Result<(), Error> {
    (SystemRandom::new().fill(bytes)).map_err(|_| Error::NoEntropy)
}
