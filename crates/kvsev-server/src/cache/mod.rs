//! Runs commands against the store.
//!
//! The store holds all that a client can see. The [`Ledger`] beside it holds only hints: what is
//! cached, how large it is and when it was used. No answer but a refusal for lack of memory rests
//! on it.

mod early;
mod eviction;
mod execute;
mod failure;
mod inventory;
mod job;
mod ledger;
mod mark;
mod proved;
mod read;
mod tier;

use std::sync::Arc;

use kvsev::{Acknowledge, Store, Transaction};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::early::EarlyWrites;
use self::failure::{FailureLog, Fault};
pub(crate) use self::inventory::Inventory;
use self::ledger::Ledger;
use self::mark::Mark;
#[cfg(feature = "danger-tamper")]
pub(crate) use self::read::Found;
use self::tier::Tier;
use crate::clock::{Clock, Time};
use crate::command::Failure;
use crate::config::{Config, Retention};
use crate::error::StartError;
use crate::item::{Cutoff, Item};
use crate::stats::Stats;

pub(crate) struct Cache {
    store: Store,
    clock: Clock,
    stats: Arc<Stats>,
    max_item_size: usize,
    pub(crate) retention: Retention,
    /// CAS ids lie above this one. Without it, they are all 0.
    cas_floor: Option<u64>,
    ledger: Mutex<Ledger>,
    /// Held while jobs are queued, so that it sees them in the store's order.
    gate: Mutex<Gate>,
    /// Bytes that queued jobs may hold. A connection that finds too few stops reading.
    queue_space: Arc<Semaphore>,
    queue_size: u32,
    /// Only in a plain cache under [`Acknowledge::Queued`].
    early: Option<EarlyWrites>,
    failures: FailureLog,
    mark: Arc<Mark>,
    tier: Option<Arc<Tier>>,
}

#[derive(Default)]
struct Gate {
    /// How much more may be queued before room has to be made again.
    room: usize,
    jobs: u64,
    /// Whether a client has asked for room, or changed the limit. Opening alone evicts nothing.
    is_pressed: bool,
}

/// The size of the cache, by the ledger.
pub(crate) struct Usage {
    pub(crate) items: usize,
    pub(crate) bytes: usize,
    pub(crate) limit: usize,
    pub(crate) tier: Option<kvsev_tiered::Stats>,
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
        stats: Arc<Stats>,
    ) -> Result<Arc<Self>, StartError> {
        let Inventory {
            ledger,
            cas_floor,
            tier,
            ..
        } = inventory;
        let tier = tier
            .map(|tier| tier.open(&store, Arc::clone(&stats)))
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
        let queue_size = u32::try_from(config.memory_limit / 16).unwrap_or(u32::MAX);
        let queue_size = queue_size.clamp(8 << 20, 128 << 20);
        Ok(Arc::new(Self {
            store,
            clock,
            stats,
            max_item_size: config.max_item_size,
            retention,
            cas_floor: config.cas.then_some(cas_floor),
            ledger: Mutex::new(ledger),
            gate: Mutex::default(),
            queue_space: Arc::new(Semaphore::new(queue_size as usize)),
            queue_size,
            early: answers_early.then(EarlyWrites::default),
            failures: FailureLog::default(),
            mark: Arc::default(),
            tier,
        }))
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn usage(&self) -> Usage {
        let ledger = self.ledger.lock();
        Usage {
            items: ledger.len(),
            bytes: ledger.used(),
            limit: ledger.limit,
            tier: self.tier.as_ref().map(|tier| tier.usage()),
        }
    }

    /// Frees the tier's space, for as long as it is polled.
    pub(crate) async fn reclaim_tier(self: Arc<Self>) {
        if let Some(tier) = self.tier.clone() {
            tier.reclaim(self.store.clone()).await;
        }
    }

    /// The live items, in the order of their keys. It ends at its first failure.
    pub(crate) fn items(&self) -> impl Iterator<Item = Result<(Vec<u8>, Item), Failure>> {
        let (now, mut cutoff) = (self.now(), Cutoff::default());
        // The cut-off's key comes first.
        let mut live = move |pair: Result<(Vec<u8>, _), kvsev::Error>| -> Result<_, Fault> {
            let (key, record) = pair?;
            if key == Cutoff::KEY {
                cutoff = Cutoff::decode(Some(record))?;
                return Ok(None);
            }
            let item = Item::decode(record)?;
            Ok((!cutoff.is_dead(&item, now)).then_some((key, item)))
        };
        let report = |fault| self.report(Cutoff::KEY, &fault);
        (self.store.iter().danger_mix_versions())
            .filter_map(move |pair| live(pair).map_err(report).transpose())
    }

    /// Drops every item. It reads none of them, so it also gets rid of any damage.
    pub(crate) fn reset(self: &Arc<Self>) -> Result<(), kvsev::Error> {
        let cleared = self.store.transaction(|tx| {
            tx.danger_skip_write_check();
            self.clear(tx);
            Ok(())
        });
        match cleared {
            Ok(()) => self.early.iter().for_each(EarlyWrites::forget_losses),
            Err(_) => self.ledger.lock().incomplete = true,
        }
        cleared
    }

    /// Has the next sweep look for items that the ledger lacks.
    pub(crate) fn recount(&self) {
        self.ledger.lock().incomplete = true;
    }

    /// Whether the Auth VM confirms the one record that every hit needs.
    pub(crate) async fn check_health(&self) -> Result<(), kvsev::Error> {
        self.store.get_async(Cutoff::KEY).await.map(drop)
    }

    /// It writes nothing, so a full disk lets it through.
    fn clear(&self, tx: &mut Transaction) {
        tx.clear();
        self.mark.cleared();
        self.tier.iter().for_each(|tier| tier.cleared());
        let mut ledger = self.ledger.lock();
        let mut empty = Ledger::new(ledger.limit);
        empty.tier_limit = ledger.tier_limit;
        let _freed_after_unlocking = std::mem::replace(&mut *ledger, empty);
        drop(ledger);
    }

    fn now(&self) -> Time {
        self.clock.now()
    }
}
