//! Writes that were acknowledged before their seal, under `--acknowledge queued`.
//!
//! A command on such a key takes its turn in the store's queue, and so sees the write. If the write
//! fails, the key answers with an error until it is set again, and never with its old value.
//!
//! The store's own [`Queued`](kvsev::Acknowledge::Queued) will not do. It fails every call once one
//! write is lost, and names no key. A single `set` of a damaged item would then stop the server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::execute::growth;
use super::job::Batch;
use super::terms::Terms;
use super::{Cache, Caller};
use crate::budget::ALLOWANCE;
use crate::command::{Answer, Command, Failure, Work, decide};
use crate::held::Held;
use crate::item::{Cutoff, Key};

/// The store keeps about this much for each queued job.
const JOB_COST: usize = 4 << 10;

impl Cache {
    /// Queues the first command and answers it at once, if it is a `set` for which that is allowed.
    pub(super) fn answer_early(self: &Arc<Self>, work: &mut Work, caller: &Caller) -> bool {
        let Some(early) = &self.early else {
            return false;
        };
        let Ok(command @ Command::Item(key, op)) = work.commands.get(0) else {
            return false;
        };
        let (growth, share) = (growth(command), self.budget.share());
        // Writers that are far ahead of the seals wait for them.
        if !op.is_blind() || !share.try_add_spare(ALLOWANCE + JOB_COST + growth) {
            return false;
        }
        let gate = &mut self.gate.lock();
        let Some(promise) = early.promise(key) else {
            return false;
        };
        let context = self.context(key, gate.numbers + 1, self.now());
        (work.answers).push(Ok(decide(op, &mut None, context, &|_| true).0));
        let batch = Batch::new(work.commands.split_front(1), caller.staged.clone());
        let sealing = self.queue(gate, (&batch, Terms::first(1)), &share, growth, |_| ());
        let (cache, began) = (Arc::clone(self), Instant::now());
        tokio::spawn(async move {
            let answer = match sealing.finish().await {
                Ok((mut ran, ())) => cache.next_answer(&mut ran.answers),
                Err(fault) => Err(cache.report(&promise.key, &fault)),
            };
            cache.stats.observe_seal(began.elapsed());
            if let Some(early) = &cache.early {
                early.settle(promise, answer.is_ok());
            }
            drop((batch, share));
        });
        true
    }

    /// Those of the early writes that `commands` must see, if there can be any.
    pub(super) fn fates<'a>(
        &self,
        commands: impl Iterator<Item = &'a Command>,
    ) -> Vec<Option<Fate>> {
        let Some(early) = &self.early else {
            return Vec::new();
        };
        let fate = |command: &Command| early.fate(command.key()).filter(|_| !command.is_blind());
        commands.map(fate).collect()
    }

    /// A sealed answer stands, unless it missed a write that had been acknowledged early.
    pub(super) async fn mind_early_writes(
        &self,
        batch: &Batch,
        fates: Vec<Option<Fate>>,
        answers: &mut Held<Answer>,
    ) {
        for (at, (command, fate)) in batch.commands.hints().iter().zip(fates).enumerate() {
            if command.is_blind() && answers.get(at).is_ok_and(Result::is_ok) {
                (self.early.iter()).for_each(|early| early.overwritten(command.key()));
            }
            if let Some(mut fate) = fate
                && fate.is_lost().await
            {
                answers.amend(at, |answer| *answer = Err(Failure::LostWrite));
            }
        }
    }
}

#[derive(Default)]
pub(super) struct EarlyWrites(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last early write to each key, while it is unsealed and after it is lost.
    latest: HashMap<Key, Fate>,
    /// After a loss nothing is promised until a write is sealed, which bounds `latest`.
    failing: bool,
}

/// Whether a write was sealed, once that is known.
#[derive(Clone)]
pub(super) struct Fate(watch::Receiver<Option<bool>>);

impl Fate {
    pub(super) async fn is_lost(&mut self) -> bool {
        let sealed = self.0.wait_for(Option::is_some).await;
        !sealed.is_ok_and(|sealed| *sealed == Some(true))
    }

    fn is_settled(&self) -> bool {
        self.0.borrow().is_some()
    }
}

pub(super) struct Promise {
    key: Key,
    sealed: watch::Sender<Option<bool>>,
}

impl EarlyWrites {
    pub(super) fn fate(&self, key: &[u8]) -> Option<Fate> {
        self.0.lock().latest.get(key).cloned()
    }

    /// Leave to acknowledge a write that is queued next.
    pub(super) fn promise(&self, key: &Key) -> Option<Promise> {
        let mut state = self.0.lock();
        (!state.failing).then(|| {
            let (key, (sealed, fate)) = (key.clone(), watch::channel(None));
            state.latest.insert(key.clone(), Fate(fate));
            Promise { key, sealed }
        })
    }

    pub(super) fn settle(&self, promise: Promise, sealed: bool) {
        let mut state = self.0.lock();
        promise.sealed.send_replace(Some(sealed));
        state.failing |= !sealed;
        let is_this = |fate: &Fate| fate.0.same_channel(&promise.sealed.subscribe());
        if sealed && state.latest.get(&promise.key).is_some_and(is_this) {
            state.latest.remove(&promise.key);
        }
    }

    /// Notes a `set` that waited for its seal, or under the cut-off's key a flush.
    pub(super) fn overwritten(&self, key: &[u8]) {
        if key == Cutoff::KEY {
            return self.forget_losses();
        }
        let mut state = self.0.lock();
        state.failing = false;
        if state.latest.get(key).is_some_and(Fate::is_settled) {
            state.latest.remove(key);
        }
    }

    pub(super) fn forget_losses(&self) {
        let mut state = self.0.lock();
        state.failing = false;
        state.latest.retain(|_, fate| !fate.is_settled());
    }
}
