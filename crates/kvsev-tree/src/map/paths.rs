//! One checked copy of every node above a set of slots, for a read.

use std::collections::VecDeque;

use super::error::Fault;
use super::leaves::Leaves;
use super::sha::{self, LANES};
use super::tree::{Header, Node, Nodes};
use super::version::Version;
use crate::layout::{ARITY, Digest, child_counts};

/// The nodes lie level by level from the bottom, and in ascending order within a level.
pub(super) struct Paths {
    positions: Vec<Position>,
    nodes: Nodes,
}

#[derive(Clone, Copy)]
struct Position {
    level: u8,
    index: u32,
    /// Where the parent's copy is. For the top node this is past the end.
    parent: usize,
}

/// The digest of a copy, which the copy of its parent must hold too.
struct Claim {
    parent: usize,
    position: u32,
    digest: Digest,
}

impl Paths {
    /// Copies the nodes above `leaves`, and checks that all of them lead to `header`.
    pub(super) fn check(
        from: Version<'_>,
        header: &Header,
        leaves: &Leaves,
    ) -> Result<Self, Fault> {
        let size = header.counts.size;
        let digests = leaves.digests();
        // This keeps the slots below in ascending order.
        if digests.last().is_some_and(|&(slot, _)| slot >= size) {
            return Err(Fault::Link);
        }
        let positions = positions(digests.iter().map(|&(slot, _)| slot), size);
        let nodes = Nodes::at_least(positions.len());
        let mut paths = Self { positions, nodes };

        let mut parent = 0;
        let claims = digests.into_iter().map(|(position, digest)| {
            parent = paths.above(position, parent);
            Claim {
                parent,
                position,
                digest,
            }
        });
        let claims = claims.collect();
        paths.copy(from, header, claims).map(|()| paths)
    }

    /// Copies the nodes a group at a time. Each is hashed, and held against its children's claims,
    /// while it is still in the cache, and the hashing hides the wait for the next group.
    fn copy(
        &mut self,
        from: Version<'_>,
        header: &Header,
        mut claims: VecDeque<Claim>,
    ) -> Result<(), Fault> {
        let Self { positions, nodes } = self;
        let tree = &from.map.tree;
        let prefetch = |position: &Position| tree.prefetch(position.level.into(), position.index);
        let mut coming = positions.iter();
        coming.by_ref().take(LANES).for_each(prefetch);

        for (start, group) in (0..).step_by(LANES).zip(positions.chunks(LANES)) {
            let nodes = &mut nodes[..start + group.len()];
            nodes[start..].fill(Node::empty());
            for (position, node) in group.iter().zip(&mut nodes[start..]) {
                coming.by_ref().take(1).for_each(prefetch);
                from.copy_node(position.level.into(), position.index, node)?;
            }
            sha::digest_each(nodes[start..].iter().map(Node::message), |lane, &digest| {
                let Position {
                    parent,
                    index: position,
                    ..
                } = group[lane];
                claims.push_back(Claim {
                    parent,
                    position,
                    digest,
                });
            });
            while let Some(claim) = claims.front().filter(|claim| claim.parent < nodes.len()) {
                if *nodes[claim.parent].child(claim.position) != claim.digest {
                    let is_leaf = positions[claim.parent].level == 0;
                    return Err(if is_leaf { Fault::Record } else { Fault::Node });
                }
                claims.pop_front();
            }
        }
        // Only the top node's claim can be left.
        if claims.iter().all(|top| top.digest == header.top) {
            Ok(())
        } else {
            Err(Fault::Node)
        }
    }

    /// Where the copy of the node above a covered slot is, searching upwards from `from`.
    fn above(&self, slot: u32, from: usize) -> usize {
        from + self.positions[from..]
            .iter()
            .take_while(|node| node.index < slot / ARITY)
            .count()
    }

    /// The digest at this position of a level, whose parent is covered. Level 0 holds the leaves.
    pub(super) fn digest_at(&self, level: usize, position: u32) -> &Digest {
        let parent = (level, position / ARITY);
        let at = self
            .positions
            .partition_point(|node| (node.level.into(), node.index) < parent);
        self.nodes[at].child(position)
    }
}

/// The ancestors of these ascending slots, in a tree over `size` slots.
fn positions(slots: impl Iterator<Item = u32>, size: u32) -> Vec<Position> {
    let mut positions: Vec<Position> = Vec::with_capacity(3 * slots.size_hint().0 + LANES);
    let mut slots = Some(slots);
    let mut below = 0..0;
    for (level, _) in (0..).zip(child_counts(size)) {
        let start = positions.len();
        let parent_of = |positions: &mut Vec<Position>, child: u32| {
            let index = child / ARITY;
            if positions[start..]
                .last()
                .is_none_or(|last| last.index != index)
            {
                positions.push(Position {
                    level,
                    index,
                    parent: usize::MAX,
                });
            }
            positions.len() - 1
        };
        for slot in slots.take().into_iter().flatten() {
            parent_of(&mut positions, slot);
        }
        for at in below {
            let child = positions[at].index;
            positions[at].parent = parent_of(&mut positions, child);
        }
        below = start..positions.len();
    }
    positions
}
