//! The handle that applications hold.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use kvsev::{BadInput, Builder, Head, MAX_KEY_LEN, Scrub, Store};
use kvsev_shell::Annex;
use parking_lot::Mutex;

use crate::compaction::{Movable, compact};
use crate::entry::{Entry, Locator};
use crate::error::{Error, OpenError};
use crate::plain::PlainIndex;
use crate::sealed::SealedIndex;
use crate::tier::TierInsides;
use crate::tier::{OpenTier, Stats, Tier};

/// Writes to a [`Store`] share a commit until there are so many, or they are this large.
const BATCH_WRITES: usize = 4096;
const BATCH_BYTES: usize = 16 << 20;

/// A map of bytes to bytes whose values lie in an untrusted [`Tier`]. A read returns the latest
/// acknowledged write, or an error.
///
/// Clones share one map, and any number of threads may use it. Keys and values have the limits of
/// [`kvsev::Store`], and may be empty.
#[derive(Clone)]
pub struct TieredStore(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    /// The last compaction that started by itself.
    compactor: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    index: Index,
    tier: Arc<OpenTier>,
    compacting: Mutex<()>,
    is_closing: AtomicBool,
}

enum Index {
    Plain(PlainIndex),
    Sealed(SealedIndex),
}

fn checked(key: &[u8]) -> Result<&[u8], BadInput> {
    match key.len() {
        ..=MAX_KEY_LEN => Ok(key),
        len => Err(BadInput::KeyTooLong(len)),
    }
}

impl TieredStore {
    /// A map whose index lies in `index`, which nothing else may write to.
    ///
    /// It keeps that store's promise when this process's memory is garbled or rolled back. If the
    /// store is durable so is the map: open both again, and it holds every acknowledged write. This
    /// call reads the whole index, to learn which space is free.
    ///
    /// A durable store records its first tier, and from then on takes no other. A store in a bucket
    /// can have none, since a tier is a file on one machine.
    ///
    /// A durable write syncs the tier before its commit, and writers that wait together share that
    /// sync. Values share disk sectors, so a power cut must not alter the bytes beside a write.
    pub fn with_store_index(index: Store, tier: Tier) -> Result<Self, OpenError> {
        let index = SealedIndex::new(index);
        let tier = index.take(tier)?;
        Ok(Self::new(Index::Sealed(index), tier))
    }

