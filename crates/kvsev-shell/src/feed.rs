//! The latest epochs' changes, on their way from the committer to the watchers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use event_listener::Event;
use kvsev_core::write::{Bulletin, BulletinKey};
use parking_lot::Mutex;

use crate::bell::Bell;
use crate::error::{Cause, Error};

/// A watcher lags once more than this many bytes of later epochs' writes have come.
pub const WATCH_BUFFER: usize = 64 << 20;
/// After waking watchers the herald rests, so that many of them take little of the processor.
const REST_PER_WATCHER: Duration = Duration::from_micros(200);
const LONGEST_REST: Duration = Duration::from_millis(20);

pub(crate) struct Feed {
    pub(crate) key: BulletinKey,
    pub(crate) news: Event,
    state: Mutex<State>,
    /// Wakes the herald, so that no watcher's waker runs on the committer's thread.
    bell: Bell,
}

#[derive(Default)]
struct State {
    bulletins: VecDeque<Arc<Bulletin>>,
    /// Of all but the oldest, so that a commit of any size gets through.
    later_bytes: usize,
    watchers: usize,
    has_herald: bool,
    end: Option<Error>,
}

/// Has each epoch's changes kept while it lives.
pub(crate) struct Subscription(pub(crate) Arc<Feed>);

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.watchers = state.watchers.saturating_sub(1);
        if state.watchers == 0 {
            state.later_bytes = 0;
            let unread = std::mem::take(&mut state.bulletins);
            drop((state, unread));
        }
    }
}

impl Feed {
    pub(crate) fn new(secret: [u8; 16]) -> Self {
        Self {
            key: BulletinKey::new(secret),
            news: Event::new(),
            state: Mutex::default(),
            bell: Bell::default(),
        }
    }

    /// The caller has a writer's turn, so that no commit is past the point of asking [`is_watched`](Self::is_watched).
    pub(crate) fn subscribe(self: &Arc<Self>) -> Result<Subscription, Error> {
        let (mut state, feed) = (self.state.lock(), self.clone());
        if !state.has_herald {
            let herald = thread::Builder::new().name("kvsev-watch".into());
            let spawned = herald.spawn(move || feed.herald());
            spawned.map_err(|error| Error::Unavailable(Cause::NoThread(error.to_string())))?;
        }
        (state.has_herald, state.watchers) = (true, state.watchers + 1);
        Ok(Subscription(self.clone()))
    }

    fn herald(&self) {
        while self.bell.wait(None) {
            let woken = u32::try_from(self.news.notify(usize::MAX)).unwrap_or(u32::MAX);
            thread::sleep(REST_PER_WATCHER.saturating_mul(woken).min(LONGEST_REST));
        }
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.state.lock().watchers > 0
    }

    /// `epoch` has been shown.
    pub(crate) fn publish(&self, mut bulletin: Bulletin, epoch: u64) {
        bulletin.publish(&self.key, epoch);
        let (mut state, mut passed) = (self.state.lock(), Vec::new());
        if state.watchers == 0 {
            return;
        }
        state.later_bytes += usize::from(!state.bulletins.is_empty()) * bulletin.memory();
        state.bulletins.push_back(Arc::new(bulletin));
        while state.later_bytes > WATCH_BUFFER {
            passed.extend(state.bulletins.pop_front());
            let oldest = state.bulletins.front().map_or(usize::MAX, |it| it.memory());
            state.later_bytes = state.later_bytes.saturating_sub(oldest);
        }
        drop(state);
        self.bell.ring();
    }

    /// No epoch will follow, for this reason.
    pub(crate) fn end(&self, why: Error) {
        self.state.lock().end.get_or_insert(why);
        self.bell.ring();
        self.bell.close();
    }

    /// What seems to be the bulletin of `epoch`, or else the latest if that has gone.
    pub(crate) fn find(&self, epoch: u64) -> Result<Option<Arc<Bulletin>>, Error> {
        let State { bulletins, end, .. } = &*self.state.lock();
        match bulletins.get(bulletins.partition_point(|it| it.epoch_hint() < epoch)) {
            Some(found) if found.epoch_hint() == epoch => Ok(Some(found.clone())),
            Some(_) => Ok(bulletins.back().cloned()),
            None => end.clone().map_or(Ok(None), Err),
        }
    }

    #[cfg(feature = "danger-tamper")]
    pub(crate) fn tamper<T>(&self, attack: impl FnOnce(&mut VecDeque<Arc<Bulletin>>) -> T) -> T {
        attack(&mut self.state.lock().bulletins)
    }
}
