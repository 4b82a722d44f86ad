//! Eviction and reaping. Both are sealed removals, in jobs of their own, so that damage to an old
//! item never fails a client's write.

use std::sync::Arc;
use std::time::Duration;

use kvsev::Transaction;
use parking_lot::Mutex;

use super::failure::Fault;
use super::job::look_up;
use super::ledger::Victim;
use super::{Cache, Gate};
use crate::item::{Cutoff, Key};
use crate::stats::Counter;

/// Room is made for this much more than a write needs, so that small writes share a job.
const SPARE_ROOM: usize = 64 << 10;
/// No job removes more, so that clients' writes never wait long behind one.
const MOST_VICTIMS: usize = 16 << 10;

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A sweep looks at so many entries, a step at a time, unless it keeps finding work.
const SWEEP_STEPS: usize = 32;
const STEP_ENTRIES: usize = 4096;
const STEP_BYTES: usize = 2 << 20;

impl Cache {
    /// Sees to it that `cost` bytes are free when the job that is queued next has its turn.
    pub(super) fn make_room(self: &Arc<Self>, gate: &mut Gate, cost: usize) {
        gate.is_pressed = true;
        if self.retention.evicts() && gate.room < cost {
            gate.room = cost + SPARE_ROOM;
            tokio::spawn(self.evict(gate.room));
        }
        gate.room = gate.room.saturating_sub(cost);
    }

    /// Returns whether the limit holds an item of the largest size. If items may be evicted, the next
    /// sweep evicts down to it.
    pub(crate) fn set_limit(&self, limit: usize) -> bool {
        let is_enough = limit / 2 >= self.max_item_size;
        if is_enough {
            self.ledger.lock().limit = limit;
            self.gate.lock().is_pressed = true;
        }
        is_enough
    }

    /// Queues the eviction at once. The future follows it up, and returns whether it removed any.
    fn evict(self: &Arc<Self>, room: usize) -> impl Future<Output = bool> + use<> {
        let victims = Arc::new(Mutex::new(Vec::new()));
        let (cache, chosen) = (Arc::clone(self), Arc::clone(&victims));
        let sealing = self.store.transaction_async(move |tx| {
            tx.danger_skip_write_check();
            let (now, mut chosen, mut ledger) = (cache.now(), chosen.lock(), cache.ledger.lock());
            while !ledger.needs_no_eviction(room)
                && chosen.len() < MOST_VICTIMS
                && let Some(victim) = ledger.evict_for(room, now)
            {
                cache.stats.count(counter(&victim));
                chosen.push(victim);
            }
            drop(ledger);
            // A garbled hint must not take the cut-off with it.
            chosen.retain(|victim| victim.key[..] != *Cutoff::KEY);
            chosen.retain(|victim| cache.discard(tx, &victim.key));
            Ok::<_, Fault>(())
        });
        let cache = Arc::clone(self);
        async move {
            let sealed = sealing.await;
            let victims = std::mem::take(&mut *victims.lock());
            let keys: Vec<_> = victims.into_iter().map(|victim| victim.key).collect();
            match &sealed {
                Ok(()) => return !keys.is_empty(),
                Err(fault) => cache.retry(keys, fault, Self::remove_victim).await,
            }
            false
        }
    }

    /// Removes an item, unless it is damaged or comes just before one that is. No key can be added
    /// beside a damaged item, so each neighbour that went would shut out more keys.
    fn discard(&self, tx: &mut Transaction, key: &[u8]) -> bool {
        if let Err(fault) = tx.try_get([key, b"\0"].concat()).map_err(Fault::from)
            && fault.is_damage()
        {
            self.report(key, &fault);
            self.stats.count(Counter::StrandedItems);
            return false;
        }
        tx.remove(key);
        self.tier.iter().for_each(|tier| tier.changed(key));
        true
    }

    /// A key that is in the ledger again has been written or read since it was chosen.
    fn remove_victim(&self, tx: &mut Transaction, key: &[u8]) -> Result<(), Fault> {
        if self.ledger.lock().data_len(key).is_none() {
            self.discard(tx, key);
        }
        Ok(())
    }

