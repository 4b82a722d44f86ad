//! The slot table, and the cells that hold each live slot's key and value.
//!
//! Cells of one size are packed without gaps: a new one goes at the end, and the last one moves
//! into the place of a freed one. So there is no free list to damage, and memory returns as soon
//! as it is unused. Each cell starts with the number of the slot that owns it, and a cell whose
//! owner points back to it is never overwritten or dropped for another, whatever the counters say.

use std::sync::Arc;

use super::memory::{Segment, Table, narrow, prefetch};
use crate::layout::{MAX_INLINE_LEN, SENTINEL, committed_len};
use crate::{MAX_KEY_LEN, MAX_VALUE_LEN};

const OWNER_LEN: usize = 4;
/// A record that needs more gets an allocation of its own.
pub(super) const LARGEST_CELL: usize = 4096;
const CLASSES: usize = 96;

/// One row of the slot table.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The slot of the next key or, in a free slot, the next free slot.
    pub(super) next: u32,
    /// [`Entry::FREE`] in a free slot.
    pub(super) key_len: u32,
    pub(super) value_len: u32,
    cell: u32,
}

/// Where the cells of one size are.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Class(usize),
    Large,
}

impl Entry {
    pub(super) const FREE: u32 = u32::MAX;

    /// The entry of a free slot, or of the sentinel.
    pub(super) fn without_record(next: u32) -> Self {
        Self::live(next, Self::FREE, 0)
    }

    pub(super) fn live(next: u32, key_len: u32, value_len: u32) -> Self {
        Self {
            next,
            key_len,
            value_len,
            cell: 0,
        }
    }

    fn pair_len(self) -> u64 {
        match self.key_len {
            Self::FREE => 0,
            key_len => u64::from(key_len) + u64::from(self.value_len),
        }
    }

    /// The length of the key, the value's digest if it has one, and the value.
    #[inline]
    fn body_len(self) -> Option<usize> {
        let (key_len, value_len) = (self.key_len as usize, self.value_len as usize);
        let digest_len = if self.value_len > MAX_INLINE_LEN {
            committed_len(self.value_len)
        } else {
            0
        };
        (key_len <= MAX_KEY_LEN && value_len <= MAX_VALUE_LEN)
            .then(|| key_len + digest_len + value_len)
    }

    #[inline]
    fn long_value_start(self) -> usize {
        OWNER_LEN + self.key_len as usize + committed_len(self.value_len)
    }

    #[inline]
    fn home(self) -> Option<Home> {
        self.body_len().map(Home::of)
    }
}

impl Home {
    /// Cell sizes rise by 8 bytes up to 256, and from there in 16 steps for each doubling.
    #[inline]
    fn of(body_len: usize) -> Self {
        let last_byte = OWNER_LEN + body_len - 1;
        if last_byte >= LARGEST_CELL {
            return Self::Large;
        }
        let doublings = ((last_byte | 128).ilog2() - 7) as usize;
        Self::Class(16 * doublings + (last_byte >> (3 + doublings)))
    }
}

fn cell_len(class: usize) -> usize {
    let doublings = (class / 16).saturating_sub(1);
    (class - 16 * doublings + 1) << (3 + doublings)
}

/// A record too large to pack. It is filled ahead of time, and moves in without another copy.
pub(super) struct LargeCell {
    /// What a packed cell would hold, up to the long value.
    cell: Box<[u8]>,
    long_value: Arc<Segment>,
}

impl LargeCell {
    /// Whether a record with this entry needs one.
    pub(super) fn is_needed(entry: Entry) -> bool {
        entry.home() == Some(Home::Large)
    }

    pub(super) fn new(slot: u32, body: &[u8], long_value: Arc<Segment>) -> Self {
        let cell = [&slot.to_le_bytes(), body].concat().into();
        Self { cell, long_value }
    }

    fn len(&self) -> usize {
        self.cell.len() + self.long_value.len()
    }
}

#[inline]
fn fill(cell: &mut [u8], slot: u32, body: &[&[u8]]) {
    cell[..OWNER_LEN].copy_from_slice(&slot.to_le_bytes());
    let mut at = OWNER_LEN;
    for part in body {
        cell[at..][..part.len()].copy_from_slice(part);
        at += part.len();
    }
}

pub(super) struct Records {
    slots: Table,
    classes: Vec<Table>,
    /// How many cells of each class are in use.
    counts: Table,
    large: Vec<LargeCell>,
    /// For [`Records::memory_usage`] alone.
    large_bytes: usize,
    /// The lengths of all keys and values, as a hint.
    pub(super) pair_bytes: u64,
}

