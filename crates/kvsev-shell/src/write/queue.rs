//! Where writes gather until the committer takes them as one round.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use kvsev_core::write::{Binding, Echo};
use kvsev_tree::digest_in_lanes;
use parking_lot::{Condvar, Mutex};

use super::ticket::{Outcomes, Ticket};
use super::transaction::Transaction;
use crate::alarm::Alarm;
use crate::batch::Batch;
use crate::error::{BadInput, Cause, Error, Outcome};
use crate::head::Head;

/// A blocking write waits while this much is queued ahead of it.
const BACK_PRESSURE: usize = 64 << 20;
/// An asynchronous write cannot wait, so it is refused while this much is queued ahead of it.
const FULL: usize = 1 << 30;
/// What a job costs beside its batch, so that empty ones count too.
const JOB_OVERHEAD: usize = 256;

/// A round waits for the writers that it expects, until a step brings under half the average.
const STEP: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(5);

/// A transaction's turn. It gives the round back unless its thread has died.
pub(crate) type Body =
    Box<dyn FnOnce(Transaction, &[u8], &Queue) -> Option<super::round::Round> + Send>;

pub(crate) enum Work {
    /// With `true`, its caller is acknowledged before the seal.
    Batch(Batch, bool),
    /// A closure, and the bytes that it takes.
    Transaction(Vec<u8>, Body),
    Recover(Head),
    Repack,
    /// Only wakes the committer, which first sends any unfinished handover again.
    Resend,
}

impl Work {
    /// What the job's binding covers. Of a closure that is its input, and not what it captures.
    pub(super) fn content(&self) -> [u8; 32] {
        match self {
            Self::Batch(batch, _) => batch.writes.digest(),
            Self::Transaction(input, _) => digest_in_lanes(input),
            Self::Resend => [0; 32],
            Self::Repack => [1; 32],
            Self::Recover(head) => head.as_ref().hash(),
        }
    }
}

/// What the caller does when it has queued a job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Blocks,
    /// It is a future, and cannot be made to wait.
    Polls,
}

pub(crate) struct Job {
    pub(crate) work: Work,
    pub(super) binding: Binding,
}

/// The jobs of one round.
pub(super) struct Taken {
    pub(super) jobs: Vec<Job>,
    /// The positions of those that nobody waits for. It is kept apart, so that a lost job shows.
    pub(super) early: Vec<usize>,
    /// Whether it waited for writers who did not come.
    pub(super) fell_quiet: bool,
}

/// A round as those outside the committer see it.
#[derive(Default)]
struct Round {
    outcomes: Arc<Outcomes>,
    jobs: usize,
    /// Hashes of the keys whose writes were acknowledged early. A read of one waits for the round.
    early_keys: HashSet<u64>,
}

#[derive(Default)]
struct State {
    /// The open round: its number, jobs and size.
    number: u64,
    jobs: Vec<Job>,
    early: Vec<usize>,
    bytes: usize,
    open: Round,
    sealing: Option<Round>,
    /// The number of jobs for which the committer wants to be woken.
    wanted: usize,
    /// Why acknowledged writes failed. All are kept, because an indeterminate one may yet be applied.
    early_failures: VecDeque<Error>,
    /// The committer and the thread that has its turn. Neither can wait for a round.
    committing: [Option<ThreadId>; 2],
    closed: bool,
}

pub(crate) struct Queue {
    alarm: Arc<Alarm>,
    state: Mutex<State>,
    jobs_ready: Condvar,
    round_taken: Condvar,
    key_hasher: RandomState,
}

impl State {
    fn check_may_wait(&self) -> Result<(), BadInput> {
        let is_free = !self.committing.contains(&Some(thread::current().id()));
        is_free.then_some(()).ok_or(BadInput::WouldDeadlock)
    }

