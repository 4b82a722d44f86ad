//! The one way in for writes.
//!
//! Callers put jobs in the [`Queue`] and get tickets. One committer thread takes all that wait as a
//! round, runs them in order on a draft, and seals the draft with one renewal.
//!
//! 1. A job is bound to its round and position by a digest, which its caller keeps.
//! 2. The committer takes a booted successor, waits for the writers that it expects, and takes the queue.
//! 3. It runs transactions and conditions in order, and prepares the next root while readers go on.
//! 4. It syncs the log, and moves the witness.
//! 5. The old VM hands over and is ended, and the successor confirms. Questions wait meanwhile, but a lease goes on.
//! 6. It waits out the longest lease that the old epoch can have. In that time it frees the old VM and applies
//!    the change, and then it shows the new version.
//! 7. It posts the epoch's writes for any watchers, and gives each caller an echo to compare with its digest.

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
