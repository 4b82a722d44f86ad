//! What a job's turn is given, and what it gives back.

use crate::command::Answer;
use crate::held::Held;

/// How a batch is to run.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Terms {
    /// No more of its commands do.
    pub(super) count: usize,
    /// Its commands are numbered from here, where the transaction's numbers would come too late.
    pub(super) first_number: Option<u64>,
    /// Its items' data belongs in the store, where proofs cover it.
    pub(super) is_proved: bool,
}

impl Terms {
    pub(super) fn first(count: usize) -> Self {
        Self {
            count,
            ..Self::default()
        }
    }
}

/// What a job has done.
#[derive(Default)]
pub(super) struct Ran {
    /// Those of its first commands. The others have had no effect.
    pub(super) answers: Held<Answer>,
    /// The room that the next command needs in its connection's share, if it stopped for that.
    pub(super) lack: usize,
}
