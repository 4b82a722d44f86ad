//! The common case of one key, on the stack: the hash index finds it, and all is well. Anything
//! else gives `None`, and is left to the general path.

use super::Map;
use super::leaves::Leaf;
use super::sha::{self, LANES};
use super::tree::{Header, MAX_DEPTH, Node};
use crate::Root;
use crate::layout::{ARITY, child_counts};

/// The longest leaf that is handled here, in blocks.
const SHORT_LEAF: usize = 8;

/// Checked copies of a key's leaf and of the nodes above it.
pub(super) struct Present<'a> {
    pub(super) header: Header,
    pub(super) root: Root,
    pub(super) slot: u32,
    pub(super) leaf: Leaf<'a>,
    /// From the bottom up.
    pub(super) nodes: &'a [Node],
}

impl Map {
    /// The bucket, the slot's entry and its cell are three cache misses in a row, so there is
    /// hashing to do during each.
    #[inline]
    pub(super) fn if_present<T>(
        &self,
        key: &[u8],
        then: impl FnOnce(Present<'_>) -> Option<T>,
    ) -> Option<T> {
        let header = self.header().ok()?;
        let (size, hash) = (header.counts.size, self.hashes.hash(key));
        self.hashes.prefetch(hash, size);
        let root = header.root();
        let depth = child_counts(size).count();
        let mut nodes = [Node::empty(); MAX_DEPTH];
        let mut digests = [[0; 32]; LANES];

        let slot = self
            .hashes
            .candidates(hash, size)
            .next()
            .filter(|&slot| slot < size)?;
        self.records.prefetch_entry(slot);
        // The position of the path in each level, with the leaves as level 0.
        let mut positions = [slot; MAX_DEPTH + 1];
        for level in 0..depth {
            positions[level + 1] = positions[level] / ARITY;
            self.tree.prefetch(level, positions[level + 1]);
        }

        // The kernel hashes in pairs: an even number of upper nodes, the rest but one, and then
        // the lowest node beside the leaf.
        let mut expected = header.top;
        let middle = depth - (depth - 1) / 4 * 2;
        for levels in [middle..depth, 1..middle] {
            for level in levels.clone() {
                self.tree
                    .copy(level, positions[level + 1], &mut nodes[level])
                    .ok()?;
            }
            let messages = nodes.each_ref().map(Node::message);
            sha::digest_group(&messages[levels.clone()], &mut digests);
            for (lane, level) in levels.enumerate().rev() {
                if digests[lane] != expected {
                    return None;
                }
                expected = *nodes[level].child(positions[level]);
            }
            self.records.prefetch_body(slot);
        }

        let stored = Leaf::stored(&self.records, slot).ok()?;
        let mut blocks = [[0; 64]; SHORT_LEAF];
        let blocks = blocks.get_mut(..sha::padded_blocks(stored.len()))?;
        stored.write(blocks);
        self.tree.copy(0, positions[1], &mut nodes[0]).ok()?;
        sha::digest_group(&[nodes[0].message(), blocks], &mut digests);
        let sound = digests[0] == expected && digests[1] == *nodes[0].child(slot);
        let leaf = Leaf::parse(&blocks.as_flattened()[..stored.len()]);
        (sound && leaf.key() == Some(key)).then(|| {
            then(Present {
                header,
                root,
                slot,
                leaf,
                nodes: &nodes[..depth],
            })
        })?
    }
}
