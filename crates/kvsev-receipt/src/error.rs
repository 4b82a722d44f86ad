//! The two ways to fail: bytes that are no receipt, and a receipt that is refused.

use kvsev_tree::ProofError;
use snp_verify::{InputError, VerifyError};

/// The bytes are not the encoding of a receipt, or of a signed head.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// They do not begin as one does.
    #[error("it does not begin with {0:?}, so it is another kind of file")]
    WrongKind(&'static str),
    /// They are in a format that this release does not know.
    #[error("it has format version {0}, and only version 1 is known")]
    UnknownVersion(u8),
    /// They end inside the named field.
    #[error("it is truncated in its {0}")]
    Truncated(&'static str),
    /// A length or a count is over its limit.
    #[error("the size of its {field} is over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        field: &'static str,
        /// The most that is accepted.
        limit: usize,
    },
    /// Something follows the last field.
    #[error("more bytes follow its end")]
    TrailingBytes,
    /// The Merkle proof does not parse.
    #[error(transparent)]
    Proof(ProofError),
}

/// The check that a receipt, or a signed head, failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The certificates are unusable.
    #[error("the Auth VM's certificates are unusable: {0}")]
    Certificates(InputError),
    /// The Auth VM's report is not genuine, or does not meet the policy.
    #[error("the Auth VM's {0}")]
    Attestation(VerifyError),
    /// The report is that of another line's Auth VM.
    #[error("the report's HOST_DATA does not commit to the owner that is named")]
    HostData,
    /// The line was started with another store's owner key.
    #[error("the head's store id is not that of the owner who started the Auth VM")]
    Owner,
    /// The head belongs to another store.
    #[error(
        "expected store {}, found store {}",
        hex::encode(expected),
        hex::encode(found)
    )]
    Store {
        /// The id that the caller named.
        expected: [u8; 32],
        /// The id in the head.
        found: [u8; 32],
    },
    /// The key in the report's REPORT_DATA did not sign this head for this request.
    #[error("the attested key did not sign this head for this request")]
    Signature,
    /// The receipt answers another request, and may be old.
    #[error("the receipt was made for another nonce, so it may be old")]
    Nonce,
    /// The receipt is about another key.
    #[error("the receipt is about another key")]
    Key,
    /// The Merkle proof does not hold under the signed root.
    #[error(transparent)]
    Proof(ProofError),
    /// The earlier heads are not the ones that lead to the signed head.
    #[error("the earlier heads do not lead to the signed head")]
    History,
    /// The signed head is older than one that was seen before.
    #[error("rollback: the store is at epoch {found}, but epoch {seen} was seen before")]
    Rollback {
        /// The epoch of the head that was seen before.
        seen: u64,
        /// The epoch of the signed head.
        found: u64,
    },
    /// The signed head does not descend from the one that was seen before.
    #[error("fork: the store's history does not contain the head that was seen in epoch {seen}")]
    Fork {
        /// The epoch of the head that was seen before.
        seen: u64,
    },
    /// The earlier heads do not reach back to the one that was seen before, so a fork would not show.
    #[error("too far ahead to tell: no heads link epoch {found} to epoch {seen}, seen before")]
    TooFarAhead {
        /// The epoch of the head that was seen before.
        seen: u64,
        /// The epoch of the signed head.
        found: u64,
    },
}

impl Refusal {
    /// A stable name for the check, for output.
    ///
    /// It is `key`, `nonce`, `host-data`, `owner`, `signature`, `history`, `proof`, `store`,
    /// `certificates`, `attestation`, `rollback`, `fork` or `too-far-ahead`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Certificates(_) => "certificates",
            Self::Attestation(_) => "attestation",
            Self::HostData => "host-data",
            Self::Owner => "owner",
            Self::Store { .. } => "store",
            Self::Signature => "signature",
            Self::Nonce => "nonce",
            Self::Key => "key",
            Self::Proof(_) => "proof",
            Self::History => "history",
            Self::Rollback { .. } => "rollback",
            Self::Fork { .. } => "fork",
            Self::TooFarAhead { .. } => "too-far-ahead",
        }
    }
}

pub(crate) fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(otherwise)
}
