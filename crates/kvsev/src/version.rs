//! One version of the store, all of it in untrusted memory.

use kvsev_core::read::{Believed, Confirmed, Pairs};
use kvsev_core::write::Change;
use kvsev_merkle::Export;
use parking_lot::Mutex;

use crate::anchor::{Attested, LineTerms};
use crate::error::Error;
use crate::head::{Earlier, Head};

pub(crate) struct Version {
    pub(crate) pairs: Pairs,
    pub(crate) believed: Believed,
    pub(crate) earlier: Earlier,
    pub(crate) attested: Attested,
    pub(crate) terms: LineTerms,
    pub(crate) frozen: Mutex<Option<Frozen>>,
}

/// An earlier version that is on its way to a file.
pub(crate) struct Frozen {
    pub(crate) export: Export,
    /// The pairs that it is read from, once those are no longer the store's.
    pub(crate) pairs: Option<Pairs>,
}

/// A snapshot that does not fit otherwise keeps only this many of the earlier heads.
pub(crate) const FEWEST_HEADS: usize = 16;

/// About the size of a snapshot of one version, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    pub(crate) whole: u64,
    /// With the [`FEWEST_HEADS`].
    pub(crate) least: u64,
}

impl Version {
    pub(crate) fn live(&self) -> Live {
        let bare = self.pairs.export_size() + size_of_val(&self.terms) as u64;
        let with = |earlier: usize| bare + (size_of::<Head>() * (1 + earlier)) as u64;
        let earlier = self.earlier.0.len();
        Live {
            whole: with(earlier),
            least: with(earlier.min(FEWEST_HEADS)),
        }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn first_key_hint(&self, ends: kvsev_core::read::Ends<'_>) -> Option<Vec<u8>> {
        self.pairs.first_key_hint(&self.believed, ends)
    }

    pub(crate) fn believed_head(&self) -> Head {
        Head(*self.believed.head())
    }

    pub(crate) fn head(&self, confirmed: &Confirmed) -> Result<Head, Error> {
        Ok(Head(self.believed.confirmed_head(confirmed)?))
    }

    /// Returns pairs that nobody needs any more, which take time to free.
    pub(crate) fn apply(&mut self, change: Change) -> Option<Pairs> {
        let Some(frozen @ Frozen { pairs: None, .. }) = self.frozen.get_mut() else {
            return self.pairs.apply(change, None);
        };
        frozen.pairs = self.pairs.apply(change, Some(&mut frozen.export));
        None
    }
}
