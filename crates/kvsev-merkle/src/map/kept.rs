//! The slots and nodes of one version that later writes have changed, as they were.
//!
//! These bytes are stored, and so believed no more than the map's own.

use std::collections::hash_map::Entry::Vacant;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use super::error::Fault;
use super::leaves::{Content, Leaf, Pair};
use super::memory::{AHEAD, Segment, narrow};
use super::records::{Entry, Records};
use super::tree::Tree;
use super::update::{Change, Update};
use crate::layout::{ARITY, MAX_INLINE_LEN, SENTINEL, child_counts, committed_len};

/// About what an entry of an index takes.
const INDEXED: usize = 40;

/// A slot, or a node's level and index.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place(u64);

impl Place {
    fn slot(slot: u32) -> Self {
        Self(slot.into())
    }

    fn node(level: usize, index: u32) -> Self {
        Self((level as u64 + 1) << 32 | u64::from(index))
    }
}

/// Places are dense numbers, and a write looks up several, so one multiplication is their hash.
#[derive(Default)]
struct Spread(u64);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0 ^ self.0 >> 32
    }
}

pub(super) struct Kept {
    /// How many slots the version has, and then how many nodes on each level.
    widths: Vec<u32>,
    /// Where each place's length lies in `bytes`. Its bytes follow that.
    places: HashMap<Place, usize, BuildHasherDefault<Spread>>,
    /// For a slot: its link, two lengths, its body and any long value that has no allocation.
    bytes: Vec<u8>,
    large_values: HashMap<u32, Arc<Segment>>,
    /// A hint at each slot that has lost its link, and so at what the map's indexes no longer find.
    unlinked: BTreeMap<Box<[u8]>, u32>,
    /// The bytes of those values and keys.
    elsewhere: usize,
}

fn append(bytes: &mut Vec<u8>, parts: &[&[u8]]) -> usize {
    let (start, len) = (bytes.len(), parts.iter().map(|part| part.len()).sum());
    bytes.extend(narrow(len).to_le_bytes());
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    start
}

/// A slot's leaf, and what follows it.
fn parse(slot: u32, mut bytes: &[u8]) -> Option<(Leaf<'_>, &[u8])> {
    let words = bytes.split_off(..12)?.as_chunks().0;
    let [next, key_len, value_len] = [0, 1, 2].map(|at| u32::from_le_bytes(words[at]));
    let content = match key_len {
        _ if slot == SENTINEL => Content::Sentinel,
        Entry::FREE => Content::Free,
        _ => Content::Live(Pair {
            key: bytes.split_off(..key_len as usize)?,
            value_len,
            committed: bytes.split_off(..committed_len(value_len))?,
        }),
    };
    Some((Leaf { next, content }, bytes))
}

impl Kept {
    pub(super) fn new(size: u32) -> Self {
        Self {
            widths: child_counts(size).chain([1]).collect(),
            places: HashMap::default(),
            bytes: Vec::new(),
            large_values: HashMap::new(),
            unlinked: BTreeMap::new(),
            elsewhere: 0,
        }
    }

    fn has_place(&self, Place(place): Place) -> bool {
        let width = self.widths.get((place >> 32) as usize);
        width.is_some_and(|&width| place & u64::from(u32::MAX) < width.into())
    }

    /// Garbled lengths give no bytes, which fit no slot and no node.
    fn get(&self, place: Place) -> Option<&[u8]> {
        let read = |&start: &usize| {
            let (len, rest) = self.bytes.get(start..)?.split_first_chunk()?;
            rest.get(..u32::from_le_bytes(*len) as usize)
        };
        Some(read(self.places.get(&place)?).unwrap_or_default())
    }

    pub(super) fn node(&self, level: usize, index: u32) -> Option<&[u8]> {
        self.get(Place::node(level, index))
    }

