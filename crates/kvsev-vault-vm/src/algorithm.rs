//! What a key is for.

/// The one purpose of a key. The vault refuses to use it for any other.
///
/// The hazardous modes authenticate nothing. They are for formats that already demand them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Algorithm {
    /// AES-128 in GCM, with nonces that the vault draws.
    Aes128Gcm = 1,
    /// AES-256 in GCM, with nonces that the vault draws.
    Aes256Gcm = 2,
    /// HMAC-SHA-256.
    HmacSha256 = 3,
    /// ECDSA on P-256 with SHA-256, and the nonces of RFC 6979.
    EcdsaP256 = 4,
    /// Ed25519.
    Ed25519 = 5,
    /// AES-128 in CTR, with a 128-bit big-endian counter. A repeated counter reveals plaintext.
    HazardousAes128Ctr = 6,
    /// AES-256 in CTR, with a 128-bit big-endian counter. A repeated counter reveals plaintext.
    HazardousAes256Ctr = 7,
    /// AES-128 in CBC, with no padding. Its IV must be unpredictable.
    HazardousAes128Cbc = 8,
    /// AES-256 in CBC, with no padding. Its IV must be unpredictable.
    HazardousAes256Cbc = 9,
    /// AES-128 in ECB, with no padding. Equal blocks stay equal.
    HazardousAes128Ecb = 10,
    /// AES-256 in ECB, with no padding. Equal blocks stay equal.
    HazardousAes256Ecb = 11,
}

use Algorithm::*;

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = &[
        Aes128Gcm,
        Aes256Gcm,
        HmacSha256,
        EcdsaP256,
        Ed25519,
        HazardousAes128Ctr,
        HazardousAes256Ctr,
        HazardousAes128Cbc,
        HazardousAes256Cbc,
        HazardousAes128Ecb,
        HazardousAes256Ecb,
    ];

    /// The length of a key in bytes. An imported HMAC key may have another.
    pub fn key_len(self) -> usize {
        match self {
            Aes128Gcm | HazardousAes128Ctr | HazardousAes128Cbc | HazardousAes128Ecb => 16,
            _ => 32,
        }
    }

    /// The algorithm that has this number in messages and wrapped keys.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|&it| it as u8 == code)
    }
}
