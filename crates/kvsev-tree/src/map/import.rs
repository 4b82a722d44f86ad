//! Rebuilds a map, or only its root, from the pieces of an export.

use std::fmt;

use super::Map;
use super::error::{Damage, Fault};
use super::leaves::{Content, Leaf, Leaves, Pair};
use super::memory::{AHEAD, Segment};
use super::order::{Arrival, fork};
use super::records::{Entry, LargeCell, Records};
use super::sha::{self, LANES};
use super::tree::{Header, MAX_DEPTH, Node};
use crate::layout::{
    ARITY, Counts, Digest, LIVE_HEAD_LEN, MAX_INLINE_LEN, SENTINEL, child_counts, sha256,
};
use crate::{MAX_KEY_LEN, MAX_VALUE_LEN, Root};

/// How many slots are hashed and indexed together, while they are in the cache.
const GROUP: usize = 640;

/// Builds the map of an [`Export`](crate::Export), slot for slot, so that it has the same root.
///
/// The pieces may hold any bytes at all.
#[derive(Default)]
pub struct Import {
    check: ExportCheck,
    map: Map,
}

/// Hashes the pieces of an [`Export`](crate::Export) to their root, and keeps none of them.
#[derive(Default)]
pub struct ExportCheck {
    counts: Option<Counts>,
    slots: u32,
    /// For each level, the digests of the children that have no node yet.
    orphans: [Vec<Digest>; MAX_DEPTH + 1],
    nodes: [u32; MAX_DEPTH],
}

impl Import {
    /// An import that has had no piece yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next piece.
    pub fn feed(&mut self, piece: &[u8]) -> Result<(), Damage> {
        (self.check.read(piece, Some(&mut self.map), |_| {})).map_err(Fault::anywhere)
    }

    /// The map, if the pieces hash to `trusted`.
    pub fn finish(mut self, trusted: &Root) -> Result<Map, Damage> {
        let header = self.check.header_under(trusted)?;
        self.map.tree.set_header(&header);
        (self.map.index_in_order(header.counts.live)).map_err(Fault::anywhere)?;
        Ok(self.map)
    }
}

impl ExportCheck {
    /// A check that has had no piece yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next piece.
    pub fn feed(&mut self, piece: &[u8]) -> Result<(), Damage> {
        self.feed_showing(piece, |_| {})
    }

    /// Takes the next piece, and shows its values, which only [`finish`](Self::finish) vouches for.
    pub fn feed_showing<'a>(
        &mut self,
        piece: &'a [u8],
        show: impl FnMut(&'a [u8]),
    ) -> Result<(), Damage> {
        self.read(piece, None, show).map_err(Fault::anywhere)
    }

    /// Succeeds if the pieces hash to `trusted`.
    pub fn finish(self, trusted: &Root) -> Result<(), Damage> {
        self.header_under(trusted).map(drop)
    }

    fn read<'a>(
        &mut self,
        mut piece: &'a [u8],
        mut map: Option<&mut Map>,
        mut show: impl FnMut(&'a [u8]),
    ) -> Result<(), Fault> {
        let counts = match self.counts {
            Some(counts) => counts,
            None => *self.counts.insert(Counts::from_bytes(&take(&mut piece)?)),
        };
        let mut group = Vec::with_capacity(GROUP);
        while !piece.is_empty() {
            let first = self.slots;
            group.clear();
            while !piece.is_empty() && group.len() < GROUP {
                if self.slots == counts.size {
                    return Err(Fault::Header);
                }
                let slot = Slot::parse(self.slots, &mut piece)?;
                slot.record.iter().for_each(|record| show(record.value));
                group.push(slot.hashed());
                self.slots += 1;
            }

            let mut leaves = Leaves::with_capacity(group.len());
            let ids = Vec::from_iter(
                group
                    .iter()
                    .map(|slot| leaves.push(slot.number, slot.leaf())),
            );
            self.orphans[0].extend(leaves.digests().into_iter().map(|(_, digest)| digest));
            if let Some(map) = map.as_deref_mut() {
                // Memory grows with the slots that have come, whatever the counts promise.
                let messages = ids.iter().map(|&id| leaves.message(id));
                map.adopt(group.iter().zip(messages), first.max(1), self.slots);
            }
            self.build_nodes(counts, map.as_deref_mut());
        }
        Ok(())
    }

    /// Makes every node whose children are all there.
    fn build_nodes(&mut self, counts: Counts, mut map: Option<&mut Map>) {
        let (arity, is_last) = (ARITY as usize, self.slots == counts.size);
        let mut nodes = Vec::with_capacity(LANES);
        for level in 0..child_counts(counts.size).count() {
            let (lower, upper) = self.orphans.split_at_mut(level + 1);
            let (children, parents) = (&mut lower[level], &mut upper[0]);
            let ready = children.len() - if is_last { 0 } else { children.len() % arity };
            for families in children[..ready].chunks(arity * LANES) {
                nodes.clear();
                for family in families.chunks(arity) {
                    let mut node = Node::empty();
                    (0..).zip(family).for_each(|(at, d)| node.set_child(at, d));
                    if let Some(map) = &mut map {
                        map.tree.store(level, self.nodes[level], &node);
                    }
                    self.nodes[level] += 1;
                    nodes.push(node);
                }
                sha::digest_each(nodes.iter().map(Node::message), |_, d| parents.push(*d));
            }
            children.drain(..ready);
        }
    }

