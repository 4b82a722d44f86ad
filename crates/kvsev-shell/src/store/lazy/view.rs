//! Views and scans for the asynchronous handle.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use kvsev_core::read::Sight;

use super::AsyncStore;
use crate::error::Error;
use crate::pending::Pending;
use crate::read::Hold;
use crate::scan::{AsyncSource, Awaited, Cursor, Rest, Scan, Shape, Span, ends, scans};
use crate::store::view::lookup;

/// A scan of an [`AsyncStore`] or an [`AsyncView`], which is a [`Stream`].
pub type AsyncRange = Scan<AsyncStore>;

/// A [`View`](crate::View) whose reads are futures, so that none blocks while a commit is applied.
#[derive(Clone, derive_more::Debug)]
#[debug("AsyncView {{ epoch: {}, .. }}", self.epoch())]
pub struct AsyncView {
    hold: Hold,
    store: AsyncStore,
}

impl AsyncStore {
    /// See [`Store::view`](crate::Store::view).
    pub async fn view(&self) -> Result<AsyncView, Error> {
        let hold = (self
            .0
            .read_any_async(|it, under| Ok(self.0.hold(it, &under))))
        .await?;
        let store = self.clone();
        Ok(AsyncView { hold, store })
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<Self, D> {
        Scan::new(self.clone(), cursor, shape)
    }
}

impl AsyncSource for AsyncStore {
    fn poll_page(
        &self,
        rest: &mut Rest,
        Awaited(awaited): &mut Awaited,
        context: &mut Context<'_>,
    ) -> Poll<Result<Span, Error>> {
        // A long scan would otherwise keep the executor's thread until it ends.
        if std::mem::take(&mut rest.should_yield) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        loop {
            if let Some(future) = awaited {
                let taken = ready!(Pin::new(future).poll(context));
                *awaited = None;
                rest.hold = taken?.or(rest.hold.take());
            }
            if let (Some(hold), Some(version)) = (&rest.hold, self.0.reader().try_version()) {
                let span = hold.look_in(&version, |sight| rest.read(sight));
                drop(version);
                rest.hold.take_if(|_| rest.mixes_versions);
                return Poll::Ready(self.0.0.alarm.watch(span));
            }
            let (store, has_version) = (self.clone(), rest.hold.is_some());
            *awaited = Some(Pending::new(async move {
                match has_version {
                    true => store.0.reader().when_free(|_| Ok(None)).await,
                    false => store.view().await.map(|view| Some(view.hold)),
                }
            }));
        }
    }
}

impl<D: Shape> Scan<AsyncStore, D> {
    /// The stream's next item. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<D::Item, Error>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl AsyncView {
    /// The epoch of this version.
    pub fn epoch(&self) -> u64 {
        self.hold.held.epoch()
    }

    /// The value of `key`. `None` is a proved absence.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let key = key.as_ref();
        self.look(|sight| lookup(sight, key, false)).await
    }

    /// Whether `key` is present. A long value is neither copied nor hashed.
    pub async fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        let key = key.as_ref();
        Ok(self.look(|it| lookup(it, key, true)).await?.is_some())
    }

    /// The number of pairs.
    pub async fn len(&self) -> Result<u64, Error> {
        self.look(|sight| Ok(sight.len()?)).await
    }

    /// Whether there is no pair.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len().await? == 0)
    }

    scans!(AsyncRange);
    ends!(async);

    pub(crate) async fn look<T>(
        &self,
        look: impl FnOnce(Sight<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        (self.store.0.0.alarm).watch(self.hold.look_async(look).await)
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<AsyncStore, D> {
        self.store.scan(cursor.at(&self.hold), shape)
    }
}
