//! When each item was last read: eight bytes for each of the store's slots, which nothing authenticates.
//!
//! A record tells when it was written. So a write needs no note here, and a slot's next item does not
//! take an earlier one's reads for its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::Time;
use crate::command::Recency;
use crate::item::Item;

const PAGE: usize = 1 << 16;
const PAGES: usize = 1 << 8;

/// A time in its upper half. The low bits of the latest CAS id order the events of one second.
pub(super) type Moment = u64;

fn moment(time: Time, cas: u64) -> Moment {
    u64::from(time) << 32 | cas & u64::from(u32::MAX)
}

pub(super) fn time_of(moment: Moment) -> Time {
    (moment >> 32) as Time
}

/// It is allocated when it is first written.
type Lazy<T> = OnceLock<Box<[T]>>;

fn filled<T: Default>(lazy: &Lazy<T>, len: usize) -> &[T] {
    lazy.get_or_init(|| (0..len).map(|_| T::default()).collect())
}

pub(super) struct Reads {
    pages: Lazy<Lazy<Lazy<AtomicU64>>>,
    pub(super) latest_cas: AtomicU64,
}

impl Reads {
    pub(super) fn since(cas: u64) -> Self {
        let (pages, latest_cas) = (Lazy::new(), cas.into());
        Self { pages, latest_cas }
    }

    fn get(&self, slot: u32) -> Option<&AtomicU64> {
        let (page, at) = (slot as usize / PAGE, slot as usize % PAGE);
        self.pages.get()?[page / PAGES].get()?[page % PAGES]
            .get()?
            .get(at)
    }

    pub(super) fn note(&self, slot: u32, item: &Item, now: Time) {
        let (page, at) = (slot as usize / PAGE, slot as usize % PAGE);
        let pages = filled(&filled(&self.pages, PAGES)[page / PAGES], PAGES);
        let read = moment(now, self.latest_cas.load(Relaxed)).max(moment(item.stored, item.cas));
        filled(&pages[page % PAGES], PAGE)[at].store(read, Relaxed);
    }

    pub(super) fn forget(&self, slot: u32) {
        self.get(slot).inspect(|read| read.store(0, Relaxed));
    }

    /// For when the items have moved to other slots.
    pub(super) fn forget_all(&self) {
        fn made<T>(lazy: &Lazy<T>) -> impl Iterator<Item = &T> {
            lazy.get().into_iter().flatten()
        }
        (made(&self.pages).flat_map(made).flat_map(made)).for_each(|read| read.store(0, Relaxed));
    }

    /// When the item was last read or else written, and whether it has been read.
    pub(super) fn last_use(&self, slot: u32, item: &Item) -> (Moment, bool) {
        let read = self.get(slot).map_or(0, |read| read.load(Relaxed));
        let written = moment(item.stored, item.cas);
        (read.max(written), read >= written)
    }

    pub(super) fn recency(&self, slot: u32, item: &Item, now: Time) -> Recency {
        let (used, fetched) = self.last_use(slot, item);
        Recency {
            fetched,
            idle_seconds: now.saturating_sub(time_of(used)),
        }
    }
}
