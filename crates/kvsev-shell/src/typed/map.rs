//! One namespace of a store, with the types of its pairs.

use std::marker::PhantomData;

use kvsev_schema::{AsKey, Key, Sample, Undecodable, namespace};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::check::{check, look_up_async};
use crate::batch::Batch;
use crate::error::{BadInput, Error};
use crate::pending::Pending;
use crate::store::{Changes, Store};
use crate::write::Transaction;

/// The name and the types of one map. It holds no data, so it can be a constant.
///
/// Maps with different names share no pair. Each call promises what the [`Store`]'s of the same name
/// does. Those that end in `_in` take part in a transaction or a batch, and [`on`](Self::on) leads to those for
/// a view or the asynchronous handle.
///
/// A miss, a write and a range also read a few other pairs, such as the map's first, to find
/// [another type of key](super#another-type-of-key).
#[derive(derive_more::Debug)]
#[debug("Map({name:?})")]
pub struct Map<K, V> {
    pub(super) name: &'static str,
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
    /// The map of this name, which may be any text. Nothing is stored until a pair is.
    ///
    /// Its stored keys begin with the byte `ff`, so they meet no untyped key that is UTF-8.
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

    /// Whether `key` is present.
    pub fn contains_key(&self, store: &Store, key: impl AsKey<K>) -> Result<bool, Error> {
        let key = self.stored_key(key);
        Ok(store.contains_key(&key)? || check(&self.sample(key), store).map(|()| false)?)
    }

    /// Whether `key` is present, as `transaction` sees it.
    pub fn contains_key_in(
        &self,
        transaction: &mut Transaction,
        key: impl AsKey<K>,
    ) -> Result<bool, Error> {
        let key = self.stored_key(key);
        Ok(transaction.contains_key(&key)?
            || transaction
                .check_key_type(&self.sample(key))
                .map(|()| false)?)
    }

    /// [`get`](Self::get) as a future that borrows nothing.
    pub fn get_async(&self, store: &Store, key: impl AsKey<K>) -> Pending<Result<Option<V>, Error>>
    where
        K: 'static,
        V: 'static,
    {
        let (map, key) = (self.clone(), self.stored_key(key));
        let found = look_up_async(store, self.sample(key.clone()), false);
        Pending::new(async move {
            Ok((found.await?.map(|it| map.decode_value(&key, &it))).transpose()?)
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

    /// What every stored key of this map begins with, for [`Store::watch`].
    pub fn stored_prefix(&self) -> Vec<u8> {
        namespace(self.name)
    }

    /// Reads the changes that a watch of [`stored_prefix`](Self::stored_prefix) gives.
    pub fn decode_changes(&self, stored: &Changes) -> Result<Changes<K, V>, Undecodable> {
        let writes = stored.writes.iter().map(|(key, value)| {
            let value = value.as_ref().map(|it| self.decode_value(key, it));
            Ok((self.decode_key(key)?, value.transpose()?))
        });
        let (epoch, cleared, writes) = (
            stored.epoch,
            stored.cleared,
            writes.collect::<Result<_, _>>()?,
        );
        Ok(Changes {
            epoch,
            cleared,
            writes,
        })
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
        let key = self.decode_key(stored_key)?;
        Ok((key, self.decode_value(stored_key, stored_value)?))
    }

    fn write(&self, store: &Store, key: impl AsKey<K>, value: Option<&[u8]>) -> Result<(), Error> {
        let (sample, mut batch) = (self.sample(self.stored_key(key)), Batch::new());
        // The commit checks again, but by then a queued write has been acknowledged, and stops the store.
        check(&sample, store).or_else(|error| store.get(&sample.key)?.map(drop).ok_or(error))?;
        sealed::Write::put(&mut batch, sample, value);
        store.commit(batch)
    }

    pub(super) fn sample(&self, stored_key: Vec<u8>) -> Sample {
        Sample::new::<K>(self.name, stored_key)
    }

    pub(super) fn decode_key(&self, stored: &[u8]) -> Result<K, Undecodable> {
        (stored.strip_prefix(&namespace(self.name)[..]))
            .and_then(kvsev_schema::decode_key)
            .ok_or_else(|| kvsev_schema::undecodable_key(self.name, stored))
    }

    pub(super) fn decode_value(&self, key: &[u8], value: &[u8]) -> Result<V, Undecodable> {
        kvsev_schema::decode_value(value)
            .map_err(|why| kvsev_schema::undecodable(self.name, key, why))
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
