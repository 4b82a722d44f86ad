//! Ordered scans of a store, a view or a transaction.

mod bounds;
mod cursor;

use std::iter::FusedIterator;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use kvsev_tree::Reading;
use parking_lot::Mutex;

pub(crate) use self::bounds::Bounds;
pub use self::bounds::KeyRange;
use self::cursor::Step;
pub(crate) use self::cursor::{Cursor, Pair, Rest, Span};
pub(crate) use self::sealed::{AsyncSource, Awaited, HasKeys, Shape, Source};
use crate::error::Error;

mod sealed {
    use std::task::{Context, Poll};

    use crate::error::Error;
    use crate::pending::Pending;
    use crate::read::Hold;
    use crate::scan::{Rest, Span};

    /// What a stream waits for: its version, or a commit's end. Its place and its root stay in the scan.
    #[derive(Default)]
    #[expect(missing_debug_implementations)]
    pub struct Awaited(pub(crate) Option<Pending<Result<Option<Hold>, Error>>>);

    pub trait Source {
        fn page(&mut self, rest: &mut Rest) -> Result<Span, Error>;
    }

    pub trait AsyncSource: Unpin {
        fn poll_page(
            &self,
            rest: &mut Rest,
            awaited: &mut Awaited,
            context: &mut Context<'_>,
        ) -> Poll<Result<Span, Error>>;
    }

    pub trait Shape: Unpin {
        type Item;
        const KEYS_ONLY: bool = false;
        fn item(&self, key: Vec<u8>, value: Vec<u8>) -> Result<Self::Item, Error>;
    }

    pub trait HasKeys {
        type Keys;
        fn keys(self) -> Self::Keys;
    }
}

/// The pairs of a range in the order of their keys, each proved, and with none left out.
///
/// `S` is what it reads. For a [`Store`](crate::Store), a [`View`](crate::View) or a [`Transaction`](crate::Transaction) it is an iterator with two ends,
/// and for an [`AsyncStore`](crate::AsyncStore) or its view a [`Stream`]. `D` says what its items are.
///
/// A scan of a store sees one version: the latest when its first item is asked for. It is a
/// [view](crate::View) from then on, and holds no lock, so the loop may write to the store.
///
/// It ends after its first error, unless that is a typed map's `Undecodable`.
///
/// ```
/// # let store = kvsev::Store::simulated()?;
/// store.load([("ant", "1"), ("bee", "2"), ("owl", "3")])?;
/// for pair in store.range("a".."n") {
///     let (key, _value) = pair?;
///     assert_ne!(key, b"owl");
/// }
/// let keys: Vec<_> = store.iter().rev().keys().collect::<Result<_, _>>()?;
/// assert_eq!(keys, [b"owl", b"bee", b"ant"]);
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[must_use = "a scan reads nothing until it is iterated"]
#[debug("Scan {{ .. }}")]
pub struct Scan<S, D = Pairs> {
    cursor: Cursor,
    is_reversed: bool,
    /// The lock only makes a scan `Sync`.
    awaited: Mutex<Awaited>,
    shape: D,
    source: S,
}

/// A [`Scan`]'s items are keys and values.
#[derive(Clone, Copy, Debug)]
pub struct Pairs;

/// A [`Scan`]'s items are keys.
#[derive(Clone, Copy, Debug)]
pub struct Keys;

impl Shape for Pairs {
    type Item = Pair;

    fn item(&self, key: Vec<u8>, value: Vec<u8>) -> Result<Pair, Error> {
        Ok((key, value))
    }
}

impl Shape for Keys {
    type Item = Vec<u8>;
    const KEYS_ONLY: bool = true;

    fn item(&self, key: Vec<u8>, _: Vec<u8>) -> Result<Vec<u8>, Error> {
        Ok(key)
    }
}

impl HasKeys for Pairs {
    type Keys = Keys;

    fn keys(self) -> Keys {
        Keys
    }
}

impl<S, D> Scan<S, D> {
    pub(crate) fn new(source: S, cursor: Cursor, shape: D) -> Self {
        Self {
            cursor,
            is_reversed: false,
            awaited: Mutex::default(),
            shape,
            source,
        }
    }

    /// The same, from the highest key down.
    pub fn rev(mut self) -> Self {
        self.is_reversed ^= true;
        self
    }

    /// The keys alone. Values of over 256 bytes are neither copied nor hashed.
    pub fn keys(self) -> Scan<S, D::Keys>
    where
        D: HasKeys,
    {
        let Self {
            cursor,
            is_reversed,
            awaited,
            shape,
            source,
        } = self;
        let shape = shape.keys();
        Scan {
            cursor,
            is_reversed,
            awaited,
            shape,
            source,
        }
    }

