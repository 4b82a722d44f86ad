//! The name of one version of a store.

use std::fmt;
use std::str::FromStr;

use kvsev_tree::Root;
use zerocopy::IntoBytes;

/// One version of a store: what its Auth VM holds for one epoch.
///
/// A head is public. It prints as hexadecimal text, and parses from it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Head(auth_protocol::Head);

impl Head {
    /// Counts the store's Auth VMs, from 0. Each renewal adds one.
    pub fn epoch(&self) -> u64 {
        self.0.epoch.get()
    }

    /// Counts the unbroken successions of Auth VMs, from 0. Each recovery adds one.
    pub fn line(&self) -> u64 {
        self.0.line.get()
    }

    /// The root against which this version's proofs are checked.
    ///
    /// It depends on the order of past writes, and not only on the pairs.
    pub fn root(&self) -> Root {
        Root::from_bytes(self.0.root)
    }

    /// The store's id, which follows from its owner's key.
    pub fn store_id(&self) -> [u8; 32] {
        self.0.store_id
    }
}

// These guard nothing, since any 112 bytes parse as a head.
impl From<auth_protocol::Head> for Head {
    #[inline]
    fn from(head: auth_protocol::Head) -> Self {
        Self(head)
    }
}

impl AsRef<auth_protocol::Head> for Head {
    #[inline]
    fn as_ref(&self) -> &auth_protocol::Head {
        &self.0
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0.as_bytes()))
    }
}

impl fmt::Debug for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head")
            .field("line", &self.line())
            .field("epoch", &self.epoch())
            .field("root", &self.root())
            .finish_non_exhaustive()
    }
}

/// Text that is not a head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a head is 224 hexadecimal digits")]
#[non_exhaustive]
pub struct ParseHeadError;

impl FromStr for Head {
    type Err = ParseHeadError;

    fn from_str(text: &str) -> Result<Self, ParseHeadError> {
        let mut bytes = [0; size_of::<auth_protocol::Head>()];
        hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| ParseHeadError)?;
        Ok(Self(zerocopy::transmute!(bytes)))
    }
}
