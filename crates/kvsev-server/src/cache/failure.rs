//! Counts and logs what the store could not do.

use std::fmt::Display;
use std::hash::{Hash, Hasher};

use kvsev_shell::Finding;
use parking_lot::Mutex;

use super::Cache;
use crate::clock::Time;
use crate::command::Failure;
use crate::held::Altered;
use crate::item::ForeignRecord;
use crate::stats::Counter;

/// A client that keeps asking for a damaged key must not fill the disk.
const LINES_A_SECOND: u32 = 20;

#[derive(Default)]
pub(super) struct FailureLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    second: Time,
    lines: u32,
    unlogged: u64,
}

impl FailureLog {
    fn write(&self, key: &[u8], error: &dyn Display, now: Time) {
        let mut window = self.0.lock();
        if window.second != now {
            (window.second, window.lines) = (now, 0);
        }
        if window.lines == LINES_A_SECOND {
            window.unlogged += 1;
            return;
        }
        window.lines += 1;
        let unlogged = Some(std::mem::take(&mut window.unlogged)).filter(|&count| count > 0);
        drop(window);
        // A key may be a secret, so it is logged only where every command's key is.
        let key = tracing::enabled!(tracing::Level::TRACE)
            .then(|| tracing::field::display(format!("\"{}\"", key.escape_ascii())));
        tracing::error!(key, unlogged, "{error}");
    }
}

/// What stops a command.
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

impl Cache {
    pub(crate) fn report_altered(&self, altered: Altered) -> Failure {
        self.report(b"", &altered.into())
    }

    /// Every fault passes through here on its way to a client.
    pub(crate) fn report(&self, key: &[u8], fault: &Fault) -> Failure {
        self.failures.write(key, fault, self.now());
        if fault.is_damage() {
            self.stats.count(Counter::IntegrityFailures);
            return Failure::Integrity;
        }
        self.stats.count(Counter::StoreFailures);
        match fault {
            Fault::Store(kvsev::Error::Indeterminate(_)) => Failure::Indeterminate,
            _ => Failure::Unavailable,
        }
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
