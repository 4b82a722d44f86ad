//! The slots and nodes of one version that later writes have changed, as they were.
//!
//! These bytes are stored, and so believed no more than the map's own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::error::Fault;
use super::join::join;
use super::leaves::{Content, Leaf, Pair};
use super::memory::{AHEAD, Segment};
use super::records::{Entry, Records};
use super::shelf::Shelf;
use super::tree::Tree;
use super::update::{Change, Update};
use crate::layout::{ARITY, MAX_INLINE_LEN, SENTINEL, child_counts, committed_len};

/// About what an entry of an index takes.
const INDEXED: usize = 40;

pub(super) struct Kept {
    pub(super) slots: Slots,
    /// For each level of the version, how many nodes it has, and those that are kept.
    levels: Vec<(u32, Shelf)>,
}

#[derive(Default)]
pub(super) struct Slots {
    size: u32,
    /// A slot's link, two lengths, its body, and any long value that has no allocation of its own.
    records: Shelf,
    large_values: HashMap<u32, Arc<Segment>>,
    /// A hint at each slot that has lost its link, and so at what the map's indexes no longer find.
    unlinked: BTreeMap<Box<[u8]>, u32>,
    /// The bytes of those values and keys.
    elsewhere: usize,
}

impl Kept {
    pub(super) fn new(size: u32) -> Self {
        let level = |children: u32| (children.div_ceil(ARITY), Shelf::default());
        Self {
            slots: Slots {
                size,
                ..Slots::default()
            },
            levels: child_counts(size).map(level).collect(),
        }
    }

    pub(super) fn node(&self, level: usize, index: u32) -> Option<&[u8]> {
        self.levels.get(level)?.1.get(index)
    }

    pub(super) fn memory_usage(&self) -> usize {
        let nodes: usize = self.levels.iter().map(|it| it.1.memory_usage()).sum();
        nodes + self.slots.records.memory_usage() + self.slots.elsewhere
    }

    /// Keeps what `update` is about to overwrite, unless an earlier one has.
    pub(super) fn preserve(&mut self, tree: &Tree, records: &Records, update: &Update) {
        let Self { slots, levels } = self;
        let nodes = || {
            for (level, row) in &update.digests {
                let Some((width, shelf)) = levels.get_mut(*level) else {
                    continue;
                };
                let runs = row.chunk_by(|a, b| a.0 / ARITY == b.0 / ARITY);
                let indexes = runs.map(|run| run[0].0 / ARITY).filter(|it| it < width);
                let mut coming = indexes.clone().skip(AHEAD);
                for index in indexes {
                    if let Some(soon) = coming.next() {
                        tree.prefetch(*level, soon);
                        shelf.prefetch(soon);
                    }
                    shelf.put(index, || [tree.stored(*level, index).unwrap_or_default()]);
                }
            }
        };
        join(
            update.changes.len(),
            || slots.preserve(records, &update.changes),
            nodes,
        );
    }

    /// Takes over what the next version has kept, since that version is about to go.
    pub(super) fn absorb(&mut self, later: &Self) {
        for ((width, shelf), (_, theirs)) in self.levels.iter_mut().zip(&later.levels) {
            for (index, node) in theirs.iter().filter(|(index, _)| index < width) {
                shelf.put(index, || [node]);
            }
        }
        let (own, later) = (&mut self.slots, &later.slots);
        for (slot, record) in later.records.iter() {
            if slot < own.size && own.records.put(slot, || [record]) {
                own.keep_large(slot, later.large_values.get(&slot));
            }
        }
        (later.unlinked.values()).for_each(|&slot| own.note_unlinked(slot));
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let shelves = self.levels.iter_mut().map(|(_, shelf)| shelf);
        ([&mut self.slots.records].into_iter().chain(shelves))
            .flat_map(|it| it.blocks.iter_mut().map(Vec::as_mut_slice))
    }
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

impl Slots {
    pub(super) fn leaf(&self, slot: u32) -> Option<Result<Leaf<'_>, Fault>> {
        let parsed = parse(slot, self.records.get(slot)?);
        Some(parsed.map(|(leaf, _)| leaf).ok_or(Fault::Record))
    }

    pub(super) fn long_value(&self, slot: u32) -> Option<&[u8]> {
        let packed = parse(slot, self.records.get(slot)?).map_or(&[][..], |it| it.1);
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

    fn preserve(&mut self, records: &Records, changes: &[(u32, Change)]) {
        for (at, &(slot, ref change)) in changes.iter().enumerate() {
            if let Some(&(later, _)) = changes.get(at + 2 * AHEAD) {
                records.prefetch_entry(later);
            }
            if let Some(&(soon, _)) = changes.get(at + AHEAD) {
                records.prefetch_body(soon);
                self.records.prefetch(soon);
            }
            let Some(old) = records.entry(slot).filter(|_| slot < self.size) else {
                continue;
            };
            let words = [old.next, old.key_len, old.value_len].map(u32::to_le_bytes);
            let large = records.large_value(old);
            let parts = || {
                let is_packed = old.value_len > MAX_INLINE_LEN && large.is_none();
                let packed = is_packed.then(|| records.long_value(slot)).flatten();
                [Some(words.as_flattened()), records.body(slot, old), packed]
                    .map(Option::unwrap_or_default)
            };
            if self.records.put(slot, parts) {
                self.keep_large(slot, large);
            }
            match change {
                Change::Store(new, ..) | Change::StoreLarge(new, _) if new.next == old.next => {}
                _ => self.note_unlinked(slot),
            }
        }
    }

    fn keep_large(&mut self, slot: u32, value: Option<&Arc<Segment>>) {
        if let Some(value) = value {
            self.elsewhere += INDEXED + value.len();
            self.large_values.insert(slot, Arc::clone(value));
        }
    }

    fn note_unlinked(&mut self, slot: u32) {
        if let Some(key) = self.leaf(slot).and_then(|leaf| leaf.ok()?.key()) {
            let len = key.len();
            let is_new = self.unlinked.insert(key.into(), slot).is_none();
            self.elsewhere += usize::from(is_new) * (INDEXED + len);
        }
    }
}
