//! Runs commands against the store.
//!
//! The store holds all that a client can see. Beside it there are only hints: how much is cached, and
//! when each item was used. No answer but a refusal for lack of memory rests on them.

mod caller;
mod early;
mod eviction;
mod execute;
mod failure;
mod fault;
mod found;
mod inventory;
mod job;
mod ledger;
mod proved;
mod read;
mod recency;
mod removal;
mod terms;
mod tidying;
mod tier;
mod turn;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use kvsev::{Acknowledge, Store, Transaction};
use kvsev_shell::{Looking, StoreInsides, TransactionInsides};
use parking_lot::Mutex;

pub(crate) use self::caller::Caller;
use self::early::EarlyWrites;
use self::eviction::Candidates;
use self::failure::FailureLog;
pub(crate) use self::fault::Fault;
#[cfg(feature = "danger-tamper")]
pub(crate) use self::found::Found;
pub(crate) use self::inventory::Inventory;
use self::ledger::Ledger;
use self::recency::Reads;
use self::tier::Tier;
use crate::budget::Budget;
use crate::clock::{Clock, LONG_AGO, Time, has_passed};
use crate::command::{Context, Recency};
use crate::config::{Config, Retention};
use crate::errands::Errands;
use crate::error::StartError;
use crate::item::{Cutoff, Item};
use crate::stats::{Counter, Stats};

pub(crate) struct Cache {
    store: Store,
    clock: Clock,
    stats: Arc<Stats>,
    max_item_size: usize,
    pub(crate) retention: Retention,
    /// CAS ids lie above this one. Without it, they are all 0.
    cas_floor: Option<u64>,
    /// It is locked after the store's version and the candidates.
    ledger: Mutex<Ledger>,
    reads: Reads,
    candidates: Mutex<Candidates>,
    /// Held by the writer that has eviction catch up.
    catching_up: tokio::sync::Mutex<()>,
    /// No item dies before this time, but for those that the reaper is about to pass.
    next_death: AtomicU32,
    /// Held while jobs are queued, so that it sees them in the store's order.
    gate: Mutex<Gate>,
    pub(crate) budget: Arc<Budget>,
    deadline: Duration,
    /// Only in a plain cache under [`Acknowledge::Queued`].
    early: Option<EarlyWrites>,
    failures: FailureLog,
    tier: Option<Arc<Tier>>,
}

#[derive(Default)]
struct Gate {
    /// How much more may be queued before room has to be made again.
    room: usize,
    /// The commands that have been queued.
    numbers: u64,
    /// Whether a client has asked for room, or changed the limit. Opening alone evicts nothing.
    is_pressed: bool,
}

/// The size of the cache, by its hints.
pub(crate) struct Usage {
    pub(crate) items: usize,
    pub(crate) bytes: usize,
    pub(crate) limit: usize,
    pub(crate) tier: Option<kvsev_tiering::Stats>,
}

/// A transaction of the server's own upkeep, which must go on when the disk is full.
fn unchecked<T>(
    body: impl FnOnce(&mut kvsev::Transaction) -> T,
) -> impl FnOnce(&mut kvsev::Transaction) -> T {
    move |tx| {
        tx.danger_skip_write_check();
        body(tx)
    }
}

