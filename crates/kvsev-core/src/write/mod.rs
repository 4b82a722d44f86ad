//! From bound jobs to a next root, and an echo for each caller.
//!
//! A job is bound to its round and position when it enters the queue. The committer computes that
//! binding again, from its own count of rounds and from the bytes that it ran or hashed into the
//! tree, and echoes it with the verdict. The caller compares the echo with the binding that it
//! kept. So a job that was altered, swapped for an earlier one or dropped is never acknowledged,
//! and neither is a verdict that was altered on its way back.

mod bulletin;
mod change;
mod draft;
mod echo;
mod overlap;
mod repack;
mod writes;

pub use bulletin::{Bulletin, BulletinKey, Changed};
pub use change::Change;
pub use draft::{Draft, Part};
pub use echo::{Binding, Echo, Verdict};
pub use overlap::OVERLAP_BLOCK;
pub use repack::Repack;
pub use writes::{MAX_BATCH_LEN, Oversize, Writes};

use crate::damage::{Damage, Finding};

/// Why the core fails a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The job, or memory that it builds on, is damaged.
    Damaged(Damage),
    /// The map has no room for more pairs.
    MapFull,
    /// It read a write that then failed.
    ReadFailedWrite,
}

const ALTERED: Finding = Finding::WaitingRequest;

impl<D: Into<Damage>> From<D> for Fault {
    fn from(damage: D) -> Self {
        Self::Damaged(damage.into())
    }
}
