//! What the cache does unasked: it reaps dead items, keeps to its limit, and has free slots given back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kvsev_shell::{Hints, Looking, StoreInsides};

use super::Cache;
use super::removal::{Reason, Victim};
use crate::clock::{NEVER, Time};
use crate::stats::Counter;

const TIDY_EVERY: Duration = Duration::from_millis(500);
/// A sweep looks at so many slots, a step at a time, unless it keeps finding work.
const SWEEP_STEPS: usize = 32;
const STEP_SLOTS: u32 = 4096;
/// The reaper proves what it removes, so a step ends at this size too.
const STEP_BYTES: usize = 2 << 20;

impl Cache {
    /// Runs for as long as it is polled.
    pub(crate) async fn keep_tidy(self: Arc<Self>) {
        let (mut pass, mut damaged_at) = (0..0, None);
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            self.sweep(&mut pass).await;
            self.keep_to_limit().await;

            let (slots, _) = self.store.hints(|hints| hints.counts());
            if damaged_at != Some(slots) && self.reserve_for_repacking() {
                self.keep_to_limit().await;
                match self.store.repack_async().await {
                    Ok(()) => {
                        self.reads.forget_all();
                        self.recount();
                    }
                    // It would fail again until a flush.
                    Err(kvsev::Error::Damaged(_)) => damaged_at = Some(slots),
                    Err(_) => {}
                }
                self.ledger.lock().reserved = 0;
            }
        }
    }

    async fn keep_to_limit(self: &Arc<Self>) {
        let evicts = self.retention.evicts() && self.gate.lock().is_pressed;
        while evicts && self.is_overfull() && self.evict(0).await {}
    }

    /// Returns whether to repack.
    fn reserve_for_repacking(&self) -> bool {
        let reserve = |hints: Hints<'_>| {
            let mut ledger = self.ledger.lock();
            let price = ledger.census(hints).price_of_repacking(ledger.limit)?;
            if price > 0 {
                let free = ledger.limit.saturating_sub(ledger.sealed_use(hints));
                ledger.reserved = self.retention.evicts().then_some(free + price)?;
            }
            Some(())
        };
        self.store.opened().is_none() && self.store.hints(reserve).is_some()
    }

    /// Has a pass over the slots begin once `time` has come.
    pub(super) fn expect_death(&self, time: Time) {
        if time != NEVER && time < self.next_death.load(Relaxed) {
            self.next_death.fetch_min(time, Relaxed);
        }
    }

    /// Goes on with `pass`, which is the slots that are left.
    async fn sweep(self: &Arc<Self>, pass: &mut Range<u32>) {
        if Range::is_empty(pass) && self.next_death.load(Relaxed) <= self.now() {
            self.next_death.store(Time::MAX, Relaxed);
            // The pass must see each item whose time was just forgotten.
            let _ = self.store.flush_async().await;
            *pass = 0..self.store.hints(|hints| hints.counts().0);
            self.stats.count(Counter::CrawlerStarts);
        }
        let mut idle_steps = 0;
        while !Range::is_empty(pass) && idle_steps < SWEEP_STEPS {
            let dead = self.store.hints(|hints| self.next_dead(hints, pass));
            if dead.is_empty() {
                idle_steps += 1;
                tokio::task::yield_now().await;
                continue;
            }
            let reaping = self.remove_chosen(Reason::Death, |cache, tx, victims| {
                *victims = dead;
                (victims.iter()).try_for_each(|victim| cache.remove(tx, victim, Reason::Death))
            });
            if !reaping.await {
                return;
            }
        }
    }

    fn next_dead(&self, hints: Hints<'_>, pass: &mut Range<u32>) -> Vec<Victim> {
        let (now, cutoff) = (self.now(), Victim::cutoff(hints));
        cutoff.pending(now).inspect(|&time| self.expect_death(time));
        let (end, mut dead, mut bytes) = (pass.start.saturating_add(STEP_SLOTS), Vec::new(), 0);
        let mut checked = 0;
        while pass.start < end
            && bytes < STEP_BYTES
            && let Some(slot) = pass.next()
        {
            hints.warm_slots([slot.saturating_add(8)].into_iter());
            let Some(victim) = Victim::at(slot, hints, &self.reads, (cutoff, now)) else {
                continue;
            };
            checked += 1;
            if !victim.is_dead() {
                self.expect_death(victim.expires);
            } else if !self.ledger.lock().is_stranded(slot) {
                bytes += hints.at(slot).map_or(0, |hint| hint.value.len());
                dead.push(victim);
            }
        }
        self.stats.add(Counter::CrawlerItemsChecked, checked);
        dead
    }
}
