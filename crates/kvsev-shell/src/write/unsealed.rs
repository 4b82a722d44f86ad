//! A transaction's reads: the sealed version, under the round's earlier writes and its own.

use std::collections::{BTreeMap, BTreeSet};

use super::transaction::Transaction;
use crate::error::{Error, check_key};
use crate::scan::{Cursor, Keys, Rest, Scan, Source, Span, ends, scans};

/// Each of these sees this transaction's own writes, and all that were queued before it.
impl Transaction {
    /// The value of `key`.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.or_fail(|tx| tx.read(key.as_ref(), false))
    }

    /// Like [`get`](Self::get), but an error is the caller's to handle: the transaction goes on.
    pub fn try_get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let value = self.read(key.as_ref(), false);
        self.alarm.watch(value)
    }

    /// Whether `key` is present. A long value is neither copied nor hashed.
    pub fn contains_key(&mut self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        Ok(self.or_fail(|tx| tx.read(key.as_ref(), true))?.is_some())
    }

    scans!(Scan<&mut Self>, mut);
    ends!(mut);

    pub(crate) fn scan<D>(&mut self, cursor: Cursor, shape: D) -> Scan<&mut Self, D> {
        // A range over the limit never gets to be read.
        self.failure = self.failure.take().or(cursor.refusal());
        Scan::new(self, cursor, shape)
    }

    pub(crate) fn remove_all(&mut self, cursor: Cursor) -> Result<u64, Error> {
        let keys: Vec<_> = self.scan(cursor, Keys).collect::<Result<_, _>>()?;
        keys.iter().for_each(|key| self.remove(key));
        Ok(keys.len() as u64)
    }

    fn or_fail<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        read(self).inspect_err(|error| _ = self.failure.get_or_insert_with(|| error.clone()))
    }

    fn read(&mut self, key: &[u8], keys_only: bool) -> Result<Option<Vec<u8>>, Error> {
        check_key(key)?;
        let writes = &self.batch.writes;
        writes.check()?;
        match self.own_writes.get(key) {
            Some(&position) => Ok(writes.value_at(position, key, keys_only)?),
            None if writes.clears() => Ok(None),
            None => self.round.read(key, keys_only, &mut self.read_from),
        }
    }

    fn read_page(&mut self, rest: &Rest) -> Result<Span, Error> {
        self.batch.writes.check()?;
        if rest.bounds.is_empty() {
            return Ok(Span::default());
        }
        let (ends, mut page) = (rest.bounds.get(), Overlay::new(rest));
        page.touch(self.own_writes.range::<[u8], _>(ends).map(|(key, _)| key));
        if !self.batch.writes.clears() {
            let (queued, is_cleared) = self.round.draft.keys(ends, &mut self.read_from);
            page.touch(queued);
            if !is_cleared {
                let (reader, under) = self.round.confirmed()?;
                let sealed =
                    (reader.version().pairs.now(under)).page(ends, rest.limit, rest.reading)?;
                page.underlay(sealed.into());
            }
        }
        let span = page.finish(|key| self.read(key, rest.reading.keys_only))?;
        #[cfg(feature = "serde")]
        if let Some(sample) = &rest.sample {
            return span.after_check(self.check_key_type(sample));
        }
        Ok(span)
    }
}

impl Source for &mut Transaction {
    fn page(&mut self, rest: &mut Rest) -> Result<Span, Error> {
        self.or_fail(|tx| tx.read_page(rest))
    }
}

/// A sealed page, and the keys that unsealed writes have touched. It ends where the first of them does.
struct Overlay<'a> {
    rest: &'a Rest,
    sealed: Span,
    touched: BTreeSet<Vec<u8>>,
    /// The last key of each part that has more.
    limits: Vec<Vec<u8>>,
}

impl<'a> Overlay<'a> {
    fn new(rest: &'a Rest) -> Self {
        Self {
            rest,
            sealed: Span::default(),
            touched: BTreeSet::new(),
            limits: Vec::new(),
        }
    }

    fn touch<'k>(&mut self, mut keys: impl DoubleEndedIterator<Item = &'k Vec<u8>>) {
        let (reverse, most) = (self.rest.reading.reverse, self.rest.limit.pairs);
        let keys = std::iter::from_fn(|| {
            if reverse {
                keys.next_back()
            } else {
                keys.next()
            }
        });
        let keys = Vec::from_iter(keys.take(most).cloned());
        self.limits.extend(keys.get(most - 1).cloned());
        self.touched.extend(keys);
    }

    fn underlay(&mut self, mut sealed: Span) {
        self.limits.extend(sealed.reaches.take());
        self.sealed = sealed;
    }

    fn finish(
        self,
        mut read: impl FnMut(&[u8]) -> Result<Option<Vec<u8>>, Error>,
    ) -> Result<Span, Error> {
        let (reverse, limits) = (self.rest.reading.reverse, self.limits.into_iter());
        let reaches = if reverse { limits.max() } else { limits.min() };
        let is_covered = |key: &Vec<u8>| {
            (reaches.as_ref()).is_none_or(|last| key == last || (key > last) == reverse)
        };
        let sealed = self.sealed.pairs.into_iter();
        let mut pairs = BTreeMap::from_iter(sealed.filter(|(key, _)| is_covered(key)));
        for key in self.touched.into_iter().filter(is_covered) {
            match read(&key)? {
                Some(value) => pairs.insert(key, value),
                None => pairs.remove(&key),
            };
        }
        let mut pairs = Vec::from_iter(pairs);
        if reverse {
            pairs.reverse();
        }
        Ok(Span {
            pairs,
            reaches,
            foreign: None,
        })
    }
}
