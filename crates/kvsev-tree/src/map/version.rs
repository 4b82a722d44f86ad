//! The stored bytes of one version of a map: the current one, or one that is pinned.

use super::error::{Damage, Fault};
use super::hashed_value::append_and_hash;
use super::layer::Layer;
use super::leaves::{Leaf, Pair};
use super::tree::{Header, Node};
use super::{Map, Unconfirmed};
use crate::layout::MAX_INLINE_LEN;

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
}

impl Pair<'_> {
    /// The value of this checked copy of `slot`'s leaf.
    #[inline]
    pub(super) fn value(&self, from: Version<'_>, slot: u32) -> Result<Vec<u8>, Fault> {
        if self.value_len <= MAX_INLINE_LEN {
            return Ok(self.committed.to_vec());
        }
        let mut value = Vec::new();
        self.append_value(from, slot, &mut value).map(|()| value)
    }

    /// Appends the value. A long one is copied now, and that copy is held against the leaf's digest.
    pub(super) fn append_value(
        &self,
        from: Version<'_>,
        slot: u32,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        if self.value_len <= MAX_INLINE_LEN {
            out.extend_from_slice(self.committed);
            return Ok(());
        }
        let stored = from.long_value(slot)?;
        if append_and_hash(stored, out)[..] == *self.committed {
            Ok(())
        } else {
            Err(Fault::Value)
        }
    }
}
