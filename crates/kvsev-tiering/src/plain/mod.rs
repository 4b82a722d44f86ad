//! The index for a process whose own memory is trusted.

mod table;

use std::hash::{BuildHasher, Hasher, RandomState};
use std::io;

use parking_lot::RwLock;
use ring::digest::{Context, SHA256};
use ring::rand::{SecureRandom, SystemRandom};

use self::table::{Key, Name, Table};
use crate::compaction::{Movable, Move, Visit};
use crate::entry::Entry;
use crate::error::Error;
use crate::tier::OpenTier;

/// A table grows on its own, so growth holds up only this share of the keys.
const SHARDS: usize = 16;
/// So many reads of a batch have their misses under way together.
const WINDOW: usize = 32;
const PAGE_SLOTS: usize = 1024;

/// On a cache line of its own, since every reader writes to the lock.
#[derive(Default)]
#[repr(align(128))]
struct Shard(RwLock<Table>);

pub(crate) struct PlainIndex {
    shards: Box<[Shard; SHARDS]>,
    hasher: RandomState,
    /// Keeps anyone from searching for two keys with one name.
    salt: [u8; 16],
}

impl PlainIndex {
    pub(crate) fn new() -> Result<Self, Error> {
        let mut salt = [0; 16];
        (SystemRandom::new().fill(&mut salt)).map_err(|_| Error::NoEntropy)?;
        Ok(Self {
            shards: Box::default(),
            hasher: RandomState::new(),
            salt,
        })
    }

    /// A short key is its own name. A long one goes by its digest, and takes no more memory.
    #[inline]
    fn key(&self, key: &[u8]) -> Key {
        let mut name = Name::default();
        let [kind, body @ ..] = &mut name;
        if let (Some(body), Ok(len)) = (body.get_mut(..key.len()), u8::try_from(key.len())) {
            body.copy_from_slice(key);
            *kind = 1 + len;
        } else {
            let mut digest = Context::new(&SHA256);
            digest.update(&self.salt);
            digest.update(key);
            body.copy_from_slice(&digest.finish().as_ref()[..23]);
            *kind = u8::MAX;
        }
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        let hash = (hasher.finish() >> 32) as u32;
        Key { name, hash }
    }

    /// The hash's low bits pick the table, and its high bits the slot.
    #[inline]
    fn table(&self, key: &Key) -> &RwLock<Table> {
        &self.shards[key.hash as usize % SHARDS].0
    }

    fn prefetched(&self, key: &[u8]) -> Key {
        let key = self.key(key);
        self.table(&key).read().prefetch(&key);
        key
    }

    pub(crate) fn len(&self) -> u64 {
        self.shards.iter().map(|it| it.0.read().len() as u64).sum()
    }

    #[inline]
    pub(crate) fn get(&self, tier: &OpenTier, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let hashed = self.key(key);
        let table = self.table(&hashed).read();
        table.prefetch(&hashed);
        let entry = table.get(&hashed);
        drop(table);
        (tier.load(entry.as_ref())).or_else(|_| self.get_pinned(tier, key))
    }

    pub(crate) fn get_many(
        &self,
        tier: &OpenTier,
        keys: &[&[u8]],
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let mut values = Vec::with_capacity(keys.len());
        let (mut hashed, mut entries) = (Vec::new(), Vec::new());
        for keys in keys.chunks(WINDOW) {
            hashed.extend(keys.iter().map(|key| self.prefetched(key)));
            entries.extend(
                hashed
                    .drain(..)
                    .map(|key| self.table(&key).read().get(&key)),
            );
            let locators = entries.iter().flatten().filter_map(Entry::locator);
            locators.for_each(|locator| tier.prefetch(locator));
            for (key, entry) in keys.iter().zip(entries.drain(..)) {
                values.push((tier.load(entry.as_ref())).or_else(|_| self.get_pinned(tier, key))?);
            }
        }
        Ok(values)
    }

    /// Reads under the lock, so that nobody can free the value meanwhile, and a fault is real.
    #[cold]
    fn get_pinned(&self, tier: &OpenTier, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let hashed = self.key(key);
        let table = self.table(&hashed).read();
        (tier.load(table.get(&hashed).as_ref())).map_err(|fault| tier.blame(fault, key))
    }

    /// The key's slot travels to the cache while `prepare` encrypts its value.
    pub(crate) fn write(
        &self,
        tier: &OpenTier,
        key: &[u8],
        prepare: impl FnOnce() -> Result<Option<Entry>, Error>,
    ) -> Result<(), Error> {
        let key = self.prefetched(key);
        let new = prepare()?;
        let replaced: io::Result<_> = match &new {
            Some(entry) => self.table(&key).write().insert(&key, entry),
            None => Ok(self.table(&key).write().remove(&key)),
        };
        if let Some(Entry::Located(unused)) = replaced.as_ref().unwrap_or(&new) {
            tier.free(unused);
        }
        Ok(replaced.map(drop)?)
    }
}

impl Movable for PlainIndex {
    type Key = Key;

    fn scan(&self, visit: Visit<'_, Key>) -> Result<(), Error> {
        for Shard(table) in self.shards.iter() {
            for start in (0..).step_by(PAGE_SLOTS) {
                let Some(page) = table.read().page(start, PAGE_SLOTS) else {
                    break;
                };
                for (key, locator) in page {
                    if visit(key, locator)?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    fn apply(&self, tier: &OpenTier, moves: Vec<Move<Key>>) -> Result<(), Error> {
        for Move { key, old, new } in moves {
            let mut table = self.table(&key).write();
            if table.get(&key).as_ref().and_then(Entry::locator) == Some(&old) {
                table.insert(&key, &Entry::Located(new))?;
                tier.free(&old);
                tier.count_moves(1);
            } else {
                tier.free(&new);
            }
        }
        Ok(())
    }
}
