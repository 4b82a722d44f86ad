//! Reads of ranges, by following links.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::error::{Damage, Fault};
use super::leaves::{LeafId, Leaves, Pair};
use super::locate::{Mode, with_retry};
use super::paths::Paths;
use super::tree::Header;
use super::{Map, Unconfirmed, Version};
use crate::layout::{SENTINEL, is_after, is_before};
use crate::{MAX_KEY_LEN, Root};

static HIGHEST_KEY: [u8; MAX_KEY_LEN] = [0xff; _];

/// How much one page of a range may hold. A page takes its first pair whatever the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageLimit {
    /// The most pairs.
    pub pairs: usize,
    /// The most bytes of keys and values together.
    pub bytes: usize,
}

/// The first pairs of a range, with none left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// Keys and values, in key order.
    pub pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the range is proved to end here. If not, `pairs` is not empty; resume after its
    /// last key. The next page may turn out empty.
    pub complete: bool,
}

/// How a range is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The page holds the last pairs, from the highest key down.
    pub reverse: bool,
    /// Its values are empty. Long ones are neither copied nor hashed.
    pub keys_only: bool,
}

/// A checked run of linked leaves.
pub(super) struct Run {
    pub(super) header: Header,
    pub(super) leaves: Leaves,
    pub(super) paths: Paths,
    /// The leaf before the range. A read whose first row is its start key does without.
    pub(super) before: Option<LeafId>,
    pub(super) rows: Vec<LeafId>,
    pub(super) after: Option<LeafId>,
    pub(super) complete: bool,
}

pub(super) struct Scan<'a> {
    pub(super) start: Bound<&'a [u8]>,
    pub(super) end: Bound<&'a [u8]>,
    pub(super) limit: PageLimit,
    /// The run begins at the last leaf before this bound.
    pub(super) origin: Bound<&'a [u8]>,
    pub(super) keys_only: bool,
}

/// The bound before which `start`'s own key lies too. A read that begins at that leaf needs no other.
fn passing(start: Bound<&[u8]>) -> Bound<&[u8]> {
    match start {
        Included(key) => Excluded(key),
        other => other,
    }
}

/// What a pair counts towards a page's bytes.
fn weight(pair: Pair<'_>, keys_only: bool) -> usize {
    pair.key.len() + usize::from(!keys_only) * pair.value_len as usize
}

impl Map {
    /// The first page of the pairs between `start` and `end`. A range that ends before it starts
    /// is empty.
    pub fn range(
        &self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
        limit: PageLimit,
    ) -> Result<Unconfirmed<Page>, Damage> {
        Version::from(self).page(start, end, limit, Reading::default())
    }
}

