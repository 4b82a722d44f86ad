//! The step from one version of the map to the next, prepared but not yet applied.

use kvsev_merkle::{Export, HashedValue, Map, PrepareError, Root, Update, Write};

use super::{ALTERED, Fault};
use crate::damage::{Damage, Finding};
use crate::read::Pairs;

/// The next version. Dropping it changes nothing.
#[derive(Debug)]
pub struct Change {
    old_root: Root,
    update: Update,
    /// The map to which the update applies, if that is not the store's.
    replacement: Option<Map>,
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
        let replacement = clear_first.then(Map::new);
        let (map, base) = (replacement.as_ref()).map_or((map, root), |it| (it, Map::empty_root()));
        let first_key = writes.first().map(|write| write.key);
        match map.prepare_hashed(writes, hashed) {
            Ok(update) if update.old_root() == base => Ok(Self {
                old_root: root,
                update,
                replacement,
            }),
            Ok(_) => Err(Finding::Data.at(first_key).into()),
            Err(PrepareError::Damage(damage)) => Err(Damage::from(damage).or_at(first_key).into()),
            Err(PrepareError::Full) => Err(Fault::MapFull),
            // The batch refused any length past a limit when it was built.
            Err(_) => Err(ALTERED.into()),
        }
    }

    /// The old root and the new.
    pub fn roots(&self) -> [Root; 2] {
        [self.old_root, self.update.new_root()]
    }

    /// Whether the store's map stays exactly as it is.
    pub fn is_idle(&self) -> bool {
        self.replacement.is_none() && self.update.new_root() == self.old_root
    }

    /// Returns the map that was replaced, which takes time to free.
    pub fn apply(self, map: &mut Map) -> Option<Map> {
        let replaced = self.replacement.map(|empty| core::mem::replace(map, empty));
        map.apply(self.update);
        replaced
    }
}

impl Pairs {
    /// Applies `change`, and keeps for `export` what that overwrites. Returns the pairs that a
    /// clearing has replaced.
    pub fn apply(&mut self, change: Change, export: Option<&mut Export>) -> Option<Self> {
        if let (Some(export), None) = (export, &change.replacement) {
            export.preserve(&self.0, &change.update);
        }
        change.apply(&mut self.0).map(Self)
    }
}
