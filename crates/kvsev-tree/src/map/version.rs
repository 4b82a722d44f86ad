//! The stored bytes of one version of a map: the current one, or one that is pinned.

use std::ops::Bound::{self, Included};

use super::error::{Damage, Fault};
use super::history::Layer;
use super::leaves::Leaf;
use super::locate::Mode;
use super::range::{PageLimit, Reading};
use super::tree::{Header, Node};
use super::{Map, Unconfirmed};
use crate::layout::{SENTINEL, is_before};

/// One version of a [`Map`], whose reads are checked as the map's own are.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations)]
pub struct Version<'a> {
    pub(super) map: &'a Map,
    /// What has changed since, from its own layer on.
    pub(super) layers: &'a [Layer],
}

impl<'a> From<&'a Map> for Version<'a> {
    fn from(map: &'a Map) -> Self {
        Self { map, layers: &[] }
    }
}

impl<'a> Version<'a> {
    /// The value of `key`. If `keys_only`, a present key's is empty.
    pub fn get(self, key: &[u8], keys_only: bool) -> Result<Unconfirmed<Option<Vec<u8>>>, Damage> {
        if self.layers.is_empty() {
            if !keys_only {
                return self.map.get(key);
            } else if let Some(root) = self.map.if_present(key, |found| Some(found.root)) {
                return Ok(Unconfirmed::about(key, Some(Vec::new()), root));
            }
        }
        let (limit, reverse) = (PageLimit { pairs: 1, bytes: 0 }, false);
        let reading = Reading { reverse, keys_only };
        let (mut page, root) = self.read_page(Included(key), Included(key), limit, reading)?;
        let value = page.pairs.pop().map(|(_, value)| value);
        Ok(Unconfirmed::about(key, value, root))
    }

    /// The number of pairs.
    pub fn len(self) -> Result<Unconfirmed<u64>, Damage> {
        let header = self.header().map_err(Fault::anywhere)?;
        Ok(Unconfirmed::new(header.counts.live.into(), header.root()))
    }

    /// The bytes that are kept for this version and for no later one.
    pub fn own_memory(self) -> usize {
        self.layers.first().map_or(0, Layer::memory_usage)
    }

    pub(super) fn header(self) -> Result<Header, Fault> {
        (self.layers.first()).map_or_else(|| self.map.header(), |it| self.map.bounded(it.header))
    }

    /// Points into stored memory, so it is only good for making a copy.
    #[inline]
    pub(super) fn leaf(self, slot: u32) -> Result<Leaf<'a>, Fault> {
        let kept = self
            .layers
            .iter()
            .find_map(|layer| layer.kept.slots.leaf(slot));
        kept.unwrap_or_else(|| Leaf::stored(&self.map.records, slot))
    }

    pub(super) fn long_value(self, slot: u32) -> Result<&'a [u8], Fault> {
        let kept = self
            .layers
            .iter()
            .find_map(|it| it.kept.slots.long_value(slot));
        (kept.or_else(|| self.map.records.long_value(slot))).ok_or(Fault::Record)
    }

    #[inline]
    pub(super) fn copy_node(self, level: usize, index: u32, into: &mut Node) -> Result<(), Fault> {
        match self.layers.iter().find_map(|it| it.kept.node(level, index)) {
            Some(kept) => into.copy_from(Some(kept)),
            None => self.map.tree.copy(level, index, into),
        }
    }

    /// A hint at the last slot before `start`, which may be the sentinel.
    ///
    /// The map's indexes find that slot for as long as it keeps its link. After that, the layer in
    /// which it lost the link does.
    pub(super) fn floor(self, start: Bound<&[u8]>, mode: Mode) -> Result<u32, Fault> {
        let current = self.map.floor(&self.map.header()?, start, mode)?;
        let Some(own) = self.layers.first() else {
            return Ok(current);
        };
        let hints = self
            .layers
            .iter()
            .filter_map(|it| it.kept.slots.floor(start));
        let keyed = (hints.chain([current]))
            .filter(|&slot| slot < own.header.counts.size)
            .filter_map(|slot| Some((self.leaf(slot).ok()?.key()?, slot)));
        let last = keyed.filter(|(key, _)| is_before(key, start)).max();
        Ok(last.map_or(SENTINEL, |(_, slot)| slot))
    }
}
