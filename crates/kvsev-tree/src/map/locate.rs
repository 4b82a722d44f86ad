//! Finds the leaves that settle whether keys are present.
//!
//! An operation first believes the indexes, and checks all that it copied at the end. If that
//! fails it runs once more, checking each step, so that a bad hint costs time and nothing else.

use std::ops::Bound;

use super::Map;
use super::error::{Damage, Fault};
use super::leaves::{LeafId, Leaves};
use super::memory::prefetch;
use super::paths::Paths;
use super::tree::Header;
use crate::layout::{SENTINEL, is_before};

/// How many searches run in step.
const GROUP: usize = 32;
/// How many links a wary search follows past its best hint.
const MAX_WALK: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Trusting,
    Wary,
}

/// Runs an operation, and runs it again warily if it meets damage.
pub(super) fn with_retry<T>(operation: impl Fn(Mode) -> Result<T, Damage>) -> Result<T, Damage> {
    operation(Mode::Trusting).or_else(|_| operation(Mode::Wary))
}

/// The copies that settle one key, once they are checked.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Found(LeafId),
    Gap(Gap),
}

/// Two linked leaves, or the last leaf.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub(super) before: LeafId,
    pub(super) after: Option<LeafId>,
}

impl Gap {
    fn contains(&self, leaves: &Leaves, key: &[u8]) -> bool {
        self.after
            .is_none_or(|after| leaves.get(after).key().is_some_and(|after| key < after))
            && leaves
                .get(self.before)
                .is_sentinel_or(|before| before < key)
    }
}

/// A key's position among those asked for, and its place.
pub(super) type Located = (usize, Place);

impl Map {
    /// Copies the leaves for each key. The gaps come in key order, and equal keys in their own.
    pub(super) fn locate(
        &self,
        header: &Header,
        keys: &[&[u8]],
        mode: Mode,
        leaves: &mut Leaves,
    ) -> Result<Vec<Located>, Damage> {
        let mut places = Vec::with_capacity(keys.len());
        let mut misses = match mode {
            Mode::Trusting => self.locate_by_hash(header, keys, leaves, &mut places),
            Mode::Wary => (0..keys.len()).collect(),
        };
        misses.sort_by_key(|&at| (keys[at], at));

        let mut last_gap: Option<Gap> = None;
        for group in misses.chunks(GROUP) {
            let group_keys: Vec<_> = group.iter().map(|&at| keys[at]).collect();
            let in_last_gap = |gap: Option<Gap>, leaves: &Leaves, key| {
                gap.filter(|gap| gap.contains(leaves, key))
            };
            let mut floors = [None; GROUP];
            if mode == Mode::Trusting
                && in_last_gap(last_gap, leaves, group_keys[group.len() - 1]).is_none()
            {
                floors = self.order.floors(&self.records, &group_keys);
                self.prefetch_gaps(&floors[..group.len()]);
            }
            for ((&at, key), floor) in group.iter().zip(group_keys).zip(floors) {
                let place = match in_last_gap(last_gap, leaves, key) {
                    Some(gap) => Ok(Place::Gap(gap)),
                    None => match mode {
                        Mode::Trusting => floor.ok_or(Fault::Link),
                        Mode::Wary => self.wary_floor(header, Bound::Excluded(key)),
                    }
                    .and_then(|floor| self.copy_place(floor, key, leaves)),
                };
                let place = place.map_err(|fault| fault.at(key))?;
                if let Place::Gap(gap) = place {
                    last_gap = Some(gap);
                }
                places.push((at, place));
            }
        }
        Ok(places)
    }

    /// Places the keys that the hash index finds, and returns the others.
    fn locate_by_hash(
        &self,
        header: &Header,
        keys: &[&[u8]],
        leaves: &mut Leaves,
        places: &mut Vec<Located>,
    ) -> Vec<usize> {
        let size = header.counts.size;
        let (mut hints, mut misses) = (Vec::with_capacity(keys.len()), Vec::new());
        for (first, keys) in (0..).step_by(GROUP).zip(keys.chunks(GROUP)) {
            let mut hashes = [0; GROUP];
            for (hash, key) in hashes.iter_mut().zip(keys) {
                *hash = self.hashes.hash(key);
                self.hashes.prefetch(*hash, size);
            }
            for (at, &hash) in (first..).zip(&hashes[..keys.len()]) {
                match self.hashes.candidates(hash, size).next() {
                    Some(slot) => hints.push((slot, at)),
                    None => misses.push(at),
                }
            }
        }
        // Every later step wants the copies in slot order.
        hints.sort_unstable_by_key(|&(slot, _)| slot);
        for group in hints.chunks(GROUP) {
            for &(slot, at) in group {
                self.records.prefetch_entry(slot);
                prefetch(keys[at]);
            }
            (group.iter()).for_each(|&(slot, _)| self.records.prefetch_body(slot));
            for &(slot, at) in group {
                match leaves.copy(&self.records, slot).ok() {
                    Some(id) if leaves.get(id).key() == Some(keys[at]) => {
                        places.push((at, Place::Found(id)))
                    }
                    copied => {
                        copied.inspect(|_| leaves.pop());
                        misses.push(at);
                    }
                }
            }
        }
        misses
    }

