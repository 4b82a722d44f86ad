//! Moves values into the holes below them, so that the end of the tier can be given back.
//!
//! A move is a write like any other, under a new secret. It counts only if its key still has the
//! value that was copied. The index is walked a page at a time, so nothing here grows with it.

use std::mem::take;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::entry::Locator;
use crate::error::Error;
use crate::tier::OpenTier;

/// Each pass moves the values beyond a line, in quarters of the tier's length without holes. The
/// first is enough if they fit the holes. If not, moving lower values joins the holes for them.
const LINES: [u64; 7] = [4, 3, 2, 1, 0, 2, 4];

/// One walk over an index, which moves the values that end beyond a line or lie in pieces.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    number: usize,
    line: u64,
}

impl Pass {
    /// Begins a compaction, which [`OpenTier::give_back`] ends.
    pub fn first(tier: &OpenTier) -> Self {
        tier.begin_compaction();
        let line = tier.ideal_and_real_end().0 / 4 * LINES[0];
        Self { number: 0, line }
    }

    /// The next, if one is worth while. The space that this one's moves left must be free by now.
    pub fn next(self, tier: &OpenTier) -> Option<Self> {
        let (number, (ideal, real)) = (self.number + 1, tier.ideal_and_real_end());
        let line = ideal / 4 * LINES.get(number)?;
        (real > ideal + ideal / 16).then_some(Self { number, line })
    }

    /// Whether this value is to be [copied down](OpenTier::copy_down).
    pub fn wants(self, value: &Locator) -> bool {
        value.end() > self.line || value.pieces.len() > 1
    }

    /// Whether so many values, of so many bytes in all, are enough for one commit.
    pub fn is_batch_full(values: usize, bytes: usize) -> bool {
        values >= 1024 || bytes >= 8 << 20
    }
}

pub(crate) struct Move<K> {
    pub(crate) key: K,
    pub(crate) old: Locator,
    pub(crate) new: Locator,
}

pub(crate) type Visit<'a, K> = &'a mut dyn FnMut(K, Locator) -> Result<ControlFlow<()>, Error>;

/// An index, as compaction sees it.
pub(crate) trait Movable {
    type Key;

    /// Visits the values in the tier, holding no lock. It may miss some while others write.
    fn scan(&self, visit: Visit<'_, Self::Key>) -> Result<(), Error>;

    /// Gives each key its new locator if it still has the old one, and frees whichever is unused.
    fn apply(&self, tier: &OpenTier, moves: Vec<Move<Self::Key>>) -> Result<(), Error>;
}

pub(crate) fn compact(
    index: &impl Movable,
    tier: &OpenTier,
    stop: &AtomicBool,
) -> Result<(), Error> {
    let passes = || {
        let mut next = Some(Pass::first(tier));
        while let Some(pass) = next {
            walk(index, tier, pass, stop)?;
            next = pass.next(tier);
        }
        Ok(())
    };
    let moved: Result<(), Error> = passes();
    moved.and(tier.give_back().map_err(Error::from))
}

fn walk(index: &impl Movable, tier: &OpenTier, pass: Pass, stop: &AtomicBool) -> Result<(), Error> {
    let (mut moves, mut bytes) = (Vec::new(), 0);
    let scanned = index.scan(&mut |key, old| {
        if stop.load(Relaxed) {
            return Ok(ControlFlow::Break(()));
        }
        if pass.wants(&old)
            && let Some(new) = tier.copy_down(&old)?
        {
            bytes += new.value_len();
            moves.push(Move { key, old, new });
        }
        if Pass::is_batch_full(moves.len(), bytes) {
            bytes = 0;
            index.apply(tier, take(&mut moves))?;
        }
        Ok(ControlFlow::Continue(()))
    });
    if !moves.is_empty() {
        index.apply(tier, moves)?;
    }
    scanned
}
