//! The keys of a read that waits on the heap, as a future's does.

use alloc::vec::Vec;

use auth_protocol::Challenge;
use sha2::{Digest, Sha256};

use super::question::challenge_of;
use crate::damage::{Damage, Finding};

/// They are bound once, when the call is made, and are checked at each use.
#[derive(Clone, derive_more::Debug)]
#[debug("Keys {{ .. }}")]
pub struct Keys<K> {
    keys: K,
    digest: [u8; 32],
}

fn digest(keys: &[Vec<u8>]) -> [u8; 32] {
    let add = |hasher: Sha256, key: &Vec<u8>| {
        (hasher.chain_update(key.len().to_le_bytes())).chain_update(key)
    };
    keys.iter().fold(Sha256::new(), add).finalize().into()
}

impl<K: AsRef<[Vec<u8>]>> Keys<K> {
    /// Binds them.
    pub fn new(keys: K) -> Self {
        let digest = digest(keys.as_ref());
        Self { keys, digest }
    }

    /// The keys, if they have not changed.
    pub fn checked(&self) -> Result<&K, Damage> {
        let is_intact = digest(self.keys.as_ref()) == self.digest;
        (is_intact.then_some(&self.keys)).ok_or(Finding::WaitingRequest.into())
    }

    /// A challenge whose echo fits no other keys, even if they are replayed with their digest.
    pub fn challenge(&self, nonce: &Challenge) -> Challenge {
        challenge_of(nonce, &self.digest)
    }
}
