//! The owner key, as a store's files use it.

use zeroize::Zeroizing;

use super::sealed::{Raw, SealedFile};
use crate::error::{Error, Finding};
use crate::owner_key::OwnerKey;

pub(crate) struct Keys {
    owner: OwnerKey,
    pub(crate) store_id: [u8; 32],
}

impl Keys {
    pub(crate) fn new(owner: OwnerKey) -> Self {
        let store_id = owner.store_id();
        Self { owner, store_id }
    }

    /// A file under a garbled key would read back well, and never again.
    pub(crate) fn checked(&self) -> Result<Self, Error> {
        let copy = Self::new(self.owner.clone());
        let is_intact = copy.store_id == self.store_id;
        is_intact.then_some(copy).ok_or(Finding::OwnerKey.into())
    }

    /// Gives the empty file `raw` its header and its key.
    pub(crate) fn seal(&self, raw: Raw) -> Result<SealedFile, Error> {
        SealedFile::create(raw, &self.checked()?.owner, self.store_id)
    }

    /// Each call derives the file's key anew.
    pub(crate) fn open(&self, raw: Raw) -> Result<SealedFile, Error> {
        SealedFile::open(raw, &self.owner, self.store_id)
    }

    /// Syncs `file`, and gives it as a later process would see it.
    pub(crate) fn reread(&self, file: &SealedFile) -> Result<SealedFile, Error> {
        file.sync()?;
        self.open(file.raw.clone())
    }

    pub(crate) fn derive(&self, purpose: &str, salt: &[u8]) -> Zeroizing<[u8; 32]> {
        self.owner.derive(purpose, salt)
    }
}
