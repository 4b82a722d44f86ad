//! What the cache keeps of one connection between its batches.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::fault::Fault;
use super::tier::Staged;
use crate::budget::Share;

/// What the connection's next command needs.
pub(super) enum Step {
    Done,
    NeedsJob,
    /// So many more bytes in its share.
    NeedsRoom(usize),
}

pub(crate) struct Caller {
    pub(crate) share: Arc<Share>,
    /// The values in the tier that its commands name.
    pub(super) staged: Vec<Arc<Staged>>,
    /// The most commands in its next job.
    pub(super) window: usize,
    patience: Duration,
    /// It runs from the first wait. Requests that lie behind one that has missed it fail at once.
    deadline: Option<Instant>,
}

impl Caller {
    pub(super) fn new(share: Arc<Share>, patience: Duration) -> Self {
        Self {
            share,
            staged: Vec::new(),
            window: usize::MAX,
            patience,
            deadline: None,
        }
    }

    /// For when a wait has succeeded, or nothing is left of what the client has sent.
    pub(crate) fn renew_deadline(&mut self) {
        self.deadline = None;
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|it| it <= Instant::now())
    }

    pub(crate) fn in_time<F: Future>(
        &mut self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, Fault>> + use<F> {
        let is_overdue = self.is_overdue();
        let deadline = *(self.deadline).get_or_insert_with(|| Instant::now() + self.patience);
        async move {
            // A timer that has run out fires only at the next tick.
            let mut future = std::pin::pin!(future);
            let give_up = move |polled: std::task::Poll<_>| match polled {
                std::task::Poll::Pending if is_overdue => Err(Fault::Overdue).into(),
                polled => polled.map(Ok),
            };
            let trying = std::future::poll_fn(|context| give_up(future.as_mut().poll(context)));
            (timeout_at(deadline, trying).await).unwrap_or(Err(Fault::Overdue))
        }
    }
}
