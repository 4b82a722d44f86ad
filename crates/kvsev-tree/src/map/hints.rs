//! What the stored bytes seem to say. Nothing here is checked, or costs a hash.

use super::Map;
use super::records::Entry;
use crate::layout::{ARITY, MAX_INLINE_LEN, SENTINEL};

/// How many lookups overlap their cache misses.
const GROUP: usize = 32;
/// The levels of nodes that are too large to stay in the cache.
const LOW_LEVELS: usize = 4;

/// An unchecked look at a [`Map`]. It may steer work, as a choice of what to evict does, but no answer.
#[derive(Clone, Copy, Debug)]
pub struct Hints<'a>(&'a Map);

/// What a slot seems to hold.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, missing_docs)]
pub struct Hint<'a> {
    /// A pair keeps its slot while it is in the map.
    pub slot: u32,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Hints<'a> {
    /// What `map` seems to hold.
    #[inline]
    pub fn of(map: &'a Map) -> Self {
        Self(map)
    }

    /// The slots, free ones included, and the pairs.
    pub fn counts(self) -> (u32, u32) {
        (self.0.header()).map_or((0, 0), |it| (it.counts.size, it.counts.live))
    }

    /// The lengths of all keys and values.
    pub fn pair_bytes(self) -> u64 {
        self.0.records.pair_bytes
    }

    /// The pair in `slot`.
    #[inline]
    pub fn at(self, slot: u32) -> Option<Hint<'a>> {
        let records = &self.0.records;
        let entry =
            (records.entry(slot)).filter(|it| slot != SENTINEL && it.key_len != Entry::FREE)?;
        let (key, short) = (records.body(slot, entry)?).split_at_checked(entry.key_len as usize)?;
        let value = match entry.value_len <= MAX_INLINE_LEN {
            true => short,
            false => records.long_value(slot)?,
        };
        Some(Hint { slot, key, value })
    }

    /// The pair with this key.
    #[inline]
    pub fn find(self, key: &[u8]) -> Option<Hint<'a>> {
        let (hashes, (size, _)) = (&self.0.hashes, self.counts());
        let mut slots = hashes.candidates(hashes.hash(key), size);
        slots.find_map(|slot| self.at(slot).filter(|hint| hint.key == key))
    }

    /// Starts to bring these slots' pairs into the processor's cache.
    pub fn warm_slots(self, slots: impl Iterator<Item = u32> + Clone) {
        (slots.clone()).for_each(|slot| self.0.records.prefetch_entry(slot));
        slots.for_each(|slot| self.0.records.prefetch_body(slot));
    }

    /// The same for the first few of these keys, and for their paths. A lookup is three cache misses
    /// in a row, and here those of different keys overlap.
    pub fn warm<'k>(self, keys: impl Iterator<Item = &'k [u8]>) {
        let (Map { hashes, tree, .. }, (size, _)) = (self.0, self.counts());
        let (mut found, mut len) = ([0; GROUP], 0);
        for (hash, key) in found.iter_mut().zip(keys) {
            (*hash, len) = (hashes.hash(key), len + 1);
            hashes.prefetch(*hash, size);
        }
        for slot in &mut found[..len] {
            *slot = hashes.candidates(*slot, size).next().unwrap_or(SENTINEL);
        }
        let slots = found[..len]
            .iter()
            .copied()
            .filter(|&slot| slot != SENTINEL);
        self.warm_slots(slots.clone());
        for slot in slots {
            for (level, power) in (0..LOW_LEVELS).zip(1..) {
                tree.prefetch(level, slot / ARITY.pow(power));
            }
        }
    }
}
