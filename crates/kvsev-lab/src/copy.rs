//! Records a store's memory, and plays it back.

use std::fmt;
use std::ops::Range;

use kvsev::Store;
use kvsev_core::read::Believed;
use kvsev_tree::{Map, RegionKind};

use crate::victim::Depth;

/// Where these lie among the words of a lease.
pub(crate) const ROOT: Range<usize> = 0..4;
pub(crate) const DEADLINE: usize = 6;

/// A recording of a store's pairs, tree and indexes, and of its own record of its head, its epoch
/// key and its lease.
///
/// ```
/// let store = kvsev::Store::simulated()?;
/// store.insert("balance", "100")?;
/// let copy = kvsev_lab::MemoryCopy::take(&store);
/// store.insert("balance", "0")?;
///
/// copy.put_back(&store);
/// let error = store.get("balance").unwrap_err();
/// assert!(matches!(error, kvsev::Error::Damaged(_)), "{error}");
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryCopy {
    pub(crate) map: MapCopy,
    pub(crate) believed: Believed,
}

impl MemoryCopy {
    /// Copies the memory, between two operations.
    pub fn take(store: &Store) -> Self {
        store.danger_tamper(|map, believed| Self {
            map: MapCopy::take(map),
            believed: believed.clone(),
        })
    }

    /// Writes the copy back over the bytes that it came from. The Auth VM is left alone.
    pub fn put_back(&self, store: &Store) {
        store.danger_tamper(|map, believed| {
            self.map.replay(map, Depth::Tree);
            believed.clone_from(&self.believed);
        });
    }

    /// How many bytes were copied.
    pub fn size(&self) -> usize {
        let map: usize = self.map.0.iter().map(|region| region.bytes.len()).sum();
        map + size_of_val(&self.believed)
    }
}

impl fmt::Debug for MemoryCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryCopy")
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct MapCopy(Vec<Region>);

#[derive(Clone)]
struct Region {
    kind: RegionKind,
    address: usize,
    bytes: Vec<u8>,
}

impl MapCopy {
    pub(crate) fn take(map: &mut Map) -> Self {
        let regions = map.danger_regions().into_iter();
        let copies = regions.map(|(kind, bytes)| Region {
            kind,
            address: bytes.as_ptr().addr(),
            bytes: bytes.to_vec(),
        });
        Self(copies.collect())
    }

    pub(crate) fn replay(&self, map: &mut Map, depth: Depth) {
        self.meet(map, |kind, live, old| {
            if depth > Depth::Pairs || matches!(kind, RegionKind::Records | RegionKind::Slots) {
                live.copy_from_slice(old);
            }
        });
    }

    /// Visits each region that was recorded, with as many of its recorded bytes.
    ///
    /// A table that has moved meets its old bytes too, as long as it can be told from the others.
    pub(crate) fn meet(&self, map: &mut Map, mut visit: impl FnMut(RegionKind, &mut [u8], &[u8])) {
        for live in map.danger_regions().chunk_by_mut(|a, b| a.0 == b.0) {
            let kind = live[0].0;
            let old: Vec<_> = self.0.iter().filter(|old| old.kind == kind).collect();
            let same_tables = old.len() == live.len();
            for (nth, (_, bytes)) in live.iter_mut().enumerate() {
                let source = match same_tables {
                    true => old.get(nth),
                    false => old.iter().find(|old| old.address == bytes.as_ptr().addr()),
                };
                if let Some(source) = source {
                    let len = bytes.len().min(source.bytes.len());
                    visit(kind, &mut bytes[..len], &source.bytes[..len]);
                }
            }
        }
    }
}
