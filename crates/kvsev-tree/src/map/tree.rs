//! The stored nodes and header, and copies of them.

use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::error::Fault;
use super::memory::{Segment, Table, detach};
use super::sha::{self, Block};
use crate::Root;
use crate::layout::{ARITY, Counts, Digest, child_counts, domain};

/// The most levels of nodes: 5^14 is over 2^32.
pub(super) const MAX_DEPTH: usize = 14;
const NODE_LEN: usize = ARITY as usize * size_of::<Digest>();

/// Digests of one level by their positions, in ascending order.
pub(super) type Row = Vec<(u32, Digest)>;

/// A copy of the header.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) counts: Counts,
    /// The digest of the top node.
    pub(super) top: Digest,
}

impl Header {
    pub(super) fn root(&self) -> Root {
        self.counts.root(&self.top)
    }
}

/// A copy of one node, as the padded message that is hashed.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub(super) struct Node([Block; sha::padded_blocks(1 + NODE_LEN)]);

impl Node {
    /// A node with no children yet.
    #[inline]
    pub(super) fn empty() -> Self {
        let mut node = Self([[0; 64]; _]);
        node.0[0][0] = domain::NODE;
        sha::pad(&mut node.0, 1 + NODE_LEN);
        node
    }

    #[inline]
    pub(super) fn message(&self) -> &[Block] {
        &self.0
    }

    #[inline]
    fn children(&self) -> &[u8] {
        &self.0.as_flattened()[1..=NODE_LEN]
    }

    #[inline]
    fn children_mut(&mut self) -> &mut [u8] {
        &mut self.0.as_flattened_mut()[1..=NODE_LEN]
    }

    #[inline]
    pub(super) fn copy_from(&mut self, stored: Option<&[u8]>) -> Result<(), Fault> {
        let stored = stored.filter(|bytes| bytes.len() == NODE_LEN);
        (self.children_mut()).copy_from_slice(stored.ok_or(Fault::Node)?);
        detach(self);
        Ok(())
    }

    /// The digest of the child that has this position in the level below.
    #[inline]
    pub(super) fn child(&self, position: u32) -> &Digest {
        &self.children().as_chunks().0[(position % ARITY) as usize]
    }

    #[inline]
    pub(super) fn set_child(&mut self, position: u32, digest: &Digest) {
        self.children_mut().as_chunks_mut().0[(position % ARITY) as usize] = *digest;
    }
}

/// Room for one operation's copies of nodes.
pub(super) struct Nodes(Segment);

impl Nodes {
    pub(super) fn at_least(count: usize) -> Self {
        Self(Segment::temporary(count * size_of::<Node>()))
    }
}

impl Deref for Nodes {
    type Target = [Node];

    #[inline]
    fn deref(&self) -> &[Node] {
        zerocopy::transmute_ref!(self.0.as_chunks::<{ size_of::<Node>() }>().0)
    }
}

impl DerefMut for Nodes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Node] {
        zerocopy::transmute_mut!(self.0.as_chunks_mut::<{ size_of::<Node>() }>().0)
    }
}

/// Each node holds its children's digests. Level 0 holds those of the leaves.
pub(super) struct Tree {
    header: [u8; 44],
    levels: Vec<Table>,
}

impl Tree {
    pub(super) fn new() -> Self {
        Self {
            header: [0; 44],
            levels: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn header(&self) -> Header {
        let (mut counts, mut top) = ([0; 12], [0; 32]);
        counts.copy_from_slice(&self.header[..12]);
        top.copy_from_slice(&self.header[12..]);
        let mut header = Header {
            counts: Counts::from_bytes(&counts),
            top,
        };
        detach(&mut header);
        header
    }

    /// Stores a header, and makes room for the nodes under it.
    pub(super) fn set_header(&mut self, header: &Header) {
        self.header[..12].copy_from_slice(&header.counts.to_bytes());
        self.header[12..].copy_from_slice(&header.top);
        for (level, children) in child_counts(header.counts.size).enumerate() {
            if level == self.levels.len() {
                self.levels.push(Table::new(NODE_LEN));
            }
            self.levels[level].reserve(children.div_ceil(ARITY));
        }
    }

    #[inline]
    pub(super) fn stored(&self, level: usize, index: u32) -> Option<&[u8]> {
        self.levels.get(level)?.get(index)
    }

    #[inline]
    pub(super) fn copy(&self, level: usize, index: u32, into: &mut Node) -> Result<(), Fault> {
        into.copy_from(self.stored(level, index))
    }

    #[inline]
    pub(super) fn store(&mut self, level: usize, index: u32, node: &Node) {
        if let Some(stored) = self
            .levels
            .get_mut(level)
            .and_then(|nodes| nodes.get_mut(index))
        {
            stored.copy_from_slice(node.children());
        }
    }

    /// Stores digests by their positions in a level.
    pub(super) fn store_row(&mut self, level: usize, digests: &Row) {
        let Some(nodes) = self.levels.get_mut(level) else {
            return;
        };
        for (position, digest) in digests {
            if let Some(node) = nodes.get_mut(position / ARITY) {
                node.as_chunks_mut().0[(position % ARITY) as usize] = *digest;
            }
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, level: usize, index: u32) {
        if let Some(nodes) = self.levels.get(level) {
            nodes.prefetch(index);
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.levels.iter().map(Table::memory_usage).sum::<usize>()
            + self.levels.capacity() * size_of::<Table>()
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = (super::RegionKind, &mut [u8])> {
        use super::RegionKind::{Header, Nodes};
        let nodes = self
            .levels
            .iter_mut()
            .flat_map(Table::regions)
            .map(|bytes| (Nodes, bytes));
        [(Header, &mut self.header[..])].into_iter().chain(nodes)
    }
}
