//! What can go wrong. An [`Alarm`] means that the server cannot be believed.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use kvsev_receipt::Refusal;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server lied, or went back on what it had shown. Every later call fails too.
    #[error(transparent)]
    Alarm(#[from] Alarm),
    /// The server's evidence was refused. Nothing was sent to it.
    #[error("the server is not trusted: {0}")]
    Untrusted(Arc<dyn std::error::Error + Send + Sync>),
    /// The Auth VM's signed head was refused.
    #[error("the store is not trusted: {0}")]
    UntrustedStore(Refusal),
    /// The server says that it could not do this. Nothing vouches for that, so a `set` may have been
    /// applied. The client goes on.
    #[error("the server failed: {0}")]
    Server(String),
    /// The connection failed or timed out, and is not used again. A `set` may have been applied.
    #[error("the connection failed: {0}")]
    Connection(Arc<io::Error>),
    /// The file of remembered heads cannot be read or written.
    #[error("cannot remember heads in {0:?}: {1}")]
    Memory(PathBuf, Arc<io::Error>),
    /// The call or a setting is at fault.
    #[error("{0}")]
    BadInput(String),
}

/// A sign that the server, or someone who controls its memory, is cheating.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Alarm {
    /// The proof that came with an answer does not bear that answer out.
    #[error("an answer has no proof that bears it out")]
    WrongAnswer {
        /// The key that was read or written. Neither `Display` nor `Debug` shows it.
        key: Vec<u8>,
    },
    /// An answer comes from before an epoch that the store had reached when it was asked.
    #[error("an answer comes from epoch {found}, after epoch {seen} was seen")]
    StaleAnswer {
        /// The epoch that had been seen.
        seen: u64,
        /// The answer's epoch.
        found: u64,
    },
    /// The Auth VM's signature does not vouch for the head under which an answer was given.
    #[error("the Auth VM does not vouch for the answers of epoch {epoch}: {reason}")]
    UnsignedAnswer {
        /// The epoch that the answer claimed.
        epoch: u64,
        /// What the signed head shows instead.
        reason: Refusal,
    },
    /// Answers were given, and then no signed head came to vouch for them.
    ///
    /// The one that came with an answer was garbled or refused, or under background checking did
    /// not come.
    #[error("the answers from epoch {epoch} on cannot be verified: {cause}")]
    Unverified {
        /// The epoch of the first such answer.
        epoch: u64,
        /// What stood in the way.
        cause: Box<Error>,
    },
    /// The store is not shown to continue the highest head that was seen before.
    ///
    /// A server that restarts under the same owner key with no files begins again at epoch 0, and
    /// rightly raises this.
    #[error("{reason} (the head is remembered in {file:?})")]
    Discontinuity {
        /// A rollback, a fork, or a head that is too far ahead to tell.
        reason: Refusal,
        /// Deleting this file forgets the head.
        file: PathBuf,
    },
    /// The server shows another store than it did before, or than the one that was named.
    ///
    /// A restart with no owner key makes a new store. Once its owner confirms that, name it with
    /// [`Builder::store_id`](crate::Builder::store_id).
    #[error(
        "expected store {}, but the server shows store {}",
        hex::encode(expected),
        hex::encode(found)
    )]
    OtherStore {
        /// The id that was named or remembered.
        expected: [u8; 32],
        /// The id that the server shows.
        found: [u8; 32],
    },
}

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Alarm({self})")
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Connection(Arc::new(error))
    }
}

impl Error {
    /// Whether the server sent something that is not the Auth VM's word, as no honest one does.
    pub(crate) fn refuses_a_signed_head(&self) -> bool {
        match self {
            Self::Connection(error) => error.kind() == io::ErrorKind::InvalidData,
            error => matches!(error, Self::UntrustedStore(_)),
        }
    }

    pub(crate) fn untrusted(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Untrusted(why.into().into())
    }
}
