//! Answers a connection's commands, in order.
//!
//! Reads at the front take no turn in the store's queue. From the first write to the last, the
//! commands are one job, so that they share a seal and each sees those before it.

use std::collections::VecDeque;
use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use super::caller::Step;
use super::fault::Fault;
use super::job::Batch;
use super::ledger::cost;
use super::terms::{Ran, Terms};
use super::{Cache, Caller};
use crate::command::{Answer, Command, Failure, Op, Status, Work};
use crate::held::{Altered, Held, across};
use crate::stats::Counter;

/// What a command may add to the cache.
pub(super) fn growth(command: &Command) -> usize {
    command.growth().map_or(0, |len| cost(command.key(), len))
}

impl Cache {
    /// Takes and answers the first commands, or returns how much room the first one needs.
    pub(crate) async fn execute(
        self: &Arc<Self>,
        work: &mut Work,
        caller: &mut Caller,
    ) -> Result<Option<usize>, Altered> {
        let mut step = Step::Done;
        while work.answers.is_empty() {
            let first = work.commands.hints().front().ok_or(Altered)?;
            step = match step {
                Step::NeedsRoom(bytes) => return Ok(Some(bytes)),
                Step::Done if self.is_read(first) => self.read(work, caller).await?,
                _ => Box::pin(self.write(work, caller)).await?,
            };
        }
        if work.commands.is_empty() {
            caller.staged.clear();
        }
        Ok(None)
    }

    /// Fails the first command, for which there was no room in time.
    pub(crate) fn refuse(&self, work: &mut Work) {
        self.stats.count(Counter::ResponseNoMemory);
        work.answers.push(Err(Failure::ReplyTooLarge));
        work.commands.skip();
    }

    pub(crate) fn next_answer(&self, answers: &mut Held<Answer>) -> Answer {
        (answers.pop()).unwrap_or_else(|altered| Err(self.report_altered(altered)))
    }

    /// How many commands the next job takes, and how much they may add to the cache.
    fn plan(&self, commands: &VecDeque<Command>, window: usize) -> (usize, usize) {
        // Room is made ahead of a job, so a large one would evict for what it only overwrites.
        let most = self.ledger.lock().limit / 32;
        let (mut planned, mut total) = ((1, 0), 0);
        for (at, command) in commands.iter().take(window).enumerate() {
            total += growth(command);
            if at > 0 && total > most {
                break;
            }
            // Reads after the last write cost less at the front of the next batch.
            if at == 0 || !self.is_read(command) {
                planned = (at + 1, total);
            }
        }
        planned
    }

    async fn write(
        self: &Arc<Self>,
        work: &mut Work,
        caller: &mut Caller,
    ) -> Result<Step, Altered> {
        let count = work.commands.len();
        if caller.is_overdue() || !self.is_caught_up(work, caller).await? {
            return Ok(self.give_up(work, count, |_| false));
        }
        if let Some(tier) = &self.tier {
            let mut commands = take(&mut work.commands);
            let staging = Box::pin(caller.in_time(tier.stage(&mut commands)));
            let Ok(staged) = across(&mut *work, staging).await? else {
                return Ok(self.give_up(work, count, |_| false));
            };
            caller.staged.extend(staged.map(Arc::new));
            work.commands = commands;
        }
        while self.answer_early(work, caller) {}
        if !work.answers.is_empty() {
            caller.renew_deadline();
            return Ok(Step::Done);
        }

        let (count, growth) = self.plan(work.commands.hints(), caller.window);
        let batch = Batch::new(take(&mut work.commands), take(&mut caller.staged));
        let (began, terms) = (Instant::now(), Terms::first(count));
        let (fates, sealing) = {
            let gate = &mut self.gate.lock();
            let fates = self.fates(batch.commands.hints().iter().take(count));
            (
                fates,
                self.queue(gate, (&batch, terms), &caller.share, growth, |_| ()),
            )
        };
        let concluding = async {
            let (mut ran, ()) = sealing.finish().await?;
            self.mind_early_writes(&batch, fates, &mut ran.answers)
                .await;
            Ok(ran)
        };
        let ran = across((&mut *work, &*batch), pin!(caller.in_time(concluding))).await?;
        let Ok(ran) = ran else {
            let commands = batch.commands.hints();
            let may_apply = |at: usize| at < count && commands[at].may_write();
            return Ok(self.give_up(work, commands.len(), may_apply));
        };
        self.stats.observe_seal(began.elapsed());
        Batch {
            commands: work.commands,
            staged: caller.staged,
        } = Arc::into_inner(batch).ok_or(Altered)?;
        Ok(self.conclude(ran, count, work, caller))
    }

    /// Whether eviction has caught up in time. Without a wait the deadline does not begin to run.
    async fn is_caught_up(
        self: &Arc<Self>,
        work: &mut Work,
        caller: &mut Caller,
    ) -> Result<bool, Altered> {
        if !self.is_behind() {
            return Ok(true);
        }
        Ok(across(work, Box::pin(caller.in_time(self.catch_up())))
            .await?
            .is_ok())
    }

    /// Fails all `count` commands, for which the deadline has passed.
    fn give_up(&self, work: &mut Work, count: usize, may_apply: impl Fn(usize) -> bool) -> Step {
        work.commands = Held::default();
        for at in 0..count {
            let failure = self.report(b"", &Fault::Overdue);
            let failure = if may_apply(at) {
                Failure::Indeterminate
            } else {
                failure
            };
            work.answers.push(Err(failure));
        }
        Step::Done
    }

    /// Takes the answers of a job of `count` commands.
    fn conclude(
        &self,
        ran: Result<Ran, Fault>,
        count: usize,
        work: &mut Work,
        caller: &mut Caller,
    ) -> Step {
        let fault = match ran {
            Ok(ran) if !ran.answers.is_empty() => {
                caller.window = caller.window.saturating_mul(2);
                caller.renew_deadline();
                self.take_answers(ran.answers, work);
                return Step::Done;
            }
            Ok(Ran {
                lack: lack @ 1.., ..
            }) => return Step::NeedsRoom(lack),
            Ok(_) if count > 1 => None,
            Ok(_) => Some(Altered.into()),
            // The fault may be that of one command, which is then to fail alone.
            Err(fault) => Some(fault).filter(|fault| count == 1 || !fault.spares_others()),
        };
        let Some(fault) = fault else {
            caller.window = count / 2;
            return Step::NeedsJob;
        };
        if fault.is_damage() || fault.spares_others() {
            caller.renew_deadline();
        }
        for _ in 0..count {
            let command = work.commands.hints().front();
            let failure = match self.report(command.map_or(b"", Command::key), &fault) {
                Failure::Indeterminate if command.is_some_and(|it| !it.may_write()) => {
                    Failure::Unavailable
                }
                failure => failure,
            };
            work.answers.push(Err(failure));
            work.commands.skip();
        }
        Step::Done
    }

    fn take_answers(&self, mut answers: Held<Answer>, work: &mut Work) {
        let now = self.now();
        while !answers.is_empty() {
            let answer = self.next_answer(&mut answers);
            // Only now does each item have its slot.
            if let (Some(Command::Item(key, Op::Fetch(fetch))), Ok(outcome)) =
                (work.commands.hints().front(), &answer)
                && outcome.status == Status::Done
                && !fetch.unnoticed
            {
                self.note_read(key, Some(outcome.item.cas), now);
            }
            work.answers.push(answer);
            work.commands.skip();
        }
    }
}