    pub(super) fn leaf(&self, slot: u32) -> Option<Result<Leaf<'_>, Fault>> {
        let parsed = parse(slot, self.get(Place::slot(slot))?);
        Some(parsed.map(|(leaf, _)| leaf).ok_or(Fault::Record))
    }

    pub(super) fn long_value(&self, slot: u32) -> Option<&[u8]> {
        let packed = parse(slot, self.get(Place::slot(slot))?).map_or(&[][..], |it| it.1);
        Some(self.large_values.get(&slot).map_or(packed, |it| it))
    }

    /// The last unlinked slot whose key lies before `start`.
    pub(super) fn floor(&self, start: Bound<&[u8]>) -> Option<u32> {
        let end = match start {
            Bound::Included(key) => Bound::Excluded(key),
            Bound::Excluded(key) => Bound::Included(key),
            Bound::Unbounded => return None,
        };
        let mut before = self.unlinked.range::<[u8], _>((Bound::Unbounded, end));
        before.next_back().map(|(_, &slot)| slot)
    }

    pub(super) fn memory_usage(&self) -> usize {
        let entries = self.places.len() + self.large_values.len() + self.unlinked.len();
        self.bytes.len() + self.elsewhere + INDEXED * entries
    }

    /// Keeps what `update` is about to overwrite, unless an earlier one has.
    pub(super) fn preserve(&mut self, tree: &Tree, records: &Records, update: &Update) {
        for (level, row) in &update.digests {
            let runs = row.chunk_by(|a, b| a.0 / ARITY == b.0 / ARITY);
            let mut coming = runs.clone().skip(AHEAD);
            for run in runs {
                (coming.next()).inspect(|soon| tree.prefetch(*level, soon[0].0 / ARITY));
                let index = run[0].0 / ARITY;
                let stored = || tree.stored(*level, index).unwrap_or_default();
                self.keep(Place::node(*level, index), |bytes| {
                    append(bytes, &[stored()])
                });
            }
        }
        for (at, (slot, change)) in update.changes.iter().enumerate() {
            if let Some((later, _)) = update.changes.get(at + 2 * AHEAD) {
                records.prefetch_entry(*later);
            }
            if let Some((soon, _)) = update.changes.get(at + AHEAD) {
                records.prefetch_body(*soon);
            }
            let Some(old) = records.entry(*slot) else {
                continue;
            };
            self.keep_slot(records, *slot, old);
            match change {
                Change::Store(new, ..) | Change::StoreLarge(new, _) if new.next == old.next => {}
                _ => self.note_unlinked(*slot),
            }
        }
    }

    /// Whether it was new.
    fn keep(&mut self, place: Place, write: impl FnOnce(&mut Vec<u8>) -> usize) -> bool {
        if self.has_place(place)
            && let Vacant(vacant) = self.places.entry(place)
        {
            vacant.insert(write(&mut self.bytes));
            return true;
        }
        false
    }

    fn keep_slot(&mut self, records: &Records, slot: u32, entry: Entry) {
        let large = records.large_value(entry);
        let write = |bytes: &mut Vec<u8>| {
            let words = [entry.next, entry.key_len, entry.value_len].map(u32::to_le_bytes);
            let is_packed = entry.value_len > MAX_INLINE_LEN && large.is_none();
            let packed = is_packed.then(|| records.long_value(slot)).flatten();
            let [body, packed] = [records.body(slot, entry), packed].map(Option::unwrap_or_default);
            append(bytes, &[words.as_flattened(), body, packed])
        };
        if self.keep(Place::slot(slot), write) {
            self.keep_large(slot, large);
        }
    }

    fn keep_large(&mut self, slot: u32, value: Option<&Arc<Segment>>) {
        if let Some(value) = value {
            self.elsewhere += value.len();
            self.large_values.insert(slot, Arc::clone(value));
        }
    }

    fn note_unlinked(&mut self, slot: u32) {
        if let Some(key) = self.leaf(slot).and_then(|leaf| leaf.ok()?.key()) {
            let len = key.len();
            let is_new = self.unlinked.insert(key.into(), slot).is_none();
            self.elsewhere += usize::from(is_new) * len;
        }
    }

    /// Takes over what the next version has kept, since that version is about to go.
    pub(super) fn absorb(&mut self, later: &Self) {
        for &place in later.places.keys() {
            let write = |bytes: &mut Vec<u8>| append(bytes, later.get(place).as_slice());
            if self.keep(place, write)
                && let Ok(slot) = u32::try_from(place.0)
            {
                self.keep_large(slot, later.large_values.get(&slot));
            }
        }
        (later.unlinked.values()).for_each(|&slot| self.note_unlinked(slot));
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn danger_bytes(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
