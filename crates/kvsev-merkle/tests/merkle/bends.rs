//! Dishonest proofs, for both checkers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use kvsev_tree::Root;
use sha2::{Digest, Sha256};

use crate::question::{About, Question};
use crate::support::*;

/// Three levels, links that jump about, free slots, and values on both sides of the inline limit.
pub(crate) fn sample() -> Subject {
    let mut subject = Subject::with((0..26).map(|n| put([b'a' + n * 7 % 26], [n])).take(13));
    subject.commit((b'a'..=b'z').map(|letter| put([letter], [letter; 3])));
    subject.commit([
        put("", "empty key"),
        put("dd", ""),
        put("m", [1; 256]),
        put("n", [2; 257]),
    ]);
    subject.commit([remove("c"), remove("k"), remove("x")]);
    subject.commit([put("ka", "reuses a slot")]);
    subject
}

pub(crate) fn sample_questions() -> Vec<About> {
    let keys = ["", "a", "c", "dd", "m", "mm", "n", "z", "zz"].map(|key| About::Key(key.into()));
    let ranges = [
        (Unbounded, Unbounded),
        (Unbounded, Excluded("")),
        (Included("d"), Excluded("g")),
        (Excluded("d"), Included("g")),
        (Included("n"), Included("n")),
        (Excluded("n"), Excluded("n")),
        (Included("y"), Unbounded),
        (Included("t"), Included("e")),
    ];
    let ranges =
        ranges.map(|(start, end)| About::Range((start.map(Bytes::from), end.map(Bytes::from))));
    keys.into_iter().chain(ranges).collect()
}

/// The proof cut short at each length, extended, with each byte changed, and moved to other slots.
pub(crate) fn mutations(honest: &Question) -> Vec<Question> {
    let proof = &honest.proof;
    let mut bent: Vec<Bytes> = (0..proof.len()).map(|len| proof[..len].to_vec()).collect();
    for extra in [&[0][..], &[0; 32], &proof[proof.len() - 32..]] {
        bent.push([proof, extra].concat());
    }
    let mut set = |at: usize, byte: u8| {
        bent.push(proof.clone());
        bent.last_mut().unwrap()[at] = byte;
    };
    (0..proof.len()).for_each(|at| set(at, proof[at] ^ (1 << (at % 8))));
    // The version, the kind, and the low bytes of the three counts and the first slot.
    for at in [0, 1, 5, 9, 13, 17] {
        (0..=130).for_each(|byte| set(at, byte));
    }
    bent.into_iter()
        .filter(|bent| bent != proof)
        .map(|bent| honest.with_proof(bent))
        .collect()
}

/// Each honest proof, offered as the answer to each question.
pub(crate) fn mismatches(subject: &Subject) -> Vec<Question> {
    let keys = ["", "a", "b", "c", "d", "dd", "e", "g", "z", "zz"].map(Bytes::from);
    let ends = || {
        keys.iter()
            .flat_map(|key| [Included(key.clone()), Excluded(key.clone())])
            .chain([Unbounded])
    };
    let ranges = ends().flat_map(|start| ends().map(move |end| About::Range((start.clone(), end))));
    let abouts: Vec<_> = keys.iter().cloned().map(About::Key).chain(ranges).collect();
    let honest = sample_questions()
        .into_iter()
        .map(|about| Question::honest(subject, about));
    honest
        .flat_map(|honest| {
            abouts.iter().map(move |about| Question {
                about: about.clone(),
                ..honest.clone()
            })
        })
        .collect()
}

pub(crate) fn live_leaf(next: u32, key: &[u8], value: &[u8]) -> Bytes {
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap().to_be_bytes();
    [
        &[0][..],
        &next.to_be_bytes(),
        &length(key),
        &length(value),
        key,
        value,
    ]
    .concat()
}

fn link_leaf(domain: u8, next: u32) -> Bytes {
    [&[domain][..], &next.to_be_bytes()].concat()
}

/// A tree built by hand, which will vouch for any of its leaves with the right siblings.
pub(crate) struct Forge {
    pub(crate) leaves: Vec<Bytes>,
    counts: Bytes,
    /// The messages of each level, from the leaves up.
    levels: Vec<Vec<Bytes>>,
}

impl Forge {
    /// The tree of `subject()`: "b" to "i" in slots 1 to 8, less "h".
    pub(crate) fn new() -> Self {
        let mut leaves = vec![link_leaf(1, 1)];
        leaves.extend(
            [2, 3, 4, 5, 6, 8, 0, 0]
                .into_iter()
                .zip(b'b'..)
                .map(|(next, key)| live_leaf(next, &[key], b"v")),
        );
        leaves[7] = link_leaf(2, 0);
        let mut levels = vec![leaves.clone()];
        while let Some(level) = levels.last().filter(|level| level.len() > 1) {
            let nodes = level.chunks(5).map(|children| {
                let mut node: Bytes = [3]
                    .into_iter()
                    .chain(children.iter().flat_map(Sha256::digest))
                    .collect();
                node.resize(161, 0);
                node
            });
            levels.push(nodes.collect());
        }
        Self {
            leaves,
            counts: [9, 7, 7].map(u32::to_be_bytes).concat(),
            levels,
        }
    }

