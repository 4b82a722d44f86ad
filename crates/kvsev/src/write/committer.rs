//! The thread that turns each round of jobs into one renewal.

use std::sync::Arc;
use std::time::Duration;

use super::draft::Draft;
use super::gathering::Gathering;
use super::queue::{Job, Taken, Wakeup, Work};
use super::sealer::Sealer;
use super::ticket::{Echo, Verdict};
use super::transaction::Transaction;
use crate::anchor::{Founder, Line};
use crate::error::{Cause, Damage, Error, Finding};
use crate::state::Shared;

/// How often an unfinished write or recovery is tried again while nobody asks about it.
const RESEND_EVERY: Duration = Duration::from_millis(200);

/// Dropping it ends the store's VMs, and fails whatever still waits.
pub(crate) struct Committer {
    shared: Arc<Shared>,
    sealer: Sealer,
}

impl Committer {
    pub(crate) fn new(shared: Arc<Shared>, founder: Founder, line: Line) -> Self {
        let sealer = Sealer::new(Arc::clone(&shared), founder, line);
        Self { shared, sealer }
    }

    /// Runs until the queue is closed and empty.
    pub(crate) fn run(mut self) -> Self {
        let shared = Arc::clone(&self.shared);
        shared.queue.register_committer();
        // Counted here, on the stack, so that a replayed queue does not match.
        let (mut round, mut jobs_before) = (0, 0);
        let mut gathering = Gathering::default();
        loop {
            let timeout = self.sealer.needs_tending().then_some(RESEND_EVERY);
            let wakeup = shared.queue.wait_for_jobs(timeout);
            self.sealer.tend();
            match wakeup {
                Wakeup::Jobs => self.sealer.await_successor(),
                Wakeup::Timeout => continue,
                Wakeup::Closed => return self,
            }
            let Taken {
                jobs,
                early,
                fell_quiet,
            } = shared.queue.take_round(gathering.wanted(), round + 1);
            let callers = jobs.len().saturating_sub(early.len());

            let draft = Draft::new(Arc::clone(&shared), round, jobs_before);
            jobs_before += jobs.len() as u64;
            let outcomes = self.commit(draft, jobs);
            let next_callers = self.report(outcomes, &early);
            gathering.note(callers + next_callers, fell_quiet);
            round += 1;
        }
    }

    fn commit(&mut self, draft: Draft, jobs: Vec<Job>) -> Vec<Result<Echo, Error>> {
        let staged = jobs
            .into_iter()
            .try_fold(draft, |draft, job| self.stage(draft, job));
        // Without an echo, each caller gets an error.
        let Some(mut draft) = staged else {
            return Vec::new();
        };
        let mut sealed = Ok(());
        while draft.next_seal() {
            // As in a round with one seal, no write lands after one that its seal failed.
            sealed = match sealed {
                Ok(()) => self.seal(&mut draft),
                Err(Error::Indeterminate(_)) => {
                    Err(Error::NotApplied(Cause::EarlierWriteUnresolved))
                }
                failed => failed,
            };
            draft.end_seal(&sealed);
        }
        draft.into_outcomes()
    }

    fn stage(&mut self, mut draft: Draft, job: Job) -> Option<Draft> {
        // A batch is checked later, once it has been hashed into the tree.
        let is_batch = matches!(job.work, Work::Batch(_));
        if !is_batch && draft.bind_next(&job.work.content()) != job.binding {
            draft.push_verdict(job.binding, Err(Damage::while_waiting()));
            return Some(draft);
        }
        // A job that entered before an acknowledged write failed would run as if that had never been.
        let queue = &self.shared.queue;
        let base = self.sealer.base();
        match (job.work, base.and_then(|_| queue.check_no_early_failure())) {
            (Work::Recover(head), _) => {
                let recovered = self.sealer.recover(head);
                draft.push_verdict(job.binding, recovered.map(|()| Verdict::Done));
            }
            (Work::Resend, Ok(()) | Err(Error::QueuedWriteFailed(_))) => {
                draft.push_verdict(job.binding, Ok(Verdict::Done));
            }
            (_, Err(error)) => draft.push_verdict(job.binding, Err(error)),
            (Work::Batch(batch), Ok(())) => draft.push_batch(batch, job.binding),
            (Work::Transaction(input, body), Ok(())) => {
                draft = body(Transaction::begin(draft), &input)?.end(job.binding);
            }
        }
        Some(draft)
    }

    fn seal(&mut self, draft: &mut Draft) -> Result<(), Error> {
        let base = self.sealer.base()?;
        let (change, entry) = self.sealer.prepare_change(draft, base)?;
        match change {
            None => Ok(()),
            Some(change) if !change.is_idle() => self.sealer.seal(change, draft, entry),
            // Nothing changes, so nothing is renewed. But that is only true of the current root.
            Some(change) if change.old_root == draft.sealed_root()? => Ok(()),
            Some(_) => Err(Damage::new(Finding::Data, None).into()),
        }
    }

    /// Returns how many callers were already waiting for the next round.
    fn report(&self, outcomes: Vec<Result<Echo, Error>>, early: &[usize]) -> usize {
        let alarm = &self.shared.alarm;
        for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            alarm.notice(error);
        }
        let early_failures: Vec<Error> = early
            .iter()
            .filter_map(|&position| match outcomes.get(position) {
                Some(outcome) => outcome.as_ref().err().cloned(),
                None => Some(Damage::while_waiting()),
            })
            .collect();
        if let Some(error) = early_failures.first() {
            alarm.ring(&Error::QueuedWriteFailed(Box::new(error.clone())));
        }
        self.shared.queue.end_round(outcomes, early_failures)
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.shared.queue.abandon();
    }
}
