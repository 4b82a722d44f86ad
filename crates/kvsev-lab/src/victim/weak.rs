//! A small store over the real map, for the designs that the real store cannot be made into.

use kvsev_tree::{Map, Root, Write};

use super::{Depth, Flaw, Meddling, Objection, Victim};
use crate::copy::MapCopy;

/// Where a store keeps its root. A clone is a copy of the store's own memory of that.
pub(super) trait RootHolder: Clone {
    /// From which depth on a replay includes this memory.
    const DEPTH: Depth;

    /// Fails unless `root` is the current one.
    fn confirm(&mut self, root: Root) -> Result<(), Objection>;

    fn advance(&mut self, old: Root, new: Root) -> Result<(), Objection>;
}

pub(super) struct WeakStore<A> {
    map: Map,
    holder: A,
    flaw: Option<Flaw>,
    recording: Option<(MapCopy, A)>,
}

impl<A: RootHolder> WeakStore<A> {
    pub(super) fn new(holder: A, flaw: Option<Flaw>) -> Self {
        Self {
            map: Map::new(),
            holder,
            flaw,
            recording: None,
        }
    }
}

impl<A: RootHolder> Victim for WeakStore<A> {
    fn write(&mut self, key: &str, value: &str, by: Option<Meddling<'_>>) -> Result<(), Objection> {
        let mut waiting = Some(value.as_bytes().to_vec());
        let midway = matches!(by, Some(Meddling::TreeReplayedMidway));
        match by {
            Some(Meddling::Bytes(attack)) => waiting.iter_mut().for_each(|bytes| attack(bytes)),
            Some(Meddling::Replayed(earlier)) => waiting = Some(earlier.into()),
            Some(Meddling::Dropped) => waiting = None,
            Some(Meddling::TreeReplayedMidway) | None => {}
        }
        let writes = Vec::from_iter(waiting.as_deref().map(|value| Write {
            key: key.as_bytes(),
            value: Some(value),
        }));

        let mut update = self.map.prepare(&writes)?;
        let old_root = update.old_root();
        self.holder.confirm(old_root)?;
        if midway {
            self.replay(Depth::Tree);
        }
        if self.flaw == Some(Flaw::ReadsTwice) {
            update = self.map.prepare(&writes)?;
        }
        self.holder.advance(old_root, update.new_root())?;
        self.map.apply(update);
        Ok(())
    }

    fn read(&mut self, key: &str) -> Result<Option<Vec<u8>>, Objection> {
        let found = self.map.get(key.as_bytes())?;
        let root = found.root();
        self.holder.confirm(root)?;
        Ok(found.confirm(&root)?)
    }

    fn expose_map(&mut self, attack: &mut dyn FnMut(&mut Map)) {
        attack(&mut self.map);
    }

    fn record(&mut self) {
        self.recording = Some((MapCopy::take(&mut self.map), self.holder.clone()));
    }

    fn replay(&mut self, depth: Depth) {
        if let Some((map, _)) = &self.recording {
            map.replay(&mut self.map, depth);
        }
        if depth >= A::DEPTH {
            self.revert_head();
        }
    }

    fn revert_head(&mut self) {
        if let Some((_, holder)) = &self.recording {
            self.holder = holder.clone();
        }
    }
}
