//! Counts for `stats` and for Prometheus. Nothing authenticates them.

mod connections;
mod prefixes;
pub(crate) mod report;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use self::connections::Connections;
pub(crate) use self::connections::{Activity, Presence};
use self::prefixes::Prefixes;
use crate::command::{Answer, Command, Mode, Op, Status};

macro_rules! counters {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Hash)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        /// Each counter with its name in `stats`.
        const COUNTERS: &[(Counter, &str)] = &[$((Counter::$variant, $name),)*];
    };
}

counters! {
    TotalConnections "total_connections",
    RejectedConnections "rejected_connections",
    CmdGet "cmd_get",
    CmdSet "cmd_set",
    CmdFlush "cmd_flush",
    CmdTouch "cmd_touch",
    CmdMeta "cmd_meta",
    GetHits "get_hits",
    GetMisses "get_misses",
    GetExpired "get_expired",
    GetFlushed "get_flushed",
    DeleteMisses "delete_misses",
    DeleteHits "delete_hits",
    IncrMisses "incr_misses",
    IncrHits "incr_hits",
    DecrMisses "decr_misses",
    DecrHits "decr_hits",
    CasMisses "cas_misses",
    CasHits "cas_hits",
    CasBadval "cas_badval",
    TouchHits "touch_hits",
    TouchMisses "touch_misses",
    StoreTooLarge "store_too_large",
    StoreNoMemory "store_no_memory",
    RequestNoMemory "read_buf_oom",
    ResponseNoMemory "response_obj_oom",
    IdleKicks "idle_kicks",
    BytesRead "bytes_read",
    BytesWritten "bytes_written",
    ListenDisabled "listen_disabled_num",
    ConnYields "conn_yields",
    HandshakeErrors "ssl_handshake_errors",
    TotalItems "total_items",
    Evictions "evictions",
    EvictedUnfetched "evicted_unfetched",
    EvictedNonzero "evicted_nonzero",
    Reclaimed "reclaimed",
    ExpiredUnfetched "expired_unfetched",
    CrawlerStarts "lru_crawler_starts",
    CrawlerItemsChecked "crawler_items_checked",
    CrawlerReclaimed "crawler_reclaimed",
    TierObjectsRead "extstore_objects_read",
    TierObjectsWritten "extstore_objects_written",
    TierBytesRead "extstore_bytes_read",
    TierBytesWritten "extstore_bytes_written",
    IntegrityFailures "kvsev_integrity_failures",
    StoreFailures "kvsev_store_failures",
    StrandedItems "kvsev_stranded_items",
    TierRefusals "kvsev_tier_refusals",
}

/// How a command's answer is counted.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Tally {
    Get,
    Touch,
    Set,
    Swap,
    Delete,
    Invalidate,
    Increment,
    Decrement,
    Flush,
    Debug,
    Nothing,
}

impl Tally {
    pub(crate) fn of(command: &Command) -> Self {
        let Command::Item(_, op) = command else {
            return Self::Flush;
        };
        match op {
            Op::Fetch(fetch) if fetch.touches() => Self::Touch,
            Op::Fetch(_) => Self::Get,
            Op::Store(store) | Op::StoreWith(store, _)
                if matches!(store.mode, Mode::Swap | Mode::SwapOrStale) =>
            {
                Self::Swap
            }
            Op::Store(_) | Op::StoreWith(..) => Self::Set,
            Op::Delete(delete) if delete.invalidate => Self::Invalidate,
            Op::Delete(_) => Self::Delete,
            Op::Count(count) if count.down => Self::Decrement,
            Op::Count(_) => Self::Increment,
        }
    }
}

pub(crate) struct Stats {
    counts: [AtomicU64; COUNTERS.len()],
    /// How long the item that was evicted last had gone unused.
    pub(crate) evicted_idle_seconds: AtomicU32,
    pub(crate) prefixes: Prefixes,
    pub(crate) connections: Connections,
    pub(crate) seal_seconds: Histogram,
}

impl Stats {
    pub(crate) fn new(prefix_delimiter: u8) -> Self {
        Self {
            counts: [const { AtomicU64::new(0) }; COUNTERS.len()],
            evicted_idle_seconds: AtomicU32::new(0),
            prefixes: Prefixes::new(prefix_delimiter),
            connections: Connections::default(),
            seal_seconds: Histogram::new(exponential_buckets(125e-6, 2.0, 17)),
        }
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }

    pub(crate) fn add(&self, counter: Counter, amount: usize) {
        self.counts[counter as usize].fetch_add(amount as u64, Relaxed);
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(crate) fn observe_seal(&self, waited: Duration) {
        self.seal_seconds.observe(waited.as_secs_f64());
    }

    /// Resets memcached's counters. A client cannot hide our own failures this way.
    pub(crate) fn reset(&self) {
        for &(counter, _) in COUNTERS.iter().filter(|(_, n)| !n.starts_with("kvsev_")) {
            self.counts[counter as usize].store(0, Relaxed);
        }
        self.evicted_idle_seconds.store(0, Relaxed);
        self.prefixes.clear();
    }

    /// Counts an answer. A failure is neither a hit nor a miss.
    pub(crate) fn tally(&self, tally: Tally, key: &[u8], answer: &Answer) {
        use Counter::*;
        use Status::{Done, Exists, NoMemory, NotFound};

        let status = answer.as_ref().ok().map(|outcome| outcome.status);
        let created = answer.as_ref().is_ok_and(|outcome| outcome.created);
        self.prefixes.record(tally, key, status == Some(Done));
        let counters: &[Counter] = match (tally, status) {
            (_, Some(NoMemory)) => &[StoreNoMemory],
            (Tally::Get, Some(Done)) => &[CmdGet, GetHits],
            (Tally::Get, Some(_)) => &[CmdGet, GetMisses],
            (Tally::Get, None) => &[CmdGet],
            (Tally::Touch, Some(Done)) => &[CmdTouch, TouchHits],
            (Tally::Touch, Some(_)) => &[CmdTouch, TouchMisses],
            (Tally::Touch, None) => &[CmdTouch],
            (Tally::Swap, Some(Done)) => &[CmdSet, CasHits],
            (Tally::Swap, Some(NotFound)) => &[CmdSet, CasMisses],
            (Tally::Swap, Some(Exists)) => &[CmdSet, CasBadval],
            (Tally::Set | Tally::Swap, _) => &[CmdSet],
            (Tally::Delete, Some(Done)) => &[DeleteHits],
            (Tally::Delete | Tally::Invalidate, Some(NotFound | Exists)) => &[DeleteMisses],
            (Tally::Increment, Some(Done)) if !created => &[IncrHits],
            (Tally::Increment, Some(NotFound)) => &[IncrMisses],
            (Tally::Decrement, Some(Done)) if !created => &[DecrHits],
            (Tally::Decrement, Some(NotFound)) => &[DecrMisses],
            (Tally::Flush, _) => &[CmdFlush],
            (Tally::Debug, _) => &[CmdMeta],
            _ => &[],
        };
        counters.iter().for_each(|&counter| self.count(counter));
    }
}
