//! The ranges of keys that users name.

use std::ops::{self, Bound, RangeBounds};

use kvsev_core::read::Ends;

use self::sealed::KeyBounds;
use crate::error::{BadInput, check_key};

/// A range of keys in any of Rust's forms: `a..b`, `a..=b`, `a..`, `..b`, `..=b`, `..`, or a pair
/// of [`Bound`]s. Keys are ordered as bytes.
pub trait KeyRange: KeyBounds {}
impl<R: KeyBounds> KeyRange for R {}

mod sealed {
    use std::ops::Bound;

    pub trait KeyBounds {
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
pub(crate) struct Bounds(pub(super) (Bound<Vec<u8>>, Bound<Vec<u8>>));

impl Bounds {
    pub(crate) fn of(range: &impl KeyRange) -> Result<Self, BadInput> {
        let own = |bound: Bound<&[u8]>| {
            if let Bound::Included(key) | Bound::Excluded(key) = bound {
                check_key(key)?;
            }
            Ok(bound.map(<[u8]>::to_vec))
        };
        let (start, end) = range.key_bounds();
        Ok(Self((own(start)?, own(end)?)))
    }

    pub(crate) fn prefixed(prefix: &[u8]) -> Result<Self, BadInput> {
        check_key(prefix)?;
        let end = prefix.iter().rposition(|&byte| byte < 0xff).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end
        });
        let end = end.map_or(Bound::Unbounded, Bound::Excluded);
        Ok(Self((Bound::Included(prefix.to_vec()), end)))
    }

    pub(crate) fn get(&self) -> Ends<'_> {
        self.0.key_bounds()
    }

    /// Whether the end comes no later than the start, so that a `BTreeMap` might panic at them.
    pub(crate) fn is_empty(&self) -> bool {
        use Bound::{Excluded, Included};
        match &self.0 {
            (Included(start), Included(end)) => start > end,
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) => start >= end,
            _ => false,
        }
    }
}
