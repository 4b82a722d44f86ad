//! Answers a connection's commands, in order.
//!
//! Reads at the front take no turn in the store's queue. From the first write to the last, everything is queued
//! in the store at once, so that it shares a seal and each command sees those before it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::early::Fate;
use super::job::{Batch, Job, Sealing};
use super::ledger::cost;
use super::{Cache, Gate};
use crate::command::{Answer, Command, Failure, Outcome, Work};
use crate::held::{Altered, Held, across};
use crate::item::{Cutoff, Item, Key};

/// A batch ends once the items that it reads are expected to be this large.
const BATCH_BYTES: usize = 256 << 10;
/// The store keeps about this much for each queued job.
const JOB_COST: usize = 4 << 10;
/// Sizes are hints, so a read repeats no key more often than this: a small item may just have grown.
const MOST_REPEATS: u8 = 16;

/// A batch may end after its first command, so only this many are looked up ahead.
const MOST_WARMED: usize = 128;

/// Keys that collide here only make their batch end sooner.
const BUCKETS: usize = 256;

fn bucket(key: &[u8]) -> usize {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
    usize::from(hash.to_le_bytes()[0])
}

/// A batch's share of the queue.
type Space = Arc<Option<OwnedSemaphorePermit>>;

/// A job in the store's queue.
enum Queued {
    Waiting {
        sealing: Sealing,
        /// Each command's key, and the fate of an early write to it.
        keys: Vec<(Key, Option<Fate>)>,
        /// Whether it does away with what its keys held.
        overwrites: bool,
    },
    AnsweredEarly(Held<Answer>),
}

impl Cache {
    /// Takes and answers the first commands: at least one, and no more than fit in memory.
    pub(crate) async fn execute(self: &Arc<Self>, work: &mut Work) -> Result<(), Altered> {
        let count = self.batch_len(work.commands.hints());
        let reads = self.leading_reads(&work.commands, count);
        if reads > 0 {
            self.read(reads, work).await?;
        }
        let left = count.saturating_sub(work.answers.len());
        let mut later = work.commands.hints().iter().take(left);
        let len = if work.answers.len() < reads {
            // A read has turned out to need a job.
            left
        } else if work.answers.is_empty() || later.clone().take(1).any(|it| !self.is_read(it)) {
            // Reads after the last write cost less at the front of the next batch.
            let last_write = later.rposition(|command| !self.is_read(command));
            last_write.map_or(1, |last| last + 1)
        } else {
            return Ok(());
        };
        self.write(work.commands.split_front(len), work).await
    }

    /// How many commands can be answered at once, by the expected size of what they read.
    fn batch_len(&self, commands: &VecDeque<Command>) -> usize {
        if commands.len() <= 1 {
            return commands.len();
        }
        let (mut expected, mut written) = (0, None);
        let ledger = self.ledger.lock();
        let keys = commands.iter().filter_map(|command| match command {
            Command::Item(key, _) => Some(&key[..]),
            Command::Flush(_) => None,
        });
        ledger.warm(keys.take(MOST_WARMED));
        let last = commands.iter().position(|command| {
            let Command::Item(key, op) = command else {
                return false;
            };
            if let Some(growth) = op.growth() {
                written.get_or_insert([0; BUCKETS])[bucket(key)] += growth;
            }
            if op.carries_old_data() {
                expected += ledger.data_len(key).unwrap_or(0);
                expected += written.as_ref().map_or(0, |written| written[bucket(key)]);
            }
            expected >= BATCH_BYTES
        });
        last.map_or(commands.len(), |last| last + 1)
    }

    /// Whether the sealed version of the store can answer `command`.
    fn is_read(&self, command: &Command) -> bool {
        let is_settled = |key| self.early.as_ref().is_none_or(|e| e.fate(key).is_none());
        command.as_read().is_some_and(|(key, _)| is_settled(key))
    }

    /// How many of the first `count` commands the sealed version can answer.
    fn leading_reads(&self, commands: &Held<Command>, count: usize) -> usize {
        let mut repeats = (count > MOST_REPEATS.into()).then_some([0; BUCKETS]);
        let reads = (0..count).map_while(|at| commands.get(at).ok().filter(|it| self.is_read(it)));
        let keys = reads.filter_map(Command::as_read).map(|(key, _)| key);
        let is_rare = |key: &&Key| {
            repeats.as_mut().is_none_or(|repeats| {
                let count = &mut repeats[bucket(key)];
                *count += 1;
                *count <= MOST_REPEATS
            })
        };
        keys.take_while(is_rare).count()
    }

    async fn write(
        self: &Arc<Self>,
        mut commands: Held<Command>,
        work: &mut Work,
    ) -> Result<(), Altered> {
        let reserving = pin!(self.reserve(commands.hints()));
        let space = across((&mut commands, &mut *work), reserving).await?;
        let mut batch = Batch::default();
        if let Some(tier) = &self.tier {
            batch.staged = across(&mut *work, Box::pin(tier.stage(&mut commands))).await?;
        }
        let (batch, began) = (Arc::new(batch), Instant::now());
        let mut waited = false;
        for job in self.queue(commands, &batch, &space) {
            let mut answers = match job {
                Queued::AnsweredEarly(answers) => answers,
                Queued::Waiting {
                    sealing,
                    keys,
                    overwrites,
                } => {
                    waited = true;
                    let concluding = pin!(self.conclude(sealing, keys, overwrites, &batch));
                    across(&mut *work, concluding).await?
                }
            };
            while !answers.is_empty() {
                work.answers.push(self.next_answer(&mut answers));
            }
        }
        if waited {
            self.stats.observe_seal(began.elapsed());
        }
        Ok(())
    }

