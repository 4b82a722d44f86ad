//! Views, scans and watches of the real store: its own, or lax ones that believe its memory.

use std::time::Duration;

use kvsev::{Range, Store, View, Watch};
use kvsev_tree::Pinning;
use kvsev_tree::{Pin, RegionKind};

use super::Objection;
use crate::changes;
use crate::stage::{KEY, NEW};

type Value = Option<Vec<u8>>;

/// Where the value of [`KEY`] lies in these bytes: right after the key.
pub(crate) fn value_in(bytes: &mut [u8]) -> Option<&mut [u8]> {
    let at = bytes
        .windows(KEY.len())
        .position(|it| it == KEY.as_bytes())?;
    bytes.get_mut(at + KEY.len()..)?.get_mut(..NEW.len())
}

/// The value of [`KEY`] that a write has overwritten, and that is kept for a view.
pub(crate) fn kept_value(map: &mut kvsev_tree::Map) -> Option<&mut [u8]> {
    let regions = map.danger_regions().into_iter();
    let mut kept = regions.filter(|(kind, _)| *kind == RegionKind::History);
    kept.find_map(|(_, bytes)| value_in(bytes))
}

/// What holds one version for its caller.
pub(crate) enum Viewer {
    View(View),
    /// It is past its first page, and has yet to reach [`KEY`].
    Scan(Box<Range>),
    /// It has no root of its own. It takes the store's, and believes what was kept for it.
    Lax(Store, Pin),
}

impl Viewer {
    pub(crate) fn lax(store: &Store) -> Self {
        Self::Lax(store.clone(), store.danger_tamper(|map, _| map.pin(false)))
    }

    /// The value of [`KEY`].
    pub(crate) fn read(self) -> Result<Value, Objection> {
        match self {
            Self::View(view) => Ok(view.get(KEY)?),
            Self::Scan(scan) => {
                let mut pairs = scan.collect::<Result<Vec<_>, _>>()?.into_iter();
                Ok(pairs.find_map(|(key, value)| (key == KEY.as_bytes()).then_some(value)))
            }
            Self::Lax(store, pin) => store.danger_tamper(|map, _| {
                if let Some(kept) = kept_value(map) {
                    return Ok(Some(kept.to_vec()));
                }
                let version = map.at(&pin).ok_or(Objection::new("its version is gone"))?;
                let found = version.get(KEY.as_bytes(), false)?;
                let root = found.root();
                Ok(found.confirm(&root)?)
            }),
        }
    }
}

/// What follows [`KEY`] for its caller.
pub(crate) enum Watcher {
    Watch(Watch),
    /// It takes whatever waits for a later epoch than the last. Its watch only has the changes kept.
    Lax {
        store: Store,
        watch: Watch,
        epochs_read: u64,
    },
}

impl Watcher {
    /// The last value that the waiting changes give [`KEY`], if they give it any.
    pub(crate) fn catch_up(&mut self) -> Result<Value, Objection> {
        let mut last = None;
        match self {
            Self::Watch(watch) => {
                while let Some(mut changes) = watch.next_timeout(Duration::ZERO)? {
                    last = changes.writes.pop().and_then(|(_, value)| value);
                }
            }
            Self::Lax {
                store,
                watch,
                epochs_read,
            } => store.danger_tamper_changes(|waiting| {
                for bulletin in waiting.iter_mut().map(changes::open) {
                    if bulletin.epoch_hint() > watch.epoch() + *epochs_read {
                        *epochs_read = bulletin.epoch_hint() - watch.epoch();
                        let value = bulletin.danger_regions().find_map(value_in);
                        last = value.map(|it| it.to_vec()).or(last.take());
                    }
                }
            }),
        }
        Ok(last)
    }
}