    fn header_under(&self, trusted: &Root) -> Result<Header, Damage> {
        // An import follows `live` links, and they may run in a circle.
        let counts = (self.counts).filter(|it| it.size == self.slots && it.live < it.size);
        let header = counts.and_then(|counts| {
            let top = *self.orphans[child_counts(counts.size).count()].first()?;
            Some(Header { counts, top })
        });
        (header.filter(|header| header.root() == *trusted)).ok_or(Fault::Root.anywhere())
    }
}

/// The keys and values in one piece of an [`Export`](crate::Export), unchecked.
#[allow(clippy::type_complexity)]
pub fn pairs_in(mut piece: &[u8], is_first: bool) -> Result<Vec<(&[u8], &[u8])>, Damage> {
    if is_first {
        Counts::from_bytes(&take(&mut piece).map_err(Fault::anywhere)?);
    }
    let mut pairs = Vec::new();
    while !piece.is_empty() {
        let slot = Slot::parse(0, &mut piece).map_err(Fault::anywhere)?;
        pairs.extend(slot.record.map(|record| (record.key, record.value)));
    }
    Ok(pairs)
}

/// One slot of a piece.
struct Slot<'a> {
    number: u32,
    next: u32,
    record: Option<Record<'a>>,
}

struct Record<'a> {
    entry: Entry,
    key: &'a [u8],
    value: &'a [u8],
    /// That of a long value.
    digest: Option<Digest>,
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(Fault::Record)?;
    *bytes = rest;
    Ok(*taken)
}

impl<'a> Slot<'a> {
    fn parse(number: u32, bytes: &mut &'a [u8]) -> Result<Self, Fault> {
        let mut word = || take(bytes).map(u32::from_le_bytes);
        let (next, key_len) = (word()?, word()?);
        let mut record = None;
        if key_len != Entry::FREE {
            let value_len = word()?;
            let mut field = |len: u32, most: usize| {
                let field = bytes.split_off(..len as usize);
                (field.filter(|field| field.len() <= most)).ok_or(Fault::Record)
            };
            let (key, value) = (
                field(key_len, MAX_KEY_LEN)?,
                field(value_len, MAX_VALUE_LEN)?,
            );
            record = Some(Record {
                entry: Entry::live(next, key_len, value_len),
                key,
                value,
                digest: None,
            });
        }
        Ok(Self {
            number,
            next,
            record,
        })
    }

    fn hashed(mut self) -> Self {
        if let Some(record) = &mut self.record {
            record.digest = (record.entry.value_len > MAX_INLINE_LEN).then(|| sha256(record.value));
        }
        self
    }

    fn leaf(&self) -> Leaf<'_> {
        let content = match &self.record {
            Some(record) => Content::Live(Pair {
                key: record.key,
                value_len: record.entry.value_len,
                committed: record.digest.as_ref().map_or(record.value, |digest| digest),
            }),
            None if self.number == SENTINEL => Content::Sentinel,
            None => Content::Free,
        };
        Leaf {
            next: self.next,
            content,
        }
    }

    /// `leaf` is the message that was hashed.
    fn store(&self, leaf: &[u8], records: &mut Records) {
        let Some(record) = &self.record else {
            return records.clear(self.number, self.next);
        };
        let body = &leaf[LIVE_HEAD_LEN..];
        let long_value = record.digest.map_or(&[][..], |_| record.value);
        if LargeCell::is_needed(record.entry) {
            let mut copy = Segment::zeroed(long_value.len());
            copy.copy_from_slice(long_value);
            let cell = LargeCell::new(self.number, body, copy.into());
            records.store_large(self.number, record.entry, cell);
        } else {
            records.store(self.number, record.entry, [body, long_value]);
        }
    }
}

impl Map {
    /// Stores the slots that take the map from `old_size` to `size`.
    fn adopt<'a>(
        &mut self,
        slots: impl Iterator<Item = (&'a Slot<'a>, &'a [u8])>,
        old_size: u32,
        size: u32,
    ) {
        let mut header = self.tree.header();
        header.counts.size = size;
        self.tree.set_header(&header);
        self.records.reserve(size);
        self.hashes.grow(old_size, size);

        let mut hints = Vec::with_capacity(GROUP);
        for (slot, leaf) in slots {
            slot.store(leaf, &mut self.records);
            let hash = |record: &Record<'_>| (self.hashes.hash(record.key), slot.number);
            hints.extend(slot.record.as_ref().map(hash));
        }
        for (at, &(hash, slot)) in hints.iter().enumerate() {
            if let Some(&(soon, _)) = hints.get(at + AHEAD) {
                self.hashes.prefetch(soon, size);
            }
            self.hashes.insert(hash, slot, size);
        }
    }

    /// Fills the ordered index by following the links of `live` keys.
    fn index_in_order(&mut self, live: u32) -> Result<(), Fault> {
        let Self { records, order, .. } = self;
        let after = |slot| Ok::<_, Fault>(records.entry(slot).ok_or(Fault::Link)?.next);
        // Each link is a cache miss. A scout takes those, and fetches what the index will need.
        let mut scout = SENTINEL;
        for _ in 0..AHEAD {
            scout = after(scout)?;
        }
        let (mut previous, mut previous_key) = (SENTINEL, None);
        for _ in 0..live {
            records.prefetch_body(scout);
            order.prefetch(previous, Some(scout));
            scout = after(scout)?;
            records.prefetch_entry(scout);
            let id = after(previous)?;
            let key = records.peek_key(id).ok_or(Fault::Link)?;
            let forks = [fork(previous_key, key).ok_or(Fault::Link)?, 0];
            order.insert(Arrival {
                id,
                previous,
                forks,
            });
            (previous, previous_key) = (id, Some(key));
        }
        Ok(())
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").finish_non_exhaustive()
    }
}

impl fmt::Debug for ExportCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExportCheck").finish_non_exhaustive()
    }
}