impl Version<'_> {
    /// The first page of the pairs between `start` and `end`, or the last.
    pub fn page(
        self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
        limit: PageLimit,
        reading: Reading,
    ) -> Result<Unconfirmed<Page>, Damage> {
        let (page, root) = self.read_page(start, end, limit, reading)?;
        Ok(Unconfirmed::new(page, root))
    }

    pub(super) fn read_page(
        self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
        limit: PageLimit,
        Reading { reverse, keys_only }: Reading,
    ) -> Result<(Page, Root), Damage> {
        let scan = Scan {
            start,
            end,
            limit,
            origin: passing(start),
            keys_only,
        };
        let run = with_retry(|mode| match reverse {
            true => self.follow_back(&scan, mode),
            false => self.follow(&scan, mode),
        })?;
        let pairs = run.rows.iter().map(|&id| {
            let pair = run.leaves.get(id).pair().ok_or(Fault::Link.anywhere())?;
            let value = (!keys_only).then(|| pair.value(self, run.leaves.slot(id)));
            let value = value.transpose().map_err(|fault| fault.at(pair.key))?;
            Ok((pair.key.to_vec(), value.unwrap_or_default()))
        });
        let page = Page {
            pairs: pairs.collect::<Result<_, Damage>>()?,
            complete: run.complete,
        };
        Ok((page, run.header.root()))
    }

    /// Links lead only forwards. So hints choose where the last page begins, and it is read from there.
    fn follow_back(self, scan: &Scan<'_>, mode: Mode) -> Result<Run, Damage> {
        let first = self.last_page_start(scan, mode).map_err(Fault::anywhere)?;
        let start = first.as_deref().map_or(scan.start, Included);
        let limit = PageLimit {
            // Room for one pair more, so that the range is seen to end.
            pairs: scan.limit.pairs.max(1).saturating_add(1),
            ..scan.limit
        };
        let origin = passing(start);
        let mut run = self.follow(
            &Scan {
                start,
                limit,
                origin,
                ..*scan
            },
            mode,
        )?;
        let is_misplaced = first.as_ref().is_some_and(|key| is_before(key, scan.start));
        if !run.complete || is_misplaced || first.is_some() && run.rows.is_empty() {
            return Err(Fault::Link.anywhere());
        }
        run.rows.reverse();
        run.complete = first.is_none();
        Ok(run)
    }

    /// A hint at the first key of the last page. `None` if that page is the whole range.
    fn last_page_start(self, scan: &Scan<'_>, mode: Mode) -> Result<Option<Vec<u8>>, Fault> {
        let past_the_end = match scan.end {
            Included(key) => Excluded(key),
            Excluded(key) => Included(key),
            Unbounded => Excluded(&HIGHEST_KEY[..]),
        };
        let (size, mut slot) = (self.header()?.counts.size, self.floor(past_the_end, mode)?);
        let (mut later, mut pairs, mut bytes) = (None, 0, 0_usize);
        while let Some(pair) = self.leaf(slot)?.pair()
            && !is_before(pair.key, scan.start)
        {
            bytes = bytes.saturating_add(weight(pair, scan.keys_only));
            match later {
                // This is what stops a garbled hint from making a loop.
                Some(later) if pair.key >= later => return Err(Fault::Link),
                Some(later) if pairs >= scan.limit.pairs || bytes > scan.limit.bytes => {
                    return Ok(Some(<[u8]>::to_vec(later)));
                }
                _ => (later, pairs) = (Some(pair.key), pairs + 1),
            }
            if scan.start == Included(pair.key) {
                break;
            }
            let leads_here =
                |&hint: &u32| hint < size && self.leaf(hint).is_ok_and(|it| it.next == slot);
            slot = match self.map.order.before(slot).filter(leads_here) {
                Some(before) => before,
                None => self.floor(Included(pair.key), mode)?,
            };
        }
        Ok(None)
    }

    pub(super) fn follow(self, scan: &Scan<'_>, mode: Mode) -> Result<Run, Damage> {
        self.copy_run(scan, mode).map_err(Fault::anywhere)
    }

    fn copy_run(self, scan: &Scan<'_>, mode: Mode) -> Result<Run, Fault> {
        let &Scan {
            start,
            end,
            limit,
            origin,
            keys_only,
        } = scan;
        let header = self.header()?;
        let mut leaves = Leaves::with_capacity(limit.pairs.min(64) + 2);
        let (records, floor) = (&self.map.records, self.floor(origin, mode)?);
        let mut id = leaves.push(floor, self.leaf(floor)?);
        if !leaves.get(id).is_sentinel_or(|key| is_before(key, origin)) {
            return Err(Fault::Link);
        }
        let before = leaves
            .get(id)
            .is_sentinel_or(|key| is_before(key, start))
            .then_some(id);

        let (mut rows, mut after, mut bytes) = (Vec::new(), None, 0_usize);
        let complete = loop {
            let leaf = leaves.get(id);
            let next = leaf.next;
            if before != Some(id) {
                let pair = leaf
                    .pair()
                    .filter(|pair| !is_before(pair.key, start))
                    .ok_or(Fault::Link)?;
                if is_after(pair.key, end) {
                    after = Some(id);
                    break true;
                }
                bytes = bytes.saturating_add(weight(pair, keys_only));
                if bytes > limit.bytes && !rows.is_empty() {
                    break false;
                }
                rows.push(id);
            }
            if next == SENTINEL || rows.len() >= limit.pairs.max(1) {
                break next == SENTINEL;
            }
            // The entry after next is a cache miss that can overlap the one for this cell.
            records
                .entry(next)
                .inspect(|entry| records.prefetch_entry(entry.next));
            let previous = std::mem::replace(&mut id, leaves.push(next, self.leaf(next)?));
            // Nothing is checked yet, and this is what stops a garbled link from making a loop.
            if leaves.get(id).key() <= leaves.get(previous).key() {
                return Err(Fault::Link);
            }
        };
        let paths = Paths::check(self, &header, &leaves)?;
        Ok(Run {
            header,
            leaves,
            paths,
            before,
            rows,
            after,
            complete,
        })
    }

    /// A hint at the last slot before `start`, which may be the sentinel.
    ///
    /// The map's indexes find that slot for as long as it keeps its link. After that, the layer in
    /// which it lost the link does.
    fn floor(self, start: Bound<&[u8]>, mode: Mode) -> Result<u32, Fault> {
        let current = self.map.floor(&self.map.header()?, start, mode)?;
        let Some(own) = self.layers.first() else {
            return Ok(current);
        };
        let hints = self
            .layers
            .iter()
            .filter_map(|it| it.kept.slots.floor(start));
        let keyed = (hints.chain([current]))
            .filter(|&slot| slot < own.header.counts.size)
            .filter_map(|slot| Some((self.leaf(slot).ok()?.key()?, slot)));
        let last = keyed.filter(|(key, _)| is_before(key, start)).max();
        Ok(last.map_or(SENTINEL, |(_, slot)| slot))
    }
}
