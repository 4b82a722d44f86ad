//! What commands do at their turn in the store's queue, on the committer's thread.
//!
//! The store binds a job's digest and that of its answers. It cannot vouch for the commands
//! themselves: a job's first read may wait for the host, long after the store's own check.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kvsev::{Pending, Transaction};
use kvsev_tiered::Locator;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use zerocopy::IntoBytes;

use super::Cache;
use super::failure::Fault;
use super::ledger::{cost, in_memory};
use super::tier::{Refusal, Staged};
use crate::clock::{Time, has_passed};
use crate::command::{
    Answer, Command, Context, Effect, Failure, Op, Outcome, Recency, Status, decide,
};
use crate::held::{Altered, Held, Hold, Sum, during, sum};
use crate::item::{Cutoff, Item, Key};
use crate::stats::Counter;

/// The reads of a batch are chosen to bring far less than this. It is reached only if other
/// connections have just made their items much larger.
const MOST_READ: usize = 32 << 20;

/// What the jobs of one connection's batch have in common.
#[derive(Default)]
pub(super) struct Batch {
    read: AtomicUsize,
    /// The keys whose ledger entries are wrong if a job fails.
    changed: Mutex<Vec<Key>>,
    pub(super) staged: Option<Staged>,
}

/// One transaction: a command that may write, or a run of reads.
pub(super) struct Job {
    pub(super) cache: Arc<Cache>,
    pub(super) batch: Arc<Batch>,
    pub(super) commands: Held<Command>,
    /// Takes the place of the transaction's number, where that would come too late.
    pub(super) number: Option<u64>,
    /// Its items' data belongs in the store, where proofs cover it.
    pub(super) is_proved: bool,
}

impl Hold for Job {
    fn hold(&mut self, sum: &mut Sum) {
        (&mut self.commands, &(self.number, self.is_proved)).hold(sum);
    }
}

/// A job in the store's queue.
pub(super) struct Sealing<T = ()> {
    /// The digest of the answers.
    sealed: Pending<Result<Vec<u8>, kvsev::Error>>,
    answers: oneshot::Receiver<(Held<Answer>, T)>,
}

impl<T> Sealing<T> {
    pub(super) async fn answers(mut self) -> Result<(Held<Answer>, T), Fault> {
        let digest = self.sealed.await?;
        let (mut answers, more) = self.answers.try_recv().map_err(|_| Altered)?;
        match digest == sum(&mut answers) {
            true => Ok((answers, more)),
            false => Err(Altered.into()),
        }
    }
}

