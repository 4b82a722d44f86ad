//! Ends a store's threads: at once for `close`, and out of the caller's way for a drop.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::exit::await_at_exit;
use crate::bell::Bell;
use crate::disk::closing;
use crate::durable::Durable;
use crate::error::Error;
use crate::read::Reader;
use crate::write::{Committer, Queue};

/// How long a drop waits for the store's end, unless it is an asynchronous handle's.
const PATIENCE: Duration = Duration::from_secs(1);

thread_local! {
    static IS_HURRIED: Cell<bool> = const { Cell::new(false) };
}

/// The field after an asynchronous handle's store. No drop waits from its `begin` to its own drop.
#[derive(Clone, Debug)]
pub(super) struct Hurry;

impl Hurry {
    pub(super) fn begin(&self) {
        IS_HURRIED.set(true);
    }
}

impl Drop for Hurry {
    fn drop(&mut self) {
        IS_HURRIED.set(false);
    }
}

pub(super) struct Running {
    pub(super) reader: Arc<Reader>,
    pub(super) queue: Arc<Queue>,
    pub(super) durable: Option<Arc<Durable>>,
    pub(super) witness_bell: Arc<Bell>,
    pub(super) snapshotter: Option<JoinHandle<Result<(), Error>>>,
    pub(super) committer: Option<JoinHandle<Committer>>,
    pub(super) others: Vec<JoinHandle<()>>,
}

/// A waker may close the store on one of its own threads, which then ends by itself.
fn join<T>(thread: JoinHandle<T>) -> Option<T> {
    let is_this_thread = thread.thread().id() == thread::current().id();
    (!is_this_thread).then(|| thread.join().ok())?
}

impl Running {
    /// Lets the threads finish their work. The committer that is returned keeps the Auth VM alive,
    /// and the error is that of a bucket which could not be mended.
    pub(super) fn stop(self) -> Option<(Committer, Result<(), Error>)> {
        self.reader.stop();
        self.witness_bell.close();
        // A snapshot that is due is finished, so that the next opening is short.
        (self.durable.iter()).for_each(|durable| durable.snapshot_bell.close());
        let snapshotter = self
            .snapshotter
            .filter(|_| self.queue.check_may_wait().is_ok());
        let tended = snapshotter.and_then(join).unwrap_or(Ok(()));
        self.queue.close();
        self.others.into_iter().filter_map(join).count();
        Some((self.committer.and_then(join)?, tended))
    }

    /// Stops on another thread, since a host or a disk can stall for minutes.
    pub(super) fn abandon(self) {
        // The store's end may be waiting for this very thread.
        let is_free = self.queue.check_may_wait().is_ok();
        let last_round = self.durable.as_ref().and_then(|_| self.queue.last_job());
        let closing = (self.durable.as_ref()).map(|it| closing::announce(it.home.path()));
        let (running, ended) = (Arc::new(Mutex::new(Some(self))), Arc::new(Bell::default()));
        let stop = |running: &Mutex<Option<Self>>| drop(running.lock().take().map(Self::stop));
        let shared = (running.clone(), ended.clone());
        let closer = thread::Builder::new()
            .name("kvsev-close".into())
            .spawn(move || {
                stop(&shared.0);
                drop(closing);
                shared.1.close();
            });
        let Ok(closer) = closer else {
            return stop(&running);
        };
        if is_free && !IS_HURRIED.get() && !ended.wait(Some(PATIENCE)) {
            join(closer);
        } else if let Some(round) = last_round
            && !await_at_exit(round.clone())
            && is_free
        {
            round.wait();
        }
    }
}