    /// Lets a scan of a store read each page from the latest version, so that no old one is kept for it.
    ///
    /// A pair that nobody touches still appears exactly once. **A batch may appear in part.**
    pub fn danger_mix_versions(self) -> Self {
        let cursor = self
            .cursor
            .with(|rest| rest.mixes_versions = rest.hold.is_none());
        Self { cursor, ..self }
    }

    /// For a caller that wants one item.
    pub(crate) fn single(self) -> Self {
        let cursor = self.cursor.with(|rest| rest.limit.pairs = 1);
        Self { cursor, ..self }
    }
}

impl<S, D: Shape> Scan<S, D> {
    fn step(&mut self, from_back: bool) -> Step {
        let (reverse, keys_only) = (from_back != self.is_reversed, D::KEYS_ONLY);
        self.cursor.step(Reading { reverse, keys_only })
    }

    fn item(&self, pair: Option<Result<Pair, Error>>) -> Option<Result<D::Item, Error>> {
        Some(pair?.and_then(|(key, value)| self.shape.item(key, value)))
    }

    fn advance(&mut self, from_back: bool) -> Option<Result<D::Item, Error>>
    where
        S: Source,
    {
        loop {
            let mut rest = match self.step(from_back) {
                Step::Give(pair) => return self.item(pair),
                Step::Read(rest) => rest,
            };
            let span = self.source.page(&mut rest);
            if let Err(error) = self.cursor.accept(rest, span) {
                return Some(Err(error));
            }
        }
    }

    pub(crate) fn only(self) -> Result<Option<D::Item>, Error>
    where
        S: Source,
    {
        self.single().next().transpose()
    }

    pub(crate) async fn only_async(self) -> Result<Option<D::Item>, Error>
    where
        S: AsyncSource,
    {
        let mut scan = self.single();
        (std::future::poll_fn(|context| Pin::new(&mut scan).poll_next(context)).await).transpose()
    }
}

impl<S: Source, D: Shape> Iterator for Scan<S, D> {
    type Item = Result<D::Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(false)
    }
}

impl<S: Source, D: Shape> DoubleEndedIterator for Scan<S, D> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.advance(true)
    }
}

impl<S: Source, D: Shape> FusedIterator for Scan<S, D> {}

impl<S: AsyncSource, D: Shape> Stream for Scan<S, D> {
    type Item = Result<D::Item, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let scan = self.get_mut();
        loop {
            let mut rest = match scan.step(false) {
                Step::Give(pair) => return Poll::Ready(scan.item(pair)),
                Step::Read(rest) => rest,
            };
            let Poll::Ready(span) =
                (scan.source).poll_page(&mut rest, scan.awaited.get_mut(), context)
            else {
                scan.cursor.put_back(rest);
                return Poll::Pending;
            };
            if let Err(error) = scan.cursor.accept(rest, span) {
                return Poll::Ready(Some(Err(error)));
            }
        }
    }
}

/// The scans of a type that has a method `scan`, which takes a cursor and a shape.
macro_rules! scans {
    ($scan:ty $(, $mut:tt)?) => {
        /// Every pair, in order.
        pub fn iter(&$($mut)? self) -> $scan {
            self.range(..)
        }

        /// The pairs whose keys lie in `range`, in order.
        pub fn range(&$($mut)? self, range: impl crate::scan::KeyRange) -> $scan {
            self.scan(crate::scan::Cursor::range(&range), crate::scan::Pairs)
        }

        /// The pairs whose keys begin with `prefix`, in order.
        pub fn scan_prefix(&$($mut)? self, prefix: impl AsRef<[u8]>) -> $scan {
            self.scan(crate::scan::Cursor::prefixed(prefix.as_ref()), crate::scan::Pairs)
        }
    };
}

/// `first` and `last` for a type that has [`scans`].
macro_rules! ends {
    (async) => {
        /// The pair with the lowest key.
        pub async fn first(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
            self.iter().only_async().await
        }

        /// The pair with the highest key.
        pub async fn last(&self) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
            self.iter().rev().only_async().await
        }
    };
    ($($mut:tt)?) => {
        /// The pair with the lowest key.
        pub fn first(&$($mut)? self) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
            self.iter().only()
        }

        /// The pair with the highest key.
        pub fn last(&$($mut)? self) -> Result<Option<(Vec<u8>, Vec<u8>)>, Error> {
            self.iter().rev().only()
        }
    };
}

pub(crate) use {ends, scans};