impl Job {
    /// Queues the job. `then` runs after its commands, and nothing binds what that takes or gives.
    pub(super) fn queue<T: Send + 'static>(
        mut self,
        then: impl FnOnce(&mut Transaction) -> T + Send + 'static,
    ) -> Sealing<T> {
        let (cache, digest) = (Arc::clone(&self.cache), sum(&mut self));
        let (report, answers) = oneshot::channel();
        let body = move |tx: &mut Transaction, digest: &[u8]| {
            // An answer tells no more than a `get` would, and removals must go on when the disk is full.
            tx.danger_skip_write_check();
            if digest != sum(&mut self) {
                return Ok(Vec::new());
            }
            let mut answers = self.run(tx);
            let digest = sum(&mut answers);
            // The connection may have gone.
            let _ = report.send((answers, then(tx)));
            Ok(digest.into())
        };
        let sealed = cache.store.bound_transaction_async(digest.into(), body);
        Sealing { sealed, answers }
    }

    fn run(mut self, tx: &mut Transaction) -> Held<Answer> {
        let (now, mut cutoff, mut answers) = (self.cache.now(), None, Held::default());
        while !self.commands.is_empty() {
            let old = self.old_item(tx, &mut cutoff);
            answers.push(match self.commands.pop() {
                Ok(Command::Item(_, Op::Fetch(_))) if self.batch.read.load(Relaxed) > MOST_READ => {
                    Err(Failure::ReplyTooLarge)
                }
                Ok(Command::Item(key, op)) => (old
                    .and_then(|old| self.apply(tx, &key, op, old, now)))
                .map_err(|fault| self.cache.report(&key, &fault)),
                Ok(Command::Flush(at)) => (self.flush(tx, at, now))
                    .map_err(|fault| self.cache.report(Cutoff::KEY, &fault)),
                Err(altered) => Err(self.cache.report_altered(altered)),
            });
            answers.bind();
        }
        answers
    }

    /// What the next command's key holds, if that matters. The command stays bound meanwhile.
    fn old_item(
        &self,
        tx: &mut Transaction,
        cutoff: &mut Option<Cutoff>,
    ) -> Result<Option<(Item, Cutoff)>, Fault> {
        // A command that only seems blind fails when it is taken, which is next.
        if matches!(self.commands.hints().front(), Some(Command::Item(_, op)) if op.is_blind()) {
            return Ok(None);
        }
        match self.commands.get(0)? {
            Command::Item(key, _) => look_up(tx, key, cutoff),
            Command::Flush(_) => Ok(None),
        }
    }

    fn flush(&self, tx: &mut Transaction, at: Option<Time>, now: Time) -> Result<Outcome, Fault> {
        match at.filter(|&at| at > now) {
            Some(at) => {
                let cutoff = Cutoff::decode(tx.try_get(Cutoff::KEY)?)?;
                tx.insert(Cutoff::KEY, cutoff.reschedule(at, now).as_bytes());
                self.cache.ledger.lock().schedule_flush(at, now);
            }
            None => {
                self.cache.clear(tx);
                self.batch.changed.lock().push(Key::from_slice(Cutoff::KEY));
            }
        }
        Ok(Status::Done.into())
    }

    fn apply(
        &self,
        tx: &mut Transaction,
        key: &Key,
        op: Op,
        old: Option<(Item, Cutoff)>,
        now: Time,
    ) -> Result<Outcome, Fault> {
        let cache = &self.cache;
        let was_in_tier = old.as_ref().is_some_and(|(item, _)| item.in_tier);
        let mut old = old.and_then(|(item, cutoff)| cache.if_alive(item, cutoff, now));
        let unchanged = match &mut old {
            Some(old) if was_in_tier => self.load(key, old, &op)?,
            _ => None,
        };
        let bump = match &op {
            Op::Fetch(fetch) => Some(!fetch.unnoticed),
            _ => None,
        };
        let context = cache.context(key, self.number.unwrap_or_else(|| tx.number()), now);
        let (mut outcome, mut effect) = decide(op, old, context);
        // A removal needs no room on the disk.
        if effect == Effect::Amend && has_passed(outcome.item.expires, now) {
            effect = Effect::Remove;
        }

        let (mut stub, mut is_crowded_out) = (None, false);
        if self.is_proved && was_in_tier {
            effect = match outcome.status {
                Status::Done => Effect::Put,
                _ => Effect::Remove,
            };
        } else if let Some(tier) = &cache.tier
            && !self.is_proved
            && matches!(effect, Effect::Put | Effect::Amend)
        {
            let located = match unchanged {
                None if tier.wants(&outcome.item) => {
                    Some(during(&(key, &outcome), || tier.put(key, &outcome.item))?)
                }
                unchanged => unchanged.map(Ok),
            };
            match located {
                Some(Ok(locator)) => stub = Some(outcome.item.with_locator(&locator)),
                Some(Err(refusal)) => is_crowded_out = refusal == Refusal::Full,
                None => {}
            }
        }
        if effect == Effect::Put && !cache.mark.is_known() {
            during(&(key, &outcome, &stub), || cache.mark.ensure(tx))??;
        }
        let in_tier = stub.is_some() || outcome.item.in_tier;

        let (len, expires) = (outcome.item.data_len(), outcome.item.expires);
        let mut ledger = cache.ledger.lock();
        if effect == Effect::Put && !cache.retention.evicts() {
            let freed = ledger.cost_of(key).unwrap_or(0);
            let needed = cost(key, in_memory(len, in_tier));
            // It leaves the tier as much room as it lacked, so the next overwrite finds that.
            let is_swap = is_crowded_out && ledger.data_len(key).is_some_and(|old| len <= old);
            if needed > freed && !is_swap && !ledger.has_room(needed - freed) {
                (outcome, effect) = (Status::NoMemory.into(), Effect::None);
            }
        }
        match effect {
            Effect::None | Effect::Remove => {}
            Effect::Put => {
                let reclaimed = ledger.put(key, len, expires, now);
                cache.stats.add(Counter::Reclaimed, reclaimed.into());
                cache.stats.count(Counter::TotalItems);
            }
            Effect::Amend => ledger.amend(key, len, expires),
        }
        if cache.tier.is_some() && matches!(effect, Effect::Put | Effect::Amend) {
            ledger.place(key, in_tier);
        }
        outcome.recency = match bump {
            Some(bump) if outcome.status == Status::Done => ledger.hit(key, len, bump, now),
            _ => Recency::default(),
        };
        if effect == Effect::Remove {
            ledger.forget(key);
        }
        drop(ledger);

        match effect {
            Effect::None => {}
            Effect::Put | Effect::Amend => {
                (stub.as_mut().unwrap_or(&mut outcome.item)).with_record(|new| tx.insert(key, new))
            }
            Effect::Remove => tx.remove(key),
        }
        if effect != Effect::None {
            self.batch.changed.lock().push(Key::from_slice(key));
            cache.tier.iter().for_each(|tier| tier.changed(key));
        }
        match bump {
            // One item of any size may always be read.
            Some(_) => _ = self.batch.read.fetch_add(len.min(MOST_READ / 2), Relaxed),
            None => outcome.item.data = Vec::new(),
        }
        Ok(outcome)
    }

    /// Gives `item` its data from the tier if `op` needs that. Returns its locator if that stays good.
    fn load(&self, key: &Key, item: &mut Item, op: &Op) -> Result<Option<Locator>, Fault> {
        if !op.carries_old_data() || matches!(op, Op::Delete(_)) {
            return Ok(None);
        }
        let (tier, locator) =
            (self.cache.tier.as_ref().zip(item.locator())).ok_or(Fault::ForeignRecord)?;
        item.data = during(&(key, op, &*item), || tier.load(&locator))??;
        item.in_tier = false;
        Ok(matches!(op, Op::Fetch(_)).then_some(locator))
    }
}

