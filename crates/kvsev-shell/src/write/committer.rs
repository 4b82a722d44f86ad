//! The thread that turns each round of jobs into one renewal.

use std::sync::Arc;
use std::time::Duration;

use kvsev_core::write::Echo;

use super::gathering::Gathering;
use super::queue::{Job, Queue, Work};
use super::round::Round;
use super::sealer::Sealer;
use super::transaction::Transaction;
use crate::error::{Cause, Error, Finding};

/// How often an unfinished write or recovery is tried again while nobody asks about it.
const RESEND_EVERY: Duration = Duration::from_millis(200);

/// Dropping it ends the store's VMs, and fails whatever still waits.
pub(crate) struct Committer {
    pub(crate) queue: Arc<Queue>,
    pub(crate) sealer: Sealer,
}

impl Committer {
    /// Runs until the queue is closed and empty.
    pub(crate) fn run(mut self) -> Self {
        self.queue.register_committer();
        // Counted here, on the stack, so that a replayed queue does not match.
        let (mut number, mut numbers_given) = (0, 0);
        let mut gathering = Gathering::default();
        loop {
            let timeout = self.sealer.needs_tending().then_some(RESEND_EVERY);
            let has_jobs = self.queue.wait_for_jobs(timeout);
            self.sealer.tend();
            match has_jobs {
                Some(true) => self.sealer.await_successor(),
                Some(false) => continue,
                None => return self,
            }
            let taken = self.queue.take_round(gathering.wanted(), number + 1);
            let callers = taken.jobs.len().saturating_sub(taken.early.len());

            let (reader, durable) = (self.sealer.reader.clone(), self.sealer.durable.clone());
            let round = Round::new(reader, durable, (number, numbers_given));
            // Without an echo, each caller gets an error.
            let staged = self.stage(round, taken.jobs);
            numbers_given = staged.as_ref().map_or(numbers_given, |it| it.numbers_given);
            let outcomes = staged.map_or_else(Vec::new, |round| self.commit(round));
            let next_callers = self.report(outcomes, &taken.early);
            gathering.note(callers + next_callers, taken.fell_quiet);
            number += 1;
        }
    }

    /// Runs the jobs in order. It gives `None` if a transaction's thread has died with the round.
    fn stage(&mut self, mut round: Round, jobs: Vec<Job>) -> Option<Round> {
        let mut writable = self.sealer.check_writable();
        for Job { work, binding } in jobs {
            // A batch is checked later, once it has been hashed into the tree.
            let is_batch = matches!(work, Work::Batch(..));
            if !is_batch && round.draft.bind_next(&work.content()) != binding {
                round.push_outcome(binding, Err(Finding::WaitingRequest.into()));
                continue;
            }
            // A job that entered before an acknowledged write failed would run as if that had never been.
            let ready = (writable.clone()).and_then(|()| self.queue.check_no_early_failure());
            match (work, ready) {
                (Work::Recover(head), _) => {
                    round.push_outcome(binding, self.sealer.recover(head));
                    (writable, round.sealed) = (self.sealer.check_writable(), None);
                }
                (Work::Resend, Ok(()) | Err(Error::QueuedWriteFailed(_))) => {
                    round.push_outcome(binding, Ok(()));
                }
                (_, Err(error)) => round.push_outcome(binding, Err(error)),
                (Work::Repack, Ok(())) => {
                    let outcome = self.sealer.repack(&mut round);
                    round.push_outcome(binding, outcome);
                    (writable, round.sealed) = (self.sealer.check_writable(), None);
                }
                (Work::Batch(batch, _), Ok(())) => round.push_batch(binding, batch),
                (Work::Transaction(input, body), Ok(())) => {
                    let alarm = self.sealer.alarm.clone();
                    round = body(
                        Transaction::begin(round, binding, alarm),
                        &input,
                        &self.queue,
                    )?;
                }
            }
        }
        Some(round)
    }

    fn commit(&mut self, mut round: Round) -> Vec<Result<Echo, Error>> {
        let mut sealed = Ok(());
        while round.next_seal() {
            // As in a round with one seal, no write lands after one that its seal failed.
            sealed = match sealed {
                Ok(()) => self.sealer.seal(&mut round),
                Err(Error::Indeterminate(_)) => {
                    Err(Error::NotApplied(Cause::EarlierWriteUnresolved))
                }
                failed => failed,
            };
            if let Err(error) = &sealed {
                round.draft.fail_seal(error);
            }
            round.sealed = None;
            round.deliver_proofs(&self.sealer.alarm);
        }
        round.draft.into_outcomes()
    }

    /// Returns how many callers were already waiting for the next round.
    fn report(&self, outcomes: Vec<Result<Echo, Error>>, early: &[usize]) -> usize {
        let alarm = &self.sealer.alarm;
        for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            alarm.notice(error);
        }
        let failure = |&position: &usize| match outcomes.get(position) {
            Some(outcome) => outcome.as_ref().err().cloned(),
            None => Some(Finding::WaitingRequest.into()),
        };
        let early_failures = Vec::from_iter(early.iter().filter_map(failure));
        if let Some(error) = early_failures.first() {
            alarm.ring(&Error::QueuedWriteFailed(Box::new(error.clone())));
        }
        self.queue.end_round(outcomes, early_failures)
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.queue.abandon();
    }
}
