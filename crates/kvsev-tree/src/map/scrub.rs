//! Looks for damage in every slot, whether or not anything still leads to it.

use std::ops::Range;

use super::Map;
use super::leaves::{Leaf, Leaves};
use super::paths::Paths;
use super::tree::Header;
use crate::Root;
use crate::layout::{MAX_INLINE_LEN, SENTINEL};

/// One step ends after this many slots, or with the slot that takes it past this many bytes.
const STEP_SLOTS: u32 = 2048;
const STEP_BYTES: usize = 4 << 20;
/// How many searches of the ordered index run side by side.
const SEARCHES: usize = 16;

/// What one step of [`scrub`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScrubStep {
    /// The slot at which the next step begins, unless this was the last.
    pub next: Option<u32>,
    /// How many pairs were sound.
    pub sound_pairs: u64,
    /// The keys that cannot be read.
    pub damaged_keys: Vec<Vec<u8>>,
    /// Damage that no key names: a garbled key, a free slot, or a wrong hint in the ordered index.
    pub other_damage: u64,
}

impl Map {
    /// Halves a run that fails until each damaged slot stands alone.
    fn scrub_slots(&self, header: &Header, slots: Range<u32>, step: &mut ScrubStep) {
        let mut leaves = Leaves::with_capacity(slots.len());
        let copies = slots.clone().map(|slot| leaves.copy(&self.records, slot));
        let ids = copies.collect::<Result<Vec<_>, _>>().ok();
        let Some(ids) = ids.filter(|_| Paths::check(self.into(), header, &leaves).is_ok()) else {
            if slots.len() > 1 {
                let middle = slots.start.midpoint(slots.end);
                self.scrub_slots(header, slots.start..middle, step);
                return self.scrub_slots(header, middle..slots.end, step);
            }
            match self.likely_key(slots.start, header.counts.size) {
                Some(key) => step.damaged_keys.push(key),
                None => step.other_damage += 1,
            }
            return;
        };

        let mut intact = Vec::with_capacity(ids.len());
        for (slot, leaf) in slots.zip(ids.into_iter().map(|id| leaves.get(id))) {
            let Some(pair) = leaf.pair() else { continue };
            if pair.value_len > MAX_INLINE_LEN && pair.value(self.into(), slot).is_err() {
                step.damaged_keys.push(pair.key.to_vec());
            } else {
                intact.push((slot, leaf.next, pair.key));
            }
        }
        for group in intact.chunks(SEARCHES) {
            let keys = Vec::from_iter(group.iter().map(|&(_, _, key)| key));
            let floors: [_; SEARCHES] = self.order.floors(&self.records, &keys);
            for (&(slot, next, key), floor) in group.iter().zip(floors) {
                let precedes_next = next == SENTINEL || self.order.before(next) == Some(slot);
                let is_indexed = floor == Some(slot) && precedes_next;
                if is_indexed || self.get(key).is_ok() {
                    step.sound_pairs += 1;
                    step.other_damage += u64::from(!is_indexed);
                } else {
                    step.damaged_keys.push(key.to_vec());
                }
            }
        }
    }

    /// The key in a damaged slot, if an index agrees that it belongs there and so is not garbled.
    fn likely_key(&self, slot: u32, size: u32) -> Option<Vec<u8>> {
        let key = self.records.peek_key(slot)?.to_vec();
        let mut hinted = self.hashes.candidates(self.hashes.hash(&key), size);
        hinted.any(|hint| hint == slot).then_some(key)
    }
}

/// Checks some slots from `first` on against `trusted`. The first step begins at 0.
///
/// A pair stays in its slot, so the map may change between two steps.
pub fn scrub(map: &Map, trusted: &Root, first: u32) -> ScrubStep {
    let header = map.header().ok().filter(|h| h.root() == *trusted);
    let size = header.map_or(map.records.capacity(), |header| header.counts.size);
    let (mut end, mut bytes) = (first, 0);
    while end < size && end - first < STEP_SLOTS && bytes < STEP_BYTES {
        if let Some(pair) = Leaf::stored(&map.records, end).ok().and_then(|l| l.pair()) {
            bytes += pair.key.len() + pair.value_len as usize;
        }
        end += 1;
    }

    let mut step = ScrubStep {
        next: (end < size).then_some(end),
        ..ScrubStep::default()
    };
    match header {
        Some(header) => map.scrub_slots(&header, first..end, &mut step),
        // Nothing can be read, and spare slots cannot be told from garbled ones.
        None => {
            step.other_damage += u64::from(first == 0);
            let keys = (first..end).filter_map(|slot| map.likely_key(slot, size));
            step.damaged_keys.extend(keys);
        }
    }
    step
}
