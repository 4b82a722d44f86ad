//! A prepared version, and the step that makes it the stored one.

use std::fmt;
use std::ops::Range;

use super::Map;
use super::leaves::{LeafId, Leaves};
use super::memory::AHEAD;
use super::order::Arrival;
use super::records::{Entry, LargeCell};
use super::tree::{Header, Row};
use crate::Root;
use crate::layout::LIVE_HEAD_LEN;

/// The difference between two versions of a map. Dropping it changes nothing.
#[must_use = "an update changes nothing until it is applied"]
pub struct Update {
    pub(super) old_root: Root,
    pub(super) new_root: Root,
    pub(super) old_size: u32,
    pub(super) header: Header,
    /// The digests that change, and their levels.
    pub(super) digests: Vec<(usize, Row)>,
    pub(super) changes: Vec<(u32, Change)>,
    pub(super) leaves: Leaves,
    pub(super) long_values: Vec<u8>,
    /// Each new key's hash and place.
    pub(super) arrivals: Vec<(u32, Arrival)>,
    /// Each removed key's hash and slot.
    pub(super) departures: Vec<(u32, u32)>,
}

/// What happens to one slot.
pub(super) enum Change {
    Relink(u32),
    /// The key and value are in the new leaf. A long value is this range of `long_values`.
    Store(Entry, LeafId, Range<usize>),
    StoreLarge(Entry, LargeCell),
    /// It joins the free list, before this slot.
    Clear(u32),
}

impl Update {
    /// The root that the bytes this update builds on hash to. Apply it only if that is trusted.
    pub fn old_root(&self) -> Root {
        self.old_root
    }

    /// The root after the update. It equals the old one if the writes change nothing.
    pub fn new_root(&self) -> Root {
        self.new_root
    }
}

impl fmt::Debug for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Update")
            .field("old_root", &self.old_root)
            .field("new_root", &self.new_root)
            .finish_non_exhaustive()
    }
}

impl Map {
    /// Stores the new version. This hashes nothing and compares no keys.
    ///
    /// Damage done since [`prepare`](Self::prepare) is overwritten or stays damage. An update that
    /// was prepared on another version is damage itself: reads afterwards are right or fail.
    pub fn apply(&mut self, update: Update) {
        self.preserve(&update);
        let Update {
            old_size,
            header,
            digests,
            changes,
            leaves,
            long_values,
            arrivals,
            departures,
            ..
        } = update;
        let size = header.counts.size;
        self.tree.set_header(&header);
        for (level, row) in &digests {
            self.tree.store_row(*level, row);
        }

        self.records.reserve(size);
        let mut changes = changes.into_iter();
        while let Some((slot, change)) = changes.next() {
            if let Some((later, _)) = changes.as_slice().get(2 * AHEAD) {
                self.records.prefetch_entry(*later);
            }
            if let Some((soon, Change::Store(..) | Change::Clear(_))) =
                changes.as_slice().get(AHEAD)
            {
                self.records.prefetch_body(*soon);
            }
            match change {
                Change::Relink(next) => self.records.relink(slot, next),
                Change::Store(entry, leaf, long_value) => {
                    let body = [
                        &leaves.message(leaf)[LIVE_HEAD_LEN..],
                        &long_values[long_value],
                    ];
                    self.records.store(slot, entry, body);
                }
                Change::StoreLarge(entry, cell) => self.records.store_large(slot, entry, cell),
                Change::Clear(next) => self.records.clear(slot, next),
            }
        }

        self.hashes.grow(old_size, size);
        for (at, &(hash, arrival)) in arrivals.iter().enumerate() {
            self.prefetch_indexes(size, |ahead| {
                arrivals
                    .get(at + ahead)
                    .map(|(hash, arrival)| (*hash, arrival.previous))
            });
            self.hashes.insert(hash, arrival.id, size);
            self.order.insert(arrival);
        }
        for (at, &(hash, slot)) in departures.iter().enumerate() {
            self.prefetch_indexes(size, |ahead| departures.get(at + ahead).copied());
            self.hashes.remove(hash, slot, size);
            self.order.remove(slot);
        }
    }

    /// `coming` gives the hash and the slot that the step so far ahead will touch.
    fn prefetch_indexes(&self, size: u32, coming: impl Fn(usize) -> Option<(u32, u32)>) {
        if let Some((hash, slot)) = coming(AHEAD) {
            self.hashes.prefetch(hash, size);
            self.order
                .prefetch(slot, coming(2 * AHEAD).map(|(_, slot)| slot));
        }
    }
}
