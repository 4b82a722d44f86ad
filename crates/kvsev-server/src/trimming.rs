//! Has the allocator give back what a burst of buffers has left with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::budget::Budget;

/// Memory that is trimmed must be faulted in again, so only a crowd has that done sooner.
const EVERY: Duration = Duration::from_millis(500);
/// Trimming is followed by a pause of so many times its length.
const PAUSE: u32 = 4;

pub(crate) async fn keep_trim(budget: Arc<Budget>, trim: fn()) {
    loop {
        let _ = timeout(EVERY, budget.churned.notified()).await;
        if budget.take_churn() {
            let began = Instant::now();
            trim();
            sleep(began.elapsed() * PAUSE).await;
        }
    }
}
