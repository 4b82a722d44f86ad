//! A server that follows the store in a bucket, and listens for no client until it has taken over.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvsev::{BadInput, Builder, Store};
use tokio::sync::oneshot;

use crate::cache::Inventory;
use crate::clock::Clock;
use crate::config::Config;
use crate::error::StartError;
use crate::http;
use crate::role::{Role, Status};
use crate::server::{Prepared, Server, runtime};

/// Between two tries at reading the store.
const PAUSE: Duration = Duration::from_secs(1);

/// A [`kvsev::Standby`] that checks the items too, and serves `/health` and `/metrics`.
///
/// It listens for no client. Call [`poll`](Self::poll) until that gives the store, and then
/// [`prepare`](Self::prepare).
pub struct Standby {
    builder: Builder,
    config: Config,
    following: Option<kvsev::Standby>,
    inventory: Option<Inventory>,
    status: Arc<Status>,
    _monitor: Option<Monitor>,
}

/// The thread of the two pages. Dropping it frees their port.
struct Monitor(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // The panic hook has reported any panic.
            let _ = thread.join();
        }
    }
}

impl Standby {
    /// Checks the settings, and serves the two pages. The store is read at the first [`poll`](Self::poll).
    pub fn listen(builder: Builder, mut config: Config) -> Result<Self, StartError> {
        if config.tier.is_some() {
            return Err(kvsev::Error::from(BadInput::TierWithBucket).into());
        }
        config.rehearse()?;
        let (status, runtime, mut monitor) = (Arc::<Status>::default(), runtime()?, None);
        let bound = runtime.block_on(async { http::bind(&config) })?;
        if let Some((address, listener)) = bound {
            let (stop, stopped) = oneshot::channel();
            runtime.spawn(http::serve(listener, Role::Standby(status.clone())));
            let thread = thread::Builder::new().name("kvsev-listen".into());
            let thread = thread.spawn(move || _ = runtime.block_on(stopped));
            monitor = Some(Monitor(Some((stop, thread.map_err(StartError::Threads)?))));
            config.metrics = Some(address);
        }
        Ok(Self {
            builder,
            config,
            following: None,
            inventory: None,
            status,
            _monitor: monitor,
        })
    }

    /// Where it serves `/metrics` and `/health`, and the server that it becomes will too.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.config.metrics
    }

    /// Does what [`kvsev::Standby::poll`] does. The first call that succeeds only reads the store.
    pub fn poll(&mut self) -> Result<Option<Store>, StartError> {
        let outcome = self.step();
        let trouble = outcome.as_ref().err().map(ToString::to_string);
        *self.status.0.lock() = (self.following.as_ref().map(kvsev::Standby::lag), trouble);
        outcome
    }

    fn step(&mut self) -> Result<Option<Store>, StartError> {
        let mut count = |contents: &kvsev_shell::Contents<'_>| {
            let (last, now) = (self.inventory.take(), Clock::start().now());
            self.inventory = Some(Inventory::follow(last, contents, &self.config, now)?);
            Ok(())
        };
        if let Some(following) = &mut self.following {
            return kvsev_shell::poll_if(following, count);
        }
        if self.status.0.lock().1.is_some() {
            thread::sleep(PAUSE);
        }
        self.following = Some(kvsev_shell::standby_if(self.builder.clone(), &mut count)?);
        Ok(None)
    }

    /// [`Server::prepare`] for the store that [`poll`](Self::poll) gave.
    pub fn prepare(self, store: Store) -> Result<Prepared, StartError> {
        let mut prepared = Server::prepare(store, self.config)?;
        prepared.followed = self.inventory;
        Ok(prepared)
    }
}

impl fmt::Debug for Standby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Standby({})", self.status)
    }
}
