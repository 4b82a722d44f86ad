//! The two ways to fail: input that cannot be judged, and evidence that is refused.

use std::fmt;

use snp_abi::report::REPORT_LEN;

use crate::{Check, Checklist};

/// The input is not what it should be, so there is no verdict.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The report is truncated, or something follows it.
    #[error("the report is {}: it has {found} bytes, and should have {REPORT_LEN}",
        if *found < REPORT_LEN { "truncated" } else { "too long" })]
    ReportLength {
        /// The number of bytes given.
        found: usize,
    },
    /// The input is of another kind.
    #[error("expected {expected}, found {found}")]
    WrongKind {
        /// What was asked for.
        expected: &'static str,
        /// What the input seems to be.
        found: String,
    },
    /// A value in hex has the wrong length.
    #[error("expected {expected} hex digits, found {found}")]
    HexLength {
        /// The number of digits in such a value.
        expected: usize,
        /// The number given.
        found: usize,
    },
    /// A block of PEM is incomplete or damaged.
    #[error("line {line}: {problem}")]
    Pem {
        /// Where it begins, from 1.
        line: usize,
        /// What is wrong.
        problem: &'static str,
    },
    /// A certificate does not parse.
    #[error("not a valid X.509 certificate: {0}")]
    Certificate(String),
    /// A revocation list does not parse.
    #[error("not a usable revocation list: {0}")]
    Crl(String),
    /// A certificate table does not parse.
    #[error("not a valid certificate table: {0}")]
    Table(String),
    /// A policy file does not parse, or cannot mean what it says.
    #[error("not a valid policy: {0}")]
    Policy(String),
    /// Every certificate is a root, an intermediate or a stranger.
    #[error("none of the certificates is a VCEK or a VLEK")]
    NoEndorsementKey,
    /// A size or a count is over its limit.
    #[error("{what} is over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// The most that is accepted.
        limit: usize,
    },
}

impl InputError {
    pub(crate) fn limit(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit {
            Err(Self::TooLarge { what, limit })
        } else {
            Ok(())
        }
    }
}

/// The evidence was judged, and at least one check failed.
#[derive(Clone, PartialEq, Eq)]
pub struct VerifyError {
    pub(crate) check: Check,
    pub(crate) checklist: Box<Checklist>,
}

impl VerifyError {
    /// The first check that failed. Checks of authenticity come before those of policy.
    pub fn check(&self) -> Check {
        self.check
    }

    /// Every check, with what it expected and what it found.
    pub fn checklist(&self) -> &Checklist {
        &self.checklist
    }
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "attestation refused: {}",
            crate::show::joined(self.checklist.failures(), ". ")
        )
    }
}

impl fmt::Debug for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("VerifyError")
            .field(&self.checklist.failures().collect::<Vec<_>>())
            .finish()
    }
}

impl std::error::Error for VerifyError {}
