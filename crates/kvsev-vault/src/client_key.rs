//! Who a vault's client is.

use std::fmt;

use kvsev_vault_vm::sealed::Secret;

use crate::{Error, session};

/// The secret that makes a client who it is. Only its own vaults unwrap its keys.
///
/// It is needed only until a vault has started.
#[derive(Clone)]
pub struct ClientKey(Box<Secret>);

impl ClientKey {
    /// A new client.
    pub fn generate() -> Result<Self, Error> {
        let mut key = Self(Box::default());
        session::entropy(&mut **key.0)?;
        Ok(key)
    }

    /// The client whose secret is these random bytes.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self(Box::new((*bytes).into()))
    }

    /// The secret, to be stored apart from the wrapped keys.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for ClientKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientKey").finish_non_exhaustive()
    }
}
