//! Starts and stops the threads.
//!
//! One thread accepts connections, reaps items and serves metrics. Each worker runs its own
//! single-threaded runtime.

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kvsev::Store;
use tokio::runtime::{self, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::cache::{Cache, Inventory};
use crate::clock::Clock;
use crate::config::Config;
use crate::endpoint::Endpoint;
use crate::errands::Errands;
use crate::error::{StartError, TlsError};
use crate::listener::{Client, Listener};
use crate::role::Role;
use crate::shared::Shared;
use crate::stats::Stats;
use crate::tls::Tls;
use crate::{connection, http};

/// How long a stopping server waits for clients to take their last replies.
const GRACE: Duration = Duration::from_secs(3);
/// Threads that must still be free, for snapshots and for upkeep.
const SPARE_THREADS: usize = 2;
/// Those of an embedded host: 8 in its pool, 9 with its reaper, and 3 in the store's hands.
pub const MOST_VMS: usize = 8 + 9 + 3;

/// A server whose settings have been checked and whose keys have been read.
///
/// Between this and [`listen`](Self::listen), a process can give up its privileges.
pub struct Prepared {
    store: Store,
    config: Config,
    tls: Option<Tls>,
    pub(crate) followed: Option<Inventory>,
}

/// A running server. Dropping it stops it.
pub struct Server {
    handle: Handle,
    metrics: Option<SocketAddr>,
    threads: Vec<JoinHandle<()>>,
}

/// Controls a [`Server`] from any thread.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Server {
    /// Serves `store`, which nothing else may write to. The server has threads of its own, so call
    /// this from outside any async runtime.
    pub fn start(store: Store, config: Config) -> Result<Self, StartError> {
        Self::prepare(store, config)?.listen()
    }

    /// The first half of [`start`](Self::start).
    pub fn prepare(store: Store, config: Config) -> Result<Prepared, StartError> {
        config.check()?;
        let tls = config.tls.clone().map(Tls::load).transpose()?;
        Ok(Prepared {
            store,
            config,
            tls,
            followed: None,
        })
    }

    /// Where it listens, with the ports that it got.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.handle.0.endpoints
    }

    /// Where it serves `/metrics` and `/health`.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics
    }

    /// Its controls.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Waits until the server has been stopped, and has answered what it had begun.
    pub fn wait(mut self) {
        self.join();
    }

    /// A [`wait`](Self::wait) that gives slow clients only so long after the stop. Dropping the server
    /// waits for the rest, so its store can be closed first.
    pub fn wait_at_most(&mut self, patience: Duration) {
        // The listeners' thread is the last, and ends at the stop.
        self.threads.pop().map(JoinHandle::join);
        let began = Instant::now();
        while began.elapsed() < patience && !self.threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn join(&mut self) {
        for thread in self.threads.drain(..) {
            // The panic hook has reported any panic.
            let _ = thread.join();
        }
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A thread with a runtime, which waits for its one task. It ends if that never comes.
struct Idle {
    runtime: runtime::Handle,
    task: oneshot::Sender<Task>,
    thread: JoinHandle<()>,
}

impl Idle {
    fn start(name: &str) -> Result<Self, StartError> {
        let (runtime, (task, given)) = (runtime()?, oneshot::channel::<Task>());
        let handle = runtime.handle().clone();
        let run = move || {
            if let Ok(task) = given.blocking_recv() {
                runtime.block_on(task);
            }
        };
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        Ok(Self {
            runtime: handle,
            task,
            thread: thread.map_err(StartError::Threads)?,
        })
    }

    fn run(self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        // The thread waits for nothing else.
        let _ = self.task.send(Box::pin(task));
        self.thread
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.handle.stop();
        self.join();
    }
}

impl Prepared {
    /// The second half of [`Server::start`].
    pub fn listen(self) -> Result<Server, StartError> {
        let Self {
            store,
            config,
            tls,
            followed,
        } = self;
        let (clock, stats) = (
            Clock::start(),
            Arc::new(Stats::new(config.prefix_delimiter)),
        );
        stats.prefixes.enable(config.track_prefixes);
        let inventory = Inventory::take(&store, followed, &config, clock.now())?;

        // So a limit on processes refuses the start before it listens.
        let control = Idle::start("kvsev-listen")?;
        let idle = (0..config.threads.get()).map(|_| Idle::start("kvsev-worker"));
        let idle: Vec<_> = idle.collect::<Result<_, _>>()?;
        let tier_threads = config
            .tier
            .as_ref()
            .map_or(0, |_| 2 * config.threads.get() + 1);
        let errands = Errands::start(tier_threads).map_err(StartError::Threads)?;

        // KVM has a thread for each VM.
        let spare = SPARE_THREADS + store.stats().pool_depth.map_or(0, |_| MOST_VMS);
        drop(Errands::start(spare).map_err(StartError::Threads)?);

        let inside_control = control.runtime.enter();
        let bind = |endpoint: &Endpoint| {
            Listener::bind(endpoint, config.backlog)
                .map_err(|error| StartError::Listen(endpoint.clone(), error))
        };
        let bound: Result<(Vec<_>, Vec<_>), _> = config.listen.iter().map(bind).collect();
        let (listeners, endpoints) = bound?;
        let (metrics, http) = http::bind(&config)?.unzip();
        drop(inside_control);
        // Last, so that a refused start leaves the store and the tier as they were.
        let cache = Cache::open(
            store,
            inventory,
            &config,
            clock,
            (Arc::clone(&stats), errands),
        )?;

        let shared = Arc::new(Shared::new(config, endpoints, clock, cache, stats, tls));
        let mut server = Server {
            handle: Handle(Arc::clone(&shared)),
            metrics,
            threads: Vec::new(),
        };
        let mut workers = Vec::new();
        for thread in idle {
            let (worker, clients) = mpsc::unbounded_channel();
            (server.threads).push(thread.run(work(clients, Arc::clone(&shared))));
            workers.push(worker);
        }
        server.threads.push(control.run(async move {
            let mut tasks = JoinSet::new();
            for (at, listener) in listeners.into_iter().enumerate() {
                tasks.spawn(listener.run(at, Arc::clone(&shared), workers.clone()));
            }
            if let Some(listener) = http {
                tasks.spawn(http::serve(listener, Role::Primary(Arc::clone(&shared))));
            }
            tasks.spawn(Arc::clone(&shared.cache).keep_tidy());
            tasks.spawn(Arc::clone(&shared.cache).reclaim_tier());
            if let Some(trim) = shared.config.trim_memory {
                tasks.spawn(Arc::clone(&shared.cache.budget.churn).keep_trim(trim));
            }
            shared.stopping().await;
            tasks.shutdown().await;
        }));
        Ok(server)
    }
}

pub(crate) fn runtime() -> Result<Runtime, StartError> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(StartError::Threads)
}

/// Serves clients until the listeners have gone.
async fn work(mut clients: mpsc::UnboundedReceiver<Client>, shared: Arc<Shared>) {
    while let Some(client) = clients.recv().await {
        tokio::spawn(connection::serve(client, Arc::clone(&shared)));
    }
    let every_seat = shared
        .seats
        .acquire_many(shared.config.max_connections.get());
    // Whoever is left is cut off.
    let _ = tokio::time::timeout(GRACE, every_seat).await;
}

impl Handle {
    /// Has the server stop listening, and close each connection after its current requests.
    ///
    /// Commands that have begun are sealed, and get 3 seconds to be answered.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Drops every item, and any damage with them. It returns once that is sealed.
    pub fn reset(&self) -> Result<(), kvsev::Error> {
        self.0.cache.reset()
    }

    /// Has the items counted again. Call it after [`Store::repair`], since
    /// eviction has given up on those that were damaged.
    pub fn recount(&self) {
        self.0.cache.recount();
    }

    /// Reads the TLS files again, if there are any. After an error the old ones stay in use.
    pub fn refresh_certificates(&self) -> Result<(), TlsError> {
        self.0.tls.as_ref().map_or(Ok(()), Tls::refresh)
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.endpoints()).finish()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.0.endpoints).finish()
    }
}
