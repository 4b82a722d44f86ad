//! What a caller should do about each error.

use super::{Cause, Error, IndeterminateWrite, OpenError, StartError};

/// What to do about an [`Error`].
///
/// ```
/// use kvsev::{Error, Outcome, Remedy, Store};
///
/// fn insert_once(store: &Store, key: &str, value: &str) -> Result<(), Error> {
///     for _ in 0..3 {
///         let Err(error) = store.insert(key, value) else { return Ok(()) };
///         match error.remedy() {
///             Remedy::Retry => {}
///             Remedy::Resolve(write) if store.resolve(write)? == Outcome::Applied => return Ok(()),
///             Remedy::Resolve(_) => {}
///             Remedy::Alarm | Remedy::GiveUp => return Err(error),
///         }
///     }
///     store.insert(key, value)
/// }
/// # insert_once(&Store::simulated()?, "motd", "hello")?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Remedy<'a> {
    /// The write was not applied, though a `load` keeps its first part. The call may
    /// succeed after a pause. After [`Error::ViewExpired`] or
    /// [`Error::Lagged`], begin again from a new view.
    Retry,
    /// The write may be applied. [`Store::resolve`](crate::Store::resolve) tells; do not repeat it before.
    Resolve(&'a IndeterminateWrite),
    /// The store is damaged, rolled back or left behind, or cannot go on by itself. A person must look.
    Alarm,
    /// The store is sound, but this call will never succeed as it stands.
    GiveUp,
}

impl Error {
    /// Whether to retry, to resolve, to raise the alarm or to give up.
    pub fn remedy(&self) -> Remedy<'_> {
        match self {
            Self::Indeterminate(write) => Remedy::Resolve(write),
            Self::Unavailable(cause)
            | Self::NotApplied(cause)
            | Self::Start(StartError::Failed(cause)) => cause.remedy(),
            Self::ViewExpired
            | Self::Lagged(_)
            | Self::NoEntropy
            | Self::Start(StartError::Connect(_)) => Remedy::Retry,
            Self::Open(OpenError::Locked(_)) => Remedy::Retry,
            Self::AuthVmLost(lost) if lost.recovers_itself => Remedy::Retry,
            Self::Damaged(_)
            | Self::AuthVmLost(_)
            | Self::Superseded(_)
            | Self::QueuedWriteFailed(_)
            | Self::Start(_)
            | Self::Open(_)
            | Self::File(_)
            | Self::Annex(_) => Remedy::Alarm,
            Self::BadInput(_) | Self::Closed => Remedy::GiveUp,
            #[cfg(feature = "serde")]
            Self::Undecodable(_) => Remedy::GiveUp,
        }
    }
}

impl Cause {
    fn remedy(&self) -> Remedy<'static> {
        match self {
            Self::Superseded | Self::MapFull | Self::ClockStopped | Self::ClockChanged => {
                Remedy::Alarm
            }
            Self::Host(_)
            | Self::Reply(_)
            | Self::Declined(_)
            | Self::Disk(_)
            | Self::Witness(_)
            | Self::HandingOver
            | Self::EarlierWriteUnresolved
            | Self::ReadFailedWrite
            | Self::QueueFull
            | Self::NoEntropy
            | Self::NoThread(_) => Remedy::Retry,
        }
    }
}
