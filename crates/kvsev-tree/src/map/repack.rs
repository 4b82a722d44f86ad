//! Copies one map's pairs into another, a page at a time.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::error::{Fault, PrepareError};
use super::leaves::Pair;
use super::locate::with_retry;
use super::memory::narrow;
use super::prepare_hashed;
use super::range::{PageLimit, Scan};
use super::records::{Entry, LargeCell};
use super::{HashedValue, Map, Unconfirmed, Update, Version, Write};
use crate::layout::{MAX_INLINE_LEN, SENTINEL};

/// The bytes are those of the keys. A value that is copied has 4 KiB at most.
const PAGE: PageLimit = PageLimit {
    pairs: 1024,
    bytes: 256 << 10,
};

/// What adds a page to the copy, and its last key if more may follow.
type CopiedPage = (Update, Option<Vec<u8>>);

impl Map {
    /// The allocation that `slot` points to, under the digest of the checked `pair`.
    fn share(&self, slot: u32, pair: Pair<'_>) -> Option<HashedValue> {
        // For any other lengths, the copy would hash the unchecked bytes.
        let entry = Entry::live(SENTINEL, narrow(pair.key.len()), pair.value_len);
        let is_apart = pair.value_len > MAX_INLINE_LEN && LargeCell::is_needed(entry);
        let bytes = self.records.large_value(self.records.entry(slot)?)?;
        let digest = pair.committed.try_into().ok()?;
        (is_apart && bytes.len() == pair.value_len as usize).then(|| HashedValue {
            bytes: Arc::clone(bytes),
            digest,
        })
    }
}

/// Prepares adding `map`'s next pairs `after` a key to `copy`.
///
/// A value with an allocation of its own is shared, and not read. It keeps the digest in its
/// checked leaf, so if it is damaged, it is damaged in the copy too.
pub fn copy_page(
    map: &Map,
    after: Option<&[u8]>,
    copy: &Map,
) -> Result<Unconfirmed<CopiedPage>, PrepareError> {
    let (version, start) = (Version::from(map), after.map_or(Unbounded, Excluded));
    let scan = Scan {
        start,
        end: Unbounded,
        limit: PAGE,
        origin: start,
        keys_only: true,
    };
    let run = with_retry(|mode| version.follow(&scan, mode))?;
    let (mut pairs, mut places) = (Vec::new(), BTreeSet::new());
    for &id in &run.rows {
        let pair = run.leaves.get(id).pair().ok_or(Fault::Link.anywhere())?;
        let slot = run.leaves.slot(id);
        // A write's digest is found by its value's place, so two that claim one place would swap.
        let shared = (map.share(slot, pair)).filter(|it| places.insert(Arc::as_ptr(&it.bytes)));
        let copied = match shared {
            Some(_) => Vec::new(),
            None => (pair.value(version, slot)).map_err(|fault| fault.at(pair.key))?,
        };
        pairs.push((pair.key, shared, copied));
    }
    let writes = Vec::from_iter(pairs.iter().map(|(key, shared, copied)| Write {
        key,
        value: Some(shared.as_ref().map_or(&copied[..], HashedValue::unchecked)),
    }));
    let shared = Vec::from_iter(pairs.iter().filter_map(|(_, shared, _)| shared.as_ref()));
    let update = prepare_hashed(copy, &writes, &shared)?;
    let last = writes.last().filter(|_| !run.complete);
    let page = (update, last.map(|write| write.key.to_vec()));
    Ok(Unconfirmed::new(page, run.header.root()))
}
