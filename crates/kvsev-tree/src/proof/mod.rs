//! Proofs, and the check that anyone can run on them.

mod parse;
mod siblings;

use alloc::vec::Vec;
use core::fmt;
use core::ops::Bound;

use self::parse::Parsed;
#[cfg(feature = "map")]
pub(crate) use self::siblings::sibling_positions;
use crate::Root;

/// What a proof claims. This is its second byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Presence = 1,
    Absence = 2,
    Range = 3,
}

/// Why a proof was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// The proof is in a format that this release does not know.
    #[error("the proof has format version {0}, and only version 1 is known")]
    UnknownVersion(u8),
    /// The bytes are not the encoding of any proof of this type.
    #[error("the proof is malformed: {0}")]
    Malformed(&'static str),
    /// The proof was altered, or belongs to another version of the map.
    #[error("the proof does not lead to this root")]
    WrongRoot,
    /// The proof is about another key or range.
    #[error("the proof does not cover this key or range")]
    WrongQuestion,
}

/// A key and its value, borrowed from a proof.
pub type Row<'a> = (&'a [u8], &'a [u8]);

/// Evidence of what one key holds under a root, or that it is absent.
///
/// A proof of absence shows the two neighbouring keys, and their values if those have at most
/// 256 bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Proof(pub(crate) Vec<u8>);

/// Evidence of every pair in a range under a root.
///
/// It also shows the nearest key on each side, and their values if those have at most 256 bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct RangeProof(pub(crate) Vec<u8>);

impl Proof {
    const KINDS: &[Kind] = &[Kind::Presence, Kind::Absence];

    /// Reads a proof. This checks its form alone; [`verify`](Self::verify) checks its claim.
    pub fn decode(bytes: &[u8]) -> Result<Self, ProofError> {
        Parsed::new(bytes, Self::KINDS).map(|_| Self(bytes.to_vec()))
    }

    /// The proof's one encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy of the proof's one encoding.
    pub fn encode(&self) -> Vec<u8> {
        self.0.clone()
    }

    /// The value of `key` under `root`, or `None` if the key is absent.
    pub fn verify(&self, root: &Root, key: &[u8]) -> Result<Option<&[u8]>, ProofError> {
        let only = Bound::Included(key);
        let rows = Parsed::new(&self.0, Self::KINDS)?.verify(root, only, only)?;
        Ok(rows.first().map(|&(_, value)| value))
    }
}

impl RangeProof {
    /// Reads a proof. This checks its form alone; [`verify`](Self::verify) checks its claim.
    pub fn decode(bytes: &[u8]) -> Result<Self, ProofError> {
        Parsed::new(bytes, &[Kind::Range]).map(|_| Self(bytes.to_vec()))
    }

    /// The proof's one encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy of the proof's one encoding.
    pub fn encode(&self) -> Vec<u8> {
        self.0.clone()
    }

    /// Every pair between `start` and `end` under `root`, in key order.
    pub fn verify(
        &self,
        root: &Root,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> Result<Vec<Row<'_>>, ProofError> {
        Parsed::new(&self.0, &[Kind::Range])?.verify(root, start, end)
    }
}

impl fmt::Debug for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proof({} bytes)", self.0.len())
    }
}

impl fmt::Debug for RangeProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RangeProof({} bytes)", self.0.len())
    }
}
