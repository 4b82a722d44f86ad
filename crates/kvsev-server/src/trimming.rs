//! Has the allocator give back what a burst of buffers has left with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::budget::Budget;

/// Memory that is trimmed must be faulted in again, so only a crowd has that done sooner.
const EVERY: Duration = Duration::from_millis(500);
/// Trimming is followed by a pause of so many times its length.
const PAUSE: u32 = 4;
/// Less is not worth a trim, even in a lull.
const LEAST: usize = 2 << 20;

pub(crate) async fn keep_trim(budget: Arc<Budget>, trim: fn()) {
    let mut untrimmed = 0_usize;
    loop {
        let _ = timeout(EVERY, budget.churned.notified()).await;
        let churn = budget.take_churn();
        untrimmed = untrimmed.saturating_add(churn);
        if untrimmed >= budget.size / 2 && churn > 0 || untrimmed >= LEAST && churn == 0 {
            let began = Instant::now();
            trim();
            untrimmed = 0;
            sleep(began.elapsed() * PAUSE).await;
        }
    }
}
