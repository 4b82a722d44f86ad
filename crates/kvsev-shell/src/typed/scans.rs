//! A typed map's ranges, and its reads through views and the asynchronous handle.

use std::ops::{Bound, RangeBounds};

use kvsev_schema::{AsKey, Key, Prefix, namespace};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::check::{look_up, look_up_async};
use super::map::Map;
use crate::error::Error;
use crate::scan::{Cursor, HasKeys, Scan, Shape};
use crate::store::{AsyncStore, AsyncView, Store, View, removing};
use crate::write::Transaction;

/// Some pairs of a [`Map`], in order.
///
/// It goes on after [`Error::Undecodable`], and ends after any other error.
pub type Range<K, V> = Scan<Store, Map<K, V>>;

/// A [`Scan`]'s items are a [`Map`]'s keys.
#[derive(derive_more::Debug)]
#[debug("Keys({_0:?})")]
pub struct Keys<K>(Map<K, ()>);

impl<K: Key, V: Serialize + DeserializeOwned> Shape for Map<K, V> {
    type Item = (K, V);

    fn item(&self, key: Vec<u8>, value: Vec<u8>) -> Result<(K, V), Error> {
        Ok(self.decode(&key, &value)?)
    }
}

impl<K: Key> Shape for Keys<K> {
    type Item = K;
    const KEYS_ONLY: bool = true;

    fn item(&self, key: Vec<u8>, _: Vec<u8>) -> Result<K, Error> {
        Ok(self.0.decode_key(&key)?)
    }
}

impl<K: Key, V> HasKeys for Map<K, V> {
    type Keys = Keys<K>;

    fn keys(self) -> Keys<K> {
        Keys(Map::new(self.name))
    }
}

/// `iter`, `range` and `scan_prefix` under these names, for a source of this type.
macro_rules! scans {
    ($iter:ident, $range:ident, $scan_prefix:ident; $source:ty => $scan:ty $(, $life:lifetime)?) => {
        /// Every pair, in order.
        pub fn $iter<$($life)?>(&self, source: $source) -> $scan {
            source.scan(self.whole(), self.clone())
        }

        /// The pairs whose keys lie in `range`, in order.
        pub fn $range<$($life,)? Q: AsKey<K>>(&self, source: $source, range: impl RangeBounds<Q>) -> $scan {
            source.scan(self.between(&range), self.clone())
        }

        /// The pairs whose keys begin with `prefix`, in order.
        pub fn $scan_prefix<$($life)?>(&self, source: $source, prefix: impl Prefix<K>) -> $scan {
            source.scan(self.prefixed(prefix), self.clone())
        }
    };
}

impl<K: Key, V: Serialize + DeserializeOwned> Map<K, V> {
    scans!(iter, range, scan_prefix; &Store => Range<K, V>);
    scans!(iter_in, range_in, scan_prefix_in; &'a mut Transaction => Scan<&'a mut Transaction, Self>, 'a);

    /// The pair with the lowest key.
    pub fn first(&self, store: &Store) -> Result<Option<(K, V)>, Error> {
        self.iter(store).only()
    }

    /// The pair with the highest key.
    pub fn last(&self, store: &Store) -> Result<Option<(K, V)>, Error> {
        self.iter(store).rev().only()
    }

    /// The pair with the lowest key, as `transaction` sees it.
    pub fn first_in(&self, transaction: &mut Transaction) -> Result<Option<(K, V)>, Error> {
        self.iter_in(transaction).only()
    }

    /// The pair with the highest key, as `transaction` sees it.
    pub fn last_in(&self, transaction: &mut Transaction) -> Result<Option<(K, V)>, Error> {
        self.iter_in(transaction).rev().only()
    }

    /// Removes the pairs whose keys lie in `range`, all or none, and returns how many there were.
    pub fn remove_range<Q: AsKey<K>>(
        &self,
        store: &Store,
        range: impl RangeBounds<Q>,
    ) -> Result<u64, Error> {
        store.transaction(removing(self.between(&range)))
    }

    /// The same for the keys that begin with `prefix`.
    pub fn remove_prefix(&self, store: &Store, prefix: impl Prefix<K>) -> Result<u64, Error> {
        store.transaction(removing(self.prefixed(prefix)))
    }

    /// [`remove_range`](Self::remove_range), if `transaction` commits.
    pub fn remove_range_in<Q: AsKey<K>>(
        &self,
        transaction: &mut Transaction,
        range: impl RangeBounds<Q>,
    ) -> Result<u64, Error> {
        transaction.remove_all(self.between(&range))
    }

    /// [`remove_prefix`](Self::remove_prefix), if `transaction` commits.
    pub fn remove_prefix_in(
        &self,
        transaction: &mut Transaction,
        prefix: impl Prefix<K>,
    ) -> Result<u64, Error> {
        transaction.remove_all(self.prefixed(prefix))
    }

    /// This map in a [`View`], an [`AsyncStore`] or an [`AsyncView`].
    pub fn on<'a, S>(&self, source: &'a S) -> On<'a, S, K, V> {
        let map = self.clone();
        On { map, source }
    }

    fn whole(&self) -> Cursor {
        Cursor::prefixed(&namespace(self.name))
    }

    fn between<Q: AsKey<K>>(&self, range: &impl RangeBounds<Q>) -> Cursor {
        let mut sample = None;
        let mut stored = |bound: Bound<&Q>, otherwise| match bound {
            Bound::Unbounded => otherwise,
            bound => bound.map(|key| sample.insert(self.stored_key(key)).clone()),
        };
        // No key's first byte is this high.
        let past_the_last = [namespace(self.name), vec![0xff]].concat();
        let end = stored(range.end_bound(), Bound::Excluded(past_the_last));
        let start = stored(range.start_bound(), Bound::Included(namespace(self.name)));
        Cursor::range(&(start, end)).with(|rest| rest.sample = sample.map(|key| self.sample(key)))
    }

    fn prefixed(&self, prefix: impl Prefix<K>) -> Cursor {
        let mut stored = namespace(self.name);
        prefix.encode_prefix(&mut stored);
        Cursor::prefixed(&stored).with(|rest| rest.sample = Some(self.sample(stored)))
    }
}

