//! A proof with its question, in the words that the Python checker reads and writes.

use std::fmt;
use std::ops::Bound;

use kvsev_tree::{Proof, ProofError, RangeProof, Root};

use crate::support::{Bytes, Range, Subject, bounds};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum About {
    Key(Bytes),
    Range(Range),
}

#[derive(Clone)]
pub(crate) struct Question {
    pub(crate) root: Root,
    pub(crate) proof: Bytes,
    pub(crate) about: About,
}

impl Question {
    pub(crate) fn honest(subject: &Subject, about: About) -> Self {
        let Subject { map, root, .. } = subject;
        let proof = match &about {
            About::Key(key) => map.prove(key).unwrap().confirm(root).unwrap().encode(),
            About::Range(range) => {
                let (start, end) = bounds(range);
                map.prove_range(start, end)
                    .unwrap()
                    .confirm(root)
                    .unwrap()
                    .encode()
            }
        };
        Self {
            root: *root,
            proof,
            about,
        }
    }

    pub(crate) fn with_proof(&self, proof: Bytes) -> Self {
        Self {
            root: self.root,
            proof,
            about: self.about.clone(),
        }
    }

    pub(crate) fn answer(&self) -> Result<Vec<(Bytes, Bytes)>, ProofError> {
        match &self.about {
            About::Key(key) => {
                let proof = Proof::decode(&self.proof)?;
                assert_eq!(proof.as_bytes(), self.proof);
                let value = proof.verify(&self.root, key)?;
                Ok(Vec::from_iter(
                    value.map(|value| (key.clone(), value.to_vec())),
                ))
            }
            About::Range(range) => {
                let (proof, (start, end)) = (RangeProof::decode(&self.proof)?, bounds(range));
                assert_eq!(proof.as_bytes(), self.proof);
                let rows = proof.verify(&self.root, start, end)?;
                Ok(rows
                    .iter()
                    .map(|(key, value)| (key.to_vec(), value.to_vec()))
                    .collect())
            }
        }
    }

    pub(crate) fn verdict(&self) -> String {
        let Ok(rows) = self.answer() else {
            return "refused".into();
        };
        let rows = rows
            .iter()
            .map(|(key, value)| format!(" {}:{}", hex::encode(key), hex::encode(value)));
        format!("ok{}", rows.collect::<String>())
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |bound: &Bound<Bytes>| match bound {
            Bound::Included(key) => format!("={}", hex::encode(key)),
            Bound::Excluded(key) => format!("!{}", hex::encode(key)),
            Bound::Unbounded => "*".into(),
        };
        let (root, proof) = (self.root, hex::encode(&self.proof));
        match &self.about {
            About::Key(key) => write!(f, "key {root} {proof} ={}", hex::encode(key)),
            About::Range((start, end)) => {
                write!(f, "range {root} {proof} {} {}", word(start), word(end))
            }
        }
    }
}