    /// An empty map whose index is a hash table, which goes with the process.
    ///
    /// **It trusts this process's memory.** Whoever can roll that back along with the tier gets old
    /// values read.
    ///
    /// ```
    /// use kvsev_tiered::{Tier, TieredStore};
    ///
    /// let store = TieredStore::with_plain_index(Tier::from_file(tempfile::tempfile()?, 1 << 30)?)?;
    /// store.load([("a", [1; 100]), ("b", [2; 100])])?;
    /// store.remove("a")?;
    /// assert_eq!(store.get_many(&["a", "b"])?, [None, Some(vec![2; 100])]);
    ///
    /// store.compact()?;
    /// assert_eq!((store.stats().used, store.stats().moved), (128, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_plain_index(tier: Tier) -> Result<Self, OpenError> {
        let index = Index::Plain(PlainIndex::new()?);
        Ok(Self::new(index, tier.serve(None, Locator::decode)?))
    }

    /// Makes a [`backup`](Self::backup) into a store in `index`'s directory and into `tier`, which
    /// must both be new, and returns its head. Open them as any others, with that head.
    ///
    /// The values keep their places, so `tier` needs a capacity that reaches the last of them.
    ///
    /// ```
    /// use kvsev::{OwnerKey, Store};
    /// use kvsev_tiered::{Tier, TieredStore};
    ///
    /// # let place = tempfile::tempdir()?;
    /// # let path = |name| place.path().join(name);
    /// # let builder = Store::builder().simulated().owner_key(OwnerKey::generate()?);
    /// let index = builder.clone().directory(path("index")).create()?;
    /// let store = TieredStore::with_store_index(index, Tier::file(path("tier"), 1 << 30)?)?;
    /// store.insert("photo", [7; 4096])?;
    /// let head = store.backup(path("backup"))?;
    ///
    /// let (builder, tier) = (builder.directory(path("index 2")), path("tier 2"));
    /// TieredStore::restore(&builder, path("backup"), Tier::file(&tier, 1 << 30)?)?;
    /// let index = builder.expect_head(head).build()?;
    /// let copy = TieredStore::with_store_index(index, Tier::file(&tier, 1 << 30)?)?;
    /// assert_eq!(copy.get("photo")?.unwrap(), [7; 4096]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The new tier is a sparse file with a new id, so a copy and its original refuse each other's.
    /// A backup that the first release wrote holds only the index: restore it with
    /// [`kvsev::Builder::restore`], and open it beside [a copy of its
    /// tier](Tier#a-tier-of-the-first-release).
    pub fn restore(
        index: &Builder,
        backup: impl AsRef<Path>,
        tier: Tier,
    ) -> Result<Head, OpenError> {
        tier.restore(index, backup.as_ref(), Locator::decode)
    }

    fn new(index: Index, tier: Arc<OpenTier>) -> Self {
        Self(Arc::new(Handle {
            shared: Arc::new(Shared {
                index,
                tier,
                compacting: Mutex::default(),
                is_closing: AtomicBool::new(false),
            }),
            compactor: Mutex::default(),
        }))
    }

    /// The value of `key`.
    ///
    /// A read holds no lock while it copies. If its bytes do not decrypt, it reads once more while
    /// no writer can free them, so a race with a write or a move is never an error.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.0.shared.get(checked(key.as_ref())?)
    }

    /// The values of `keys`, in order. They are fetched side by side.
    ///
    /// Each is current at some moment of the call, but not all at the same one.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let keys = keys.iter().map(|key| checked(key.as_ref()));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let Shared { index, tier, .. } = &*self.0.shared;
        match index {
            Index::Plain(index) => index.get_many(tier, &keys),
            Index::Sealed(index) => index.get_many(tier, &keys),
        }
    }

    /// Sets `key` to `value`. The old value keeps its space until the new one has its own.
    ///
    /// With a [`Store`] as the index, each call waits for a commit, so a loop of inserts is slow.
    /// Writes share a commit when they come from [`load`](Self::load), or from many threads.
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.load([(key, value)]).map(drop)
    }

    /// Removes `key`, if it is present.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        self.remove_many([key])
    }

    /// Inserts any number of pairs, and returns how many there were.
    ///
    /// It is not atomic: after an error, the map holds some first part of the pairs.
    pub fn load<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<u64, Error> {
        self.write(pairs.into_iter().map(|(key, value)| (key, Some(value))))
    }

    /// Removes any number of keys, in the way that [`load`](Self::load) inserts them.
    pub fn remove_many<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<(), Error> {
        (self.write(keys.into_iter().map(|key| (key, None::<&[u8]>)))).map(drop)
    }

    /// The number of pairs.
    pub fn len(&self) -> Result<u64, Error> {
        match &self.0.shared.index {
            Index::Plain(index) => Ok(index.len()),
            Index::Sealed(index) => index.len(),
        }
    }

    /// Whether there is no pair.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len()? == 0)
    }

    /// Moves values into the holes below them, and gives the end of the tier back to the system.
    ///
    /// Other threads read and write meanwhile. This also happens by itself, on a thread of its own,
    /// once the tier is more than half holes and they are over 8 MiB, and in a write that finds
    /// enough free bytes but only in small holes. Holes of 64 KiB or more go back to the system
    /// too. A damaged value stays where it is.
    pub fn compact(&self) -> Result<(), Error> {
        self.0.shared.compact()
    }

    /// Writes the current version of a durable map, with its values, to the new file `path`, and
    /// returns its head. The index's own [`Store::backup`] does the same.
    ///
    /// Reads and writes go on meanwhile, but the space that they free comes back only at the end.
    ///
    /// It holds every live value, and fails if one of them is damaged. The index's own backup and
    /// scrub fail while it is open without its tier.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Head, Error> {
        match &self.0.shared.index {
            Index::Plain(_) => Err(BadInput::NoDirectory.into()),
            Index::Sealed(index) => Ok(index.store().backup(path)?),
        }
    }

    /// Checks the index as [`Store::scrub`] does, and reads every value in the tier.
    ///
    /// The plain index does not keep whole keys, so it counts damaged values as other damage.
    ///
    /// For a durable map it also finds what would fail the next opening while reads still work, and
    /// reports that as a damaged file. [`Store::repair`] writes a damaged header anew. A file that
    /// was removed, moved or replaced takes no more values: rename it back, or take a
    /// [`backup`](Self::backup) before the process ends, which reads the file that is open.
    pub fn scrub(&self) -> Result<Scrub, Error> {
        let Shared { index, tier, .. } = &*self.0.shared;
        let index = match index {
            Index::Plain(index) => index,
            Index::Sealed(index) => return Ok(index.store().scrub()?),
        };
        let (_hold, mut scrub) = (tier.hold(), Scrub::default());
        index.scan(&mut |_, locator| {
            scrub.other_damage += u64::from(OpenTier::read(tier, &locator).is_err());
            Ok(ControlFlow::Continue(()))
        })?;
        scrub.sound_pairs = index.len().saturating_sub(scrub.other_damage);
        Ok(scrub)
    }

    /// Counts for monitoring.
    pub fn stats(&self) -> Stats {
        self.0.shared.tier.stats()
    }

    fn write<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        mut writes: impl Iterator<Item = (K, Option<V>)>,
    ) -> Result<u64, Error> {
        let shared = &*self.0.shared;
        let written = match &shared.index {
            Index::Plain(index) => writes.try_fold(0, |count, (key, value)| {
                let prepare = || value.map(|value| shared.store(value.as_ref())).transpose();
                index.write(&shared.tier, checked(key.as_ref())?, prepare)?;
                Ok(count + 1)
            }),
            Index::Sealed(index) => shared.write_batches(index, writes),
        };
        if shared.tier.is_wasteful() {
            self.0.start_compaction();
        }
        written
    }
}

