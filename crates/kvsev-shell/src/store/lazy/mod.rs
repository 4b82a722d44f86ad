//! The handle for asynchronous programs.

mod reads;
mod view;
mod writes;

use std::path::Path;
use std::thread;

pub use self::view::{AsyncRange, AsyncView};
use super::exit::await_at_exit;
use super::shutdown::Hurry;
use super::{Repair, Store};
use crate::disk::closing;
use crate::error::{Cause, Error, IndeterminateWrite, Outcome};
use crate::head::Head;
use crate::protection::Protection;
use crate::scrub::Scrub;
use crate::stats::Stats;

/// A [`Store`] whose calls are futures. They work on any executor, block none, and do nothing until
/// they are polled.
///
/// Each promises what the [`Store`]'s call of the same name does. A write is queued at its first
/// poll, and dropping the future after that does not cancel it. While 1 GiB of writes is queued,
/// more are refused with [`Cause::QueueFull`]. That leaves out the futures themselves, and the memory that
/// their commit will take.
///
/// A read under a [lease](Protection::has_leases) is ready at its first poll. Until that poll its keys are
/// trusted like your own variables. `AsyncStore::from` and [`blocking`](Self::blocking) lead from one handle to
/// the other.
///
/// Dropping the last handle waits for nothing. [`close`](Self::close) tells when the store has ended, and how.
///
/// ```
/// # pollster::block_on(async {
/// # let builder = kvsev::Store::builder().simulated();
/// let store = builder.build_async().await?;
/// store.insert("motd", "hello").await?;
///
/// let mut keys = store.scan_prefix("m").keys();
/// while let Some(key) = keys.next().await {
///     assert_eq!(key?, b"motd");
/// }
/// store.close().await
/// # })?;
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Async{_0:?}")]
pub struct AsyncStore(Store, Hurry);

impl From<Store> for AsyncStore {
    fn from(store: Store) -> Self {
        Self(store, Hurry)
    }
}

impl Drop for AsyncStore {
    fn drop(&mut self) {
        // A call whose future was dropped may still have a handle, and no last drop may come.
        let may_lose = self.0.acknowledges_early() && self.0.0.upkeep.is_some();
        if let Some(round) = may_lose.then(|| self.0.queue().last_job()).flatten() {
            await_at_exit(round);
        }
        self.1.begin();
    }
}

/// Runs `work` on a thread of its own.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (report, outcome) = oneshot::channel();
    let thread = thread::Builder::new().name("kvsev-call".into());
    // Nobody waits for a dropped future.
    let spawned = thread.spawn(move || _ = report.send(work()));
    spawned.map_err(|error| Error::Unavailable(Cause::NoThread(error.to_string())))?;
    let panicked = || Cause::NoThread("it panicked".into());
    outcome.await.map_err(|_| Error::Unavailable(panicked()))?
}

impl AsyncStore {
    /// The same store, for a thread that may block.
    pub fn blocking(&self) -> &Store {
        &self.0
    }

    /// See [`Store::protection`].
    pub fn protection(&self) -> &Protection {
        self.0.protection()
    }

    /// See [`Store::stats`].
    pub async fn stats(&self) -> Stats {
        self.0
            .stats_with(self.0.reader().when_free(Store::memory_of).await)
    }

    /// See [`Store::resolve`].
    pub async fn resolve(&self, write: &IndeterminateWrite) -> Result<Outcome, Error> {
        let write = write.clone();
        self.unblock(move |store| store.resolve(&write)).await
    }

    /// See [`Store::recover`].
    pub async fn recover(&self, expected: &Head) -> Result<(), Error> {
        self.0
            .run_async(crate::write::Work::Recover(*expected))
            .await
    }

    /// See [`Store::scrub`].
    pub async fn scrub(&self) -> Result<Scrub, Error> {
        self.unblock(|store| store.scrub()).await
    }

    /// See [`Store::repair`].
    pub async fn repair(&self) -> Result<Repair, Error> {
        self.unblock(|store| store.repair()).await
    }

    /// See [`Store::snapshot`].
    pub async fn snapshot(&self) -> Result<Head, Error> {
        self.unblock(|store| store.snapshot()).await
    }

    /// See [`Store::backup`].
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<Head, Error> {
        let path = path.as_ref().to_owned();
        self.unblock(|store| store.backup(path)).await
    }

    /// See [`Store::close`].
    pub async fn close(self) -> Result<Head, Error> {
        let store = self.0.clone();
        store.queue().refuse_inside()?;
        // The other thread then has the last handle, and frees the map.
        drop(self);
        let closing = (store.0.upkeep.as_ref()).map(|it| closing::announce(it.durable.home.path()));
        unblock(|| (store.close(), drop(closing)).0).await
    }

    async fn unblock<T: Send + 'static>(
        &self,
        call: impl FnOnce(Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.0.clone();
        store.queue().refuse_inside()?;
        unblock(|| call(store)).await
    }
}