    /// Follows up a failed job. After damage each key gets a job of its own, and those that fail
    /// again are left where they are. After anything else, the reaper looks at them later.
    async fn retry(
        self: &Arc<Self>,
        keys: Vec<Key>,
        fault: &Fault,
        action: fn(&Self, &mut Transaction, &[u8]) -> Result<(), Fault>,
    ) {
        if !fault.is_damage() {
            let mut ledger = self.ledger.lock();
            return keys.iter().for_each(|key| ledger.doubt(key, 0));
        }
        for keys in keys.chunks(1024) {
            let queue = |key: &Key| {
                let (cache, key) = (Arc::clone(self), key.clone());
                (self.store).transaction_async(super::unchecked(move |tx| action(&cache, tx, &key)))
            };
            let jobs: Vec<_> = keys.iter().map(queue).collect();
            for (key, job) in keys.iter().zip(jobs) {
                match job.await {
                    Ok(()) => {}
                    Err(fault) if fault.is_damage() => {
                        self.report(key, &fault);
                        self.stats.count(Counter::StrandedItems);
                        self.ledger.lock().forget(key);
                    }
                    Err(_) => self.ledger.lock().doubt(key, 0),
                }
            }
        }
    }

    /// Reaps dead items and corrects the ledger, for as long as it is polled.
    pub(crate) async fn keep_tidy(self: Arc<Self>) {
        let mut position = 0;
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            if std::mem::take(&mut self.ledger.lock().incomplete) {
                let cache = Arc::clone(&self);
                // A panic there has been reported, and reads bring their items back anyway.
                let _ = tokio::task::spawn_blocking(move || cache.rescan()).await;
            }
            self.sweep(&mut position).await;
            if self.ledger.lock().len() > 0 {
                self.mark.confirm(&self.store).await;
            }
            let evicts = self.retention.evicts() && self.gate.lock().is_pressed;
            while evicts && !self.ledger.lock().needs_no_eviction(0) && self.evict(0).await {}
        }
    }

    /// Finds the items that a failed flush has left without an entry.
    fn rescan(&self) {
        for pair in self.store.iter().danger_mix_versions() {
            match pair {
                Ok((key, _)) if key == Cutoff::KEY => {}
                Ok((key, record)) => self.ledger.lock().doubt(&key, record.len()),
                Err(error) => self.ledger.lock().incomplete |= !Fault::from(error).is_damage(),
            }
        }
    }

    /// Goes through the ledger from its end, since a removal moves the last entry forward.
    async fn sweep(self: &Arc<Self>, position: &mut usize) {
        if *position == 0 {
            *position = usize::MAX;
        }
        let mut idle_steps = 0;
        while *position > 0 && idle_steps < SWEEP_STEPS {
            let due = self.next_due(position);
            if due.is_empty() {
                idle_steps += 1;
                tokio::task::yield_now().await;
                continue;
            }
            let (cache, keys) = (Arc::clone(self), due.clone());
            let reap = move |tx: &mut _| keys.iter().try_for_each(|key| cache.reap(tx, key));
            if let Err(fault) = self.store.transaction_async(super::unchecked(reap)).await {
                self.retry(due, &fault, Self::reap).await;
                if !fault.is_damage() {
                    return;
                }
            }
        }
    }

    fn next_due(&self, position: &mut usize) -> Vec<Key> {
        let (now, mut ledger) = (self.now(), self.ledger.lock());
        *position = match ledger.needs_sweeping(now) {
            true => ledger.len().min(*position),
            false => 0,
        };
        let (end, mut due, mut bytes) = (position.saturating_sub(STEP_ENTRIES), Vec::new(), 0);
        while *position > end && bytes < STEP_BYTES {
            *position -= 1;
            if let Some((key, cost)) = ledger.due(*position, now) {
                bytes += cost;
                due.push(key);
            }
        }
        due
    }

    /// Removes an item only if its own record says that it is dead.
    fn reap(&self, tx: &mut Transaction, key: &[u8]) -> Result<(), Fault> {
        let now = self.now();
        match look_up(tx, key, &mut None)? {
            Some((item, cutoff)) => {
                if cutoff.is_dead(&item, now) {
                    self.discard(tx, key);
                    self.ledger.lock().forget(key);
                    self.stats.count(Counter::Reclaimed);
                } else {
                    let mut ledger = self.ledger.lock();
                    ledger.amend(key, item.data_len(), item.expires);
                    ledger.place(key, item.in_tier);
                }
            }
            None => self.ledger.lock().forget(key),
        }
        Ok(())
    }
}

fn counter(victim: &Victim) -> Counter {
    match victim.expired {
        true => Counter::Reclaimed,
        false => Counter::Evictions,
    }
}
