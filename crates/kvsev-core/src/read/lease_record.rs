//! A running lease, as it lies in memory.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use auth_protocol::Head;
use kvsev_tree::Root;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::key::{Check, Key, Tag};
use crate::lease::{Now, Ticks};

/// Readers only load it. A copy that is torn by a renewal fails its tag, as a garbled one does.
#[derive(Default)]
pub(super) struct LeaseRecord(pub(super) [AtomicU64; 9]);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Lease {
    root: [u8; 32],
    epoch: u64,
    start: Ticks,
    deadline: Ticks,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Tagged(Lease, Tag);

impl Lease {
    /// The era is not stored: each reader supplies its own.
    #[inline]
    fn note(mut self, era: u64, key: &Key) -> [u8; 64] {
        #[derive(IntoBytes)]
        #[repr(C)]
        struct Note(Lease, u64);
        if key.lacks(Check::Root) {
            (self.root, self.epoch) = ([0; 32], 0);
        } else if key.lacks(Check::Times) {
            (self.start, self.deadline) = (0, 0);
        }
        zerocopy::transmute!(Note(self, if key.lacks(Check::Era) { 0 } else { era }))
    }
}

impl LeaseRecord {
    #[inline]
    fn load(&self) -> Tagged {
        zerocopy::transmute!(self.0.each_ref().map(|word| word.load(Relaxed)))
    }

    fn store(&self, words: [u64; 9]) {
        (self.0.iter().zip(words)).for_each(|(place, word)| place.store(word, Relaxed));
    }

    /// The leased root, if the lease is on `epoch` and runs `now`.
    #[inline]
    pub(super) fn root(&self, key: &Key, epoch: u64, now: Now) -> Option<Root> {
        let Tagged(lease, tag) = self.load();
        let runs = (lease.start <= now.ticks || key.lacks(Check::NotBefore))
            && (now.ticks < lease.deadline || key.lacks(Check::Deadline))
            && lease.epoch == epoch
            && key.has_tagged(&lease.note(now.era, key), tag);
        runs.then(|| Root::from_bytes(lease.root))
    }

    #[inline]
    pub(super) fn hint(&self) -> Range<Ticks> {
        let Tagged(lease, _) = self.load();
        lease.start..lease.deadline
    }

    pub(super) fn end(&self) {
        self.store([0; 9]);
    }

    pub(super) fn grant(&self, key: &Key, head: &Head, start: Now, length: Ticks) {
        let lease = Lease {
            root: head.root,
            epoch: head.epoch.get(),
            start: start.ticks,
            deadline: start.ticks.saturating_add(length),
        };
        let tag = key.tag(&lease.note(start.era, key));
        self.store(zerocopy::transmute!(Tagged(lease, tag)));
    }
}

impl Clone for LeaseRecord {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|word| word.load(Relaxed).into()))
    }
}
