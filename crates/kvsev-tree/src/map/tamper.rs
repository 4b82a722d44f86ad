//! The attacker's view of a map.

use super::Map;

/// What a region of stored memory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RegionKind {
    /// The counts that the root binds, the start of the free list, and the top node's digest.
    Header,
    /// Nodes of the tree, from the lowest level up.
    Nodes,
    /// The slot table: links, the free list, lengths, and where each record lies.
    Slots,
    /// How many cells of each size are in use.
    Allocator,
    /// Keys and values.
    Records,
    /// The hash index, starting with its seed.
    HashIndex,
    /// The ordered index, with its counters and free lists.
    OrderedIndex,
    /// The slots and nodes that are kept for pinned versions.
    History,
}

impl Map {
    /// Every byte that the map stores, open to any change.
    ///
    /// The regions come grouped by kind, in the order of [`RegionKind`]'s variants, and include
    /// spare capacity. A write that grows or shrinks the map may add, resize or drop regions.
    pub fn danger_regions(&mut self) -> Vec<(RegionKind, &mut [u8])> {
        (self.tree.regions())
            .chain(self.records.regions())
            .chain(self.hashes.regions())
            .chain(self.order.regions())
            .chain(self.history.regions())
            .collect()
    }
}
