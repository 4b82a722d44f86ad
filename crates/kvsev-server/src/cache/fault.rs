//! What stops a command.

use std::hash::{Hash, Hasher};

use kvsev_shell::Finding;

use crate::held::Altered;
use crate::item::ForeignRecord;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Store(#[from] kvsev::Error),
    #[error(transparent)]
    Altered(#[from] Altered),
    #[error("integrity failure: the record is not one that this server writes")]
    ForeignRecord,
    #[error("integrity failure: the tier does not hold the item's data")]
    TierMismatch,
    #[error("cannot read the tier: {0}")]
    TierIo(std::sync::Arc<std::io::Error>),
    #[error("the store has not answered by the deadline")]
    Overdue,
}

/// One fault in the place of another is still no answer.
impl Hash for Fault {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl From<ForeignRecord> for Fault {
    fn from(_: ForeignRecord) -> Self {
        Self::ForeignRecord
    }
}

impl Fault {
    /// Whether a job has not been applied, and a part of it could be.
    pub(super) fn spares_others(&self) -> bool {
        use kvsev::Cause::{Disk, MapFull, ReadFailedWrite};
        match self {
            Self::Store(kvsev::Error::Damaged(damage)) => {
                Finding::of(damage) != Finding::WaitingRequest
            }
            Self::Store(kvsev::Error::NotApplied(cause)) => {
                matches!(cause, Disk(_) | MapFull | ReadFailedWrite)
            }
            Self::ForeignRecord | Self::TierMismatch => true,
            _ => false,
        }
    }

    pub(super) fn is_damage(&self) -> bool {
        matches!(
            self,
            Self::Store(kvsev::Error::Damaged(_))
                | Self::Altered(_)
                | Self::ForeignRecord
                | Self::TierMismatch
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_whose_answers_were_altered_may_have_been_applied() {
        let fault = Fault::from(Altered);
        assert!(fault.is_damage() && !fault.spares_others());
    }
}