impl Cache {
    /// Takes over whatever items `store` already holds.
    pub(crate) fn open(
        store: Store,
        inventory: Inventory,
        config: &Config,
        clock: Clock,
        (stats, errands): (Arc<Stats>, Errands),
    ) -> Result<Arc<Self>, StartError> {
        let Inventory { cas_floor, tier } = inventory;
        let tier = tier
            .map(|tier| tier.open(&store, Arc::clone(&stats), errands))
            .transpose()?;
        if tier.is_none() && store.annex_id().is_some() {
            store.release_annex()?;
            tracing::warn!(
                "no -o ext_path, and no item lies in the store's tier, so the store has let it go; \
                 a later start may name that file again, or a new one"
            );
        }
        let retention = config.retention(store.opened().is_some());
        let answers_early =
            retention == Retention::Cache && config.acknowledge == Acknowledge::Queued;
        Ok(Arc::new(Self {
            store,
            clock,
            stats,
            max_item_size: config.max_item_size,
            retention,
            cas_floor: config.cas.then_some(cas_floor),
            ledger: Mutex::new(Ledger::new(config.memory_limit, tier.clone())),
            reads: Reads::since(if config.cas { cas_floor } else { 0 }),
            candidates: Mutex::default(),
            catching_up: tokio::sync::Mutex::default(),
            next_death: LONG_AGO.into(),
            gate: Mutex::default(),
            budget: Budget::new(config.buffer_budget()),
            deadline: config.whole_deadline(),
            early: answers_early.then(EarlyWrites::default),
            failures: FailureLog::default(),
            tier,
        }))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller::new(self.budget.share(), self.deadline)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.store.hints(|hints| {
            let ledger = self.ledger.lock();
            let census = ledger.census(hints);
            Usage {
                items: census.items,
                bytes: census.bytes,
                limit: ledger.limit,
                tier: self.tier.as_ref().map(|tier| tier.usage()),
            }
        })
    }

    /// Frees the tier's space, for as long as it is polled.
    pub(crate) async fn reclaim_tier(self: Arc<Self>) {
        if let Some(tier) = self.tier.clone() {
            tier.reclaim(self.store.clone()).await;
        }
    }

    /// Drops every item. It reads none of them, so it also gets rid of any damage.
    pub(crate) fn reset(self: &Arc<Self>) -> Result<(), kvsev::Error> {
        let cleared = self.store.transaction(|tx| {
            tx.danger_skip_write_check();
            self.clear(tx);
            Ok(())
        });
        cleared.inspect(|()| self.early.iter().for_each(EarlyWrites::forget_losses))
    }

    /// Has the items count again that eviction and the reaper have given up on.
    pub(crate) fn recount(&self) {
        self.ledger.lock().count_stranded();
        self.expect_death(LONG_AGO);
    }

    /// Whether the Auth VM confirms the one record that every hit needs.
    pub(crate) async fn check_health(&self) -> Result<(), kvsev::Error> {
        self.store.get_async(Cutoff::KEY).await.map(drop)
    }

    /// It writes nothing, so a full disk lets it through.
    fn clear(&self, tx: &mut Transaction) {
        tx.clear();
        self.tier.iter().for_each(|tier| tier.cleared());
        self.store.hints(|hints| {
            let mut ledger = self.ledger.lock();
            ledger.enter(tx.round(), hints);
            if !ledger.is_cleared() {
                self.stats
                    .add(Counter::Reclaimed, ledger.census(hints).items);
            }
            ledger.clear();
        });
    }

    fn now(&self) -> Time {
        self.clock.now()
    }

    fn if_alive(&self, item: Item, cutoff: Cutoff, now: Time) -> Option<Item> {
        if cutoff.has_flushed(&item, now) {
            self.stats.count(Counter::GetFlushed);
        } else if has_passed(item.expires, now) {
            self.stats.count(Counter::GetExpired);
        } else {
            return Some(item);
        }
        None
    }

    fn context(&self, key: &[u8], number: u64, now: Time) -> Context {
        Context {
            now,
            cas: self.cas_floor.map_or(0, |floor| floor + number),
            key_len: key.len(),
            max_item_size: self.max_item_size,
        }
    }

    /// Notes a read of the key's item, if that seems to have this CAS id. Returns whether there is one.
    fn note_read(&self, key: &[u8], cas: Option<u64>, now: Time) -> bool {
        let noted = self.store.hints(|hints| {
            let hint = hints.find(key)?;
            let (item, _) = Item::without_data(hint.value).ok()?;
            (cas.is_none_or(|cas| cas == item.cas)).then(|| self.reads.note(hint.slot, &item, now))
        });
        noted.is_some()
    }

    pub(crate) fn recency(&self, key: &[u8], item: &Item, now: Time) -> Recency {
        let slot = self
            .store
            .hints(|hints| hints.find(key).map(|hint| hint.slot));
        // No item has slot 0.
        self.reads.recency(slot.unwrap_or(0), item, now)
    }
}