    fn check_no_early_failure(&mut self) -> Result<(), Error> {
        while let Some(Error::Indeterminate(write)) = self.early_failures.front()
            && write.outcome() == Some(Outcome::Applied)
        {
            self.early_failures.pop_front();
        }
        match self.early_failures.front() {
            Some(error) => Err(Error::QueuedWriteFailed(Box::new(error.clone()))),
            None => Ok(()),
        }
    }

    /// The latest unfinished round that passes `test`.
    fn last_round(&self, test: impl Fn(&Round) -> bool) -> Option<RoundEnd> {
        let mut rounds = [&self.open].into_iter().chain(&self.sealing);
        rounds.find(|it| test(it)).map(|it| it.outcomes.clone())
    }
}

/// The end of a round, which is something to wait for.
pub(crate) type RoundEnd = Arc<Outcomes>;

/// The callers' side.
impl Queue {
    pub(crate) fn new(alarm: Arc<Alarm>) -> Self {
        Self {
            alarm,
            state: Mutex::default(),
            jobs_ready: Condvar::new(),
            round_taken: Condvar::new(),
            key_hasher: RandomState::new(),
        }
    }

    pub(crate) fn submit(&self, work: Work, caller: Caller) -> Result<Ticket, Error> {
        let (mut bytes, mut early_keys) = (JOB_OVERHEAD, Vec::new());
        match &work {
            Work::Batch(Batch { writes, .. }, is_early) => {
                writes.check()?;
                bytes += writes.memory();
                let early = writes.iter().take_while(|_| *is_early);
                early_keys.extend(early.map(|write| self.key_hasher.hash_one(write.key)));
            }
            Work::Transaction(input, _) => bytes += input.len(),
            _ => {}
        }
        if caller == Caller::Polls {
            self.refuse_inside()?;
        }
        let content = work.content();

        let mut state = self.state.lock();
        if caller == Caller::Blocks {
            state.check_may_wait()?;
            let is_crowded = |state: &mut State| state.bytes > BACK_PRESSURE && !state.closed;
            self.round_taken.wait_while(&mut state, is_crowded);
        } else if state.bytes > FULL {
            return Err(Error::NotApplied(Cause::QueueFull));
        }
        if state.closed {
            return Err(Error::Closed);
        }
        if matches!(work, Work::Batch(..) | Work::Transaction(..)) {
            state.check_no_early_failure()?;
        }
        let position = state.open.jobs;
        let binding = Binding::new(state.number, position, &content);
        let is_early = matches!(work, Work::Batch(_, true));
        state.early.extend(is_early.then_some(position));
        state.jobs.push(Job { work, binding });
        state.bytes += bytes;
        state.open.jobs += 1;
        state.open.early_keys.extend(early_keys);
        if state.open.jobs >= state.wanted {
            self.jobs_ready.notify_one();
        }
        Ok(Ticket {
            outcomes: Arc::clone(&state.open.outcomes),
            position,
            binding,
            alarm: Arc::clone(&self.alarm),
        })
    }

    /// The round after which a read sees every write that was acknowledged early: to these keys,
    /// or with `None` to any.
    pub(crate) fn early_writes(&self, keys: Option<&[&[u8]]>) -> Result<Option<RoundEnd>, Error> {
        let hash = |key: &&[u8]| self.key_hasher.hash_one(key);
        let hashes = keys.map(|keys| Vec::from_iter(keys.iter().map(hash)));
        let mut state = self.state.lock();
        state.check_no_early_failure()?;
        Ok(state.last_round(|round| match &hashes {
            Some(hashes) => hashes.iter().any(|hash| round.early_keys.contains(hash)),
            None => !round.early_keys.is_empty(),
        }))
    }

    /// The round that holds the last job so far.
    pub(crate) fn last_job(&self) -> Option<RoundEnd> {
        self.state.lock().last_round(|round| round.jobs > 0)
    }

    /// Ends with `round`, and fails if a write that was acknowledged early has failed by then.
    pub(crate) async fn until(&self, round: Option<RoundEnd>) -> Result<(), Error> {
        if let Some(outcomes) = round {
            outcomes.until().await;
        }
        self.check_no_early_failure()
    }

