//! Ordered scans, read a page at a time.

use std::iter::FusedIterator;
use std::ops::{self, Bound, RangeBounds};
use std::vec;

use kvsev_merkle::PageLimit;

use self::sealed::KeyBounds;
use super::Store;
use crate::error::{BadInput, Error, check_key};

/// Pages start small, for callers that want only a few pairs, and grow for those that go on.
const FIRST_PAGE_PAIRS: usize = 128;
const MOST_PAGE_PAIRS: usize = 8192;
const PAGE_BYTES: usize = 4 << 20;

/// A range of keys in any of Rust's forms: `a..b`, `a..=b`, `a..`, `..b`, `..=b`, `..`, or a pair
/// of [`Bound`]s. Keys are ordered as bytes.
pub trait KeyRange: KeyBounds {}
impl<R: KeyBounds> KeyRange for R {}

mod sealed {
    use std::ops::Bound;

    pub trait KeyBounds {
        #[doc(hidden)]
        fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>);
    }
}

impl KeyBounds for ops::RangeFull {
    fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Unbounded, Bound::Unbounded)
    }
}

macro_rules! key_ranges {
    ($($range:ty),*) => {$(
        impl<K: AsRef<[u8]>> KeyBounds for $range {
            fn key_bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
                (self.start_bound().map(K::as_ref), self.end_bound().map(K::as_ref))
            }
        }
    )*};
}

key_ranges!(
    ops::Range<K>,
    ops::RangeInclusive<K>,
    ops::RangeFrom<K>,
    ops::RangeTo<K>,
    ops::RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

/// A range whose keys are within the limit.
pub(super) struct Bounds((Bound<Vec<u8>>, Bound<Vec<u8>>));

impl Bounds {
    pub(super) fn of(range: &impl KeyRange) -> Result<Self, BadInput> {
        let own = |bound: Bound<&[u8]>| {
            if let Bound::Included(key) | Bound::Excluded(key) = bound {
                check_key(key)?;
            }
            Ok(bound.map(<[u8]>::to_vec))
        };
        let (start, end) = range.key_bounds();
        Ok(Self((own(start)?, own(end)?)))
    }

    pub(super) fn prefixed(prefix: &[u8]) -> Result<Self, BadInput> {
        check_key(prefix)?;
        let end = prefix.iter().rposition(|&byte| byte < 0xff).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end
        });
        let end = end.map_or(Bound::Unbounded, Bound::Excluded);
        Ok(Self((Bound::Included(prefix.to_vec()), end)))
    }

    pub(super) fn get(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        self.0.key_bounds()
    }
}

/// The pairs of a range, in the order of their keys. It ends after its first error.
///
/// It reads a page of pairs at a time and holds no lock in between, so the loop may write to the
/// store. Each page is complete and current when it is read, and the next resumes after its last
/// key. So a pair that nobody touches appears exactly once. A write made during the scan appears if
/// its key lies beyond the pages read so far, and a batch may appear in part.
#[derive(derive_more::Debug)]
#[must_use = "a range reads nothing until it is iterated"]
#[debug("Range {{ .. }}")]
pub struct Range {
    store: Store,
    /// What is left to read.
    rest: Option<Result<Bounds, BadInput>>,
    page: vec::IntoIter<(Vec<u8>, Vec<u8>)>,
    page_pairs: usize,
}

impl Range {
    pub(super) fn new(store: Store, bounds: Result<Bounds, BadInput>) -> Self {
        Self {
            store,
            rest: Some(bounds),
            page: vec::IntoIter::default(),
            page_pairs: FIRST_PAGE_PAIRS,
        }
    }

    fn read_page(&mut self, mut rest: Bounds) -> Result<(), Error> {
        let limit = PageLimit {
            pairs: self.page_pairs,
            bytes: PAGE_BYTES,
        };
        let page =
            (self.store).read(None, |it, under| it.pairs.range(&under, rest.get(), limit))?;
        if let (false, Some((last_key, _))) = (page.complete, page.pairs.last()) {
            rest.0.0 = Bound::Excluded(last_key.clone());
            self.rest = Some(Ok(rest));
        }
        self.page = page.pairs.into_iter();
        self.page_pairs = MOST_PAGE_PAIRS.min(4 * self.page_pairs);
        Ok(())
    }
}

impl Iterator for Range {
    type Item = Result<(Vec<u8>, Vec<u8>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.len() == 0 {
            let rest = self.rest.take()?.map_err(Error::from);
            if let Err(error) = rest.and_then(|rest| self.read_page(rest)) {
                return Some(Err(error));
            }
        }
        self.page.next().map(Ok)
    }
}

impl FusedIterator for Range {}
