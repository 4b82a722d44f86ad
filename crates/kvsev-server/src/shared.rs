//! What all of a server's tasks share.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use crate::cache::Cache;
use crate::clock::Clock;
use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::stats::Stats;
use crate::tls::Tls;

pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) clock: Clock,
    pub(crate) cache: Arc<Cache>,
    pub(crate) stats: Arc<Stats>,
    pub(crate) tls: Option<Tls>,
    pub(crate) seats: Arc<Semaphore>,
    /// A dump of keys holds a page and an old version of the store, so they take turns.
    pub(crate) dump_turn: Semaphore,
    stop: watch::Sender<bool>,
}

impl Shared {
    pub(crate) fn new(
        config: Config,
        endpoints: Vec<Endpoint>,
        clock: Clock,
        cache: Arc<Cache>,
        stats: Arc<Stats>,
        tls: Option<Tls>,
    ) -> Self {
        Self {
            seats: Arc::new(Semaphore::new(config.max_connections.get() as usize)),
            config,
            endpoints,
            clock,
            cache,
            stats,
            tls,
            dump_turn: Semaphore::new(1),
            stop: watch::Sender::new(false),
        }
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.config.max_connections.get() as usize - self.seats.available_permits()
    }

    pub(crate) fn stop(&self) {
        self.stop.send_replace(true);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }

    pub(crate) async fn stopping(&self) {
        // The sender is `self`'s, so there is no error.
        let _ = self.stop.subscribe().wait_for(|&stop| stop).await;
    }
}