fn owner(cell: &[u8]) -> Option<u32> {
    cell.first_chunk().copied().map(u32::from_le_bytes)
}

impl Records {
    pub(super) fn new() -> Self {
        let (slots, counts) = (Table::new(16), Table::new(4));
        Self {
            slots,
            classes: Vec::new(),
            counts,
            large: Vec::new(),
            large_bytes: 0,
            pair_bytes: 0,
        }
    }

    pub(super) fn capacity(&self) -> u32 {
        self.slots.capacity()
    }

    pub(super) fn reserve(&mut self, size: u32) {
        self.slots.reserve(size);
    }

    #[inline]
    pub(super) fn entry(&self, slot: u32) -> Option<Entry> {
        let [next, key_len, value_len, cell] = self.slots.words(slot)?;
        Some(Entry {
            next,
            key_len,
            value_len,
            cell,
        })
    }

    fn set_entry(&mut self, slot: u32, entry: Entry) {
        let before = self.entry(slot).map_or(0, Entry::pair_len);
        self.pair_bytes = (self.pair_bytes.saturating_add(entry.pair_len())).saturating_sub(before);
        self.slots.set_words(
            slot,
            [entry.next, entry.key_len, entry.value_len, entry.cell],
        );
    }

    #[inline]
    fn cell(&self, home: Home, index: u32) -> Option<&[u8]> {
        match home {
            Home::Class(class) => self.classes.get(class)?.get(index),
            Home::Large => self.large.get(index as usize).map(|large| &*large.cell),
        }
    }

    /// A live slot's key, and then its value or the digest of a long one.
    #[inline]
    pub(super) fn body(&self, slot: u32, entry: Entry) -> Option<&[u8]> {
        let cell = self
            .cell(entry.home()?, entry.cell)
            .filter(|cell| owner(cell) == Some(slot))?;
        cell.get(OWNER_LEN..entry.long_value_start())
    }

    /// The value that follows the digest in a slot's body.
    pub(super) fn long_value(&self, slot: u32) -> Option<&[u8]> {
        let entry = self.entry(slot)?;
        match entry.home()? {
            Home::Large => Some(self.large_value(entry)?),
            home => (self.cell(home, entry.cell)?.get(entry.long_value_start()..))?
                .get(..entry.value_len as usize),
        }
    }

    /// The long value of a record that has an allocation of its own.
    pub(super) fn large_value(&self, entry: Entry) -> Option<&Arc<Segment>> {
        let large = LargeCell::is_needed(entry).then(|| self.large.get(entry.cell as usize));
        Some(&large??.long_value)
    }

    /// What a slot's key seems to be. This is good for a hint, and for nothing else.
    #[inline]
    pub(super) fn peek_key(&self, slot: u32) -> Option<&[u8]> {
        let entry = self.entry(slot)?;
        self.body(slot, entry)?.get(..entry.key_len as usize)
    }

    #[inline]
    pub(super) fn prefetch_entry(&self, slot: u32) {
        self.slots.prefetch(slot);
    }

    #[inline]
    pub(super) fn prefetch_body(&self, slot: u32) {
        if let Some(cell) = self
            .entry(slot)
            .and_then(|entry| self.cell(entry.home()?, entry.cell))
        {
            prefetch(cell);
        }
    }

    pub(super) fn relink(&mut self, slot: u32, next: u32) {
        self.slots.set_words(slot, [next]);
    }

    /// Drops the record in `slot`, if there is one, and leaves only a link.
    pub(super) fn clear(&mut self, slot: u32, next: u32) {
        let held = self.held_cell(slot);
        self.set_entry(slot, Entry::without_record(next));
        match held {
            Some((Home::Class(class), index)) => self.release(class, index),
            Some((Home::Large, index)) => self.release_large(index),
            None => {}
        }
    }

    /// Replaces whatever `slot` holds by a body that fits a packed cell, and has `entry`'s lengths.
    pub(super) fn store(&mut self, slot: u32, entry: Entry, body: [&[u8]; 2]) {
        let home @ Home::Class(class) = Home::of(body[0].len() + body[1].len()) else {
            return;
        };
        let index = match self.held_cell(slot) {
            Some((held, index)) if held == home => index,
            _ => {
                self.clear(slot, entry.next);
                self.allocate(class)
            }
        };
        if let Some(cell) = self.classes[class].get_mut(index) {
            fill(cell, slot, &body);
        }
        self.set_entry(
            slot,
            Entry {
                cell: index,
                ..entry
            },
        );
    }

