//! One earlier version: who pins it, what is kept for it, and whether that may stay.

use std::sync::Arc;

use super::Map;
use super::kept::Kept;
use super::tree::Header;

/// The pins of one version share these: those that are held to the limit, and those that are not.
#[derive(Default)]
pub(super) struct Holders {
    pub(super) limited: Arc<()>,
    pub(super) unlimited: Arc<()>,
}

impl Holders {
    pub(super) fn needs_it(&self, is_within_limit: bool) -> bool {
        let is_held = |holder| Arc::strong_count(holder) > 1;
        is_held(&self.unlimited) || is_within_limit && is_held(&self.limited)
    }
}

pub(super) struct Layer {
    pub(super) number: u64,
    pub(super) holders: Holders,
    pub(super) limit: usize,
    pub(super) header: Header,
    pub(super) kept: Kept,
    /// The map as a clearing found it. No later layer concerns this one.
    pub(super) cleared: Option<Box<Map>>,
}

impl Layer {
    pub(super) fn memory_usage(&self) -> usize {
        self.kept.memory_usage() + self.cleared.as_ref().map_or(0, |map| map.memory_usage())
    }
}

/// Whether each layer is held, and within its limit together with the later ones that are held.
pub(super) fn which_stay(layers: &[Layer]) -> Vec<bool> {
    let (mut needed, mut stays) = (0_usize, vec![false; layers.len()]);
    for (layer, stays) in layers.iter().zip(&mut stays).rev() {
        let later = if layer.cleared.is_some() { 0 } else { needed };
        let own = layer.holders.needs_it(true).then(|| layer.memory_usage());
        needed = later.saturating_add(own.unwrap_or(0));
        *stays = layer.holders.needs_it(needed <= layer.limit);
    }
    stays
}