impl Shared {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        match &self.index {
            Index::Plain(index) => index.get(&self.tier, key),
            Index::Sealed(index) => index.get(&self.tier, key),
        }
    }

    fn store(&self, value: &[u8]) -> Result<Entry, Error> {
        match self.tier.store(value) {
            Err(Error::Full) if self.tier.may_compact_for(value.len()) => {
                self.compact()?;
                self.tier.store(value)
            }
            stored => stored,
        }
    }

    fn write_batches<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        index: &SealedIndex,
        writes: impl Iterator<Item = (K, Option<V>)>,
    ) -> Result<u64, Error> {
        let (mut batch, mut bytes, mut count) = (Vec::new(), 0, 0);
        let commit = |batch: &mut Vec<_>| match batch.is_empty() {
            true => Ok(()),
            false => index.write(&self.tier, &std::mem::take(batch)),
        };
        for (key, value) in writes {
            let (key, value) = (key.as_ref(), value.as_ref().map(V::as_ref));
            let prepare = || -> Result<_, Error> {
                let key = checked(key)?.to_vec();
                Ok((key, value.map(|value| self.store(value)).transpose()?))
            };
            let mut prepared = prepare();
            if prepared.is_err() && !batch.is_empty() {
                // That frees the space of the values which the batch replaces.
                commit(&mut batch)?;
                (prepared, bytes) = (prepare(), 0);
            }
            batch.push(prepared?);
            (bytes, count) = (bytes + key.len() + value.map_or(0, <[u8]>::len), count + 1);
            if batch.len() == BATCH_WRITES || bytes >= BATCH_BYTES {
                commit(&mut batch)?;
                bytes = 0;
            }
        }
        commit(&mut batch).map(|()| count)
    }

    fn compact(&self) -> Result<(), Error> {
        let _one_at_a_time = self.compacting.lock();
        match &self.index {
            Index::Plain(index) => compact(index, &self.tier, &self.is_closing),
            Index::Sealed(index) => compact(index, &self.tier, &self.is_closing),
        }
    }
}

impl Handle {
    /// A failure loses nothing, and the next writes that free enough space try again.
    fn start_compaction(&self) {
        if let Some(mut last) = self.compactor.try_lock()
            && last.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let shared = Arc::clone(&self.shared);
            let thread = thread::Builder::new().name("kvsev-compact".into());
            let run = move || while shared.compact().is_ok() && shared.tier.is_wasteful() {};
            *last = thread.spawn(run).ok();
        }
    }
}

impl Drop for Handle {
    /// The tier's file is closed, and so unlocked, by the time this returns.
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        if let Some(thread) = self.compactor.get_mut().take() {
            // The panic hook has reported any panic.
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for TieredStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TieredStore").field(&self.stats()).finish()
    }
}
