//! What came of an attack.

use std::fmt;

/// How an attack ended, from the attacker's least success to the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Outcome {
    /// Every answer was right, and the attacker gained nothing.
    NoEffect,
    /// A blind replay met its target in fewer than one try in eight, and fooled nobody.
    SeldomFits,
    /// The victim returned an error, and no wrong answer.
    Caught,
    /// The victim gave a wrong answer, or gave away what it guards.
    Fooled,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoEffect => "no effect",
            Self::SeldomFits => "seldom fits",
            Self::Caught => "caught",
            Self::Fooled => "fooled",
        })
    }
}

/// An outcome, and what it was judged by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// How the attack ended.
    pub outcome: Outcome,
    /// The victim's answer or error.
    pub seen: String,
}

impl Outcome {
    pub(crate) fn because(self, seen: impl fmt::Display) -> Finding {
        Finding {
            outcome: self,
            seen: seen.to_string(),
        }
    }
}

/// An attack could not be staged, its control run failed, or a campaign broke the store's promise.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct LabError(pub(crate) anyhow::Error);
