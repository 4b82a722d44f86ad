//! How far a standby is behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How far a [`Standby`](crate::Standby) is behind. Any thread can read it, and it stays current.
#[derive(Clone, derive_more::Debug)]
#[debug("Lag({:?}, {} epochs)", self.time(), self.epochs())]
pub struct Lag(Arc<Mutex<(Instant, u64)>>);

impl Lag {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new((Instant::now(), 0))))
    }

    /// The standby has every write that was acknowledged this long ago. It asks five times a second,
    /// so this is seldom zero.
    pub fn time(&self) -> Duration {
        self.0.lock().0.elapsed()
    }

    /// How many epochs it lacks of those that it has heard of.
    pub fn epochs(&self) -> u64 {
        self.0.lock().1
    }

    pub(crate) fn fell_behind(&self, epochs: u64) {
        self.0.lock().1 = epochs;
    }

    pub(crate) fn drew_level(&self, as_of: Instant) {
        *self.0.lock() = (as_of, 0);
    }
}
