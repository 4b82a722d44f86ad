//! What can go wrong, sorted by what a caller can do about it.

mod file;
mod open;
mod remedy;
mod witness;

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use auth_protocol::{Refusal, owner::BadReply};
use kvsev_core::commit::Setback;
use kvsev_core::write::{Fault, MAX_BATCH_LEN, Oversize};
pub(crate) use kvsev_core::{Damage, Finding};
use kvsev_tree::{MAX_KEY_LEN, MAX_VALUE_LEN};
use snp_mailbox::{HostError, Platform};

pub(crate) use self::file::{At, VERSION};
pub use self::file::{FileError, FileProblem};
pub use self::open::{OpenError, Opened};
pub use self::remedy::Remedy;
pub use self::witness::{Superseded, WitnessError};
use crate::head::Head;

/// Why a call failed. A write that fails was not applied, unless its variant says otherwise.
///
/// [`remedy`](Self::remedy) says what to do about it. No message or `Debug` form shows a key or a value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Memory was garbled or rolled back. Keys on undamaged paths still work.
    ///
    /// [`Store::scrub`](crate::Store::scrub) lists the keys that do not. [`Store::repair`](crate::Store::repair)
    /// rebuilds a durable store, and [`Store::clear`](crate::Store::clear) resets any.
    ///
    /// If the damage names no key, it may have hit the answer to a write that was applied.
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// The Auth VM is gone, as after a restart of its host. The data stays, but every call fails until
    /// [`Store::recover`](crate::Store::recover). A store with a witness recovers by itself.
    #[error(transparent)]
    AuthVmLost(#[from] AuthVmLost),
    /// The witness holds another head. Every call fails from now on.
    #[error(transparent)]
    Superseded(#[from] Superseded),
    /// The Auth VM or the witness gave no answer this time. Trying again may succeed.
    #[error("cannot confirm the current head: {0}")]
    Unavailable(Cause),
    /// The write failed before its handover, and the store goes on. It is safe to try again.
    #[error("the write was not applied: {0}")]
    NotApplied(Cause),
    /// The write may or may not be applied. [`Store::resolve`](crate::Store::resolve) tells which.
    #[error(transparent)]
    Indeterminate(#[from] IndeterminateWrite),
    /// A write that [`Acknowledge::Queued`](crate::Acknowledge::Queued) had acknowledged then
    /// failed. Every call fails until
    /// [`Store::danger_forget_failed_writes`](crate::Store::danger_forget_failed_writes).
    #[error("a write failed after it was acknowledged: {0}")]
    QueuedWriteFailed(Box<Error>),
    /// A view or a scan was kept past the [limit](crate::Builder::view_limit), and its version is gone.
    #[error("the view's version was given up, since more than the view limit was kept for it")]
    ViewExpired,
    /// A watch fell too far behind, and has skipped some epochs.
    #[error(transparent)]
    Lagged(#[from] Lagged),
    /// The call itself is at fault, and nothing changed.
    #[error(transparent)]
    BadInput(#[from] BadInput),
    /// A pair of a [typed map](crate::typed) is intact, but of other types than the map's. Read it with
    /// the old types, or replace it.
    #[cfg(feature = "serde")]
    #[error(transparent)]
    Undecodable(#[from] kvsev_schema::Undecodable),
    /// No Auth VM could be started and trusted.
    #[error(transparent)]
    Start(#[from] StartError),
    /// A durable store's directory is old, locked or not vouched for. It is left as it was.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// One file is damaged, missing or foreign, or the disk failed.
    #[error(transparent)]
    File(#[from] FileError),
    /// The tier that holds the store's large values failed, or is not at hand.
    #[error("cannot use the store's tier: {0}")]
    Annex(Arc<std::io::Error>),
    /// The random number generator failed, so there is no fresh challenge.
    #[error("the random number generator failed")]
    NoEntropy,
    /// The store was closed through another handle.
    #[error("the store is closed")]
    Closed,
}

impl Error {
    /// Has damage name the key of the read that met it.
    pub(crate) fn or_at(self, key: Option<impl AsRef<[u8]>>) -> Self {
        match self {
            Self::Damaged(damage) if damage.key().is_none() => Finding::of(&damage)
                .at(key.as_ref().map(AsRef::as_ref))
                .into(),
            other => other,
        }
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Damaged(finding.into())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Damaged(damage) => Self::Damaged(damage),
            Fault::MapFull => Self::NotApplied(Cause::MapFull),
            Fault::ReadFailedWrite => Self::NotApplied(Cause::ReadFailedWrite),
        }
    }
}

impl From<Oversize> for Error {
    fn from(oversize: Oversize) -> Self {
        Self::BadInput(match oversize {
            Oversize::Key(len) => BadInput::KeyTooLong(len),
            Oversize::Value(len) => BadInput::ValueTooLong(len),
            Oversize::Batch => BadInput::BatchTooLong,
        })
    }
}

/// What a watch has skipped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the watch fell behind, and missed epochs {} to {}", epochs.start(), epochs.end())]
#[non_exhaustive]
pub struct Lagged {
    /// It goes on after the last of these.
    pub epochs: RangeInclusive<u64>,
}

/// The loss of the Auth VM, and with it of the proof of which root is current.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the Auth VM was lost in epoch {}: {cause}", last_head.epoch())]
pub struct AuthVmLost {
    cause: Cause,
    last_head: Box<Head>,
    /// It does with a witness, unless that has met what only a person can mend.
    pub(crate) recovers_itself: bool,
}

impl AuthVmLost {
    pub(crate) fn at(last_head: Head, cause: Cause, recovers_itself: bool) -> Error {
        let last_head = Box::new(last_head);
        Self {
            cause,
            last_head,
            recovers_itself,
        }
        .into()
    }

    /// How the loss showed.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// The head that the store's own memory calls its last.
    ///
    /// An attacker who rolled that memory back has chosen this head. Recovering to it accepts such
    /// a rollback; a head that you kept elsewhere does not.
    pub fn danger_unconfirmed_head(&self) -> Head {
        *self.last_head
    }
}

/// A write whose handover or swap at the witness was sent, but not seen to finish. The store keeps both versions.
///
/// The host can deliver a message at any time after it was sent, so silence never means failure. The store sends
/// the same bytes again until it has an answer, and other calls fail meanwhile.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the write may or may not be applied in epoch {}: {}", .0.after.epoch(), .0.cause)]
pub struct IndeterminateWrite(pub(crate) Arc<OpenQuestion>);

#[derive(Debug)]
pub(crate) struct OpenQuestion {
    pub(crate) before: Head,
    pub(crate) after: Head,
    pub(crate) cause: Cause,
    /// Whichever of the two heads the store went on from.
    pub(crate) settled_on: OnceLock<Head>,
}

impl IndeterminateWrite {
    /// The store's head if the write is not applied.
    pub fn head_before(&self) -> Head {
        self.0.before
    }

    /// The store's head if the write is applied.
    pub fn head_after(&self) -> Head {
        self.0.after
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        match self.0.settled_on.get()? {
            head if *head == self.0.after => Some(Outcome::Applied),
            head if *head == self.0.before => Some(Outcome::NotApplied),
            _ => None,
        }
    }
}

/// What became of an [`IndeterminateWrite`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The write is sealed.
    Applied,
    /// The write is not in the store, and never will be.
    NotApplied,
}

/// What stood in the way of a read or a write.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The host failed.
    #[error(transparent)]
    Host(#[from] HostError),
    /// The Auth VM's reply was unusable.
    #[error(transparent)]
    Reply(#[from] BadReply),
    /// The Auth VM declined the handover, and keeps its old head.
    #[error("the Auth VM declined the handover: {0}")]
    Declined(Refusal),
    /// The log could not be written, as when the disk is full, or the bucket did not answer.
    #[error(transparent)]
    Disk(FileError),
    /// The witness failed.
    #[error(transparent)]
    Witness(#[from] WitnessError),
    /// Another copy of the store went on, perhaps from this write.
    #[error("another copy of the store went on")]
    Superseded,
    /// Another copy of a store in a bucket has the primary's seat, and is about to go on.
    #[error("another copy is taking the store over")]
    HandingOver,
    /// An earlier write is still indeterminate.
    #[error("an earlier write is still indeterminate")]
    EarlierWriteUnresolved,
    /// The call read a queued write that then failed.
    #[error("it read a queued write that then failed")]
    ReadFailedWrite,
    /// Too many bytes of asynchronous writes are waiting.
    #[error("the queue of writes is full")]
    QueueFull,
    /// The map has no room for more pairs: all of its 2³² − 1 slots are taken.
    #[error("the map is full")]
    MapFull,
    /// The random number generator failed.
    #[error("the random number generator failed")]
    NoEntropy,
    /// The CPU's counter has stopped or gone back, so the wait for a lease did not end.
    #[error("the CPU's counter has stopped or gone back")]
    ClockStopped,
    /// The store has leases, and its clock is no longer good for them beside this host.
    #[error(
        "the store has leases, and this host or clock is not the kind that they were chosen for"
    )]
    ClockChanged,
    /// The operating system refused a thread.
    #[error("cannot start a thread: {0}")]
    NoThread(String),
}

impl From<Setback> for Cause {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Reply(bad) => bad.into(),
            Setback::Declined(reason) => Self::Declined(reason),
            Setback::Damaged(_) => BadReply::Refused(Refusal::Damaged).into(),
        }
    }
}

/// A call that is refused as it stands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadInput {
    /// A key of this many bytes is longer than [`MAX_KEY_LEN`].
    #[error("a key of {0} bytes is over the key limit of {MAX_KEY_LEN} bytes")]
    KeyTooLong(usize),
    /// A value of this many bytes is longer than [`MAX_VALUE_LEN`].
    #[error("a value of {0} bytes is over the value limit of {MAX_VALUE_LEN} bytes")]
    ValueTooLong(usize),
    /// A batch or a transaction holds more than [`MAX_BATCH_LEN`] bytes.
    #[error("the batch is over the batch limit of {MAX_BATCH_LEN} bytes")]
    BatchTooLong,
    /// A value for a [typed map](crate::typed) refused to be serialized, or nests too deep.
    #[cfg(feature = "serde")]
    #[error("the value cannot be encoded: {0}")]
    Unencodable(String),
    /// The range holds more than one proof can carry.
    #[error("the range is over the size limit of a proof")]
    RangeTooLong,
    /// A transaction or an alarm callback waited for a write, which waits for it in turn.
    ///
    /// Inside a transaction, this is what a blocking write to the same store gives. A read or an asynchronous write
    /// gives [`InsideTransaction`](Self::InsideTransaction).
    #[error("a transaction or an alarm callback cannot wait for a write to its own store")]
    WouldDeadlock,
    /// A transaction's closure called its own store, and not its argument. That transaction fails too.
    #[error(
        "a transaction's closure must use its argument, since a call on the store would miss queued writes"
    )]
    InsideTransaction,
    /// The call or the setting is for a durable store.
    #[error("this needs a store with a data directory")]
    NoDirectory,
    /// A bucket has no lock, so two copies of its store would both go on.
    #[error(
        "a store in a bucket needs a witness with no interval, since nothing else stops a second copy"
    )]
    BucketNeedsWitness,
    /// A tier is a file on one machine.
    #[error("a store in a bucket can have no tier, whose values would be lost with their machine")]
    TierWithBucket,
    /// A standby was asked of a store that lacks one of these.
    #[error("a standby needs a store in a bucket, and a witness that has a primary's seat")]
    NoStandby,
    /// The key is absent, and a receipt for that would show its neighbours.
    #[error(
        "the key is absent, and a receipt would show the pairs around it; \
         `danger_reveal_neighbours_in_receipts` allows that"
    )]
    AbsenceNotAllowed,
    /// The head named for recovery is not that of the data in this store.
    #[error("the store holds epoch {found}, and not the expected head of epoch {expected}")]
    UnexpectedHead {
        /// The epoch of the head that the caller named.
        expected: u64,
        /// The epoch of the last head that the store knows.
        found: u64,
    },
}

