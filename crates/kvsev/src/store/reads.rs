//! The store's blocking reads.

use kvsev_core::read::Confirmed;
use kvsev_merkle::{Proof, RangeProof};

use super::Store;
use super::range::{Bounds, KeyRange, Range};
use crate::error::{BadInput, Error, check_key};
use crate::head::Head;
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
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
        self.read(Some(&keys), |it, under| it.pairs.get_many(&under, &keys))
    }

    /// The pairs whose keys lie in `range`, in order. [`Range`] says what it sees of other writes.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.load([("ant", "1"), ("bee", "2"), ("owl", "3")])?;
    /// for pair in store.range("a".."n") {
    ///     let (key, _value) = pair?;
    ///     assert_ne!(key, b"owl");
    /// }
    /// assert_eq!(store.range(..).count(), 3);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn range(&self, range: impl KeyRange) -> Range {
        Range::new(self.clone(), Bounds::of(&range))
    }

    /// The pairs whose keys begin with `prefix`, in order.
    pub fn scan_prefix(&self, prefix: impl AsRef<[u8]>) -> Range {
        Range::new(self.clone(), Bounds::prefixed(prefix.as_ref()))
    }

    /// The number of pairs, which the root binds.
    pub fn len(&self) -> Result<u64, Error> {
        self.read(None, |it, under| it.pairs.len(&under))
    }

    /// Whether there is no pair.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len()? == 0)
    }

    /// The current head, confirmed by the Auth VM.
    pub fn head(&self) -> Result<Head, Error> {
        self.read(None, |version, confirmed| {
            let head = version.head(&confirmed)?;
            // Its owner may name it at a later opening.
            (self.0.upkeep.iter()).for_each(|it| it.durable.head_is_shown(&head));
            Ok::<_, Error>(head)
        })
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
        self.read(Some(&[key]), |version, under| {
            Ok::<_, Error>((version.head(&under)?, version.pairs.prove(&under, key)?))
        })
    }

    /// A proof for each of `keys`, in order, and the one head under which they all hold.
    pub fn prove_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<(Head, Vec<Proof>), Error> {
        let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
        self.read(Some(&keys), |version, under| {
            let proofs = keys.iter().map(|key| version.pairs.prove(&under, key));
            Ok::<_, Error>((version.head(&under)?, proofs.collect::<Result<_, _>>()?))
        })
    }

    /// A proof of every pair in `range`, and the head under whose root it holds.
    pub fn prove_range(&self, range: impl KeyRange) -> Result<(Head, RangeProof), Error> {
        let bounds = Bounds::of(&range)?;
        self.read(None, |version, under| {
            let proof = version.pairs.prove_range(&under, bounds.get())?;
            Ok::<_, Error>((version.head(&under)?, proof.ok_or(BadInput::RangeTooLong)?))
        })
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
        if self.acknowledges_early() {
            self.queue().wait_for(self.queue().early_writes(keys)?)?;
        }
        (self.0.alarm).watch(read().map_err(|error| error.or_at(keys.and_then(<[_]>::first))))
    }
}
