//! How reaching a daemon fails.

use std::io::{self, ErrorKind};

use snp_mailbox::{
    HostError,
    wire::{Refusal, WireError},
};
use snp_transport::ChannelError;

use crate::Address;

/// Why [`RemoteHost::connect`](crate::RemoteHost::connect) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// Nothing listens there, or this process may not connect.
    #[error("cannot reach a host daemon at {0}: {1}")]
    Absent(Address, io::Error),
    /// Something listens, but it did not answer as a daemon of this version does.
    #[error("no usable host daemon at {0}: {1}")]
    Unusable(Address, ChannelError),
    /// The client has no credentials, or one end did not accept the other's certificate.
    #[error("cannot set up TLS with the host daemon at {0}: {1}")]
    Tls(Address, io::Error),
    /// The daemon turned the client away.
    #[error("the host daemon at {0} refused the connection: {1}")]
    Refused(Address, Refusal),
    /// The daemon did not hand over a lasting client's guests. They are still there.
    #[error("cannot take over from the host daemon at {0}: {1}")]
    TakeOver(Address, HostError),
    /// The operating system gave no random bytes for the client's token.
    #[error("cannot draw a random token: {0}")]
    Random(io::Error),
    /// The operating system refused the thread that keeps a network client connected.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// Why one attempt to talk to the daemon failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Absent(io::Error),
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Refused(Refusal),
}

impl Fault {
    /// Sorts an error from before the daemon's welcome.
    pub(crate) fn while_connecting(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => ChannelError::TimedOut.into(),
            ErrorKind::InvalidData => Self::Tls(error),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                ChannelError::Cut(error).into()
            }
            _ => Self::Absent(error),
        }
    }

    /// Whether a new connection may do better at once.
    pub(crate) fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Channel(error) if !matches!(error, ChannelError::TimedOut))
    }

    pub(crate) fn at(self, address: Address) -> ConnectError {
        match self {
            Self::Absent(error) => ConnectError::Absent(address, error),
            Self::Tls(error) => ConnectError::Tls(address, error),
            Self::Channel(error) => ConnectError::Unusable(address, error),
            Self::Refused(refusal) => ConnectError::Refused(address, refusal),
        }
    }
}

impl From<WireError> for Fault {
    fn from(error: WireError) -> Self {
        Self::Channel(error.into())
    }
}
