//! Splits an encoded proof into its parts, and checks them against a root and a question.

use alloc::vec::Vec;
use core::ops::Bound;

use sha2::{Digest as _, Sha256};

use super::ProofError::{self, Malformed};
use super::siblings::{fold, sibling_positions};
use super::{Kind, Row};
use crate::layout::{
    Counts, Digest, MAX_INLINE_LEN, SENTINEL, VERSION, committed_len, domain, is_after, is_before,
    sha256,
};
use crate::{MAX_KEY_LEN, MAX_VALUE_LEN, Root};

const TRUNCATED: ProofError = Malformed("it ends early");

/// A well-formed proof: a run of linked records, and the digests that join them to a root.
pub(super) struct Parsed<'a> {
    counts: Counts,
    before: Option<Record<'a>>,
    rows: Vec<Record<'a>>,
    after: Option<Record<'a>>,
    siblings: &'a [Digest],
}

struct Record<'a> {
    slot: u32,
    /// The leaf up to the end of the key.
    front: &'a [u8],
    /// `None` for the sentinel.
    key: Option<&'a [u8]>,
    /// A row's whole value. A neighbour has what stands for the value in its leaf.
    value: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Row,
    Neighbour,
}

impl<'a> Parsed<'a> {
    pub(super) fn new(bytes: &'a [u8], kinds: &[Kind]) -> Result<Self, ProofError> {
        let mut input = Reader {
            rest: bytes,
            slot: SENTINEL,
        };
        let [version] = *input.array()?;
        if version != VERSION {
            return Err(ProofError::UnknownVersion(version));
        }
        let [kind] = *input.array()?;
        let kind = *kinds
            .iter()
            .find(|known| **known as u8 == kind)
            .ok_or(Malformed("it is another kind of proof"))?;
        let counts = Counts::from_bytes(input.array()?);
        input.slot = input.u32()?;

        let bounded = kind != Kind::Presence;
        let before = bounded.then(|| input.record(Role::Neighbour)).transpose()?;
        let row_count = match kind {
            Kind::Presence => 1,
            Kind::Absence => 0,
            Kind::Range => input.u32()?,
        };
        let rows = (0..row_count)
            .map(|_| input.record(Role::Row))
            .collect::<Result<_, _>>()?;
        let more = bounded && input.slot != SENTINEL;
        let after = more.then(|| input.record(Role::Neighbour)).transpose()?;
        let (siblings, odd_bytes) = input.rest.as_chunks();
        let parsed = Self {
            counts,
            before,
            rows,
            after,
            siblings,
        };

        let records = parsed
            .before
            .iter()
            .chain(&parsed.rows)
            .chain(&parsed.after);
        let mut slots: Vec<u32> = records.map(|record| record.slot).collect();
        slots.sort_unstable();
        if !slots
            .iter()
            .chain([&counts.size])
            .is_sorted_by(|a, b| a < b)
        {
            return Err(Malformed("a slot is repeated or lies outside the tree"));
        }
        let mut needed = 0;
        sibling_positions(counts.size, slots, |_, _| needed += 1);
        if siblings.len() != needed || !odd_bytes.is_empty() {
            return Err(Malformed("its digests do not fit its slots"));
        }
        Ok(parsed)
    }

    pub(super) fn verify(
        &self,
        root: &Root,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> Result<Vec<Row<'a>>, ProofError> {
        let neighbours = self.before.iter().chain(&self.after);
        let leaves = neighbours
            .map(|record| record.leaf(Role::Neighbour))
            .chain(self.rows.iter().map(|record| record.leaf(Role::Row)));
        let top = fold(self.counts.size, leaves.collect(), self.siblings);
        if top.map(|top| self.counts.root(&top)) != Some(*root) {
            return Err(ProofError::WrongRoot);
        }

        let key_of = |record: &Option<Record<'a>>| record.as_ref().and_then(|record| record.key);
        let starts_outside = key_of(&self.before).is_none_or(|key| is_before(key, start));
        let ends_outside =
            key_of(&self.after).is_none_or(|key| !is_before(key, start) && is_after(key, end));
        let rows = self.rows.iter().map(|row| {
            let key = row
                .key
                .filter(|key| !is_before(key, start) && !is_after(key, end))?;
            Some((key, row.value))
        });
        let rows: Option<Vec<_>> = rows.collect();
        rows.filter(|_| starts_outside && ends_outside)
            .ok_or(ProofError::WrongQuestion)
    }
}

impl Record<'_> {
    fn leaf(&self, role: Role) -> (u32, Digest) {
        let hasher = Sha256::new_with_prefix(self.front);
        let hasher = if role == Role::Row && self.value.len() > MAX_INLINE_LEN as usize {
            hasher.chain_update(sha256(self.value))
        } else {
            hasher.chain_update(self.value)
        };
        (self.slot, hasher.finalize().into())
    }
}

struct Reader<'a> {
    rest: &'a [u8],
    /// The slot of the coming record. Only the first is spelled out; each later one is its
    /// predecessor's link, so a proof has no way to skip a record.
    slot: u32,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], ProofError> {
        self.rest.split_off(..len).ok_or(TRUNCATED)
    }

    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], ProofError> {
        self.take(N)?.first_chunk().ok_or(TRUNCATED)
    }

    fn u32(&mut self) -> Result<u32, ProofError> {
        self.array().copied().map(u32::from_be_bytes)
    }

    fn record(&mut self, role: Role) -> Result<Record<'a>, ProofError> {
        let (start, slot) = (self.rest, self.slot);
        let is_sentinel = slot == SENTINEL && role == Role::Neighbour;
        let [found] = *self.array()?;
        if found
            != if is_sentinel {
                domain::SENTINEL
            } else {
                domain::LIVE
            }
        {
            return Err(Malformed("a record is of the wrong kind"));
        }
        self.slot = self.u32()?;

        let (mut key, mut value_len) = (None, 0);
        if !is_sentinel {
            let key_len = self.u32()? as usize;
            value_len = self.u32()?;
            if key_len > MAX_KEY_LEN || value_len as usize > MAX_VALUE_LEN {
                return Err(Malformed("a key or value is over the limit"));
            }
            key = Some(self.take(key_len)?);
        }
        let front = &start[..start.len() - self.rest.len()];
        let value = self.take(match role {
            Role::Row => value_len as usize,
            Role::Neighbour => committed_len(value_len),
        })?;
        Ok(Record {
            slot,
            front,
            key,
            value,
        })
    }
}
