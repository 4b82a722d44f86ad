//! What the checks find.

use alloc::vec::Vec;

/// An integrity failure. Its message and its `Debug` form leave out the [key](Self::key).
#[derive(Clone, PartialEq, Eq, thiserror::Error, derive_more::Debug)]
#[error("integrity failure: {found}")]
#[debug("Damage {{ found: {found:?}, .. }}")]
pub struct Damage {
    key: Option<Vec<u8>>,
    found: Finding,
}

/// What did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Finding {
    #[error("the stored data does not hash to the current root")]
    Data,
    #[error("the Auth VM does not confirm the store's head")]
    Confirmation,
    #[error("a request or its answer changed while it waited")]
    WaitingRequest,
    #[error("the signature or the kept heads do not fit the current head")]
    Receipt,
    #[error("the log does not read back as it was written")]
    Written,
    #[error("the owner key has changed in memory")]
    OwnerKey,
    #[error("the tier has lost a value, which only a backup can bring back")]
    Annex,
}

impl Finding {
    /// What was found.
    pub fn of(damage: &Damage) -> Self {
        damage.found
    }

    /// This finding, about `key` if there is one.
    pub fn at(self, key: Option<&[u8]>) -> Damage {
        let key = key.map(<[u8]>::to_vec);
        Damage { key, found: self }
    }
}

impl From<Finding> for Damage {
    fn from(finding: Finding) -> Self {
        finding.at(None)
    }
}

impl From<kvsev_tree::Damage> for Damage {
    fn from(damage: kvsev_tree::Damage) -> Self {
        Finding::Data.at(damage.key())
    }
}

impl Damage {
    /// The same damage, met while working on `key` unless it names one itself.
    pub(crate) fn or_at(self, key: Option<&[u8]>) -> Self {
        self.found.at(self.key().or(key))
    }

    /// The key that was being read or written, if the call had one.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }
}
