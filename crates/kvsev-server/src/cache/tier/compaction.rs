//! Decides when the tier is compacted, and which values move next.
//!
//! Values move in batches of about 1,024, or 8 MiB, beside the clients' work. The next compaction
//! waits as long as the last one took, and until clients have freed more space. The holes that a
//! start finds count as freed.

use std::mem::take;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use kvsev::Store;
use kvsev_tiering::{Locator, Pass};

use super::Tier;
use crate::item::Key;

pub(super) enum Compactor {
    Resting { until: Instant },
    Running(Run),
}

pub(super) struct Run {
    began: Instant,
    pass: Pass,
    /// Where the pass goes on. `None` once it has seen every key.
    rest: Option<Bound<Key>>,
}

impl Compactor {
    pub(super) fn new() -> Self {
        let until = Instant::now();
        Self::Resting { until }
    }

    /// Moves one batch at most, and says whether there is more to do at once. The space that a
    /// step leaves must be freed before the next.
    pub(super) async fn step(&mut self, tier: &Arc<Tier>, store: &Store) -> bool {
        // Nothing would move, and the reason to compact would be used up.
        if tier.file.is_held() {
            return false;
        }
        match self {
            Self::Resting { until } => {
                if Instant::now() < *until || !tier.take_reason_to_compact() {
                    return false;
                }
                *self = Self::Running(Run {
                    began: Instant::now(),
                    pass: Pass::first(&tier.file),
                    rest: Some(Bound::Unbounded),
                });
            }
            Self::Running(run) => {
                if !run.advance(tier, store).await {
                    tier.give_back().await;
                    // Clients of a full tier could otherwise keep it compacting all the time.
                    let until = Instant::now() + run.began.elapsed();
                    *self = Self::Resting { until };
                }
            }
        }
        true
    }
}

impl Run {
    /// Whether the compaction goes on. One that fails has lost nothing.
    async fn advance(&mut self, tier: &Arc<Tier>, store: &Store) -> bool {
        let Some(from) = self.rest.take() else {
            let Some(next) = self.pass.next(&tier.file) else {
                return false;
            };
            (self.pass, self.rest) = (next, Some(Bound::Unbounded));
            return true;
        };
        let wanted;
        (wanted, self.rest) = tier.page(self.pass, from);
        let moved = tier.move_down(store, wanted).await;
        (moved.inspect_err(|error| tracing::warn!("cannot compact the tier: {error}"))).is_ok()
    }
}

impl Tier {
    /// Either reason needs space that was freed since the last compaction, so none causes the next.
    fn take_reason_to_compact(&self) -> bool {
        take(&mut self.holdings.lock().is_fragmented) || self.file.is_wasteful()
    }

    /// The values that `pass` wants among the next keys, and where the keys after those begin.
    fn page(&self, pass: Pass, from: Bound<Key>) -> (Vec<(Key, Locator)>, Option<Bound<Key>>) {
        let (holdings, mut wanted, mut bytes) = (self.holdings.lock(), Vec::new(), 0);
        for (seen, (key, held)) in holdings.values.range((from, Bound::Unbounded)).enumerate() {
            if Pass::is_batch_full(seen, bytes) {
                return (wanted, Some(Bound::Included(key.clone())));
            }
            for locator in held.iter().filter(|locator| pass.wants(locator)) {
                bytes += locator.value_len();
                wanted.push((key.clone(), locator.clone()));
            }
        }
        (wanted, None)
    }
}
