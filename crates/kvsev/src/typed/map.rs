//! One namespace of a store, with the types of its pairs.

use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use kvsev_core::read::Keys;
use kvsev_schema::{AsKey, Key, Prefix, Sample, Undecodable, namespace};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::check::{check, try_check};
use crate::batch::Batch;
use crate::error::{BadInput, Error};
use crate::pending::Pending;
use crate::store::{self, Store};
use crate::write::Transaction;

/// The name and the types of one map. It holds no data, so it can be a constant.
///
/// Maps with different names share no pair. Each call promises what the [`Store`]'s of the same name
/// does. Those that end in `_in` take part in a transaction or a batch.
///
/// A miss, a write and a range also read a few other pairs, such as the map's first, to find
/// [another type of key](super#another-type-of-key).
#[derive(derive_more::Debug)]
#[debug("Map({name:?})")]
pub struct Map<K, V> {
    name: &'static str,
    types: PhantomData<fn() -> (K, V)>,
}

/// What collects writes to any number of maps: a [`Transaction`] or a [`Batch`].
pub trait Writer: sealed::Write {}
impl Writer for Transaction {}
impl Writer for Batch {}

mod sealed {
    pub trait Write {
        fn put(&mut self, sample: super::Sample, value: Option<&[u8]>);
    }
}

impl sealed::Write for Transaction {
    fn put(&mut self, sample: Sample, value: Option<&[u8]>) {
        self.write(&sample.key, value);
        sample.note_in(&mut self.batch.samples);
    }
}

impl sealed::Write for Batch {
    fn put(&mut self, sample: Sample, value: Option<&[u8]>) {
        self.writes.write(&sample.key, value);
        sample.note_in(&mut self.samples);
    }
}

impl<K: Key, V: Serialize + DeserializeOwned> Map<K, V> {
    /// The map of this name. Nothing is stored until a pair is.
    pub const fn new(name: &'static str) -> Self {
        let types = PhantomData;
        Self { name, types }
    }

    /// The value of `key`. `None` is a proved absence.
    pub fn get(&self, store: &Store, key: impl AsKey<K>) -> Result<Option<V>, Error> {
        let key = self.stored_key(key);
        match store.get(&key)? {
            Some(value) => Ok(Some(self.decode_value(&key, &value)?)),
            None => check(&self.sample(key), store).map(|()| None),
        }
    }

    /// [`get`](Self::get) as a future. To write from a future, use [`Store::commit_async`] or
    /// [`Store::transaction_async`].
    pub fn get_async(&self, store: &Store, key: impl AsKey<K>) -> Pending<Result<Option<V>, Error>>
    where
        K: 'static,
        V: 'static,
    {
        let (map, store) = (self.clone(), store.clone());
        let bound = Keys::new([self.stored_key(key)]);
        Pending::new(async move {
            // To read again is to wait out a handover, on the store's own thread.
            loop {
                let [key] = bound.checked()?;
                if let Some(value) = store.get_async(key).await? {
                    return Ok(Some(map.decode_value(key, &value)?));
                }
                if let Some(checked) = try_check(&map.sample(key.clone()), &store).await {
                    return checked.map(|()| None);
                }
            }
        })
    }

    /// The value of `key`, as `transaction` sees it. After [`Error::Undecodable`], that can go on.
    pub fn get_in(
        &self,
        transaction: &mut Transaction,
        key: impl AsKey<K>,
    ) -> Result<Option<V>, Error> {
        let key = self.stored_key(key);
        match transaction.get(&key)? {
            Some(value) => Ok(Some(self.decode_value(&key, &value)?)),
            None => transaction.check_key_type(&self.sample(key)).map(|()| None),
        }
    }

    /// Sets `key` to `value`, with a renewal of its own.
    pub fn insert(&self, store: &Store, key: impl AsKey<K>, value: &V) -> Result<(), Error> {
        self.write(store, key, Some(&encode(value)?))
    }

    /// Sets `key` to `value`, if `writer` commits. It fails if the value cannot be encoded. Another
    /// type of key fails the commit.
    pub fn insert_in(
        &self,
        writer: &mut impl Writer,
        key: impl AsKey<K>,
        value: &V,
    ) -> Result<(), Error> {
        writer.put(self.sample(self.stored_key(key)), Some(&encode(value)?));
        Ok(())
    }

    /// Removes `key`, if it is present.
    pub fn remove(&self, store: &Store, key: impl AsKey<K>) -> Result<(), Error> {
        self.write(store, key, None)
    }

    /// Removes `key`, if `writer` commits.
    pub fn remove_in(&self, writer: &mut impl Writer, key: impl AsKey<K>) {
        writer.put(self.sample(self.stored_key(key)), None);
    }

    /// Every pair, in order.
    pub fn iter(&self, store: &Store) -> Range<K, V> {
        self.typed(store, store.scan_prefix(namespace(self.name)), None)
    }

