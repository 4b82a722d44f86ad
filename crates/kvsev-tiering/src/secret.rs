//! The secret of one write.
//!
//! It comes whole from the CPU's generator. A counter, or a generator whose state lies in memory,
//! would be rewound with that memory and give a second value the secret of the first.

use std::fmt;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

pub(crate) const TAG_LEN: usize = 16;

/// An AES-128-GCM key that encrypts one message. The random nonce keeps a search for any one of
/// many keys as hard as a search for a given one.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Secret {
    key: [u8; 16],
    nonce: [u8; 8],
}

/// A secret's expanded key.
pub(crate) struct Opener(LessSafeKey, Nonce);

impl Secret {
    /// Encrypts `message` under a new secret, and appends the tag. Nothing else encrypts, so no
    /// secret is used twice. `None` if the generator fails.
    pub(crate) fn seal(message: &mut Vec<u8>) -> Option<Self> {
        let secret = Self::from_draws(kvsev_shell::fresh_bytes().ok()?)?;
        let Opener(key, nonce) = secret.opener();
        (key.seal_in_place_append_tag(nonce, Aad::empty(), message))
            .expect("a value is within GCM's limit");
        Some(secret)
    }

    /// Some CPUs have reported success while giving the same word for ever.
    fn from_draws(bytes: [u8; 24]) -> Option<Self> {
        let is_stuck = bytes[..8] == bytes[8..16] || bytes[8..16] == bytes[16..];
        (!is_stuck).then(|| zerocopy::transmute!(bytes))
    }

    #[inline]
    pub(crate) fn opener(&self) -> Opener {
        let key = UnboundKey::new(&AES_128_GCM, &self.key).expect("the key has 16 bytes");
        let mut nonce = [0; NONCE_LEN];
        nonce[..8].copy_from_slice(&self.nonce);
        Opener(LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce))
    }
}

impl Opener {
    /// Decrypts `sealed` in place, and says whether it is the secret's message.
    #[inline]
    #[must_use]
    pub(crate) fn open(self, sealed: &mut [u8]) -> bool {
        self.0.open_in_place(self.1, Aad::empty(), sealed).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_generator_gives_no_secret() {
        assert_eq!(Secret::from_draws([0xff; 24]), None);
        assert!(Secret::from_draws(*b"three different 8-bytes!").is_some());
    }

    /// Test case 2 of McGrew and Viega's specification of GCM.
    #[test]
    fn the_cipher_is_aes_128_gcm() {
        let mut sealed = [
            0x0388_dace_60b6_a392_f328_c2b9_71b2_fe78_u128.to_be_bytes(),
            0xab6e_47d4_2cec_13bd_f53a_67b2_1257_bddf_u128.to_be_bytes(),
        ];
        let secret: Secret = zerocopy::transmute!([0_u8; 24]);
        assert!(secret.opener().open(sealed.as_flattened_mut()));
        assert_eq!(sealed[0], [0; 16]);
    }
}