    pub(super) fn store_large(&mut self, slot: u32, entry: Entry, large: LargeCell) {
        self.clear(slot, entry.next);
        let cell = narrow(self.large.len());
        self.large_bytes += large.len();
        self.large.push(large);
        self.set_entry(slot, Entry { cell, ..entry });
    }

    /// The cell that `slot` points to, if it points back.
    fn held_cell(&self, slot: u32) -> Option<(Home, u32)> {
        let entry = self.entry(slot)?;
        let home = entry.home()?;
        (owner(self.cell(home, entry.cell)?)? == slot).then_some((home, entry.cell))
    }

    /// The slot that a cell points to, if it points back.
    fn holder(&self, home: Home, index: u32) -> Option<(u32, Entry)> {
        let slot = owner(self.cell(home, index)?).filter(|&slot| slot != SENTINEL)?;
        let entry = self.entry(slot)?;
        (entry.home() == Some(home) && entry.cell == index).then_some((slot, entry))
    }

    fn count(&self, class: usize) -> u32 {
        let [count] = self.counts.words(narrow(class)).unwrap_or_default();
        count.min(self.classes[class].capacity())
    }

    fn allocate(&mut self, class: usize) -> u32 {
        debug_assert!(class < CLASSES);
        self.classes
            .extend((self.classes.len()..=class).map(|class| Table::new(cell_len(class))));
        self.counts.reserve(narrow(class + 1));

        let mut index = self.count(class);
        while self.holder(Home::Class(class), index).is_some() {
            index += 1;
        }
        self.classes[class].reserve(index.saturating_add(1));
        self.counts
            .set_words(narrow(class), [index.saturating_add(1)]);
        index
    }

    fn release(&mut self, class: usize, index: u32) {
        let home = Home::Class(class);
        self.classes[class].set_words(index, [SENTINEL]);
        let Some(last) = self
            .count(class)
            .checked_sub(1)
            .filter(|&last| last >= index)
        else {
            return;
        };
        if let Some((slot, entry)) = self.holder(home, last) {
            let cells = &mut self.classes[class];
            cells.copy_item(last, index);
            cells.set_words(last, [SENTINEL]);
            self.set_entry(
                slot,
                Entry {
                    cell: index,
                    ..entry
                },
            );
        }

        let mut count = last;
        if let Some(smaller) = self.classes[class].smaller_capacity(count) {
            let mut doomed = smaller..self.classes[class].capacity();
            match doomed.rfind(|&index| self.holder(home, index).is_some()) {
                Some(held) => count = held + 1,
                None => self.classes[class].shrink_to(smaller),
            }
        }
        self.counts.set_words(narrow(class), [count]);
    }

    fn release_large(&mut self, index: u32) {
        if let Some((slot, entry)) = self.holder(Home::Large, narrow(self.large.len() - 1)) {
            self.set_entry(
                slot,
                Entry {
                    cell: index,
                    ..entry
                },
            );
        }
        self.large_bytes -= self.large.swap_remove(index as usize).len();
        if self.large.len() < self.large.capacity() / 4 {
            self.large.shrink_to(self.large.capacity() / 2);
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        let tables = self.classes.iter().chain([&self.slots, &self.counts]);
        tables.map(Table::memory_usage).sum::<usize>()
            + self.classes.capacity() * size_of::<Table>()
            + self.large.capacity() * size_of::<LargeCell>()
            + self.large_bytes
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = (super::RegionKind, &mut [u8])> {
        use super::RegionKind::{Allocator, Records, Slots};
        let cells = self.classes.iter_mut().flat_map(Table::regions);
        let large = self.large.iter_mut().flat_map(|large| {
            let long_value = Arc::get_mut(&mut large.long_value).map(|bytes| &mut **bytes);
            [&mut *large.cell]
                .into_iter()
                .chain(long_value.filter(|bytes| !bytes.is_empty()))
        });
        (self.slots.regions().map(|bytes| (Slots, bytes)))
            .chain(self.counts.regions().map(|bytes| (Allocator, bytes)))
            .chain(cells.chain(large).map(|bytes| (Records, bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_gets_the_smallest_cell_that_holds_it() {
        for needed in OWNER_LEN..=LARGEST_CELL {
            let Home::Class(class) = Home::of(needed - OWNER_LEN) else {
                panic!("{needed}")
            };
            assert!(class < CLASSES && cell_len(class) >= needed);
            assert!(class == 0 || cell_len(class - 1) < needed);
        }
        assert!(Home::of(LARGEST_CELL - OWNER_LEN + 1) == Home::Large);
    }
}
