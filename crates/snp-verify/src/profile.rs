//! The three starting points of a policy.

use std::fmt;

/// A starting point for a [`Policy`](crate::Policy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Profile {
    /// A genuine report of a guest with no debugging and no migration agent.
    Baseline,
    /// Adds VMPL 0, the completed alias check, and the fixes for AMD-SB-3019, 3020 and 3027.
    #[default]
    Standard,
    /// Adds ciphertext hiding, no page swapping and the fix for every [`Bulletin`](crate::Bulletin),
    /// and excludes Milan and uncommitted firmware.
    Strict,
}

impl Profile {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Standard => "standard",
            Self::Strict => "strict",
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
