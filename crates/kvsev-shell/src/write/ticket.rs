//! What a caller keeps while its job waits.

use std::sync::Arc;

use kvsev_core::write::{Binding, Echo, Verdict};

use crate::alarm::Alarm;
use crate::error::{Error, Finding};
use crate::latch::Latch;
use crate::scatter::Scattered;

/// The outcome of each job of one round, by position, once the round is over.
pub(crate) type Outcomes = Latch<Vec<Result<Echo, Error>>>;

pub(crate) struct Ticket {
    pub(super) outcomes: Arc<Outcomes>,
    pub(super) position: usize,
    pub(super) binding: Binding,
    pub(super) alarm: Arc<Alarm>,
}

impl Ticket {
    pub(crate) fn wait(self) -> Result<Verdict, Error> {
        self.open(self.outcomes.wait(), &self.binding)
    }

    pub(crate) fn settled(self) -> impl Future<Output = Result<Verdict, Error>> + Send {
        // A future lies on the heap, often where the last one lay.
        let binding = Scattered::new(self.binding);
        async move { self.open(self.outcomes.until().await, &binding) }
    }

    fn open(&self, outcomes: &[Result<Echo, Error>], own: &Binding) -> Result<Verdict, Error> {
        // The committer has raised the alarm for the errors that it reports.
        let echo = outcomes.get(self.position).map(Result::as_ref).transpose();
        let verdict = echo.map_err(Error::clone)?.and_then(|echo| echo.open(own));
        (self.alarm).watch(verdict.ok_or_else(|| Finding::WaitingRequest.into()))
    }
}
