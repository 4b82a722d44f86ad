//! Damage to a store's memory, and its undoing.

use kvsev_tree::{Map, RegionKind};

use super::Unfit;
use crate::head::Head;
use crate::store::Store;

/// Flips a bit of `key`'s pair in memory. Calls that meet it give [`Error::Damaged`](crate::Error::Damaged),
/// as may those for a few keys that are hashed together with it.
///
/// A typed map's `stored_key` gives the bytes of a typed key.
///
/// ```
/// use kvsev::{Error, Store, testing::garble};
///
/// let store = Store::simulated()?;
/// store.insert("motd", "hello")?;
///
/// let harm = garble(&store, "motd")?;
/// assert!(matches!(store.get("motd"), Err(Error::Damaged(_))));
///
/// harm.undo(&store)?;
/// assert_eq!(store.get("motd")?.unwrap(), b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn garble(store: &Store, key: impl AsRef<[u8]>) -> Result<Harm, Unfit> {
    let key = key.as_ref().to_vec();
    let value = store.get(&key)?.ok_or(Unfit::NothingStored)?;
    // A short value follows its key. A long one lies apart, and is out of reach while it is shared.
    let mut texts = [[&key[..], &value].concat(), value, key.clone()].into_iter();
    let harms = |map: &Map| map.get(&key).is_err();
    let text = store.danger_tamper(|map, _| texts.find(|text| flip(map, text, harms)));
    let mut text = text.ok_or(Unfit::NothingStored)?;
    text.last_mut().into_iter().for_each(|last| *last ^= 1);
    Ok(Harm(Undo::Flip { key, text }))
}

/// Flips the last bit of the first stored `text` where that `works`. Others may be look-alikes.
fn flip(map: &mut Map, text: &[u8], works: impl Fn(&Map) -> bool) -> bool {
    let Some(last) = text.len().checked_sub(1) else {
        return false;
    };
    let mut places = Vec::new();
    for (region, (kind, bytes)) in map.danger_regions().into_iter().enumerate() {
        if kind == RegionKind::Records {
            let found = (bytes.windows(text.len()).enumerate()).filter(|(_, it)| *it == text);
            places.extend(found.map(|(at, _)| (region, at + last)));
        }
    }
    places.into_iter().any(|(region, at)| {
        let toggle = |map: &mut Map| map.danger_regions()[region].1[at] ^= 1;
        toggle(map);
        works(map) || {
            toggle(map);
            false
        }
    })
}

/// A copy of a store's pairs and their tree, as they lie in memory.
///
/// ```
/// use kvsev::{Error, Store, testing::Memory};
///
/// let store = Store::simulated()?;
/// store.insert("token", "unspent")?;
/// let earlier = Memory::copy(&store)?;
/// store.remove("token")?;
///
/// let harm = earlier.put_back(&store)?;
/// assert!(matches!(store.get("token"), Err(Error::Damaged(_))));
///
/// harm.undo(&store)?;
/// assert_eq!(store.get("token")?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Memory {{ epoch: {}, .. }}", head.epoch())]
pub struct Memory {
    head: Head,
    regions: Vec<(RegionKind, Vec<u8>)>,
}

impl Memory {
    /// Copies the memory of `store`, once its queued writes are sealed.
    pub fn copy(store: &Store) -> Result<Self, Unfit> {
        store.flush()?;
        Ok(store.danger_tamper(|map, believed| Self::of(map, Head::from(*believed.head()))))
    }

    /// Rolls the memory of `store` back to this copy. Every read then gives
    /// [`Error::Damaged`](crate::Error::Damaged), since the Auth VM knows better.
    pub fn put_back(&self, store: &Store) -> Result<Harm, Unfit> {
        store.flush()?;
        store.danger_tamper(|map, believed| {
            let present = Self::of(map, Head::from(*believed.head()));
            if present.head.root() == self.head.root() {
                return Err(Unfit::Unchanged);
            }
            self.write_over(map);
            let left = Self::of(map, present.head);
            Ok(Harm(Undo::PutBack(Box::new([present, left]))))
        })
    }

    fn of(map: &mut Map, head: Head) -> Self {
        // What is kept for views comes and goes with them.
        let regions = (map.danger_regions().into_iter())
            .filter(|(kind, _)| *kind != RegionKind::History)
            .map(|(kind, bytes)| (kind, bytes.to_vec()));
        let regions = regions.collect();
        Self { head, regions }
    }

    /// A table that has grown or shrunk since gets as many of its old bytes as fit.
    fn write_over(&self, map: &mut Map) {
        for live in map.danger_regions().chunk_by_mut(|a, b| a.0 == b.0) {
            let kind = live[0].0;
            let old = self.regions.iter().filter(|old| old.0 == kind);
            for ((_, live), (_, old)) in live.iter_mut().zip(old) {
                let len = live.len().min(old.len());
                live[..len].copy_from_slice(&old[..len]);
            }
        }
    }
}

/// Damage that was done to a store. Dropping this leaves it there.
#[derive(derive_more::Debug)]
#[debug("Harm {{ .. }}")]
pub struct Harm(Undo);

enum Undo {
    /// `text` is as it lies in memory now, wherever later writes have moved it.
    Flip { key: Vec<u8>, text: Vec<u8> },
    /// The memory before and after a rollback.
    PutBack(Box<[Memory; 2]>),
}

impl Harm {
    /// Makes the memory sound again. A service would call [`Store::repair`], which needs a directory.
    ///
    /// Undo several harms in reverse order.
    pub fn undo(self, store: &Store) -> Result<(), Unfit> {
        let is_undone = store.danger_tamper(|map, _| match self.0 {
            Undo::Flip { key, text } => flip(map, &text, |map| map.get(&key).is_ok()),
            Undo::PutBack(memories) => {
                let [sound, left] = *memories;
                let is_as_left = Memory::of(map, left.head).regions == left.regions;
                is_as_left.then(|| sound.write_over(map)).is_some()
            }
        });
        is_undone.then_some(()).ok_or(Unfit::Overwritten)
    }
}