/// A [`Map`] in a [`View`], an [`AsyncStore`] or an [`AsyncView`], from [`Map::on`].
///
/// Each call promises what the map's of the same name does.
#[derive(derive_more::Debug)]
#[debug("On({map:?})")]
pub struct On<'a, S, K, V> {
    map: Map<K, V>,
    source: &'a S,
}

/// The reads that every [`On`] has. The tokens make them futures.
macro_rules! reads {
    ($scan:ty, $only:ident $(, $async:tt $await:tt)?) => {
        /// The value of `key`. `None` is a proved absence.
        pub $($async)? fn get(&self, key: impl AsKey<K>) -> Result<Option<V>, Error> {
            let key = self.map.stored_key(key);
            let found = self.look_up(&key, false)$(.$await)?;
            Ok(found?.map(|it| self.map.decode_value(&key, &it)).transpose()?)
        }

        /// Whether `key` is present.
        pub $($async)? fn contains_key(&self, key: impl AsKey<K>) -> Result<bool, Error> {
            let key = self.map.stored_key(key);
            let found = self.look_up(&key, true)$(.$await)?;
            Ok(found?.is_some())
        }

        /// Every pair, in order.
        pub fn iter(&self) -> Scan<$scan, Map<K, V>> {
            self.source.scan(self.map.whole(), self.map.clone())
        }

        /// The pairs whose keys lie in `range`, in order.
        pub fn range<Q: AsKey<K>>(&self, range: impl RangeBounds<Q>) -> Scan<$scan, Map<K, V>> {
            self.source.scan(self.map.between(&range), self.map.clone())
        }

        /// The pairs whose keys begin with `prefix`, in order.
        pub fn scan_prefix(&self, prefix: impl Prefix<K>) -> Scan<$scan, Map<K, V>> {
            self.source.scan(self.map.prefixed(prefix), self.map.clone())
        }

        /// The pair with the lowest key.
        pub $($async)? fn first(&self) -> Result<Option<(K, V)>, Error> {
            self.iter().$only()$(.$await)?
        }

        /// The pair with the highest key.
        pub $($async)? fn last(&self) -> Result<Option<(K, V)>, Error> {
            self.iter().rev().$only()$(.$await)?
        }
    };
}

impl<K: Key, V: Serialize + DeserializeOwned> On<'_, View, K, V> {
    reads!(Store, only);

    fn look_up(&self, key: &[u8], keys_only: bool) -> Result<Option<Vec<u8>>, Error> {
        self.source
            .look(|it| look_up(it, &self.map.sample(key.into()), keys_only))
    }
}

impl<K: Key, V: Serialize + DeserializeOwned> On<'_, AsyncView, K, V> {
    reads!(AsyncStore, only_async, async await);

    async fn look_up(&self, key: &[u8], keys_only: bool) -> Result<Option<Vec<u8>>, Error> {
        (self
            .source
            .look(|it| look_up(it, &self.map.sample(key.into()), keys_only)))
        .await
    }
}

impl<K: Key, V: Serialize + DeserializeOwned> On<'_, AsyncStore, K, V> {
    reads!(AsyncStore, only_async, async await);

    /// Sets `key` to `value`.
    pub async fn insert(&self, key: impl AsKey<K>, value: &V) -> Result<(), Error> {
        let mut batch = crate::batch::Batch::new();
        self.map.insert_in(&mut batch, key, value)?;
        self.source.seal(batch).await
    }

    /// Removes `key`, if it is present.
    pub async fn remove(&self, key: impl AsKey<K>) -> Result<(), Error> {
        let mut batch = crate::batch::Batch::new();
        self.map.remove_in(&mut batch, key);
        self.source.seal(batch).await
    }

    /// Removes the pairs whose keys lie in `range`, all or none, and returns how many there were.
    pub async fn remove_range<Q: AsKey<K>>(
        &self,
        range: impl RangeBounds<Q>,
    ) -> Result<u64, Error> {
        (self.source.transaction(removing(self.map.between(&range)))).await
    }

    /// The same for the keys that begin with `prefix`.
    pub async fn remove_prefix(&self, prefix: impl Prefix<K>) -> Result<u64, Error> {
        (self.source.transaction(removing(self.map.prefixed(prefix)))).await
    }

    async fn look_up(&self, key: &[u8], keys_only: bool) -> Result<Option<Vec<u8>>, Error> {
        look_up_async(
            self.source.blocking(),
            self.map.sample(key.into()),
            keys_only,
        )
        .await
    }
}
