//! The store's blocking reads.

use kvsev_core::read::Confirmed;
use kvsev_tree::{Proof, RangeProof};

use super::Store;
use super::view::Range;
use crate::error::{Error, check_key};
use crate::head::Head;
use crate::scan::{Bounds, KeyRange, ends, scans};
use crate::version::Version;

impl Store {
    /// The value of `key`. `None` is a proved absence.
    ///
    /// It hashes the key's path to a root that the Auth VM has confirmed, for this read or under a
    /// [lease](crate::Protection::has_leases) that still runs. For many keys, [`get_many`](Self::get_many) is faster.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let key = key.as_ref();
        self.read(Some(&[key]), |it, under| it.pairs.get(&under, key))
    }

    /// The values of `keys`, in order, from one version and under one confirmation.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.insert("motd", "hello")?;
    /// assert_eq!(store.get_many(&["motd", "news"])?, [Some(b"hello".to_vec()), None]);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
        self.read(Some(&keys), |it, under| it.pairs.get_many(&under, &keys))
    }

    /// Whether `key` is present. A long value is neither copied nor hashed.
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        let key = key.as_ref();
        let found = self.read(Some(&[key]), |it, under| {
            it.pairs.now(&under).get(key, true)
        });
        Ok(found?.is_some())
    }

    scans!(Range);
    ends!();

    /// The number of pairs, which the root binds.
    pub fn len(&self) -> Result<u64, Error> {
        self.read(None, |it, under| it.pairs.now(&under).len())
    }

    /// Whether there is no pair.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len()? == 0)
    }

    /// The current head, confirmed by the Auth VM.
    pub fn head(&self) -> Result<Head, Error> {
        self.read(None, |it, under| self.show_head(it, &under))
    }

    pub(super) fn show_head(&self, version: &Version, under: &Confirmed) -> Result<Head, Error> {
        let head = version.head(under)?;
        // Its owner may name it at a later opening.
        (self.0.upkeep.iter()).for_each(|it| it.durable.head_is_shown(&head));
        Ok(head)
    }

    /// A proof of the value or the absence of `key`, and the head under whose root it holds.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.insert("motd", "hello")?;
    /// let (head, proof) = store.prove("motd")?;
    /// assert_eq!(proof.verify(&head.root(), b"motd")?, Some(&b"hello"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prove(&self, key: impl AsRef<[u8]>) -> Result<(Head, Proof), Error> {
        let key = key.as_ref();
        self.read(Some(&[key]), |it, under| it.prove(&under, key))
    }

    /// A proof for each of `keys`, in order, and the one head under which they all hold.
    pub fn prove_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<(Head, Vec<Proof>), Error> {
        let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
        self.read(Some(&keys), |it, under| it.prove_many(&under, &keys))
    }

    /// A proof of every pair in `range`, and the head under whose root it holds.
    pub fn prove_range(&self, range: impl KeyRange) -> Result<(Head, RangeProof), Error> {
        let bounds = Bounds::of(&range)?;
        self.read(None, |it, under| it.prove_range(&under, bounds.get()))
    }

    /// A confirmed read of these keys, or with `None` of any.
    #[inline]
    pub(super) fn read<T, E: Into<Error>>(
        &self,
        keys: Option<&[&[u8]]>,
        look: impl FnOnce(&Version, Confirmed) -> Result<T, E>,
    ) -> Result<T, Error> {
        self.after_earlier_writes(keys, || self.reader().read(look))
    }

    /// Reads once every acknowledged write to `keys` is sealed, and raises the alarm if it must.
    #[inline]
    pub(super) fn after_earlier_writes<T>(
        &self,
        keys: Option<&[&[u8]]>,
        read: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        (keys.unwrap_or_default().iter()).try_for_each(|key| check_key(key))?;
        self.queue().refuse_inside()?;
        if self.acknowledges_early() {
            self.queue().wait_for(self.queue().early_writes(keys)?)?;
        }
        (self.0.alarm).watch(read().map_err(|error| error.or_at(keys.and_then(<[_]>::first))))
    }
}