pub(crate) fn check_key(key: &[u8]) -> Result<(), BadInput> {
    let fits = key.len() <= MAX_KEY_LEN;
    fits.then_some(()).ok_or(BadInput::KeyTooLong(key.len()))
}

/// Why a line of Auth VMs could not start.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The best platform at hand is weaker than the one required.
    #[error("the store requires {required}, but its Auth VM would be {found}: {why}")]
    TooWeak {
        /// What the builder asked for.
        required: Platform,
        /// What is at hand.
        found: Platform,
        /// Why there is nothing better.
        why: String,
    },
    /// The host does not offer what [`Builder::require_decommission_proof`](crate::Builder::require_decommission_proof) demands.
    #[error("the host says that its Secure Processor cannot prove an Auth VM's end")]
    NoDecommissionProof,
    /// This process cannot run Auth VMs itself.
    #[error("{0}; run `kvsev host` and name it with `Store::builder().connect(..)`")]
    NeedsHost(&'static str),
    /// This process is in an SEV-SNP guest, and nothing outside it would notice a replay of its memory.
    #[error(
        "an SEV-SNP guest cannot launch VMs; give the store a `witness(..)` with no interval, or run \
         `kvsev host` outside the guest and name it with `connect(..)`"
    )]
    NeedsHostOrWitness,
    /// The host daemon's address is malformed, or no usable daemon is there.
    #[error("{0}")]
    Connect(Arc<dyn std::error::Error + Send + Sync>),
    /// The first Auth VM's report was refused.
    #[error("the Auth VM's attestation was refused: {0}")]
    Attestation(Arc<dyn std::error::Error + Send + Sync>),
    /// The first Auth VM did not start, or did not answer.
    #[error("cannot start the Auth VM: {0}")]
    Failed(Cause),
}

/// `#[from]` would make the cause a source too, and a chain of errors would print it twice.
impl From<Cause> for StartError {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}
