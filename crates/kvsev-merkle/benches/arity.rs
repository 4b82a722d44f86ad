//! What the inner nodes of a tree over a million slots cost at each arity.
//!
//! The model does the map's work on nodes, with the map's own kernels: copy every node on the
//! paths, pad it, hash all copies side by side and, for a write, hash them again level by level.
//! Records and indexes cost the same at any arity, and are left out.
//!
//! Times are nanoseconds of thread CPU time for each slot, and the median of alternating rounds of
//! uniformly random slots. A write includes checking the old path.

mod common;
#[allow(dead_code, unused_imports)]
#[path = "../../kvsev-tree/src/map/sha/mod.rs"]
mod sha;

use std::hint::black_box;

use common::sized;
use memmap2::MmapMut;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const SLOTS: usize = sized(1_000_001, 1_001);
const ROUNDS: usize = sized(9, 1);
const SLOTS_A_ROUND: usize = sized(20_000, 50);
/// Slots in a batch, and whether they are written.
const WORKLOADS: [(usize, bool); 4] = [(1, false), (1_000, false), (1, true), (10_000, true)];

struct Tree {
    arity: usize,
    /// The number of each level's first node, from the bottom up.
    levels: Vec<usize>,
    nodes: MmapMut,
    run: fn(&mut Tree, &[usize], usize, bool),
}

impl Tree {
    fn new<const ARITY: usize, const BLOCKS: usize>() -> Self {
        assert_eq!(BLOCKS, sha::padded_blocks(1 + 32 * ARITY));
        let (mut levels, mut width, mut total) = (Vec::new(), SLOTS, 0);
        while width > 1 {
            width = width.div_ceil(ARITY);
            levels.push(total);
            total += width;
        }
        let mut nodes = MmapMut::map_anon(total * 32 * ARITY).unwrap();
        #[cfg(target_os = "linux")]
        nodes.advise(memmap2::Advice::HugePage).ok();
        nodes.fill(1);
        Self {
            arity: ARITY,
            levels,
            nodes,
            run: Self::run::<ARITY, BLOCKS>,
        }
    }

    fn run<const ARITY: usize, const BLOCKS: usize>(
        &mut self,
        slots: &[usize],
        batch: usize,
        write: bool,
    ) {
        let len = 32 * ARITY;
        let (mut indexes, mut offsets, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        let mut copies: Vec<[sha::Block; BLOCKS]> = Vec::new();
        for batch in slots.chunks(batch) {
            batch.clone_into(&mut indexes);
            indexes.sort_unstable();
            offsets.clear();
            ends.clear();
            copies.clear();
            for first in &self.levels {
                indexes.iter_mut().for_each(|index| *index /= ARITY);
                indexes.dedup();
                offsets.extend(indexes.iter().map(|index| (first + index) * len));
                ends.push(offsets.len());
            }
            copies.extend(offsets.iter().map(|&offset| {
                let mut copy = [[0; 64]; BLOCKS];
                copy.as_flattened_mut()[1..=len].copy_from_slice(&self.nodes[offset..][..len]);
                sha::pad(&mut copy, 1 + len);
                copy
            }));
            sha::digest_each(copies.iter().map(|copy| &copy[..]), |_, digest| {
                black_box(digest);
            });
            if write {
                let mut start = 0;
                for &end in &ends {
                    let mut last = [0; 32];
                    let level = copies[start..end].iter().map(|copy| &copy[..]);
                    sha::digest_each(level, |_, digest| last = *black_box(digest));
                    // Each level waits for the one below.
                    if let Some(parent) = copies.get_mut(end) {
                        parent[0][1..33].copy_from_slice(&last);
                    }
                    start = end;
                }
                for (copy, &offset) in copies.iter().zip(&offsets) {
                    self.nodes[offset..][..len].copy_from_slice(&copy.as_flattened()[1..=len]);
                }
            }
        }
    }
}

fn main() {
    common::warn_if_tiny();
    let mut trees = [
        Tree::new::<2, 2>(),
        Tree::new::<3, 2>(),
        Tree::new::<4, 3>(),
        Tree::new::<5, 3>(),
        Tree::new::<7, 4>(),
        Tree::new::<8, 5>(),
    ];
    let mut rng = StdRng::seed_from_u64(1);
    let mut samples = vec![WORKLOADS.map(|_| Vec::new()); trees.len()];
    for _ in 0..ROUNDS {
        for (column, (batch, write)) in WORKLOADS.into_iter().enumerate() {
            let slots: Vec<_> = (0..SLOTS_A_ROUND)
                .map(|_| rng.random_range(0..SLOTS))
                .collect();
            for (tree, samples) in trees.iter_mut().zip(&mut samples) {
                let work = || (tree.run)(tree, &slots, batch, write);
                samples[column].push(common::cpu_ns_each(slots.len(), work));
            }
        }
    }

    println!(
        "| Arity | Blocks a node | Levels | Read | Read 1,000 | Write | Write 10,000 | Memory, B a slot | Siblings, B |"
    );
    for (tree, samples) in trees.iter().zip(samples) {
        let (arity, levels) = (tree.arity, tree.levels.len());
        let blocks = sha::padded_blocks(1 + 32 * arity);
        let times = samples
            .map(|samples| format!("{:.0}", common::median(samples)))
            .join(" | ");
        let (memory, siblings) = (tree.nodes.len() / SLOTS, levels * (arity - 1) * 32);
        println!("| {arity} | {blocks} | {levels} | {times} | {memory} | {siblings} |");
    }
}
