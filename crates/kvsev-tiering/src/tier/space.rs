//! Which parts of the tier are free.
//!
//! A value takes the lowest hole that fits, which keeps the tier short. This is only a hint: if it
//! is wrong, a write lands on another value, whose reads then fail.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use crate::entry::{Extent, GRANULE, Pieces};

const CLASSES: usize = 128;
/// A request's own class also holds holes that are too small, so only its first few are tried.
const TRIES: usize = 8;

/// Four classes to each doubling of size.
fn class(len: u64) -> usize {
    let granules = len / GRANULE;
    let shift = granules.max(4).ilog2() - 2;
    let class = 4 * u64::from(shift) + (granules >> shift);
    usize::try_from(class).map_or(CLASSES - 1, |class| class.min(CLASSES - 1))
}

pub(super) struct Space {
    bounds: Range<u64>,
    /// Each hole's start, by its end, which stays the same as the hole is used up.
    holes: BTreeMap<u64, u64>,
    /// The ends of the holes of each class.
    classes: [BTreeSet<u64>; CLASSES],
    /// A bit for each class that has a hole.
    stocked: u128,
    free: u64,
}

impl Space {
    pub(super) fn new(bounds: Range<u64>) -> Self {
        let mut space = Self {
            bounds: bounds.clone(),
            holes: BTreeMap::new(),
            classes: [const { BTreeSet::new() }; CLASSES],
            stocked: 0,
            free: 0,
        };
        space.add(bounds);
        space
    }

    pub(super) fn free(&self) -> u64 {
        self.free
    }

    pub(super) fn used(&self) -> u64 {
        (self.bounds.end - self.bounds.start).saturating_sub(self.free)
    }

    /// The offset after the last byte in use.
    pub(super) fn end(&self) -> u64 {
        *self.holes.get(&self.bounds.end).unwrap_or(&self.bounds.end)
    }

    /// The first free bytes at `offset` or after it.
    pub(super) fn free_from(&self, offset: u64) -> Option<Range<u64>> {
        let hole = self.hole_after(Bound::Excluded(offset))?;
        Some(hole.start.max(offset)..hole.end)
    }

    /// Takes `len` bytes in one piece, which ends at `limit` or before.
    pub(super) fn take_whole(&mut self, len: u64, limit: u64) -> Option<Extent> {
        let hole = self.lowest_hole(len).filter(|it| it.start + len <= limit)?;
        Some(self.take_front(hole, len))
    }

    /// Takes `len` bytes, in pieces if it must. Each piece costs trusted memory, so there are
    /// never many small ones.
    pub(super) fn take(&mut self, len: u64) -> Option<Pieces> {
        let (mut pieces, mut missing) = (Pieces::new(), len);
        while missing > 0
            && missing <= self.free
            && (pieces.len() as u64) < 8 + len / 256
            && let Some(hole) = self.lowest_hole(missing).or_else(|| self.large_hole())
        {
            let len = missing.min(hole.end - hole.start);
            pieces.push(self.take_front(hole, len));
            missing -= len;
        }
        if missing == 0 {
            return Some(pieces);
        }
        pieces.into_iter().for_each(|piece| self.release(piece));
        None
    }

    /// Marks `extent` as used, whatever it was.
    pub(super) fn claim(&mut self, extent: Extent) {
        while let Some(hole) = self.hole_after(Bound::Excluded(extent.start()))
            && hole.start < extent.end()
        {
            self.remove(&hole);
            self.add(hole.start..extent.start());
            self.add(extent.end()..hole.end);
        }
    }

    /// Marks `extent` as free, whatever it was.
    pub(super) fn release(&mut self, extent: Extent) {
        let mut freed = extent.start().max(self.bounds.start)..extent.end().min(self.bounds.end);
        while !freed.is_empty()
            && let Some(hole) = self.hole_after(Bound::Included(freed.start))
            && hole.start <= freed.end
        {
            self.remove(&hole);
            freed = freed.start.min(hole.start)..freed.end.max(hole.end);
        }
        self.add(freed);
    }

    fn hole_after(&self, end: Bound<u64>) -> Option<Range<u64>> {
        let (&end, &start) = self.holes.range((end, Bound::Unbounded)).next()?;
        Some(start..end)
    }

    fn hole(&self, end: u64) -> Option<Range<u64>> {
        Some(*self.holes.get(&end)?..end)
    }

    fn lowest_hole(&self, len: u64) -> Option<Range<u64>> {
        let own = class(len);
        let fits = |&end: &u64| self.hole(end).is_some_and(|it| it.start + len <= end);
        let mut lowest = self.classes[own].iter().copied().take(TRIES).find(fits);
        let mut larger = self.stocked & (u128::MAX << own << 1);
        while larger != 0 {
            let first = self.classes[larger.trailing_zeros() as usize].first();
            lowest = lowest.into_iter().chain(first.copied()).min();
            larger &= larger - 1;
        }
        self.hole(lowest?)
    }

