//! The store's map, which answers only under a confirmed root.

use alloc::vec::Vec;
use core::ops::Bound;

use kvsev_merkle::{
    Export, Map, Page, PageLimit, Proof, ProveRangeError, RangeProof, Root, ScrubStep, Unconfirmed,
};

use super::believed::{Believed, Confirmed};
use crate::damage::Damage;

/// The pairs, in memory that may be garbled or rolled back.
///
/// ```compile_fail,E0451
/// # fn forge(root: kvsev_merkle::Root) -> kvsev_core::read::Confirmed {
/// kvsev_core::read::Confirmed { root, epoch: 0 }
/// # }
/// ```
#[derive(Debug, Default, derive_more::From)]
pub struct Pairs(pub(crate) Map);

type Checked<T> = Result<T, Damage>;
type Lookup<T> = Result<Unconfirmed<T>, kvsev_merkle::Damage>;
/// The start and the end of a range of keys.
pub type Ends<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

impl Confirmed {
    #[inline]
    fn accept<T>(&self, found: Lookup<T>) -> Checked<T> {
        Ok(found?.confirm(&self.root)?)
    }

    /// The root.
    pub fn root(&self) -> Root {
        self.root
    }
}

/// Each of these is the [`Map`]'s call of the same name.
#[expect(missing_docs)]
impl Pairs {
    #[inline]
    pub fn get(&self, under: &Confirmed, key: &[u8]) -> Checked<Option<Vec<u8>>> {
        under.accept(self.0.get(key))
    }

    pub fn get_many(&self, under: &Confirmed, keys: &[&[u8]]) -> Checked<Vec<Option<Vec<u8>>>> {
        under.accept(self.0.get_many(keys))
    }

    pub fn len(&self, under: &Confirmed) -> Checked<u64> {
        under.accept(self.0.len())
    }

    pub fn range(&self, under: &Confirmed, ends: Ends<'_>, most: PageLimit) -> Checked<Page> {
        under.accept(self.0.range(ends.0, ends.1, most))
    }

    pub fn prove(&self, under: &Confirmed, key: &[u8]) -> Checked<Proof> {
        under.accept(self.0.prove(key))
    }

    /// `None` if the range is too large for one proof.
    pub fn prove_range(&self, under: &Confirmed, ends: Ends<'_>) -> Checked<Option<RangeProof>> {
        match self.0.prove_range(ends.0, ends.1) {
            Ok(proof) => under.accept(Ok(proof)).map(Some),
            Err(ProveRangeError::Damage(damage)) => Err(damage.into()),
            Err(_) => Ok(None),
        }
    }

    pub fn scrub(&self, under: &Confirmed, first: u32) -> ScrubStep {
        self.0.scrub(&under.root, first)
    }

    pub fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }
}

/// None of these is an answer to a read.
impl Pairs {
    /// The root that the map's header claims.
    pub fn claimed_root(&self) -> Checked<Root> {
        Ok(self.0.len()?.root())
    }

    /// The first key between `ends`, if nothing is damaged on the way. It may be out of date, so
    /// it is good for refusing a call and for nothing else.
    pub fn first_key_hint(&self, believed: &Believed, ends: Ends<'_>) -> Option<Vec<u8>> {
        let found = self.0.first_key(ends.0, ends.1).ok()?;
        (found.confirm(&Root::from_bytes(believed.head().root))).ok()?
    }

    /// Begins a copy of the stored bytes, which counts once it has been hashed to a confirmed root.
    pub fn export(&self) -> Checked<Export> {
        Ok(Export::new(&self.0)?)
    }

    /// The next piece of that copy, of about `len` bytes.
    pub fn next_piece(&self, export: &mut Export, len: usize) -> Checked<Option<Vec<u8>>> {
        let mut piece = Vec::new();
        let more = export.next_piece(&self.0, len, &mut piece)?;
        Ok(more.then_some(piece))
    }

    /// About how long that copy is.
    pub fn export_size(&self) -> u64 {
        Export::size_of(&self.0)
    }

    /// The map itself, for attack simulations.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_map(&mut self) -> &mut Map {
        &mut self.0
    }
}
