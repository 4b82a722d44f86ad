//! A write's way up the tree. Each node is copied once, and that copy is hashed as it is for the
//! old root and with its new children for the new one. So a write cannot launder damage.

use std::mem::{replace, swap};
use std::ops::Range;

use super::error::Fault;
use super::join::{SHARED_FROM, join};
use super::sha::{self, LANES};
use super::tree::{Header, MAX_DEPTH, Node, Row, Tree};
use crate::layout::{ARITY, Digest, child_counts};

/// The levels that hold nearly all of a large write's nodes, and of any write's cache misses.
const LOW_LEVELS: usize = 4;
/// No node of those levels straddles a multiple of this many slots.
const SPAN: u32 = ARITY.pow(4);

/// The part of one level that a write touches.
struct Front {
    /// The digests of copies, which the copies of their parents must hold too.
    old: Row,
    new: Row,
    /// The new digests of each level below.
    below: Vec<(usize, Row)>,
}

impl Tree {
    /// Checks that the `old` leaves' digests lead to `header`. With the `new` ones put in, returns the top
    /// digest of the tree over `new_size` slots, and the digests under it that change, by level.
    pub(super) fn rehash(
        &self,
        header: &Header,
        [mut old, mut new]: [Row; 2],
        new_size: u32,
    ) -> Result<(Digest, Vec<(usize, Row)>), Fault> {
        let (size, depth) = (header.counts.size, child_counts(new_size).count());
        if old.last().is_some_and(|&(slot, _)| slot >= size) {
            return Err(Fault::Link);
        }
        let from_leaves = |old: Row, new, levels| {
            // The first nodes of a level have no hashing to hide their cache misses behind.
            for (slot, _) in old.iter().take(LANES) {
                for (level, power) in (0..LOW_LEVELS).zip(1..) {
                    self.prefetch(level, slot / ARITY.pow(power));
                }
            }
            let below = Vec::with_capacity(2 * MAX_DEPTH);
            self.climb(header, Front { old, new, below }, 0..levels)
        };
        let front = if new.len() < SHARED_FROM || size <= SPAN {
            from_leaves(old, new, depth)?
        } else {
            let (count, middle) = (new.len(), new[new.len() / 2].0 / SPAN * SPAN);
            let [right_old, right_new] = [&mut old, &mut new]
                .map(|row| row.split_off(row.partition_point(|&(slot, _)| slot < middle)));
            let (left, right) = join(
                count,
                || from_leaves(old, new, LOW_LEVELS),
                || from_leaves(right_old, right_new, LOW_LEVELS),
            );
            let (mut front, right) = (left?, right?);
            front.old.extend(right.old);
            front.new.extend(right.new);
            front.below.extend(right.below);
            self.climb(header, front, LOW_LEVELS..depth)?
        };
        if front.old.iter().any(|(_, top)| *top != header.top) {
            return Err(Fault::Node);
        }
        let top = front.new.first().map_or(header.top, |&(_, top)| top);
        Ok((top, front.below))
    }

    fn climb(
        &self,
        header: &Header,
        mut front: Front,
        levels: Range<usize>,
    ) -> Result<Front, Fault> {
        let mut nodes = [Node::empty(); 2 * LANES];
        // For each of those, its index, and whether it holds the new children.
        let mut roles = [(0, false); 2 * LANES];
        let mut old = Row::with_capacity(front.old.len());
        for level in levels {
            let stored = child_counts(header.counts.size).nth(level);
            let stored = stored.map_or(0, |children| children.div_ceil(ARITY));
            let above = Row::with_capacity(front.new.len());
            let mut new = replace(&mut front.new, above);
            // The old top's digest is passed on through the levels that growth adds.
            old.clear();
            if stored > 0 {
                swap(&mut old, &mut front.old);
            }
            // A node that growth adds is given all its children, as spare capacity is not trusted.
            if let Some(&(last, _)) = new.last().filter(|(last, _)| last / ARITY >= stored) {
                new.extend((last + 1..(last + 1).next_multiple_of(ARITY)).map(|at| (at, [0; 32])));
                if stored == 0 && new[0].0 > 0 {
                    new.insert(0, (0, header.top));
                }
            }

            let (mut claims, mut changes, mut count) = (&old[..], &new[..], 0);
            let parent = |row: &[(u32, Digest)]| row.first().map_or(u32::MAX, |(at, _)| at / ARITY);
            while !(claims.is_empty() && changes.is_empty()) {
                let index = parent(claims).min(parent(changes));
                let copy = count;
                if index < stored {
                    self.copy(level, index, &mut nodes[copy])?;
                    roles[copy] = (index, false);
                    count += 1;
                }
                while parent(claims) == index {
                    if let Some((coming, _)) = claims.get(LANES) {
                        self.prefetch(level, coming / ARITY);
                    }
                    if *nodes[copy].child(claims[0].0) != claims[0].1 {
                        return Err(if level == 0 {
                            Fault::Record
                        } else {
                            Fault::Node
                        });
                    }
                    claims = &claims[1..];
                }
                if parent(changes) == index {
                    nodes.copy_within(copy..=copy, count);
                    roles[count] = (index, true);
                    while parent(changes) == index {
                        nodes[count].set_child(changes[0].0, &changes[0].1);
                        changes = &changes[1..];
                    }
                    count += 1;
                }
                if count >= 2 * LANES - 1 || (claims.is_empty() && changes.is_empty()) {
                    sha::digest_each(nodes[..count].iter().map(Node::message), |at, &digest| {
                        match roles[at] {
                            (index, false) => front.old.push((index, digest)),
                            (index, true) => front.new.push((index, digest)),
                        }
                    });
                    count = 0;
                }
            }
            front.below.push((level, new));
        }
        Ok(front)
    }
}
