//! Encodes checked copies as proofs.

use std::ops::Bound;

use super::error::{Damage, Fault};
use super::leaves::{LeafId, Leaves};
use super::locate::{Place, with_retry};
use super::memory::narrow;
use super::paths::Paths;
use super::range::{PageLimit, Run, Scan};
use super::read::Evidence;
use super::tree::Header;
use super::{Map, Unconfirmed, Version};
use crate::layout::VERSION;
use crate::proof::{Kind, sibling_positions};
use crate::{Proof, RangeProof};

/// The most that [`Map::prove_range`] puts in one proof: 100,000 pairs, and 64 MiB of keys and
/// values. A range of one pair is proved whatever its size.
pub const MAX_RANGE_PROOF: PageLimit = PageLimit {
    pairs: 100_000,
    bytes: 64 << 20,
};

/// Why a range has no proof.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProveRangeError {
    /// The range runs through damaged memory.
    #[error(transparent)]
    Damage(#[from] Damage),
    /// The range holds more than [`MAX_RANGE_PROOF`] allows. Prove it in parts.
    #[error(
        "one proof covers at most {} pairs and {} bytes of keys and values",
        MAX_RANGE_PROOF.pairs,
        MAX_RANGE_PROOF.bytes
    )]
    TooLarge,
}

impl Map {
    /// A proof of what `key` holds, or that it is absent.
    pub fn prove(&self, key: &[u8]) -> Result<Unconfirmed<Proof>, Damage> {
        let Evidence {
            header,
            leaves,
            paths,
            places,
        } = self.evidence(&[key])?;
        let bytes = match places[0].1 {
            Place::Found(id) => {
                let mut proof = Encoder::new(Kind::Presence, &header, &leaves, id);
                proof.row(self, id)?;
                proof.finish(&header, &paths)
            }
            Place::Gap(gap) => {
                let mut proof = Encoder::new(Kind::Absence, &header, &leaves, gap.before);
                proof.neighbour(Some(gap.before));
                proof.neighbour(gap.after);
                proof.finish(&header, &paths)
            }
        };
        Ok(Unconfirmed::about(key, Proof(bytes), header.root()))
    }

    /// A proof of every pair between `start` and `end`, if they fit in [`MAX_RANGE_PROOF`].
    pub fn prove_range(
        &self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> Result<Unconfirmed<RangeProof>, ProveRangeError> {
        // Room for one pair more, so that a range of exactly the limit is seen to end.
        let limit = PageLimit {
            pairs: MAX_RANGE_PROOF.pairs + 1,
            ..MAX_RANGE_PROOF
        };
        let scan = Scan {
            start,
            end,
            limit,
            origin: start,
            keys_only: false,
        };
        let Run {
            header,
            leaves,
            paths,
            before,
            rows,
            after,
            complete,
        } = with_retry(|mode| Version::from(self).follow(&scan, mode))?;
        if !complete || rows.len() > MAX_RANGE_PROOF.pairs {
            return Err(ProveRangeError::TooLarge);
        }
        let mut proof = Encoder::new(
            Kind::Range,
            &header,
            &leaves,
            before.ok_or(Fault::Link.anywhere())?,
        );
        proof.neighbour(before);
        proof.bytes.extend(narrow(rows.len()).to_be_bytes());
        rows.into_iter().try_for_each(|id| proof.row(self, id))?;
        proof.neighbour(after);
        Ok(Unconfirmed::new(
            RangeProof(proof.finish(&header, &paths)),
            header.root(),
        ))
    }
}

struct Encoder<'a> {
    bytes: Vec<u8>,
    leaves: &'a Leaves,
}

impl<'a> Encoder<'a> {
    fn new(kind: Kind, header: &Header, leaves: &'a Leaves, first: LeafId) -> Self {
        let mut bytes = Vec::with_capacity(2048);
        bytes.extend([VERSION, kind as u8]);
        bytes.extend(header.counts.to_bytes());
        bytes.extend(leaves.slot(first).to_be_bytes());
        Self { bytes, leaves }
    }

    fn neighbour(&mut self, id: Option<LeafId>) {
        self.bytes
            .extend_from_slice(id.map_or(&[], |id| self.leaves.message(id)));
    }

    fn row(&mut self, map: &Map, id: LeafId) -> Result<(), Damage> {
        let pair = self.leaves.get(id).pair().ok_or(Fault::Link.anywhere())?;
        let message = self.leaves.message(id);
        self.bytes
            .extend_from_slice(&message[..message.len() - pair.committed.len()]);
        pair.append_value(map.into(), self.leaves.slot(id), &mut self.bytes)
            .map_err(|fault| fault.at(pair.key))
    }

    fn finish(mut self, header: &Header, paths: &Paths) -> Vec<u8> {
        let mut slots: Vec<_> = self.leaves.slots().collect();
        slots.sort_unstable();
        sibling_positions(header.counts.size, slots, |level, position| {
            self.bytes
                .extend_from_slice(paths.digest_at(level, position));
        });
        self.bytes
    }
}