/// The key's item, dead or alive, and the cut-off. That is read once for a transaction.
pub(super) fn look_up(
    tx: &mut Transaction,
    key: &[u8],
    cutoff: &mut Option<Cutoff>,
) -> Result<Option<(Item, Cutoff)>, Fault> {
    let Some(record) = tx.try_get(key)? else {
        return Ok(None);
    };
    let cutoff = match *cutoff {
        Some(cutoff) => cutoff,
        None => *cutoff.insert(Cutoff::decode(tx.try_get(Cutoff::KEY)?)?),
    };
    Ok(Some((Item::decode(record)?, cutoff)))
}

impl Cache {
    pub(super) fn if_alive(&self, item: Item, cutoff: Cutoff, now: Time) -> Option<Item> {
        if cutoff.has_flushed(&item, now) {
            self.stats.count(Counter::GetFlushed);
        } else if has_passed(item.expires, now) {
            self.stats.count(Counter::GetExpired);
        } else {
            return Some(item);
        }
        None
    }

    pub(super) fn context(&self, key: &[u8], job_number: u64, now: Time) -> Context {
        Context {
            now,
            cas: self.cas_floor.map_or(0, |floor| floor + job_number),
            key_len: key.len(),
            max_item_size: self.max_item_size,
        }
    }

    /// Has the ledger corrected after one of the batch's jobs has failed.
    pub(super) fn doubt(&self, batch: &Batch) {
        let changed = std::mem::take(&mut *batch.changed.lock());
        let mut ledger = self.ledger.lock();
        for key in changed {
            match &key[..] {
                Cutoff::KEY => ledger.incomplete = true,
                key => ledger.doubt(key, 0),
            }
        }
    }
}
