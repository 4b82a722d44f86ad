//! Errors, and the `io::Error` in which LDK gets them.

use lightning::io::{self, ErrorKind};

/// What the adapter itself refuses. LDK gets it, or a [`kvsev::Error`], inside an [`io::Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name is too long, has a character outside LDK's alphabet, or is empty where it may not be.
    #[error("a prefix, a namespace or a key breaks LDK's rules for names")]
    BadName,
    /// The page token is malformed.
    #[error("the page token is malformed")]
    BadToken,
    /// Something else has written under the adapter's prefix.
    #[error("a pair under the prefix was not written for LDK")]
    ForeignPair,
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::BadName | Error::BadToken => ErrorKind::InvalidInput,
            Error::ForeignPair => ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Never `NotFound`, on which a node would start afresh.
pub(crate) fn from_store(error: kvsev::Error) -> io::Error {
    let kind = match error {
        kvsev::Error::BadInput(_) => ErrorKind::InvalidInput,
        kvsev::Error::Damaged(_) => ErrorKind::InvalidData,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, error)
}
