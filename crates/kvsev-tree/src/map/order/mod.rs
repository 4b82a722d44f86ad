//! A hint from any key to the slot of the nearest key at or before it.
//!
//! This is a B+ tree that stores no keys. Between each two neighbours it keeps only their fork, the
//! first bit in which they differ. Those bits single out one item of a chunk, and one comparison
//! with that item's key places the sought key among them all (Ferguson's bit-tree). So a search
//! reads one key for each level, however long a prefix the keys share, and an update reads none.
//!
//! The items of layer 0 are slots, and those of each higher layer are the chunks below. A step that
//! meets nonsense gives up with `None`; the worst that can follow is a useless hint.

mod fork;
mod layer;

use self::fork::bit;
pub(super) use self::fork::fork;
use self::layer::{CAPACITY, Item, Layer, fork_of, id_of, item};
use super::records::Records;
use crate::layout::SENTINEL;

/// More than 2^32 slots need, so only damage can reach it.
const MAX_LAYERS: usize = 12;
/// A chunk with fewer items joins a neighbour, if together they leave this much room.
const SPARSE: usize = CAPACITY / 4;

pub(super) struct Order {
    layers: Vec<Layer>,
}

/// A slot that enters the order.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) id: u32,
    pub(super) previous: u32,
    /// Its forks with the keys before and after it.
    pub(super) forks: [u32; 2],
}

#[derive(Clone, Copy)]
enum Side {
    Before,
    After,
}

impl Order {
    pub(super) fn new() -> Self {
        Self {
            layers: vec![Layer::new()],
        }
    }

    /// For each key, the slot of the last key that is not above it, or else the sentinel.
    ///
    /// The searches descend in step, so that their waits for memory overlap.
    pub(super) fn floors<const N: usize>(
        &self,
        records: &Records,
        keys: &[&[u8]],
    ) -> [Option<u32>; N] {
        let mut ids = [Some(0); N];
        for (level, layer) in self.layers.iter().enumerate().rev() {
            ids[..keys.len()]
                .iter()
                .flatten()
                .for_each(|&chunk| layer.prefetch_chunk(chunk));
            let mut guesses = [None; N];
            for ((guess, chunk), key) in guesses.iter_mut().zip(ids).zip(keys) {
                *guess = chunk.and_then(|chunk| {
                    let items = layer.items(chunk)?;
                    let at = closest(items, key);
                    let slot = self.first_slot(level, id_of(items.get(at)?))?;
                    records.prefetch_entry(slot);
                    Some((items, at, slot))
                });
            }
            guesses
                .iter()
                .flatten()
                .for_each(|&(_, _, slot)| records.prefetch_body(slot));
            for ((id, guess), key) in ids.iter_mut().zip(guesses).zip(keys) {
                *id = guess.and_then(|(items, at, slot)| {
                    let found = if slot == SENTINEL {
                        None
                    } else {
                        Some(records.peek_key(slot)?)
                    };
                    Some(id_of(&items[settle(items, at, found, key)?]))
                });
            }
        }
        ids
    }

    /// The last slot that `is_early` accepts. It answers `None` for a slot that it cannot read,
    /// and the search goes around those, at the cost of many more comparisons.
    pub(super) fn search(&self, mut is_early: impl FnMut(u32) -> Option<bool>) -> Option<u32> {
        let mut budget = 4 * CAPACITY * self.layers.len();
        self.search_chunk(self.layers.len() - 1, 0, &mut is_early, &mut budget)
    }

    fn search_chunk(
        &self,
        level: usize,
        chunk: u32,
        is_early: &mut impl FnMut(u32) -> Option<bool>,
        budget: &mut usize,
    ) -> Option<u32> {
        for id in self.layers[level].items(chunk)?.iter().rev().map(id_of) {
            *budget = budget.checked_sub(1)?;
            let found = match (level, self.first_slot(level, id).and_then(&mut *is_early)) {
                (_, Some(false)) | (0, None) => None,
                (0, Some(true)) => Some(id),
                _ => self.search_chunk(level - 1, id, is_early, budget),
            };
            if found.is_some() {
                return found;
            }
        }
        None
    }

    #[inline]
    fn first_slot(&self, level: usize, id: u32) -> Option<u32> {
        let mut below = self.layers[..level].iter().rev();
        below.try_fold(id, |chunk, layer| layer.items(chunk)?.first().map(id_of))
    }

    pub(super) fn before(&self, slot: u32) -> Option<u32> {
        self.neighbour(0, slot, Side::Before)
    }

    fn neighbour(&self, level: usize, id: u32, side: Side) -> Option<u32> {
        let layer = self.layers.get(level)?;
        let (chunk, at) = layer.find(id)?;
        let (before, rest) = layer.items(chunk)?.split_at(at);
        let beyond = || layer.items(self.neighbour(level + 1, chunk, side)?);
        match side {
            Side::Before => before.last().or_else(|| beyond()?.last()),
            Side::After => rest.get(1).or_else(|| beyond()?.first()),
        }
        .map(id_of)
    }

    /// Prepares for changes next to two slots, the first of them sooner.
    pub(super) fn prefetch(&self, soon: u32, later: Option<u32>) {
        self.layers[0].prefetch_chunk_of(soon);
        later
            .into_iter()
            .for_each(|slot| self.layers[0].prefetch_home(slot));
    }

