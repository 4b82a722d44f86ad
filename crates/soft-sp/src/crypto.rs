//! Thin wrappers over ring, whose hashes are fast even in an unoptimised build.

use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{EcdsaKeyPair, EcdsaSigningAlgorithm};
// ring takes a key's randomness from a sealed trait. This is its only way to a key from a seed.
#[expect(deprecated)]
use ring::test::rand::FixedSliceRandom;
use ring::{digest, hmac};
use zeroize::Zeroizing;

pub(crate) type Secret<const N: usize> = Zeroizing<[u8; N]>;

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the operating system has no random numbers");
    bytes
}

pub(crate) fn sha384(pieces: &[&[u8]]) -> [u8; 48] {
    let mut hash = digest::Context::new(&digest::SHA384);
    for piece in pieces {
        hash.update(piece);
    }
    let mut output = [0; 48];
    output.copy_from_slice(hash.finish().as_ref());
    output
}

/// The counter-mode KDF of NIST SP 800-108, with HMAC-SHA-384. `context` must parse in one way only.
pub(crate) fn derive<const N: usize>(key: &[u8], label: &str, context: &[&[u8]]) -> Secret<N> {
    let key = hmac::Key::new(hmac::HMAC_SHA384, key);
    let mut output = Zeroizing::new([0; N]);
    for (chunk, counter) in output.chunks_mut(48).zip(1u32..) {
        let mut mac = hmac::Context::with_key(&key);
        mac.update(&counter.to_be_bytes());
        mac.update(label.as_bytes());
        mac.update(&[0]);
        for piece in context {
            mac.update(piece);
        }
        mac.update(&(8 * N as u64).to_be_bytes());
        chunk.copy_from_slice(&mac.sign().as_ref()[..chunk.len()]);
    }
    output
}

/// A P-384 key that follows from a seed, as do its signatures.
pub(crate) struct SeededKey {
    pub(crate) pair: EcdsaKeyPair,
    nonce_seed: Secret<48>,
}

#[expect(deprecated)]
impl SeededKey {
    pub(crate) fn new(algorithm: &'static EcdsaSigningAlgorithm, seed: &[u8]) -> Self {
        let scalar = derive::<48>(seed, "scalar", &[]);
        let nonce_seed = derive::<48>(seed, "nonce", &[]);
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(algorithm, &FixedSliceRandom { bytes: &*scalar })
            .expect("all but one in 2^194 seeds give a scalar in range");
        let hedge = FixedSliceRandom {
            bytes: &*nonce_seed,
        };
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8.as_ref(), &hedge)
            .expect("ring reads the key that it wrote");
        Self { pair, nonce_seed }
    }

    /// The nonce comes from a secret and the message, so two messages never share one.
    pub(crate) fn sign(&self, message: &[u8]) -> ring::signature::Signature {
        let entropy = derive::<80>(&*self.nonce_seed, "signature", &[message]);
        self.pair
            .sign(&FixedSliceRandom { bytes: &*entropy }, message)
            .expect("signing fails only without randomness")
    }
}