    pub(crate) fn subject() -> Subject {
        let mut subject = Subject::with((b'b'..=b'i').map(|key| put([key], "v")));
        subject.commit([remove("h")]);
        subject
    }

    pub(crate) fn root(&self) -> Root {
        let top = Sha256::digest(&self.levels[2][0]);
        Root::from_bytes(Sha256::digest([&[4, 1], &self.counts[..], &top].concat()).into())
    }

    /// A proof that shows these slots. A range proof counts `rows` of them as rows.
    pub(crate) fn ask(&self, about: &About, kind: u8, slots: &[u8], rows: u8) -> Question {
        let mut proof = [&[1, kind], &self.counts[..], &[0, 0, 0, slots[0]]].concat();
        for (nth, &slot) in slots.iter().enumerate() {
            proof.extend(&self.leaves[usize::from(slot)]);
            if kind == 3 && nth == 0 {
                proof.extend([0, 0, 0, rows]);
            }
        }
        let mut known: BTreeSet<usize> = slots.iter().map(|&slot| slot.into()).collect();
        for level in &self.levels[..2] {
            let parents: BTreeSet<_> = known.iter().map(|position| position / 5).collect();
            for (position, message) in level.iter().enumerate() {
                if parents.contains(&(position / 5)) && !known.contains(&position) {
                    proof.extend(Sha256::digest(message));
                }
            }
            known = parents;
        }
        Question {
            root: self.root(),
            proof,
            about: about.clone(),
        }
    }

    /// Lies that are told with true leaves and true siblings.
    pub(crate) fn lies(&self) -> BTreeMap<&'static str, Question> {
        let key = |key: &str| About::Key(key.into());
        let c_to_f = About::Range((Included("c".into()), Included("f".into())));
        let mut node_as_leaf = self.ask(&key("b"), 1, &[1], 0);
        node_as_leaf.proof.truncate(18);
        node_as_leaf.proof[5] = 2;
        node_as_leaf.proof.extend(&self.levels[1][1]);
        node_as_leaf
            .proof
            .extend(Sha256::digest(&self.levels[1][0]));
        // A row that links to its own slot, where a careless checker would hash only the true leaf.
        let only_bb = About::Range((Included("bb".into()), Included("bb".into())));
        let mut shadowed = self.ask(&only_bb, 3, &[1, 2], 1);
        let first_row = 18 + self.leaves[1].len() + 4;
        shadowed
            .proof
            .splice(first_row..first_row, live_leaf(2, b"bb", b"forged"));
        // A record past the last slot, where a careless checker would put zeros in its place.
        let mut outside = self.ask(&key("z"), 1, &[8], 0);
        outside.proof[17] = 9;
        outside
            .proof
            .splice(18..18 + self.leaves[8].len(), live_leaf(0, b"z", b"forged"));
        let eighth = outside.proof.len() - 32;
        outside
            .proof
            .splice(eighth..eighth, Sha256::digest(&self.leaves[8]));

        BTreeMap::from([
            (
                "a present key as its own predecessor",
                self.ask(&key("c"), 2, &[2, 3], 0),
            ),
            (
                "a present key as its own successor",
                self.ask(&key("c"), 2, &[1, 2], 0),
            ),
            (
                "neighbours that are not linked",
                self.ask(&key("c"), 2, &[1, 3], 0),
            ),
            ("a predecessor alone", self.ask(&key("c"), 2, &[1], 0)),
            (
                "a free slot as the last key",
                self.ask(&key("c"), 2, &[7], 0),
            ),
            ("the sentinel as a row", self.ask(&key(""), 1, &[0], 0)),
            ("another key's row", self.ask(&key("c"), 1, &[3], 0)),
            (
                "a row missing at the start",
                self.ask(&c_to_f, 3, &[2, 3, 4, 5, 6], 3),
            ),
            (
                "a row missing in the middle",
                self.ask(&c_to_f, 3, &[1, 2, 4, 5, 6], 3),
            ),
            (
                "a row missing at the end",
                self.ask(&c_to_f, 3, &[1, 2, 3, 4, 5], 3),
            ),
            (
                "no record after the rows",
                self.ask(&c_to_f, 3, &[1, 2, 3, 4], 3),
            ),
            (
                "a row too many at the start",
                self.ask(&c_to_f, 3, &[0, 1, 2, 3, 4, 5, 6], 5),
            ),
            (
                "a row too many at the end",
                self.ask(&c_to_f, 3, &[1, 2, 3, 4, 5, 6, 8], 5),
            ),
            (
                "a range proof for a key",
                self.ask(&key("c"), 3, &[1, 2, 3], 1),
            ),
            ("one row for a range", self.ask(&c_to_f, 1, &[2], 0)),
            ("a node as a leaf", node_as_leaf),
            ("two records in one slot", shadowed),
            ("a record outside the tree", outside),
        ])
    }
}
