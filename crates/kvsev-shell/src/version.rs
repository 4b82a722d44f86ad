//! One version of the store, all of it in untrusted memory.

use kvsev_core::read::{Believed, Confirmed, Ends, Pairs};
use kvsev_tree::{Proof, RangeProof};

use crate::auth_vms::{Attested, LineTerms};
use crate::error::{BadInput, Error};
use crate::head::{Earlier, Head};

pub(crate) struct Version {
    pub(crate) pairs: Pairs,
    pub(crate) believed: Believed,
    pub(crate) earlier: Earlier,
    pub(crate) attested: Attested,
    pub(crate) terms: LineTerms,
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
    pub(crate) fn first_key_hint(&self, ends: Ends<'_>) -> Option<Vec<u8>> {
        self.pairs.first_key_hint(&self.believed, ends)
    }

    pub(crate) fn believed_head(&self) -> Head {
        Head::from(*self.believed.head())
    }

    pub(crate) fn head(&self, confirmed: &Confirmed) -> Result<Head, Error> {
        Ok(Head::from(self.believed.confirmed_head(confirmed)?))
    }

    pub(crate) fn prove(&self, under: &Confirmed, key: &[u8]) -> Result<(Head, Proof), Error> {
        Ok((self.head(under)?, self.pairs.prove(under, key)?))
    }

    pub(crate) fn prove_many(
        &self,
        under: &Confirmed,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<(Head, Vec<Proof>), Error> {
        let proofs = keys.iter().map(|key| self.pairs.prove(under, key.as_ref()));
        Ok((self.head(under)?, proofs.collect::<Result<_, _>>()?))
    }

    pub(crate) fn prove_range(
        &self,
        under: &Confirmed,
        ends: Ends<'_>,
    ) -> Result<(Head, RangeProof), Error> {
        let proof = self.pairs.prove_range(under, ends)?;
        Ok((self.head(under)?, proof.ok_or(BadInput::RangeTooLong)?))
    }
}
