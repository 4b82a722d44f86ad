//! The one way in for writes.
//!
//! Callers put jobs in the [`Queue`] and get tickets. One committer thread takes all that wait as a
//! round, runs them in order on a draft, and seals the draft with one renewal.

mod admission;
mod beside;
mod committer;
mod crossing;
mod gathering;
#[cfg(feature = "serde")]
mod key_types;
mod logging;
mod proofs;
mod queue;
mod recovery;
mod reentry;
mod rehearsal;
mod repacking;
mod round;
mod sealer;
mod ticket;
mod transaction;
mod turn;
mod unsealed;

pub(crate) use committer::Committer;
pub(crate) use queue::{Caller, Queue, RoundEnd, Work};
pub(crate) use sealer::Sealer;
pub(crate) use ticket::Ticket;
pub use transaction::{Transaction, TransactionInsides};
