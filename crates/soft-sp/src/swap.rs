//! What the firmware keeps of a guest's pages while they are swapped out.

use std::collections::BTreeMap;

use ring::aead::{AES_256_GCM, LessSafeKey, Nonce, Tag, UnboundKey};

use crate::crypto::{Secret, random};

/// The offline encryption key, and the metadata that the firmware keeps out of the host's reach.
#[derive(Clone)]
pub(crate) struct Swap {
    key: Secret<32>,
    pub(crate) next_serial: u64,
    pub(crate) metadata: BTreeMap<u64, Metadata>,
}

#[derive(Clone, Copy)]
pub(crate) struct Metadata {
    pub(crate) gpa: u64,
    pub(crate) validated: bool,
    pub(crate) tag: Tag,
}

impl Swap {
    pub(crate) fn new() -> Self {
        Self {
            key: random().into(),
            next_serial: 0,
            metadata: BTreeMap::new(),
        }
    }

    pub(crate) fn key_and_nonce(&self, serial: u64) -> (LessSafeKey, Nonce) {
        let key = UnboundKey::new(&AES_256_GCM, &*self.key).expect("the key has 32 bytes");
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&serial.to_le_bytes());
        (LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce))
    }
}
