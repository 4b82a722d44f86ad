//! Sealed changes, in order, for those who follow the store.

use std::iter::FusedIterator;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use event_listener::{EventListener, Listener};
use futures_core::Stream;
use kvsev_core::read::Keys;

use super::Store;
use crate::alarm::Alarm;
use crate::error::{Error, Lagged, check_key};
use crate::feed::Subscription;
use crate::write::{Queue, Transaction};

/// What one epoch did under a watched prefix. It holds each batch and transaction whole.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("Changes {{ epoch: {epoch}, cleared: {cleared}, writes: {} }}", writes.len())]
#[non_exhaustive]
pub struct Changes<K = Vec<u8>, V = Vec<u8>> {
    /// The epoch that sealed them.
    pub epoch: u64,
    /// Whether every pair of the store was removed first.
    pub cleared: bool,
    /// Each written key's last value, in the order of the keys. `None` is a removal, perhaps of an
    /// absent key.
    pub writes: Vec<(K, Option<V>)>,
}

/// The changes under one prefix, an epoch at a time, from [`Store::watch`]. Its `next` blocks.
///
/// It never holds up a commit. One that falls more than [`WATCH_BUFFER`](crate::WATCH_BUFFER) behind gives
/// [`Error::Lagged`], and goes on after the latest epoch. It ends after any other error: when
/// the store has stopped for good, or when the changes that wait for it are damaged.
///
/// Writes to all keys count towards that buffer. After waking watchers, the store lets 0.2 ms pass for each, and
/// at most 20 ms, before it wakes them again.
///
/// A watch trusts its own count of epochs, and a key in the store's memory under which each change has a tag.
/// It asks no Auth VM, so **silence proves nothing**: a dropped change shows only when a later epoch's arrives,
/// as `Lagged`.
#[derive(derive_more::Debug)]
#[must_use]
#[debug("Watch {{ epoch: {epoch}, .. }}")]
pub struct Watch {
    prefix: Keys<[Vec<u8>; 1]>,
    epoch: u64,
    subscription: Subscription,
    /// Why it has stopped.
    end: Option<Error>,
    alarm: Arc<Alarm>,
    queue: Arc<Queue>,
}

/// A [`Watch`] as a [`Stream`], from [`AsyncStore::watch`](crate::AsyncStore::watch).
#[derive(Debug)]
#[must_use]
pub struct AsyncWatch(Watch, Option<EventListener>);

impl Store {
    /// Follows the keys that begin with `prefix`. The watch does not keep the store open.
    ///
    /// To mirror them, start the watch, read a [`view`](Self::view), and apply the changes of later
    /// epochs than the view's.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// let mut watch = store.watch("config/")?;
    /// store.insert("config/motd", "hello")?;
    /// let changes = watch.next().unwrap()?;
    /// assert_eq!(changes.writes, [(b"config/motd".to_vec(), Some(b"hello".to_vec()))]);
    /// assert_eq!(changes.epoch, store.head()?.epoch());
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn watch(&self, prefix: impl AsRef<[u8]>) -> Result<Watch, Error> {
        self.transaction(self.subscriber(prefix.as_ref()))
    }

    /// A transaction's body, since a watch must begin between two seals.
    pub(super) fn subscriber(
        &self,
        prefix: &[u8],
    ) -> impl FnOnce(&mut Transaction) -> Result<Watch, Error> + Send + use<> {
        let prefix = check_key(prefix).map(|()| Keys::new([prefix.to_vec()]));
        let (feed, alarm, queue) = (
            self.feed().clone(),
            self.0.alarm.clone(),
            self.queue().clone(),
        );
        move |tx| {
            tx.danger_skip_write_check();
            Ok(Watch {
                prefix: prefix?,
                epoch: alarm.watch(tx.sealed_epoch())?,
                subscription: feed.subscribe()?,
                end: None,
                alarm,
                queue,
            })
        }
    }
}

impl Watch {
    /// The epoch after which its next changes come.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The next changes, or `None` if none have come within `timeout`, which may be zero.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Changes>, Error> {
        let (deadline, mut listener) = (Instant::now().checked_add(timeout), None);
        loop {
            if let found @ Some(_) = self.try_next()? {
                return Ok(found);
            }
            match (listener.take(), deadline) {
                (None, _) => listener = Some(self.listen()),
                (Some(listener), None) => listener.wait(),
                (Some(_), Some(deadline)) if Instant::now() >= deadline => return Ok(None),
                (Some(listener), Some(deadline)) => _ = listener.wait_deadline(deadline),
            }
        }
    }

    fn listen(&self) -> EventListener {
        self.subscription.0.news.listen()
    }

    fn try_next(&mut self) -> Result<Option<Changes>, Error> {
        self.end.clone().map_or(Ok(()), Err)?;
        let found = self.read_on();
        let found = self.alarm.watch(found);
        // After damage, not even the number of the epoch that was missed is known.
        self.end = found
            .as_ref()
            .err()
            .filter(|it| !matches!(it, Error::Lagged(_)))
            .cloned();
        found
    }

    fn read_on(&mut self) -> Result<Option<Changes>, Error> {
        self.queue.refuse_inside()?;
        let feed = &self.subscription.0;
        loop {
            let epoch = self.epoch.saturating_add(1);
            let Some(bulletin) = feed.find(epoch)? else {
                return Ok(None);
            };
            let (found, [prefix]) = (bulletin.epoch_hint().max(epoch), self.prefix.checked()?);
            let (cleared, writes) = bulletin.read(&feed.key, found, prefix)?;
            self.epoch = found;
            if found > epoch {
                return Err(Lagged {
                    epochs: epoch..=found,
                }
                .into());
            } else if cleared || !writes.is_empty() {
                return Ok(Some(Changes {
                    epoch,
                    cleared,
                    writes,
                }));
            }
        }
    }
}

impl Iterator for Watch {
    type Item = Result<Changes, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.end
            .is_none()
            .then(|| self.next_timeout(Duration::MAX).transpose())?
    }
}

impl FusedIterator for Watch {}

impl From<Watch> for AsyncWatch {
    fn from(watch: Watch) -> Self {
        Self(watch, None)
    }
}

impl AsyncWatch {
    /// See [`Watch::epoch`].
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// The stream's next item. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<Changes, Error>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl Stream for AsyncWatch {
    type Item = Result<Changes, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self(watch, listener) = self.get_mut();
        while watch.end.is_none() {
            if let found @ Some(_) = watch.try_next().transpose() {
                return Poll::Ready(found);
            }
            if let Some(waiting) = listener {
                ready!(Pin::new(waiting).poll(context));
            }
            *listener = Some(watch.listen());
        }
        Poll::Ready(None)
    }
}
