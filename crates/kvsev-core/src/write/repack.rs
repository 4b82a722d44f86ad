//! The same pairs in a new map, which has no free slot.

use alloc::vec::Vec;

use kvsev_tree::{Map, Root};

use super::change::fault_of;
use super::{Change, Fault};
use crate::damage::Finding;
use crate::read::{Confirmed, Pairs};

/// A copy in the making. It belongs on a stack, since only its root vouches for its map.
#[derive(Debug)]
pub struct Repack {
    copy: Map,
    root: Root,
    last_key: Option<Vec<u8>>,
}

impl Default for Repack {
    fn default() -> Self {
        Self {
            copy: Map::new(),
            root: Map::empty_root(),
            last_key: None,
        }
    }
}

impl Repack {
    /// Copies the next page, and returns whether more may follow. Each call has the same root.
    pub fn copy_page(&mut self, pairs: &Pairs, under: &Confirmed) -> Result<bool, Fault> {
        let page = kvsev_tree::copy_page(&pairs.0, self.last_key.as_deref(), &self.copy);
        let (update, last_key) = (page.map_err(|it| fault_of(it, None))?).confirm(&under.root())?;
        if update.old_root() != self.root {
            return Err(Finding::Data.into());
        }
        (self.root, self.last_key) = (update.new_root(), last_key);
        self.copy.apply(update);
        Ok(self.last_key.is_some())
    }

    /// The step that puts the copy in the place of `pairs`.
    pub fn finish(self, pairs: &Pairs, under: &Confirmed) -> Result<Change, Fault> {
        // The last key waited in memory between pages. If it was garbled, pairs are missing.
        if self.copy.len()?.confirm(&self.root)? != pairs.now(under).len()? {
            return Err(Finding::Data.into());
        }
        Change::replacing(under.root(), self.copy, self.root)
    }
}
