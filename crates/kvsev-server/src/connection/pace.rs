//! Finds the clients that keep a part of the budget from others, and do not get on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use crate::budget::Share;

/// While others wait, a client must send or take this much in this time.
const STEP: usize = 32 << 10;
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pace {
    moved: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Pace {
    pub(super) fn note(&mut self, moved: usize) {
        self.moved += moved;
        if self.moved >= STEP {
            *self = Self::default();
        }
    }

    /// For a connection that waits for its client. It is ready when the share must be given up.
    pub(super) fn poll_lag<T>(
        &mut self,
        share: &Share,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        while share.is_holding() {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
            std::task::ready!(timer.as_mut().poll(context));
            *self = Self::default();
            if share.is_wanted() {
                return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
            }
        }
        Poll::Pending
    }
}