    fn large_hole(&self) -> Option<Range<u64>> {
        self.hole(*self.classes[self.stocked.checked_ilog2()? as usize].first()?)
    }

    fn take_front(&mut self, hole: Range<u64>, len: u64) -> Extent {
        let rest = hole.start + len..hole.end;
        if class(rest.end - rest.start) == class(hole.end - hole.start) {
            self.holes.insert(rest.end, rest.start);
            self.free = self.free.saturating_sub(len);
        } else {
            self.remove(&hole);
            self.add(rest);
        }
        Extent::new(hole.start, len)
    }

    fn add(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            let class = class(hole.end - hole.start);
            self.holes.insert(hole.end, hole.start);
            self.classes[class].insert(hole.end);
            self.stocked |= 1 << class;
            self.free += hole.end - hole.start;
        }
    }

    fn remove(&mut self, hole: &Range<u64>) {
        let class = class(hole.end - hole.start);
        self.holes.remove(&hole.end);
        self.classes[class].remove(&hole.end);
        self.stocked &= !(u128::from(self.classes[class].is_empty()) << class);
        self.free = self.free.saturating_sub(hole.end - hole.start);
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn granules(extent: Extent) -> impl Iterator<Item = u64> {
        (extent.start()..extent.end()).step_by(16)
    }

    #[test]
    fn no_byte_is_given_out_twice_or_lost() {
        let (mut rng, bounds) = (StdRng::seed_from_u64(1), 64..1 << 16);
        let mut space = Space::new(bounds.clone());
        let (mut taken, mut model, mut scattered) = (Vec::new(), BTreeSet::new(), 0);
        for _ in 0..20_000 {
            let most = 1 << rng.random_range(1..9);
            let len = GRANULE * rng.random_range(1..most);
            if let Some(pieces) = space.take(len) {
                let all: Vec<_> = pieces.iter().copied().flat_map(granules).collect();
                assert_eq!(all.len() as u64 * GRANULE, len);
                assert!(
                    all.iter()
                        .all(|at| bounds.contains(at) && model.insert(*at))
                );
                scattered += usize::from(pieces.len() > 1);
                taken.push(pieces);
            } else {
                for piece in taken.swap_remove(rng.random_range(0..taken.len())) {
                    space.release(piece);
                    assert!(granules(piece).all(|at| model.remove(&at)));
                }
            }
            assert_eq!(space.used(), model.len() as u64 * GRANULE);
            assert_eq!(space.end(), model.last().map_or(64, |last| last + GRANULE));
        }
        assert!(scattered > 100);

        let mut rebuilt = Space::new(bounds.clone());
        taken.iter().flatten().for_each(|&it| rebuilt.claim(it));
        assert_eq!((&rebuilt.holes, rebuilt.free), (&space.holes, space.free));
        // Releasing twice does no harm.
        for &piece in taken.iter().chain(&taken).flatten() {
            space.release(piece);
        }
        assert_eq!(space.holes, Space::new(bounds).holes);
        assert_eq!(space.used(), 0);
    }

    /// A server evicts down to this share, and should then need no compaction.
    #[test]
    fn with_an_eighth_free_any_value_finds_room_in_few_pieces() {
        const CAPACITY: u64 = 64 << 20;
        let (mut rng, mut space) = (StdRng::seed_from_u64(2), Space::new(0..CAPACITY));
        let (mut taken, mut count) = (Vec::<Pieces>::new(), 0);
        for _ in 0..100_000 {
            let most = if rng.random_ratio(1, 200) {
                65_536
            } else {
                256
            };
            let pieces = space.take(GRANULE * rng.random_range(33..most)).unwrap();
            count += pieces.len();
            taken.push(pieces);
            while space.free() < CAPACITY / 8 {
                let victim = taken.swap_remove(rng.random_range(0..taken.len()));
                victim.into_iter().for_each(|piece| space.release(piece));
            }
        }
        assert!(count < 150_000, "{count} pieces");
    }

    #[test]
    fn a_hole_of_the_same_size_is_used_again() {
        let mut space = Space::new(0..1 << 40);
        let taken: Vec<_> = (0..9).map(|_| space.take(4112).unwrap()[0]).collect();
        space.release(taken[6]);
        space.release(taken[2]);
        assert_eq!(space.take_whole(4112, taken[2].end() - 1), None);
        assert_eq!(space.take(4112).unwrap()[..], [taken[2]]);
        assert_eq!(space.take(4112).unwrap()[..], [taken[6]]);
    }
}
