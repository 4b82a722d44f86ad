//! The digests that a proof carries: which they are, and how they lead to the top node.

use alloc::vec::Vec;

use sha2::{Digest as _, Sha256};

use crate::layout::{ARITY, Digest, child_counts, domain};

/// Visits the level and position of each digest that a proof of these ascending, distinct slots
/// carries, in the proof's order. Level 0 holds the leaves.
pub(crate) fn sibling_positions(size: u32, mut known: Vec<u32>, mut visit: impl FnMut(usize, u32)) {
    for (level, count) in child_counts(size).enumerate() {
        for family in known.chunk_by(|a, b| a / ARITY == b / ARITY) {
            let first = family[0] - family[0] % ARITY;
            (first..count)
                .take(ARITY as usize)
                .filter(|position| !family.contains(position))
                .for_each(|position| visit(level, position));
        }
        known.iter_mut().for_each(|position| *position /= ARITY);
        known.dedup();
    }
}

/// The digest of the top node over these leaves, whose slots are distinct and below `size`.
pub(super) fn fold(
    size: u32,
    mut known: Vec<(u32, Digest)>,
    siblings: &[Digest],
) -> Option<Digest> {
    let mut siblings = siblings.iter();
    known.sort_unstable_by_key(|&(slot, _)| slot);
    for count in child_counts(size) {
        let parents = known
            .chunk_by(|a, b| a.0 / ARITY == b.0 / ARITY)
            .map(|family| {
                let parent = family[0].0 / ARITY;
                let mut children = [[0; 32]; ARITY as usize];
                for (child, position) in children.iter_mut().zip(parent * ARITY..count) {
                    *child = match family.iter().find(|known| known.0 == position) {
                        Some((_, digest)) => *digest,
                        None => *siblings.next()?,
                    };
                }
                let node =
                    Sha256::new_with_prefix([domain::NODE]).chain_update(children.as_flattened());
                Some((parent, node.finalize().into()))
            });
        known = parents.collect::<Option<_>>()?;
    }
    known.first().map(|&(_, top)| top)
}