    pub(super) fn insert(&mut self, arrival: Arrival) {
        self.insert_at(0, arrival);
    }

    /// The earlier of the two new forks is the one that they replace, so the layers above change
    /// only if a chunk splits.
    fn insert_at(
        &mut self,
        level: usize,
        Arrival {
            id,
            previous,
            forks,
        }: Arrival,
    ) -> Option<()> {
        if level == self.layers.len() && level < MAX_LAYERS {
            self.layers.push(Layer::new());
        }
        let layer = self.layers.get_mut(level)?;
        layer.admit(id);
        let (chunk, at) = layer.find(previous)?;
        layer.splice(
            chunk,
            at,
            1,
            &[item(previous, forks[0]), item(id, forks[1])],
        )?;
        if layer.items(chunk)?.len() < CAPACITY {
            return Some(());
        }
        let new = layer.allocate()?;
        // Keys that come in order would otherwise leave every chunk half empty.
        let kept = if at + 2 == CAPACITY {
            CAPACITY - SPARSE / 4
        } else {
            CAPACITY / 2
        };
        layer.move_tail(chunk, kept, new)?;
        let forks = [layer.earliest_fork(chunk)?, layer.earliest_fork(new)?];
        self.insert_at(
            level + 1,
            Arrival {
                id: new,
                previous: chunk,
                forks,
            },
        )
    }

    pub(super) fn remove(&mut self, slot: u32) {
        self.remove_at(0, slot);
    }

    fn remove_at(&mut self, level: usize, id: u32) -> Option<()> {
        let previous = self.neighbour(level, id, Side::Before)?;
        let layer = &mut self.layers[level];
        let ((chunk, at), (previous_chunk, previous_at)) = (layer.find(id)?, layer.find(previous)?);
        let fork = fork_of(&layer.items(chunk)?[at])
            .min(fork_of(&layer.items(previous_chunk)?[previous_at]));
        layer.splice(previous_chunk, previous_at, 1, &[item(previous, fork)])?;
        layer.splice(chunk, at, 1, &[])?;
        if previous_chunk != chunk {
            self.refresh(level, previous_chunk);
            self.refresh(level, chunk);
        }
        self.merge_if_sparse(level, chunk)
    }

    /// Carries a chunk's earliest fork up through its ancestors.
    fn refresh(&mut self, level: usize, chunk: u32) -> Option<()> {
        let fork = self.layers[level].earliest_fork(chunk)?;
        let above = self.layers.get_mut(level + 1)?;
        let (parent, at) = above.find(chunk)?;
        above.splice(parent, at, 1, &[item(chunk, fork)])?;
        self.refresh(level + 1, parent)
    }

    fn merge_if_sparse(&mut self, level: usize, chunk: u32) -> Option<()> {
        let layer = &self.layers[level];
        let len = layer
            .items(chunk)
            .map(<[_]>::len)
            .filter(|&len| len < SPARSE)?;
        let partner = |side| {
            let other = self.neighbour(level + 1, chunk, side)?;
            (len == 0 || len + layer.items(other)?.len() + SPARSE <= CAPACITY).then_some(other)
        };
        let (left, right) = match partner(Side::Before) {
            Some(left) => (left, chunk),
            None => (chunk, partner(Side::After)?),
        };
        self.layers[level].move_tail(right, 0, left)?;
        self.layers[level].free(right)?;
        self.remove_at(level + 1, right)
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.layers.iter().map(Layer::memory_usage).sum::<usize>()
            + self.layers.capacity() * size_of::<Layer>()
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = (super::RegionKind, &mut [u8])> {
        let regions = self.layers.iter_mut().flat_map(Layer::regions);
        regions.map(|bytes| (super::RegionKind::OrderedIndex, bytes))
    }
}

/// The item that shares the longest prefix with `key`, judged by the forks alone.
#[inline]
fn closest(items: &[Item], key: &[u8]) -> usize {
    // After a turn to the left, the later forks that follow lie in the branch not taken.
    let (mut best, mut turned_left_at) = (0, u32::MAX);
    for (right, fork) in (1..items.len()).zip(items.iter().map(fork_of)) {
        let turns_right = (fork < turned_left_at) & bit(key, fork);
        best = std::hint::select_unpredictable(turns_right, right, best);
        turned_left_at =
            std::hint::select_unpredictable(turns_right, u32::MAX, fork.min(turned_left_at));
    }
    best
}

/// The last item that is not above `key`, given that the closest one is at `at` and has `found`.
fn settle(items: &[Item], at: usize, found: Option<&[u8]>, key: &[u8]) -> Option<usize> {
    let Some(parting) = fork(found, key) else {
        return Some(at);
    };
    // Neighbours that part from the closest item later than the key does are on its side of the key.
    let same_side = |item: &&Item| fork_of(item) > parting;
    if bit(key, parting) {
        Some(
            at + items[at..items.len() - 1]
                .iter()
                .take_while(same_side)
                .count(),
        )
    } else {
        at.checked_sub(1 + items[..at].iter().rev().take_while(same_side).count())
    }
}