    /// The pairs whose keys lie in `range`, in order.
    pub fn range<Q: AsKey<K>>(&self, store: &Store, range: impl RangeBounds<Q>) -> Range<K, V> {
        let stored = |bound: Bound<&Q>, otherwise| match bound {
            Bound::Unbounded => otherwise,
            bound => bound.map(|key| self.stored_key(key)),
        };
        // No key's first byte is this high.
        let past_the_last = [namespace(self.name), vec![0xff]].concat();
        let start = stored(range.start_bound(), Bound::Included(namespace(self.name)));
        let end = stored(range.end_bound(), Bound::Excluded(past_the_last));
        let named = [range.start_bound(), range.end_bound()];
        let sample = named.into_iter().find_map(|bound| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(self.stored_key(key)),
            Bound::Unbounded => None,
        });
        self.typed(store, store.range((start, end)), sample)
    }

    /// The pairs whose keys begin with `prefix`, in order.
    pub fn scan_prefix(&self, store: &Store, prefix: impl Prefix<K>) -> Range<K, V> {
        let mut stored = namespace(self.name);
        prefix.encode_prefix(&mut stored);
        self.typed(store, store.scan_prefix(&stored), Some(stored))
    }

    /// The bytes under which the store keeps `key`, for calls such as [`Store::prove`] and
    /// [`Store::receipt`]. It is these that [`MAX_KEY_LEN`](crate::MAX_KEY_LEN) limits.
    pub fn stored_key(&self, key: impl AsKey<K>) -> Vec<u8> {
        let mut stored = namespace(self.name);
        key.encode(&mut stored);
        stored
    }

    /// Reads a pair in the form that the store keeps, as a proof or a receipt shows it.
    pub fn decode(&self, stored_key: &[u8], stored_value: &[u8]) -> Result<(K, V), Undecodable> {
        let key = (stored_key.strip_prefix(&namespace(self.name)[..]))
            .and_then(kvsev_schema::decode_key)
            .ok_or_else(|| Undecodable::key(self.name, stored_key))?;
        Ok((key, self.decode_value(stored_key, stored_value)?))
    }

    fn write(&self, store: &Store, key: impl AsKey<K>, value: Option<&[u8]>) -> Result<(), Error> {
        let (sample, mut batch) = (self.sample(self.stored_key(key)), Batch::new());
        // The commit checks again, but by then a queued write has been acknowledged, and stops the store.
        check(&sample, store).or_else(|error| store.get(&sample.key)?.map(drop).ok_or(error))?;
        sealed::Write::put(&mut batch, sample, value);
        store.commit(batch)
    }

    fn sample(&self, stored_key: Vec<u8>) -> Sample {
        Sample::new::<K>(self.name, stored_key)
    }

    fn typed(&self, store: &Store, stored: store::Range, bound: Option<Vec<u8>>) -> Range<K, V> {
        Range {
            map: self.clone(),
            stored,
            unchecked: bound.map(|key| (store.clone(), self.sample(key))),
            reported: None,
        }
    }

    fn decode_value(&self, key: &[u8], value: &[u8]) -> Result<V, Undecodable> {
        kvsev_schema::decode_value(value).map_err(|why| Undecodable::new(self.name, key, why))
    }
}

fn encode<V: Serialize + DeserializeOwned>(value: &V) -> Result<Vec<u8>, BadInput> {
    kvsev_schema::encode_value(value).map_err(BadInput::Unencodable)
}

impl<K, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

/// Some pairs of a [`Map`], in order. It sees other writes as a [`kvsev::Range`](crate::Range) does.
///
/// It goes on after [`Error::Undecodable`], and ends after any other error.
#[derive(derive_more::Debug)]
#[must_use = "a range reads nothing until it is iterated"]
#[debug("Range {{ map: {:?}, .. }}", self.map)]
pub struct Range<K, V> {
    map: Map<K, V>,
    stored: store::Range,
    /// A bound. Keys of another type may lie outside it, whatever their values are.
    unchecked: Option<(Store, Sample)>,
    /// The key that the check found.
    reported: Option<Vec<u8>>,
}

impl<K: Key, V: Serialize + DeserializeOwned> Iterator for Range<K, V> {
    type Item = Result<(K, V), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        // The scan meets any other error for itself.
        if let Some((store, sample)) = self.unchecked.take()
            && let Err(Error::Undecodable(foreign)) = check(&sample, &store)
        {
            self.reported = Some(foreign.stored_key().to_vec());
            return Some(Err(foreign.into()));
        }
        let reported = self.reported.as_ref();
        let pair =
            (self.stored).find(|pair| !matches!(pair, Ok((key, _)) if Some(key) == reported))?;
        Some(pair.and_then(|(key, value)| Ok(self.map.decode(&key, &value)?)))
    }
}

impl<K: Key, V: Serialize + DeserializeOwned> FusedIterator for Range<K, V> {}
