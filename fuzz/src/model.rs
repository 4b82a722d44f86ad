//! A map beside its trusted root, and the plain map that says what it should hold.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use kvsev_tree::{Map, PageLimit, PrepareError, RegionKind, Root, Row, Write};

use crate::Input;

pub type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;
pub type Range<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

pub const NO_LIMIT: PageLimit = PageLimit {
    pairs: usize::MAX,
    bytes: usize::MAX,
};

pub struct Model {
    pub map: Map,
    pub root: Root,
    pub pairs: Pairs,
}

impl Default for Model {
    fn default() -> Self {
        let mut map = Map::new();
        // The hash index's seed, which would make each run of an input differ.
        let mut regions = map.danger_regions().into_iter();
        let seed = regions.find(|(kind, _)| *kind == RegionKind::HashIndex);
        seed.unwrap().1.fill(7);
        drop(regions);
        Self {
            map,
            root: Map::empty_root(),
            pairs: Pairs::new(),
        }
    }
}

impl Model {
    /// Commits as a store does, only on top of the trusted root. Says whether it did.
    pub fn commit(&mut self, writes: &[Write<'_>]) -> bool {
        match self.map.prepare(writes) {
            Ok(update) if update.old_root() == self.root => {
                self.root = update.new_root();
                self.map.apply(update);
                apply(writes, &mut self.pairs);
                true
            }
            Ok(_) | Err(PrepareError::Damage(_)) => false,
            Err(other) => panic!("{other}"),
        }
    }

    pub fn rows(&self, range: Range<'_>) -> Vec<Row<'_>> {
        let rows = self.pairs.iter().map(|(key, value)| (&key[..], &value[..]));
        rows.filter(|(key, _)| RangeBounds::<[u8]>::contains(&range, *key))
            .collect()
    }
}

pub fn apply(writes: &[Write<'_>], pairs: &mut Pairs) {
    for write in writes {
        match write.value {
            Some(value) => pairs.insert(write.key.into(), value.into()),
            None => pairs.remove(write.key),
        };
    }
}

/// All that `map` holds under `root`, unless it is damaged.
pub fn contents(map: &Map, root: &Root) -> Option<Pairs> {
    let page = map
        .range(Bound::Unbounded, Bound::Unbounded, NO_LIMIT)
        .ok()?;
    let page = page.confirm(root).ok()?;
    assert!(page.complete);
    Some(page.pairs.into_iter().collect())
}

/// Reads two bounds, each a kind and a short key.
pub fn range<'a>(input: &mut Input<'a>) -> Range<'a> {
    let mut bound = || match (input.byte() % 3, input.short()) {
        (0, key) => Bound::Included(key),
        (1, key) => Bound::Excluded(key),
        _ => Bound::Unbounded,
    };
    (bound(), bound())
}
