//! A hint from a key's hash to its slot.
//!
//! Linear hashing splits one bucket at a time, so the table is never rebuilt. A key may lie in
//! either of two buckets, which evens out their loads. An entry that finds no room is dropped,
//! since the ordered index finds every key too.

use std::hash::{BuildHasher, RandomState};

use siphasher::sip::SipHasher13;

use super::memory::Table;
use crate::layout::SENTINEL;

/// Entries in a bucket, which fills one cache line.
const WAYS: usize = 8;
const SLOTS_A_BUCKET: u32 = 5;
const MAX_EVICTIONS: usize = 32;

/// A hash and a slot. An unused entry has the sentinel's slot.
type Hint = [u32; 2];

/// The number of buckets follows from the number of slots, which callers pass as `size`.
pub(super) struct HashIndex {
    /// Secret, so that nobody can choose keys that collide.
    seed: [u8; 16],
    buckets: Table,
}

fn bucket_count(size: u32) -> u32 {
    size / SLOTS_A_BUCKET + 1
}

/// The two buckets, out of `count`, in which a hash may lie.
#[inline]
fn choices(hash: u32, count: u32) -> [u32; 2] {
    let mask = count.next_power_of_two() - 1;
    let other = (u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
    [hash, other].map(|bits| {
        if bits & mask < count {
            bits & mask
        } else {
            bits & (mask >> 1)
        }
    })
}

impl HashIndex {
    pub(super) fn new() -> Self {
        let random = RandomState::new();
        let seed = u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1));
        let mut buckets = Table::new(WAYS * size_of::<Hint>());
        buckets.reserve(1);
        Self {
            seed: seed.to_le_bytes(),
            buckets,
        }
    }

    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u32 {
        (SipHasher13::new_with_key(&self.seed).hash(key) >> 32) as u32
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u32, size: u32) {
        for bucket in choices(hash, bucket_count(size)) {
            self.buckets.prefetch(bucket);
        }
    }

    #[inline]
    fn bucket(&self, bucket: u32) -> [Hint; WAYS] {
        let words: [u32; 2 * WAYS] = self.buckets.words(bucket).unwrap_or_default();
        std::array::from_fn(|way| words.as_chunks().0[way])
    }

    fn set(&mut self, bucket: u32, way: usize, hint: Hint) {
        if let Some(bytes) = self.buckets.get_mut(bucket) {
            bytes.as_chunks_mut::<8>().0[way]
                .copy_from_slice(hint.map(u32::to_le_bytes).as_flattened());
        }
    }

    /// The slots that may hold a key with this hash.
    #[inline]
    pub(super) fn candidates(&self, hash: u32, size: u32) -> impl Iterator<Item = u32> {
        let hints = choices(hash, bucket_count(size))
            .into_iter()
            .flat_map(|at| self.bucket(at));
        hints.filter_map(move |[found, slot]| (found == hash && slot != SENTINEL).then_some(slot))
    }

    pub(super) fn grow(&mut self, size: u32, new_size: u32) {
        self.buckets.reserve(bucket_count(new_size));
        for new in bucket_count(size)..bucket_count(new_size) {
            let split = new - (1 << new.ilog2());
            for (way, hint) in self.bucket(split).into_iter().enumerate() {
                let moves = !choices(hint[0], new + 1).contains(&split);
                let (kept, moved) = if moves {
                    ([0; 2], hint)
                } else {
                    (hint, [0; 2])
                };
                self.set(split, way, kept);
                self.set(new, way, moved);
            }
        }
    }

    pub(super) fn insert(&mut self, hash: u32, slot: u32, size: u32) {
        let (mut hint, mut evicted_from) = ([hash, slot], None);
        for eviction in 0..MAX_EVICTIONS {
            let [first, second] = choices(hint[0], bucket_count(size));
            let room = |at| {
                self.bucket(at)
                    .iter()
                    .filter(|hint| hint[1] == SENTINEL)
                    .count()
            };
            let at = if evicted_from == Some(first) || room(second) > room(first) {
                second
            } else {
                first
            };
            let bucket = self.bucket(at);
            if let Some(way) = bucket.iter().position(|hint| hint[1] == SENTINEL) {
                return self.set(at, way, hint);
            }
            let way = (hint[1] as usize + eviction) % WAYS;
            self.set(at, way, hint);
            (hint, evicted_from) = (bucket[way], Some(at));
        }
    }

    pub(super) fn remove(&mut self, hash: u32, slot: u32, size: u32) {
        for at in choices(hash, bucket_count(size)) {
            if let Some(way) = self
                .bucket(at)
                .iter()
                .position(|hint| *hint == [hash, slot])
            {
                self.set(at, way, [0; 2]);
            }
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.buckets.memory_usage()
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = (super::RegionKind, &mut [u8])> {
        let regions = [&mut self.seed[..]]
            .into_iter()
            .chain(self.buckets.regions());
        regions.map(|bytes| (super::RegionKind::HashIndex, bytes))
    }
}
