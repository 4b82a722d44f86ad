//! Tells the store's owner of failures that someone should look into.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::Error;

pub(crate) type Callback = Arc<dyn Fn(&Error) + Send + Sync>;

thread_local! {
    /// A callback that reads the damaged store must not set itself off again.
    static RINGING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Alarm {
    callback: Option<Callback>,
    loss_reported: AtomicBool,
    witness_reported: AtomicBool,
    integrity_failures: AtomicU64,
}

impl Alarm {
    pub(crate) fn new(callback: Option<Callback>) -> Self {
        Self {
            callback,
            ..Self::default()
        }
    }

    /// Rings for damage, and once for a lost Auth VM or a witness that disagrees.
    /// The caller holds no lock.
    pub(crate) fn notice(&self, error: &Error) {
        match error {
            Error::Damaged(_) => {
                self.integrity_failures.fetch_add(1, Relaxed);
                self.ring(error);
            }
            Error::AuthVmLost(_) if !self.loss_reported.swap(true, Relaxed) => self.ring(error),
            Error::Superseded(_) if !self.witness_reported.swap(true, Relaxed) => self.ring(error),
            _ => {}
        }
    }

    pub(crate) fn watch<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        outcome.inspect_err(|error| self.notice(error))
    }

    pub(crate) fn ring(&self, error: &Error) {
        if let Some(callback) = &self.callback
            && !RINGING.replace(true)
        {
            // The panic hook has reported it, and the caller still needs its error.
            let _ = catch_unwind(AssertUnwindSafe(|| callback(error)));
            RINGING.set(false);
        }
    }

    pub(crate) fn is_ringing() -> bool {
        RINGING.get()
    }

    /// The store has left its seat, so a successor is no news.
    pub(crate) fn expect_successor(&self) {
        self.witness_reported.store(true, Relaxed);
    }

    pub(crate) fn recovered(&self) {
        self.loss_reported.store(false, Relaxed);
    }

    pub(crate) fn integrity_failures(&self) -> u64 {
        self.integrity_failures.load(Relaxed)
    }
}
