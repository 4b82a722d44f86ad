//! Has the allocator give back what a burst of buffers has left with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

/// Memory that is trimmed must be faulted in again, so only a crowd has that done sooner.
const EVERY: Duration = Duration::from_millis(500);
/// Trimming is followed by a pause of so many times its length.
const PAUSE: u32 = 4;
/// Less is not worth a trim, even in a lull.
const LEAST: usize = 2 << 20;

/// Counts the bytes of buffers that connections have given up.
pub(crate) struct Churn {
    /// The size of the budget that they share.
    budget: usize,
    bytes: AtomicUsize,
    urgent: Notify,
}

impl Churn {
    pub(crate) fn new(budget: usize) -> Self {
        Self {
            budget,
            bytes: AtomicUsize::new(0),
            urgent: Notify::new(),
        }
    }

    pub(crate) fn add(&self, bytes: usize, with_overdraft: bool) {
        // An overdraft may have been of any size.
        let guess = if with_overdraft { self.budget / 8 } else { 0 };
        self.bytes.fetch_add(bytes + guess, Relaxed);
    }

    /// For when others wait for the budget: once half of it has come back, a trim is due at once.
    pub(crate) fn hurry(&self) {
        if self.bytes.load(Relaxed) >= self.budget / 2 {
            self.urgent.notify_one();
        }
    }

    pub(crate) async fn keep_trim(self: Arc<Self>, trim: fn()) {
        let mut untrimmed = 0_usize;
        loop {
            let _ = timeout(EVERY, self.urgent.notified()).await;
            let churn = self.bytes.swap(0, Relaxed);
            untrimmed = untrimmed.saturating_add(churn);
            if untrimmed >= self.budget / 2 && churn > 0 || untrimmed >= LEAST && churn == 0 {
                let began = Instant::now();
                trim();
                untrimmed = 0;
                sleep(began.elapsed() * PAUSE).await;
            }
        }
    }
}
