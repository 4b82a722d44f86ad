//! The step from one version of the map to the next, prepared but not yet applied.

use alloc::boxed::Box;

use kvsev_tree::Pinning;
use kvsev_tree::{HashedValue, Litter, Map, PrepareError, Root, Update, Write};

use super::{ALTERED, Fault};
use crate::damage::{Damage, Finding};
use crate::read::Pairs;

/// The next version. Dropping it changes nothing.
#[derive(Debug)]
pub struct Change {
    old_root: Root,
    update: Update,
    /// Whether the old map goes first.
    clear_first: bool,
    /// What then takes its place, if not an empty map.
    replacement: Option<Box<Map>>,
}

impl Change {
    /// Proves the old state under `root`, and computes the new root from the same copies.
    ///
    /// With `clear_first` it drops all that `root` covers. Nothing of that is read, so it may be damaged.
    pub fn new(
        map: &Map,
        root: Root,
        (clear_first, writes): (bool, &[Write<'_>]),
        hashed: &[&HashedValue],
    ) -> Result<Self, Fault> {
        let empty = clear_first.then(Map::new);
        let (map, base) = empty
            .as_ref()
            .map_or((map, root), |it| (it, Map::empty_root()));
        let first_key = writes.first().map(|write| write.key);
        match kvsev_tree::prepare_hashed(map, writes, hashed) {
            Ok(update) if update.old_root() == base => Ok(Self {
                old_root: root,
                update,
                clear_first,
                replacement: None,
            }),
            Ok(_) => Err(Finding::Data.at(first_key).into()),
            Err(error) => Err(fault_of(error, first_key)),
        }
    }

    /// Puts `map`, which has `new_root`, in the place of all that `old_root` covers.
    pub(super) fn replacing(old_root: Root, map: Map, new_root: Root) -> Result<Self, Fault> {
        Ok(Self {
            update: Self::new(&map, new_root, (false, &[]), &[])?.update,
            old_root,
            clear_first: true,
            replacement: Some(Box::new(map)),
        })
    }

    /// The old root and the new.
    pub fn roots(&self) -> [Root; 2] {
        [self.old_root, self.update.new_root()]
    }

    /// Whether the store's map stays exactly as it is.
    pub fn is_idle(&self) -> bool {
        !self.clear_first && self.update.new_root() == self.old_root
    }

    /// Returns what the map has let go of.
    pub fn apply(self, map: &mut Map) -> Litter {
        let mut litter = match self.clear_first {
            true => map.clear(),
            false => Litter::default(),
        };
        if let Some(replacement) = self.replacement {
            map.replace(*replacement);
        }
        // Before, so that nothing is kept for a pin that has gone; after, for the limit.
        map.tidy(&mut litter);
        map.apply(self.update);
        map.tidy(&mut litter);
        litter
    }
}

pub(super) fn fault_of(error: PrepareError, key: Option<&[u8]>) -> Fault {
    match error {
        PrepareError::Damage(damage) => Damage::from(damage).or_at(key).into(),
        PrepareError::Full => Fault::MapFull,
        // The batch refused any length past a limit when it was built.
        _ => ALTERED.into(),
    }
}

impl Pairs {
    /// See [`Change::apply`].
    pub fn apply(&mut self, change: Change) -> Litter {
        change.apply(&mut self.0)
    }
}
