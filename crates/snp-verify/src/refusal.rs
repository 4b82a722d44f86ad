//! Evidence that is refused.

use std::fmt;

use crate::{Check, Checklist};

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
