//! A hash table with one cache line for each key, so that a lookup can be prefetched.

use std::collections::HashMap;
use std::io;

use memmap2::MmapMut;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::entry::{Entry, Extent, Locator, MAX_INLINE_LEN, Pieces, sealed_len};
use crate::prefetch::prefetch;

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Stands for the offset of a value that lies in several pieces.
const SCATTERED: u64 = u64::MAX;

/// Stands for a key. Its first byte is never zero.
pub(super) type Name = [u8; 24];

#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(super) name: Name,
    pub(super) hash: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Slot {
    name: Name,
    secret_or_value: [u8; 24],
    offset: u64,
    len: u32,
    hash: u32,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    fn is_empty(&self) -> bool {
        self.name[0] == 0
    }
}

/// Linear probing. Some slot is always empty.
#[derive(Default)]
pub(super) struct Table {
    memory: Option<MmapMut>,
    len: usize,
    scattered: HashMap<Name, Pieces>,
}

fn home(hash: u32, slots: usize) -> usize {
    (hash as usize * slots) >> 32
}

fn next(at: usize, slots: usize) -> usize {
    if at + 1 == slots { 0 } else { at + 1 }
}

/// The slot of `key`, or else the empty one where it belongs.
#[inline]
fn probe(slots: &[Slot], key: &Key) -> Result<usize, usize> {
    let mut at = home(key.hash, slots.len());
    loop {
        match slots.get(at) {
            Some(slot) if slot.name == key.name => return Ok(at),
            Some(slot) if !slot.is_empty() => at = next(at, slots.len()),
            _ => return Err(at),
        }
    }
}

