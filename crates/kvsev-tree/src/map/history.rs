//! What writes have overwritten, for as long as an earlier version is pinned.
//!
//! Each pinned version has a layer. A write fills only the newest, so it costs the same for any
//! number of pins. A reader looks in its own layer, then in each later one, and then in the map.

use std::sync::Arc;

use super::Map;
use super::kept::Kept;
use super::layer::{Holders, Layer, which_stay};
use super::update::Update;
use super::version::Version;

/// By default a pin may have twice its version's memory kept for it, and at least this.
pub const LEAST_PIN_LIMIT: usize = 256 << 20;

/// Keeps one version of a [`Map`] readable while the map moves on.
#[derive(Clone, Debug)]
pub struct Pin {
    number: u64,
    holder: Arc<()>,
}

impl Pin {
    /// Lets go. Returns whether that leaves its version with no pin of its kind.
    pub fn release(&mut self) -> bool {
        Arc::strong_count(&std::mem::take(&mut self.holder)) == 2
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    layers: Vec<Layer>,
    /// The number and the holders of the current version.
    number: u64,
    holders: Holders,
    limit: Option<usize>,
}

/// Memory that a map has let go of, which takes time to free.
#[derive(Default)]
#[expect(missing_debug_implementations)]
pub struct Litter(Vec<Layer>, Option<Map>);

#[cfg(feature = "danger-tamper")]
impl Litter {
    /// The bytes of its layers.
    pub fn layer_memory(&self) -> usize {
        self.0.iter().map(Layer::memory_usage).sum()
    }
}

impl Map {
    /// Keeps what `update` is about to overwrite, if a pin needs it.
    pub(super) fn preserve(&mut self, update: &Update) {
        self.leave_version();
        let last = self.history.layers.last_mut();
        if let Some(layer) = last.filter(|it| it.cleared.is_none()) {
            layer.kept.preserve(&self.tree, &self.records, update);
        }
    }

    fn leave_version(&mut self) {
        if !self.history.holders.needs_it(true) {
            return;
        }
        let (header, usual) = (self.tree.header(), 2 * self.memory_usage());
        let history = &mut self.history;
        history.layers.push(Layer {
            number: history.number,
            holders: std::mem::take(&mut history.holders),
            limit: history.limit.unwrap_or(usual.max(LEAST_PIN_LIMIT)),
            header,
            kept: Kept::new(header.counts.size),
            cleared: None,
        });
        history.number = history.number.wrapping_add(1);
    }
}

#[cfg(feature = "danger-tamper")]
impl History {
    pub(super) fn regions(&mut self) -> impl Iterator<Item = (super::RegionKind, &mut [u8])> {
        let kept = self
            .layers
            .iter_mut()
            .flat_map(|layer| layer.kept.regions());
        (kept.filter(|bytes| !bytes.is_empty())).map(|bytes| (super::RegionKind::History, bytes))
    }
}

/// Keeps a map's earlier versions readable, through writes, a clearing or a replacement.
pub trait Pinning {
    /// Pins the current version. If `is_limited`, the version is given up once too much is kept for it.
    fn pin(&self, is_limited: bool) -> Pin;

    /// Sets how many bytes may be kept for a limited pin.
    fn limit_pins(&mut self, bytes: Option<usize>);

    /// The version of `pin`, unless that has been given up.
    fn at(&self, pin: &Pin) -> Option<Version<'_>>;

    /// The bytes that are kept for pins, which [`memory_usage`](Map::memory_usage) leaves out.
    fn pinned_memory(&self) -> usize;

    /// Removes every pair. It reads none of them.
    fn clear(&mut self) -> Litter;

    /// Puts a sound copy of the current version in its place. Pins go on.
    fn replace(&mut self, copy: Self) -> Litter;

    /// Lets go of the versions that have no pin left, or that are past the limit.
    fn tidy(&mut self, litter: &mut Litter);
}

impl Pinning for Map {
    fn pin(&self, is_limited: bool) -> Pin {
        let Holders { limited, unlimited } = &self.history.holders;
        Pin {
            number: self.history.number,
            holder: Arc::clone(if is_limited { limited } else { unlimited }),
        }
    }

    fn limit_pins(&mut self, bytes: Option<usize>) {
        self.history.limit = bytes;
    }

    fn at(&self, pin: &Pin) -> Option<Version<'_>> {
        if pin.number == self.history.number {
            return Some(self.into());
        }
        let all = &self.history.layers;
        let layers = &all[all.binary_search_by_key(&pin.number, |it| it.number).ok()?..];
        let cleared = (1..)
            .zip(layers)
            .find_map(|(len, it)| Some((len, it.cleared.as_deref()?)));
        let (len, map) = cleared.unwrap_or((layers.len(), self));
        let layers = &layers[..len];
        Some(Version { map, layers })
    }

    fn pinned_memory(&self) -> usize {
        self.history.layers.iter().map(Layer::memory_usage).sum()
    }

    fn clear(&mut self) -> Litter {
        self.leave_version();
        let mut old = self.replace(Self::new());
        if let Some(last) = self.history.layers.last_mut() {
            last.cleared = last.cleared.take().or_else(|| old.1.take().map(Box::new));
        }
        old
    }

    fn replace(&mut self, mut copy: Self) -> Litter {
        std::mem::swap(&mut copy.history, &mut self.history);
        Litter(Vec::new(), Some(std::mem::replace(self, copy)))
    }

    fn tidy(&mut self, litter: &mut Litter) {
        let layers = &mut self.history.layers;
        // A merge may take a layer past its limit.
        while let stays = which_stay(layers)
            && stays.contains(&false)
        {
            // Oldest first, so that nothing is copied twice.
            for (mut layer, stays) in std::mem::take(layers).into_iter().zip(stays) {
                if stays {
                    layers.push(layer);
                    continue;
                }
                if let Some(earlier) = layers.last_mut().filter(|it| it.cleared.is_none()) {
                    earlier.kept.absorb(&layer.kept);
                    earlier.cleared = layer.cleared.take();
                }
                litter.0.push(layer);
            }
        }
    }
}