    pub(crate) fn next_answer(&self, answers: &mut Held<Answer>) -> Answer {
        (answers.pop()).unwrap_or_else(|altered| Err(self.report_altered(altered)))
    }

    /// Waits until the queue has space for all of `commands`. Taking it bit by bit could deadlock.
    pub(super) fn reserve(
        &self,
        commands: &VecDeque<Command>,
    ) -> impl Future<Output = Space> + use<> {
        let size = |command: &Command| {
            let old = match command {
                Command::Item(key, op) if op.carries_old_data() && command.as_read().is_none() => {
                    self.ledger.lock().data_len(key)
                }
                _ => None,
            };
            // Data lies in the job, and again in the version that the store prepares.
            JOB_COST + 2 * (command.growth().unwrap_or(0) + old.unwrap_or(0))
        };
        let size = u32::try_from(commands.iter().map(size).sum::<usize>()).unwrap_or(u32::MAX);
        let space = Arc::clone(&self.queue_space).acquire_many_owned(size.min(self.queue_size));
        async { Arc::new(space.await.ok()) }
    }

    fn queue(
        self: &Arc<Self>,
        mut commands: Held<Command>,
        batch: &Arc<Batch>,
        space: &Space,
    ) -> Vec<Queued> {
        let shares_job =
            |command: &&Command| command.as_read().is_some() && command.growth().is_none();
        // Other workers need not wait for the hashing.
        commands.bind();
        let (mut gate, mut queued) = (self.gate.lock(), Vec::new());
        while !commands.is_empty() {
            let reads = commands.hints().iter().take_while(shares_job).count();
            let run = commands.split_front(reads.max(1));
            queued.push(self.queue_job(run, &mut gate, batch, space));
        }
        queued
    }

    fn queue_job(
        self: &Arc<Self>,
        commands: Held<Command>,
        gate: &mut Gate,
        batch: &Arc<Batch>,
        space: &Space,
    ) -> Queued {
        let (is_blind, overwrites) = match &commands.hints()[0] {
            Command::Item(key, op) => {
                if let Some(growth) = op.growth() {
                    self.make_room(gate, cost(key, growth));
                }
                (op.is_blind(), op.is_blind())
            }
            Command::Flush(at) => (false, at.is_none()),
        };
        let key_and_fate = |command: &Command| match command {
            Command::Item(key, _) => {
                let early = self.early.as_ref().filter(|_| !is_blind);
                (Key::from_slice(key), early.and_then(|e| e.fate(key)))
            }
            Command::Flush(_) => (Key::from_slice(Cutoff::KEY), None),
        };
        let keys: Vec<_> = commands.hints().iter().map(key_and_fate).collect();
        let early = (self.early.as_ref()).filter(|_| is_blind && commands.get(0).is_ok());

        let sealing = self.job(commands, gate, batch).queue(|_| ());
        let Some(promise) = early.and_then(|early| early.promise(&keys[0].0)) else {
            return Queued::Waiting {
                sealing,
                keys,
                overwrites,
            };
        };

        let (cache, batch, space) = (Arc::clone(self), Arc::clone(batch), Arc::clone(space));
        let began = Instant::now();
        tokio::spawn(async move {
            let mut answers = cache.conclude(sealing, keys, false, &batch).await;
            cache.stats.observe_seal(began.elapsed());
            if let Some(early) = &cache.early {
                early.settle(promise, cache.next_answer(&mut answers).is_ok());
            }
            drop(space);
        });
        let mut answers = Held::from_iter([Ok(Outcome::from(Item {
            cas: self.context(&[], gate.jobs, 0).cas,
            ..Item::default()
        }))]);
        answers.bind();
        Queued::AnsweredEarly(answers)
    }

    /// The job that is to be queued next.
    pub(super) fn job(
        self: &Arc<Self>,
        commands: Held<Command>,
        gate: &mut Gate,
        batch: &Arc<Batch>,
    ) -> Job {
        gate.jobs += 1;
        Job {
            cache: Arc::clone(self),
            batch: Arc::clone(batch),
            commands,
            number: self.early.is_some().then_some(gate.jobs),
            is_proved: false,
        }
    }

    /// A sealed answer stands, unless it missed a write that had been acknowledged early.
    async fn conclude(
        &self,
        sealing: Sealing,
        keys: Vec<(Key, Option<Fate>)>,
        overwrites: bool,
        batch: &Batch,
    ) -> Held<Answer> {
        let mut answers = match sealing.answers().await {
            Ok((answers, ())) => answers,
            Err(fault) => {
                self.doubt(batch);
                return (keys.iter().map(|(key, _)| Err(self.report(key, &fault)))).collect();
            }
        };
        for (at, (key, fate)) in keys.into_iter().enumerate() {
            if let Some(early) = &self.early
                && overwrites
                && answers.get(at).is_ok_and(Result::is_ok)
            {
                early.overwritten(&key);
            }
            if let Some(mut fate) = fate
                && fate.is_lost().await
            {
                answers.amend(at, |answer| *answer = Err(Failure::LostWrite));
            }
        }
        answers
    }
}
