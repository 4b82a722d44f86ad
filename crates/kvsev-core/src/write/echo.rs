//! What a caller keeps, and what comes back to it.

use alloc::vec::Vec;

use kvsev_tree::digest_in_lanes;
use sha2::{Digest, Sha256};

/// A job's content, at its place in its round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding([u8; 32]);

impl Binding {
    /// `content` is the digest of the job's writes or its input.
    pub fn new(round: u64, position: usize, content: &[u8; 32]) -> Self {
        let hasher = Sha256::new_with_prefix(round.to_le_bytes());
        let hasher = hasher.chain_update(position.to_le_bytes());
        Self(hasher.chain_update(content).finalize().into())
    }
}

/// How a job ended, if it did not fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its writes apply. A transaction returned these bytes.
    Done(Vec<u8>),
    /// A condition did not hold, since the key had this value.
    Mismatch(Option<Vec<u8>>),
}

/// A verdict that only its own job's caller can open.
#[derive(Clone, Debug)]
pub struct Echo {
    verdict: Verdict,
    digest: [u8; 32],
}

impl Echo {
    pub(super) fn new(binding: &Binding, verdict: Verdict) -> Self {
        let (kind, bytes): (u8, &[u8]) = match &verdict {
            Verdict::Done(output) => (0, output),
            Verdict::Mismatch(None) => (1, &[]),
            Verdict::Mismatch(Some(value)) => (2, value),
        };
        let mut hasher = Sha256::new_with_prefix(binding.0).chain_update([kind]);
        if !bytes.is_empty() {
            hasher.update(digest_in_lanes(bytes));
        }
        let digest = hasher.finalize().into();
        Self { verdict, digest }
    }

    /// A copy of the verdict, if it is of the job that has this binding.
    pub fn open(&self, binding: &Binding) -> Option<Verdict> {
        let expected = Self::new(binding, self.verdict.clone());
        (expected.digest == self.digest).then_some(expected.verdict)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn only_the_echo_of_this_very_job_acknowledges_it() {
        let (own, done) = (Binding::new(7, 0, &[1; 32]), Verdict::Done(vec![1]));
        let opened = |binding| Echo::new(&binding, done.clone()).open(&own);
        assert_eq!(opened(own), Some(done.clone()));
        for (round, position, content) in [(7, 0, 2), (6, 0, 1), (7, 1, 1)] {
            assert_eq!(opened(Binding::new(round, position, &[content; 32])), None);
        }
        for verdict in [Verdict::Done(vec![2]), Verdict::Mismatch(Some(vec![1]))] {
            let digest = Echo::new(&own, done.clone()).digest;
            assert_eq!(Echo { verdict, digest }.open(&own), None);
        }
    }
}
