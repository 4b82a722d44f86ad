//! Views and scans for the asynchronous handle.

use std::pin::Pin;

use futures_core::Stream;
use kvsev_core::read::Sight;

use super::AsyncStore;
use crate::error::Error;
use crate::pending::Pending;
use crate::scan::{AsyncSource, Cursor, Rest, Scan, Shape, Span, ends, scans};
use crate::store::view::{View, lookup};

/// A scan of an [`AsyncStore`] or an [`AsyncView`], which is a [`Stream`].
pub type AsyncRange = Scan<AsyncStore>;

/// A [`View`] whose reads are futures, so that none blocks while a commit is applied.
#[derive(Clone, Debug)]
pub struct AsyncView(View);

impl AsyncStore {
    /// See [`Store::view`](crate::Store::view).
    pub async fn view(&self) -> Result<AsyncView, Error> {
        let hold = (self
            .0
            .read_any_async(|it, under| Ok(self.0.hold(it, &under))))
        .await?;
        let store = self.0.clone();
        Ok(AsyncView(View { hold, store }))
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<Self, D> {
        Scan::new(self.clone(), cursor, shape)
    }

    async fn read_page(&self, rest: &mut Rest) -> Result<Span, Error> {
        let store = &self.0;
        if let Some(hold) = &rest.hold {
            return (store.0.alarm).watch(hold.look_async(|sight| rest.read(sight)).await);
        }
        let span;
        (span, rest.hold) =
            (store.read_any_async(|it, under| store.first_page(it, &under, rest))).await?;
        Ok(span)
    }
}

impl AsyncSource for AsyncStore {
    fn page(&self, mut rest: Rest) -> Pending<(Rest, Result<Span, Error>)> {
        let store = self.clone();
        Pending::new(async move {
            // A long scan would otherwise keep the executor's thread until it ends.
            if rest.hold.is_some() {
                yield_once().await;
            }
            let span = store.read_page(&mut rest).await;
            (rest, span)
        })
    }
}

async fn yield_once() {
    let mut has_yielded = false;
    let turn = std::future::poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => std::task::Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            std::task::Poll::Pending
        }
    });
    turn.await;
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
        self.0.epoch()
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
        (self.0.store.0.alarm).watch(self.0.hold.look_async(look).await)
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<AsyncStore, D> {
        AsyncStore(self.0.store.clone()).scan(self.0.place(cursor), shape)
    }
}