    pub(crate) fn wait_for(&self, round: Option<RoundEnd>) -> Result<(), Error> {
        round.iter().try_for_each(|_| self.check_may_wait())?;
        pollster::block_on(self.until(round))
    }

    pub(crate) fn check_may_wait(&self) -> Result<(), BadInput> {
        self.state.lock().check_may_wait()
    }

    pub(crate) fn check_no_early_failure(&self) -> Result<(), Error> {
        self.state.lock().check_no_early_failure()
    }

    pub(crate) fn forget_early_failures(&self) {
        self.state.lock().early_failures = VecDeque::new();
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.state.lock().bytes
    }

    /// Refuses new jobs. The committer stops once it has done the rest.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.jobs_ready.notify_one();
        self.round_taken.notify_all();
    }

    #[cfg(feature = "danger-tamper")]
    pub(crate) fn tamper<T>(&self, attack: impl FnOnce(&mut Vec<Job>) -> T) -> T {
        attack(&mut self.state.lock().jobs)
    }
}

/// The committer's side.
impl Queue {
    pub(super) fn register_committer(&self) {
        self.state.lock().committing[0] = Some(thread::current().id());
    }

    pub(super) fn set_turn_holder(&self, thread: Option<ThreadId>) {
        self.state.lock().committing[1] = thread;
    }

    /// Whether there are any. `None` means that there never will be.
    pub(super) fn wait_for_jobs(&self, timeout: Option<Duration>) -> Option<bool> {
        let mut state = self.state.lock();
        state.wanted = 1;
        let idle = |state: &mut State| state.open.jobs == 0 && !state.closed;
        match timeout {
            Some(timeout) => _ = self.jobs_ready.wait_while_for(&mut state, idle, timeout),
            None => self.jobs_ready.wait_while(&mut state, idle),
        }
        (state.open.jobs > 0 || !state.closed).then_some(state.open.jobs > 0)
    }

    /// Takes the open round, and opens round `next_number`. A lone writer does not wait at all.
    pub(super) fn take_round(&self, expected_jobs: usize, next_number: u64) -> Taken {
        let mut state = self.state.lock();
        state.wanted = expected_jobs;
        let (began, mut steps, mut fell_quiet) = (Instant::now(), 1, false);
        while state.open.jobs < expected_jobs && !fell_quiet && began.elapsed() < LONGEST_WAIT {
            let before = state.open.jobs;
            self.jobs_ready.wait_for(&mut state, STEP);
            steps += 1;
            let (jobs, came) = (state.open.jobs, state.open.jobs.saturating_sub(before));
            fell_quiet = jobs < expected_jobs && 2 * came * steps < jobs;
        }
        state.sealing = Some(std::mem::take(&mut state.open));
        (state.number, state.bytes) = (next_number, 0);
        self.round_taken.notify_all();
        Taken {
            jobs: std::mem::take(&mut state.jobs),
            early: std::mem::take(&mut state.early),
            fell_quiet,
        }
    }

    /// Returns how many callers were already waiting for the next round.
    pub(super) fn end_round(&self, outcomes: Vec<Result<Echo, Error>>, lost: Vec<Error>) -> usize {
        let mut state = self.state.lock();
        state.early_failures.extend(lost);
        let round = state.sealing.take();
        let waiting = state.open.jobs.saturating_sub(state.early.len());
        drop(state);
        if let Some(round) = round {
            round.outcomes.set(outcomes);
        }
        waiting
    }

    /// Fails whatever still waits, so that no caller outlives the committer.
    pub(super) fn abandon(&self) {
        self.close();
        let mut state = self.state.lock();
        let rounds = [state.sealing.take(), Some(std::mem::take(&mut state.open))];
        let jobs = std::mem::take(&mut state.jobs);
        drop((state, jobs));
        for round in rounds.into_iter().flatten() {
            round.outcomes.set(vec![Err(Error::Closed); round.jobs]);
        }
    }
}
