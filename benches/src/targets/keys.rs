//! Awkward keys beside random ones of the same length, on the tree alone, where nothing dilutes
//! the difference.

use std::array;
use std::time::Instant;

use anyhow::{Context, ensure};
use kvsev_bench::figure;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use super::Session;
use super::row::{Target, at_most};
use crate::rounds::{Samples, alternate};
use crate::subject::Tree;

pub(super) const TARGETS: [Target; 3] = [
    at_most(
        "keys-sequential",
        "Cost of sequential keys, times random ones",
        2.0,
    ),
    at_most(
        "keys-prefixed",
        "Cost of 128-byte keys that share 112, times random ones",
        2.0,
    ),
    at_most(
        "keys-colliding",
        "Cost of 128-byte keys chosen to collide, times random ones",
        2.0,
    ),
];

type Shape = fn(u64) -> Vec<u8>;

/// For each target, its keys and the random ones to compare with.
const SHAPES: [[Shape; 2]; 3] = [
    [|number| format!("{number:016}").into(), random::<16>],
    [
        |number| [vec![b'/'; 112], random::<16>(number)].concat(),
        random::<128>,
    ],
    [colliding, random::<128>],
];
const BATCH: usize = 10_000;

fn random<const LEN: usize>(number: u64) -> Vec<u8> {
    let mut key = vec![0; LEN];
    Xoshiro256PlusPlus::seed_from_u64(number).fill_bytes(&mut key);
    key
}

/// The index's own hash has a secret key, so nobody can aim at it. These all have one hash under
/// `31 * hash + byte`, and with two choices at each place they share long prefixes too.
fn colliding(number: u64) -> Vec<u8> {
    let bits = Xoshiro256PlusPlus::seed_from_u64(number).next_u64();
    let pairs: [_; 64] = array::from_fn(|place| {
        if bits >> place & 1 == 0 {
            *b"Aa"
        } else {
            *b"BB"
        }
    });
    pairs.as_flattened().into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Insert,
    Get,
    Miss,
    Overwrite,
}

struct Contender {
    shape: Shape,
    tree: Tree,
    len: u64,
    rng: Xoshiro256PlusPlus,
}

impl Contender {
    /// The nanoseconds for each of `count` operations.
    fn time(&mut self, operation: Operation, count: u64) -> anyhow::Result<f64> {
        let numbers = (0..count).map(|step| match operation {
            Operation::Insert => self.len + step,
            Operation::Miss => self.len + self.rng.random_range(0..self.len),
            Operation::Get | Operation::Overwrite => self.rng.random_range(0..self.len),
        });
        let keys: Vec<_> = numbers.map(self.shape).collect();
        let value: [u8; 128] = self.rng.random();
        let start = Instant::now();
        if let Operation::Insert | Operation::Overwrite = operation {
            for batch in keys.chunks(BATCH) {
                self.tree
                    .write(batch.iter().map(|key| (&key[..], &value[..])));
            }
        } else {
            let is_right =
                |key: &Vec<u8>| self.tree.get(key).is_some() == (operation == Operation::Get);
            ensure!(keys.iter().all(is_right), "a read is wrong");
        }
        let elapsed = start.elapsed();
        if operation == Operation::Insert {
            self.len += count;
        }
        Ok(elapsed.as_secs_f64() * 1e9 / count as f64)
    }
}

/// `keys-*`: each figure is the worst ratio among inserts, gets, misses and overwrites.
pub(super) fn compare(session: &mut Session) -> anyhow::Result<()> {
    for (target, shapes) in TARGETS.into_iter().zip(SHAPES) {
        if session.wants(&target) {
            let ratios = ratios(shapes, session.pairs, session.rounds)?;
            let each = ratios
                .iter()
                .map(|(operation, ratio)| format!("{operation:?} {}", figure(ratio.median())));
            let detail = format!("the worst of: {}", each.collect::<Vec<_>>().join(", "));
            let ratios = ratios.into_iter().map(|(_, ratio)| ratio);
            let worst = ratios.max_by(|a, b| a.median().total_cmp(&b.median()));
            session.report(
                target,
                worst.context("no operation")?,
                detail.to_lowercase(),
            );
        }
    }
    Ok(())
}

fn ratios(
    shapes: [Shape; 2],
    pairs: usize,
    rounds: usize,
) -> anyhow::Result<Vec<(Operation, Samples)>> {
    let mut both = shapes.map(|shape| Contender {
        shape,
        tree: Tree::default(),
        len: 0,
        rng: Xoshiro256PlusPlus::seed_from_u64(0),
    });
    // The rounds of inserts are what fills the trees.
    let counts = [
        (Operation::Insert, pairs / rounds),
        (Operation::Get, pairs / 20),
        (Operation::Miss, pairs / 20),
        (Operation::Overwrite, pairs / 10),
    ];
    let ratio = |(operation, count)| {
        let times = alternate(rounds, 2, |it| both[it].time(operation, count as u64))?;
        Ok((operation, times[0].over(&times[1])))
    };
    counts.into_iter().map(ratio).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_keys_differ_and_collide() {
        let step = |hash: u64, byte: &u8| hash.wrapping_mul(31).wrapping_add((*byte).into());
        let [a, b] = [1, 2].map(colliding);
        assert_ne!(a, b);
        assert_eq!(a.iter().fold(0, step), b.iter().fold(0, step));
    }
}
