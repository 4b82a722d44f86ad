//! The store's map, which answers only under a confirmed root.

use alloc::vec::Vec;
use core::ops::Bound;

use kvsev_tree::Pinning;
use kvsev_tree::{
    Export, Hints, Litter, Map, Page, PageLimit, Pin, Proof, ProveRangeError, RangeProof, Reading,
    Root, ScrubStep, Unconfirmed, Version,
};

use super::believed::{Believed, Confirmed};
use crate::damage::Damage;

/// The pairs, in memory that may be garbled or rolled back.
///
/// ```compile_fail,E0451
/// # fn forge(root: kvsev_tree::Root) -> kvsev_core::read::Confirmed {
/// kvsev_core::read::Confirmed { root, epoch: 0 }
/// # }
/// ```
#[derive(Debug, Default, derive_more::From)]
pub struct Pairs(pub(crate) Map);

type Checked<T> = Result<T, Damage>;
type Lookup<T> = Result<Unconfirmed<T>, kvsev_tree::Damage>;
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
        kvsev_tree::scrub(&self.0, &under.root, first)
    }

    pub fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }

    pub fn pinned_memory(&self) -> usize {
        self.0.pinned_memory()
    }

    pub fn tidy(&mut self, litter: &mut Litter) {
        self.0.tidy(litter);
    }

    pub fn replace(&mut self, copy: Map) -> Litter {
        self.0.replace(copy)
    }
}

/// A root that was once confirmed, and a pin that keeps its version readable.
///
/// Nothing can confirm that root again. So its holder keeps it among its own variables, and not in the
/// store's memory.
#[derive(Clone, Debug)]
pub struct Held {
    root: Root,
    epoch: u64,
    /// Worth only a hint at where the version lies.
    pub pin: Pin,
}

impl Held {
    /// The epoch in which the root was confirmed.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }
}

/// One version, and the root that all its answers must hash to.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Sight({_1:?})")]
pub struct Sight<'a>(Version<'a>, Root);

impl Pairs {
    /// The current version.
    pub fn now(&self, under: &Confirmed) -> Sight<'_> {
        Sight((&self.0).into(), under.root)
    }

    /// Keeps the current version readable. See [`Pinning::pin`].
    pub fn hold(&self, under: &Confirmed, is_limited: bool) -> Held {
        let (root, epoch, pin) = (under.root, under.epoch, self.0.pin(is_limited));
        Held { root, epoch, pin }
    }

    /// A version that is held, unless it has been given up.
    pub fn at(&self, held: &Held) -> Option<Sight<'_>> {
        Some(Sight(self.0.at(&held.pin)?, held.root))
    }
}

/// Each of these is the [`Version`]'s call of the same name.
#[expect(missing_docs, clippy::len_without_is_empty)]
impl Sight<'_> {
    fn accept<T>(self, found: Lookup<T>) -> Checked<T> {
        Ok(found?.confirm(&self.1)?)
    }

    pub fn get(self, key: &[u8], keys_only: bool) -> Checked<Option<Vec<u8>>> {
        (self.accept(self.0.get(key, keys_only))).map_err(|damage| damage.or_at(Some(key)))
    }

    pub fn own_memory(self) -> usize {
        self.0.own_memory()
    }

    pub fn len(self) -> Checked<u64> {
        self.accept(self.0.len())
    }

    pub fn page(self, ends: Ends<'_>, most: PageLimit, reading: Reading) -> Checked<Page> {
        self.accept(self.0.page(ends.0, ends.1, most, reading))
    }

    /// The first key between `ends`, if nothing is damaged on the way. It is good for refusing a call.
    pub fn first_key_hint(self, ends: Ends<'_>) -> Option<Vec<u8>> {
        let (most, reverse, keys_only) = (PageLimit { pairs: 1, bytes: 0 }, false, true);
        let page = self.page(ends, most, Reading { reverse, keys_only });
        Some(page.ok()?.pairs.pop()?.0)
    }

    /// The next piece of a copy of the stored bytes, which counts once it has been hashed to the root.
    pub fn next_piece(self, export: &mut Export, len: usize) -> Checked<Option<Vec<u8>>> {
        let mut piece = Vec::new();
        let more = export.next_piece(self.0, len, &mut piece)?;
        Ok(more.then_some(piece))
    }
}

/// None of these is an answer to a read.
impl Pairs {
    /// The root that the map's header claims.
    pub fn claimed_root(&self) -> Checked<Root> {
        Ok(self.0.len()?.root())
    }

    /// [`Sight::first_key_hint`] under a head that may be out of date.
    pub fn first_key_hint(&self, believed: &Believed, ends: Ends<'_>) -> Option<Vec<u8>> {
        Sight((&self.0).into(), Root::from_bytes(believed.head().root)).first_key_hint(ends)
    }

    /// See [`Hints`].
    pub fn hints(&self) -> Hints<'_> {
        Hints::of(&self.0)
    }

    /// About how long an [`Export`] is.
    pub fn export_size(&self) -> u64 {
        Export::size_of(&self.0)
    }

    /// The map itself, for attack simulations.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_map(&mut self) -> &mut Map {
        &mut self.0
    }
}
