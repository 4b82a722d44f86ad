//! Writes that are applied together.

use kvsev_core::write::Writes;

use crate::scatter;

/// Writes that [`Store::commit`](crate::Store::commit) applies in order, all or none, for the price
/// of one renewal.
///
/// If a key, a value or the batch itself is over its limit, `commit` refuses the whole batch.
///
/// A value of 4 KiB or more is hashed as it enters the batch. Damage to its bytes after that counts as damage to
/// a stored pair: in a store without files the write stands, and reads of it fail.
///
/// ```
/// # let store = kvsev::Store::simulated()?;
/// let mut batch = kvsev::Batch::new();
/// batch.remove("draft");
/// batch.insert("published", "text");
/// store.commit(batch)?;
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Batch {{ len: {}, .. }}", writes.len())]
pub struct Batch {
    pub(crate) writes: Writes,
    /// One for each typed map that it writes to.
    #[cfg(feature = "serde")]
    pub(crate) samples: Vec<kvsev_schema::Sample>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self {
            writes: Writes::after(scatter::random_padding()),
            #[cfg(feature = "serde")]
            samples: Vec::new(),
        }
    }

    /// Sets `key` to `value`.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.writes.write(key.as_ref(), Some(value.as_ref()));
    }

    /// Removes `key`, if it is present.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) {
        self.writes.write(key.as_ref(), None);
    }

    /// The number of writes.
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Whether there is no write.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub(crate) fn of(key: &[u8], value: Option<&[u8]>) -> Self {
        let mut batch = Self::new();
        batch.writes.write(key, value);
        batch
    }

    pub(crate) fn swap(key: &[u8], expected: Option<&[u8]>, new: Option<&[u8]>) -> Self {
        let mut batch = Self::new();
        batch.writes.expect(key, expected);
        batch.writes.write(key, new);
        batch
    }

    pub(crate) fn clear(&mut self) {
        self.writes.clear();
        #[cfg(feature = "serde")]
        self.samples.clear();
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(K, V)> for Batch {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        for (key, value) in pairs {
            self.insert(key, value);
        }
    }
}

impl<K: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(K, V)> for Batch {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut batch = Self::new();
        batch.extend(pairs);
        batch
    }
}
