//! Who is at the other end of a connection, by the word of the kernel or of a certificate.

use std::fmt;

use sha2::{Digest, Sha256};

/// What quotas are charged to. Unlike a token, a client cannot make itself another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Peer {
    /// The user id of a process on this machine.
    User(u32),
    /// The vsock context id of a VM.
    Vm(u32),
    /// The SHA-256 of a certificate's public key.
    Key([u8; 32]),
}

impl Peer {
    /// The peer whose certificate has this SubjectPublicKeyInfo.
    ///
    /// The whole certificate would not do: anyone can rewrite an ECDSA signature into a second one.
    pub fn with_key(der: &[u8]) -> Self {
        Self::Key(Sha256::digest(der).into())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(uid) => write!(f, "uid:{uid}"),
            Self::Vm(cid) => write!(f, "cid:{cid}"),
            Self::Key(digest) => write!(f, "key:{}", hex::encode(&digest[..16])),
        }
    }
}
