//! Proofs of a key and of a range, checked against the root of a known map.
//!
//! An accepted proof must tell the truth about that map, and a key must have one proof.

use std::ops::Bound::{Excluded, Included};
use std::sync::LazyLock;

use kvsev_tree::{Proof, RangeProof, Write};

use super::Target;
use crate::model::{self, Model};
use crate::{Input, Seed};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (16 << 10, 32),
};

/// The even keys below 80, with some long values and some free slots.
static KNOWN: LazyLock<Model> = LazyLock::new(|| {
    let mut model = Model::default();
    for n in (0..40_u8).map(|n| n * 3 % 40 * 2) {
        let value = vec![n; if n % 14 == 0 { 257 } else { usize::from(n % 5) }];
        assert!(model.commit(&[Write {
            key: &[n],
            value: Some(&value)
        }]));
    }
    assert!(model.commit(&[[6], [50]].each_ref().map(|key| Write { key, value: None })));
    model
});

/// The input is a key, a range and a proof.
fn check(bytes: &[u8]) {
    let (mut input, known) = (Input(bytes), &*KNOWN);
    let (key, range, bytes) = (input.short(), model::range(&mut input), input.0);
    if let Ok(proof) = Proof::decode(bytes)
        && let Ok(value) = proof.verify(&known.root, key)
    {
        assert_eq!(value, known.pairs.get(key).map(Vec::as_slice));
        let own = known.map.prove(key).unwrap().confirm(&known.root).unwrap();
        assert_eq!(own.as_bytes(), bytes, "a key has one proof");
    }
    if let Ok(proof) = RangeProof::decode(bytes)
        && let Ok(rows) = proof.verify(&known.root, range.0, range.1)
    {
        assert_eq!(rows, known.rows(range));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let (Model { map, root, .. }, mut seeds) = (&*KNOWN, Vec::new());
    for n in [0, 1, 5, 14, 15, 27, 50, 70, 78, 79] {
        let (key, end) = (&[n], &[n + n % 7]);
        let question = Seed::default()
            .short(key)
            .bytes(&[0])
            .short(key)
            .bytes(&[1])
            .short(end);
        let of_key = map.prove(key).unwrap().confirm(root).unwrap();
        let of_range = map.prove_range(Included(key), Excluded(end)).unwrap();
        seeds.push(question.clone().bytes(of_key.as_bytes()).0);
        seeds.push(question.bytes(of_range.confirm(root).unwrap().as_bytes()).0);
    }
    seeds
}
