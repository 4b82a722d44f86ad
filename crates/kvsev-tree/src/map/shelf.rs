//! Byte strings under numbers that may be few or dense. The first one for each number stays.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use zerocopy::IntoBytes;

use super::memory::{narrow, prefetch, reserve_huge};

/// Neighbours share an entry of the hash table, which so stays in the cache.
const ROW: u32 = 16;
/// About what a row takes, with that entry.
const ROW_MEMORY: usize = size_of::<Row>() + 32;

/// Blocks double up to this size, and are never moved.
const LARGEST_BLOCK: usize = 32 << 20;

/// For each number, its block and where its bytes begin there, or 0. Their length lies before them.
type Row = [[u32; 2]; ROW as usize];

/// A write looks up several numbers, so one multiplication is their hash.
#[derive(Default)]
struct Spread(u64);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, word: u32) {
        self.0 = (self.0 ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0 ^ self.0 >> 32
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    places: HashMap<u32, usize, BuildHasherDefault<Spread>>,
    rows: Vec<Row>,
    pub(super) blocks: Vec<Vec<u8>>,
    len: usize,
}

impl Shelf {
    fn start(&self, number: u32) -> Option<&[u32; 2]> {
        Some(&self.rows.get(*self.places.get(&(number / ROW))?)?[(number % ROW) as usize])
    }

    pub(super) fn prefetch(&self, number: u32) {
        (self.start(number)).inspect(|start| prefetch(start.as_bytes()));
    }

    /// Garbled lengths give no bytes.
    pub(super) fn get(&self, number: u32) -> Option<&[u8]> {
        let &[block, start] = self.start(number).filter(|it| it[1] != 0)?;
        let bytes = self.blocks.get(block as usize).and_then(|block| {
            let (before, rest) = block.split_at_checked(start as usize)?;
            rest.get(..u32::from_le_bytes(*before.last_chunk()?) as usize)
        });
        Some(bytes.unwrap_or_default())
    }

    /// Returns whether `number` was new.
    pub(super) fn put<'a, const N: usize>(
        &mut self,
        number: u32,
        parts: impl FnOnce() -> [&'a [u8]; N],
    ) -> bool {
        let Self {
            places,
            rows,
            blocks,
            len: total,
        } = self;
        let place = *places.entry(number / ROW).or_insert_with(|| {
            rows.push(Row::default());
            rows.len() - 1
        });
        let start = rows
            .get_mut(place)
            .map(|row| &mut row[(number % ROW) as usize]);
        let Some(start @ [_, 0]) = start else {
            return false;
        };
        let parts = parts();
        let len = parts.iter().map(|part| part.len()).sum();
        let has_room = |block: &mut Vec<u8>| block.capacity() - block.len() >= 4 + len;
        let mut bytes = blocks.pop_if(has_room).unwrap_or_else(|| {
            let mut block = Vec::new();
            reserve_huge(&mut block, LARGEST_BLOCK.min(*total) + 4 + len);
            block
        });
        bytes.extend(narrow(len).to_le_bytes());
        (*start, *total) = ([blocks.len(), bytes.len()].map(narrow), *total + 4 + len);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        blocks.push(bytes);
        true
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let numbers =
            (self.places.keys()).flat_map(|row| (0..ROW).map(|at| row.wrapping_mul(ROW) + at));
        numbers.filter_map(|number| Some((number, self.get(number)?)))
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.len + ROW_MEMORY * self.rows.len()
    }
}