    fn prefetch_gaps(&self, floors: &[Option<u32>]) {
        let floors = || floors.iter().flatten().copied();
        let nexts = || {
            floors()
                .filter_map(|slot| self.records.entry(slot))
                .map(|entry| entry.next)
        };
        floors().for_each(|slot| self.records.prefetch_entry(slot));
        nexts().for_each(|slot| self.records.prefetch_entry(slot));
        floors()
            .chain(nexts())
            .for_each(|slot| self.records.prefetch_body(slot));
    }

    fn copy_place(&self, floor: u32, key: &[u8], leaves: &mut Leaves) -> Result<Place, Fault> {
        let before = leaves.copy(&self.records, floor)?;
        let leaf = leaves.get(before);
        if leaf.key() == Some(key) {
            return Ok(Place::Found(before));
        }
        let next = leaf.next;
        let after = (next != SENTINEL)
            .then(|| leaves.copy(&self.records, next))
            .transpose()?;
        let gap = Gap { before, after };
        if gap.contains(leaves, key) {
            Ok(Place::Gap(gap))
        } else {
            Err(Fault::Link)
        }
    }

    /// A hint at the last slot before `start`, which may be the sentinel.
    pub(super) fn floor(
        &self,
        header: &Header,
        start: Bound<&[u8]>,
        mode: Mode,
    ) -> Result<u32, Fault> {
        match mode {
            Mode::Trusting => self.trusting_floor(start).ok_or(Fault::Link),
            Mode::Wary => self.wary_floor(header, start),
        }
    }

    fn trusting_floor(&self, start: Bound<&[u8]>) -> Option<u32> {
        let (Bound::Included(key) | Bound::Excluded(key)) = start else {
            return Some(SENTINEL);
        };
        let [floor] = self.order.floors(&self.records, &[key]);
        let overshot = self
            .records
            .peek_key(floor?)
            .is_some_and(|key| !is_before(key, start));
        if overshot {
            self.order.before(floor?)
        } else {
            floor
        }
    }

    /// Tries each source of hints in turn, and last of all the links alone.
    fn wary_floor(&self, header: &Header, start: Bound<&[u8]>) -> Result<u32, Fault> {
        let (Bound::Included(key) | Bound::Excluded(key)) = start else {
            return Ok(SENTINEL);
        };
        let probe = |slot| self.probe(header, slot, start);
        let walk = |from: u32| {
            let (mut slot, mut here) = (from, probe(from)?);
            for _ in 0..MAX_WALK {
                if !here.is_early {
                    break;
                }
                if here.is_key || here.next == SENTINEL {
                    return Ok(slot);
                }
                let next = probe(here.next)?;
                if !next.is_early {
                    return Ok(slot);
                }
                (slot, here) = (here.next, next);
            }
            Err(Fault::Link)
        };

        let mut fault = Fault::Link;
        let searched = || {
            self.order
                .search(|slot| probe(slot).ok().map(|probe| probe.is_early))
        };
        let hints = (self
            .hashes
            .candidates(self.hashes.hash(key), header.counts.size))
        .chain(std::iter::once_with(|| self.trusting_floor(start)).flatten())
        .chain(std::iter::once_with(searched).flatten())
        .chain([SENTINEL]);
        for hint in hints {
            match walk(hint) {
                Ok(slot) => return Ok(slot),
                Err(found) if fault == Fault::Link => fault = found,
                Err(_) => {}
            }
        }
        Err(fault)
    }

    fn probe(&self, header: &Header, slot: u32, start: Bound<&[u8]>) -> Result<Probe, Fault> {
        let mut leaves = Leaves::with_capacity(1);
        let id = leaves.copy(&self.records, slot)?;
        Paths::check(self.into(), header, &leaves)?;
        let leaf = leaves.get(id);
        Ok(Probe {
            is_early: leaf.is_sentinel_or(|key| is_before(key, start)),
            is_key: leaf.key().is_some_and(|key| start == Bound::Excluded(key)),
            next: leaf.next,
        })
    }
}

/// What one checked leaf says about the start of a range.
struct Probe {
    /// It lies before the start.
    is_early: bool,
    /// Nothing can lie between it and the start.
    is_key: bool,
    next: u32,
}