fn slots_mut(memory: &mut [u8]) -> &mut [Slot] {
    <[Slot]>::mut_from_bytes(memory).unwrap_or_default()
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn slots(&self) -> &[Slot] {
        <[Slot]>::ref_from_bytes(self.memory.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    fn slots_mut(&mut self) -> &mut [Slot] {
        slots_mut(self.memory.as_deref_mut().unwrap_or_default())
    }

    /// Fetches the slots where the key most likely is, side by side.
    #[inline]
    pub(super) fn prefetch(&self, key: &Key) {
        let slots = self.slots();
        let from_home = &slots[home(key.hash, slots.len())..];
        prefetch(&from_home[..from_home.len().min(4)]);
    }

    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<Entry> {
        let slots = self.slots();
        Some(self.entry(&slots[probe(slots, key).ok()?]))
    }

    #[inline]
    fn entry(&self, slot: &Slot) -> Entry {
        let len = slot.len as usize;
        if len <= MAX_INLINE_LEN {
            return Entry::Inline(slot.secret_or_value[..len].into());
        }
        Entry::Located(Locator {
            secret: zerocopy::transmute!(slot.secret_or_value),
            len: slot.len,
            pieces: match slot.offset {
                SCATTERED => self.scattered.get(&slot.name).cloned().unwrap_or_default(),
                offset => [Extent::new(offset, sealed_len(len) as u64)].into(),
            },
        })
    }

    /// Returns the entry that it replaces. Only a new key can fail, for lack of memory.
    pub(super) fn insert(&mut self, key: &Key, entry: &Entry) -> io::Result<Option<Entry>> {
        let (at, old) = match probe(self.slots(), key) {
            Ok(at) => (at, Some(self.take(at))),
            Err(_) if 5 * (self.len + 1) > 4 * self.slots().len() => {
                self.resize(2 * (self.len + 1))?;
                return self.insert(key, entry);
            }
            Err(at) => (at, None),
        };
        let mut slot = Slot::new_zeroed();
        (slot.name, slot.hash) = (key.name, key.hash);
        match entry {
            Entry::Inline(value) => {
                slot.secret_or_value[..value.len()].copy_from_slice(value);
                slot.len = u32::try_from(value.len()).unwrap_or(0);
            }
            Entry::Located(locator) => {
                (slot.secret_or_value, slot.len) =
                    (zerocopy::transmute!(locator.secret), locator.len);
                slot.offset = match locator.pieces[..] {
                    [whole] => whole.start(),
                    _ => {
                        self.scattered.insert(key.name, locator.pieces.clone());
                        SCATTERED
                    }
                };
            }
        }
        self.slots_mut()[at] = slot;
        self.len += usize::from(old.is_none());
        Ok(old)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let mut gap = probe(self.slots(), key).ok()?;
        let old = self.take(gap);
        let slots = self.slots_mut();
        let count = slots.len();
        let distance = |from: usize, to: usize| (to + count - from) % count;
        let mut at = next(gap, count);
        while !slots[at].is_empty() {
            if distance(home(slots[at].hash, count), at) >= distance(gap, at) {
                slots[gap] = slots[at];
                gap = at;
            }
            at = next(at, count);
        }
        slots[gap].zero();
        self.len -= 1;
        if self.len < count / 8 && count > PAGE / size_of::<Slot>() {
            // Without memory for a smaller table, this one goes on serving.
            let _ = self.resize(2 * self.len + 1);
        }
        Some(old)
    }

    /// The values in the tier among `count` slots from `start` on. `None` after the last slot.
    pub(super) fn page(&self, start: usize, count: usize) -> Option<Vec<(Key, Locator)>> {
        let slots = self.slots().get(start..)?.iter().take(count);
        let located = |slot: &Slot| {
            let (name, hash) = (slot.name, slot.hash);
            Some((Key { name, hash }, self.entry(slot).into_locator()?))
        };
        Some(slots.filter_map(located).collect())
    }

    /// The entry of a slot that is about to be overwritten.
    fn take(&mut self, at: usize) -> Entry {
        let slot = self.slots()[at];
        let entry = self.entry(&slot);
        if slot.offset == SCATTERED {
            self.scattered.remove(&slot.name);
        }
        entry
    }

    fn resize(&mut self, least_slots: usize) -> io::Result<()> {
        let bytes = least_slots * size_of::<Slot>();
        let page = if bytes > HUGE_PAGE / 2 {
            HUGE_PAGE
        } else {
            PAGE
        };
        let mut memory = MmapMut::map_anon(bytes.next_multiple_of(page))?;
        #[cfg(all(target_os = "linux", not(miri)))]
        let _only_a_hint = memory.advise(memmap2::Advice::HugePage);
        let slots = slots_mut(&mut memory);
        for slot in self.slots().iter().filter(|slot| !slot.is_empty()) {
            let (name, hash) = (slot.name, slot.hash);
            let (Ok(at) | Err(at)) = probe(slots, &Key { name, hash });
            slots[at] = *slot;
        }
        self.memory = Some(memory);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn prefetching_at_either_end_of_a_table_changes_nothing() {
        let mut table = Table::default();
        for hash in [0, u32::MAX] {
            let key = Key {
                name: [hash.to_le_bytes()[0] | 1; 24],
                hash,
            };
            let entry = Entry::Inline(hash.as_bytes().into());
            table.prefetch(&key);
            table.insert(&key, &entry).unwrap();
            table.prefetch(&key);
            assert_eq!(table.get(&key), Some(entry));
        }
    }

    #[test]
    fn keys_that_collide_at_the_tables_end_agree_with_a_model() {
        let (mut rng, mut table) = (StdRng::seed_from_u64(3), Table::default());
        let mut model = HashMap::new();
        for step in 0..40_000_u32 {
            let number: u8 = rng.random_range(1..=255);
            let hash = (u32::from(number % 16) << 24).wrapping_sub(8 << 24);
            let name = [number; 24];
            let (key, is_growing) = (Key { name, hash }, step / 4000 % 2 == 0);
            assert_eq!(table.get(&key).as_ref(), model.get(&number));
            if rng.random_bool(if is_growing { 0.9 } else { 0.02 }) {
                let entry = Entry::Inline(step.as_bytes().into());
                assert_eq!(
                    table.insert(&key, &entry).unwrap(),
                    model.insert(number, entry)
                );
            } else {
                assert_eq!(table.remove(&key), model.remove(&number));
            }
            assert_eq!(table.len(), model.len());
        }
        assert_eq!(table.slots().len(), 64, "the table did not shrink");
    }
}
