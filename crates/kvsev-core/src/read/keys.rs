//! The keys of a read that waits on the heap, as a future's does.

use alloc::vec::Vec;

use auth_protocol::Challenge;

use super::question::challenge_of;
use crate::damage::{Damage, Finding};

/// They are copied once, when the call is made. No garbling changes both copies alike.
#[derive(Clone, derive_more::Debug)]
#[debug("Keys {{ .. }}")]
pub struct Keys<K>(K, K);

impl<K: AsRef<[Vec<u8>]> + Clone> Keys<K> {
    /// Binds them.
    pub fn new(keys: K) -> Self {
        Self(keys.clone(), keys)
    }

    /// The keys, if they have not changed.
    pub fn checked(&self) -> Result<&K, Damage> {
        let is_intact = self.0.as_ref() == self.1.as_ref();
        (is_intact.then_some(&self.0)).ok_or(Finding::WaitingRequest.into())
    }

    /// A challenge whose echo fits no other keys, even if both copies of those are replayed.
    pub fn challenge(&self, nonce: &Challenge) -> Challenge {
        (self.0.as_ref().iter()).fold(*nonce, |so_far, key| challenge_of(&so_far, key))
    }
}
