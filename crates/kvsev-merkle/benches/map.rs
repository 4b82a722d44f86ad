//! What the map's operations cost at a million pairs, for several shapes of key.
//!
//! Name sections to run only those: `random`, `sequential`, `long`, `prefixed`, `growth`, `churn`,
//! `large`.

mod common;

use std::hint::black_box;

use common::{cpu_ns_each, median, sized};
use kvsev_merkle::{Map, Root, Write};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::{Digest, Sha256};

const PAIRS: u64 = sized(1_000_000, 400) as u64;
const VALUE: &[u8] = &[7; 128];
const BATCH: usize = sized(10_000, 100);
const ROUNDS: usize = sized(7, 1);

type Shape = fn(u64) -> Vec<u8>;

fn random(number: u64) -> Vec<u8> {
    Sha256::digest(number.to_le_bytes())[..16].to_vec()
}

const SHAPES: [(&str, Shape); 4] = [
    ("random", random),
    ("sequential", |number| format!("{number:016}").into_bytes()),
    ("long", |number| [random(number), vec![b'/'; 112]].concat()),
    ("prefixed", |number| {
        [vec![b'/'; 112], random(number)].concat()
    }),
];

struct Trusted {
    map: Map,
    root: Root,
}

impl Trusted {
    fn new() -> Self {
        Self {
            map: Map::new(),
            root: Map::empty_root(),
        }
    }

    fn commit<'a>(&mut self, keys: &[&'a [u8]], mut value: impl FnMut() -> Option<&'a [u8]>) {
        let writes: Vec<_> = keys
            .iter()
            .map(|&key| Write {
                key,
                value: value(),
            })
            .collect();
        let update = self.map.prepare(&writes).unwrap();
        assert_eq!(update.old_root(), self.root);
        self.root = update.new_root();
        self.map.apply(update);
    }

    /// Writes every key once, and returns the time for each.
    fn write_all<'a>(&mut self, shape: Shape, mut value: impl FnMut() -> &'a [u8]) -> f64 {
        let batches = (0..PAIRS).step_by(BATCH).map(|first| {
            let keys: Vec<_> = (first..).take(BATCH).map(shape).collect();
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            cpu_ns_each(BATCH, || self.commit(&keys, || Some(value())))
        });
        batches.sum::<f64>() * BATCH as f64 / PAIRS as f64
    }

    fn bytes_a_pair(&self) -> f64 {
        self.map.memory_usage() as f64 / PAIRS as f64
    }
}

type Operation = fn(&mut Trusted, &[&[u8]]);

fn get(subject: &mut Trusted, keys: &[&[u8]]) {
    for key in keys {
        black_box(
            subject
                .map
                .get(key)
                .unwrap()
                .confirm(&subject.root)
                .unwrap(),
        );
    }
}

/// Each with whether its keys are present.
const OPERATIONS: [(&str, bool, Operation); 6] = [
    ("get", true, get),
    ("get, absent", false, get),
    ("get 1,000", true, |subject, keys| {
        for keys in keys.chunks(1000) {
            black_box(
                subject
                    .map
                    .get_many(keys)
                    .unwrap()
                    .confirm(&subject.root)
                    .unwrap(),
            );
        }
    }),
    ("overwrite", true, |subject, keys| {
        keys.iter()
            .for_each(|key| subject.commit(&[key], || Some(&[8; 128])));
    }),
    ("overwrite 10,000", true, |subject, keys| {
        subject.commit(keys, || Some(&[9; 128]))
    }),
    ("insert 10,000 and remove them", false, |subject, keys| {
        subject.commit(keys, || Some(VALUE));
        subject.commit(keys, || None);
    }),
];

fn operations(name: &str, shape: Shape) {
    let mut subject = Trusted::new();
    let load = subject.write_all(shape, || VALUE);
    println!(
        "{name} keys: {:.0} bytes a pair\n  load: {load:.0} ns",
        subject.bytes_a_pair()
    );

    let mut rng = StdRng::seed_from_u64(1);
    let mut samples = OPERATIONS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, present, operation), samples) in OPERATIONS.iter().zip(&mut samples) {
            let first = if *present { 0 } else { PAIRS };
            let keys: Vec<_> = (0..BATCH)
                .map(|_| shape(first + rng.random_range(0..PAIRS)))
                .collect();
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            samples.push(cpu_ns_each(BATCH, || operation(&mut subject, &keys)));
        }
    }
    for ((name, ..), samples) in OPERATIONS.iter().zip(samples) {
        println!("  {name}: {:.0} ns", median(samples));
    }
}

/// Readers wait while an update is applied, so no step of growth may stand out.
fn growth() {
    let mut map = Map::new();
    let waits = (0..PAIRS).step_by(BATCH).map(|first| {
        let keys: Vec<_> = (first..).take(BATCH).map(random).collect();
        let value = Some(VALUE);
        let writes: Vec<_> = keys.iter().map(|key| Write { key, value }).collect();
        let update = map.prepare(&writes).unwrap();
        cpu_ns_each(1, || map.apply(update)) / 1e6
    });
    let waits: Vec<_> = waits.collect();
    let (longest, median) = (waits.iter().copied().fold(0.0, f64::max), median(waits));
    println!("applying 10,000 inserts: median {median:.1} ms, longest {longest:.1} ms");
}

fn churn() {
    let (mut subject, mut rng) = (Trusted::new(), StdRng::seed_from_u64(2));
    for _ in 0..10 {
        subject.write_all(random, || &[7; 600][..rng.random_range(0..600)]);
    }
    subject.write_all(random, || VALUE);
    println!(
        "after ten rewrites at mixed sizes: {:.0} bytes a pair",
        subject.bytes_a_pair()
    );
}

fn large() {
    for len in [
        64 << 10,
        sized(1 << 20, 96 << 10),
        sized(64 << 20, 128 << 10),
    ] {
        let (mut subject, value) = (Trusted::new(), vec![7; len]);
        let (mut writes, mut reads) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let sha2 = cpu_ns_each(1, || drop(black_box(Sha256::digest(&value).to_vec())));
            writes.push(sha2 / cpu_ns_each(1, || subject.commit(&[b"key"], || Some(&value))));
            reads.push(sha2 / cpu_ns_each(1, || get(&mut subject, &[b"key"])));
        }
        let (write, read) = (median(writes), median(reads));
        println!("{len}-byte values, as a share of sha2's speed: write {write:.2}, read {read:.2}");
    }
}

fn main() {
    common::warn_if_tiny();
    let named: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let wanted = |section: &str| named.is_empty() || named.iter().any(|name| name == section);
    for (name, shape) in SHAPES.into_iter().filter(|(name, _)| wanted(name)) {
        operations(name, shape);
    }
    if wanted("growth") {
        growth();
    }
    if wanted("churn") {
        churn();
    }
    if wanted("large") {
        large();
    }
}
