//! Where a scan stands: the pages that it has read at either end, and what lies between them.

use std::collections::VecDeque;
use std::ops::Bound::Excluded;

use kvsev_core::read::Sight;
use kvsev_tree::{Page, PageLimit, Reading};

use super::bounds::{Bounds, KeyRange};
use crate::error::{BadInput, Error};
use crate::read::Hold;

/// Pages start small, for callers that want only a few pairs, and grow for those that go on.
const FIRST_PAGE_PAIRS: usize = 16;
const MOST_PAGE_PAIRS: usize = 8192;
const PAGE_BYTES: usize = 4 << 20;

pub(crate) type Pair = (Vec<u8>, Vec<u8>);

/// What is left to read, and how its next page is read.
#[expect(missing_debug_implementations)]
pub struct Rest {
    pub(crate) bounds: Bounds,
    pub(crate) limit: PageLimit,
    pub(crate) reading: Reading,
    /// The version, from the first page on.
    pub(crate) hold: Option<Hold>,
    pub(crate) mixes_versions: bool,
    /// Whether a page has been read since a stream last gave way to other tasks.
    pub(crate) should_yield: bool,
    /// A typed scan's bound. Keys of another type may lie outside it, whatever their values are.
    #[cfg(feature = "serde")]
    pub(crate) sample: Option<kvsev_schema::Sample>,
}

/// One page, in the order in which it was read.
#[derive(Default)]
#[expect(missing_debug_implementations)]
pub struct Span {
    pub(crate) pairs: Vec<Pair>,
    /// The last key that it covers, unless it covers all the rest.
    pub(crate) reaches: Option<Vec<u8>>,
    /// A key of another type, which is reported once, before the pairs.
    pub(crate) foreign: Option<(Vec<u8>, Error)>,
}

impl From<Page> for Span {
    fn from(page: Page) -> Self {
        let last = page.pairs.last().filter(|_| !page.complete);
        Self {
            reaches: last.map(|(key, _)| key.clone()),
            pairs: page.pairs,
            foreign: None,
        }
    }
}

impl Rest {
    /// The next page of a sealed version.
    pub(crate) fn read(&self, sight: Sight<'_>) -> Result<Span, Error> {
        let span = Span::from(sight.page(self.bounds.get(), self.limit, self.reading)?);
        #[cfg(feature = "serde")]
        if let Some(sample) = &self.sample {
            return span
                .after_check(sample.search(|ends| sight.first_key_hint(ends), |_| Ok(true)));
        }
        Ok(span)
    }
}

#[cfg(feature = "serde")]
impl Span {
    pub(crate) fn after_check<T>(mut self, checked: Result<T, Error>) -> Result<Self, Error> {
        match checked {
            Err(Error::Undecodable(it)) => self.foreign = Some((it.stored_key().into(), it.into())),
            checked => _ = checked?,
        }
        Ok(self)
    }
}

pub(crate) struct Cursor {
    rest: Option<Result<Rest, BadInput>>,
    /// From the low end and from the high end, each with its outermost pair first.
    pages: [VecDeque<Pair>; 2],
    reported: Option<Vec<u8>>,
}

/// What a scan must do for its next pair.
pub(crate) enum Step {
    Give(Option<Result<Pair, Error>>),
    Read(Rest),
}

impl Cursor {
    pub(crate) fn range(range: &impl KeyRange) -> Self {
        Self::new(Bounds::of(range))
    }

    pub(crate) fn prefixed(prefix: &[u8]) -> Self {
        Self::new(Bounds::prefixed(prefix))
    }

    fn new(bounds: Result<Bounds, BadInput>) -> Self {
        let rest = |bounds| Rest {
            bounds,
            limit: PageLimit {
                pairs: FIRST_PAGE_PAIRS,
                bytes: PAGE_BYTES,
            },
            reading: Reading::default(),
            hold: None,
            mixes_versions: false,
            should_yield: false,
            #[cfg(feature = "serde")]
            sample: None,
        };
        Self {
            rest: Some(bounds.map(rest)),
            pages: Default::default(),
            reported: None,
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Rest)) -> Self {
        self.rest.iter_mut().flatten().next().map(change);
        self
    }

    pub(crate) fn at(self, hold: &Hold) -> Self {
        self.with(|rest| rest.hold = Some(hold.clone()))
    }

    pub(crate) fn refusal(&self) -> Option<Error> {
        Some(self.rest.as_ref()?.as_ref().err()?.clone().into())
    }

    pub(crate) fn step(&mut self, reading: Reading) -> Step {
        let side = usize::from(reading.reverse);
        let pair = match (self.pages[side].pop_front(), &self.rest) {
            (None, None) => self.pages[1 - side].pop_back(),
            (pair, _) => pair,
        };
        match self.rest.take_if(|_| pair.is_none()) {
            None => Step::Give(pair.map(Ok)),
            Some(Ok(rest)) => Step::Read(Rest { reading, ..rest }),
            Some(Err(refusal)) => Step::Give(Some(Err(refusal.into()))),
        }
    }

    /// The page that [`step`](Self::step) asked for is not ready.
    pub(crate) fn put_back(&mut self, rest: Rest) {
        self.rest = Some(Ok(rest));
    }

    /// Takes the page that [`step`](Self::step) asked for. An error is the scan's next item.
    pub(crate) fn accept(
        &mut self,
        mut rest: Rest,
        span: Result<Span, Error>,
    ) -> Result<(), Error> {
        // What the other end has read would hide the gap.
        let mut span = span.inspect_err(|_| self.pages = Default::default())?;
        let (foreign, error) = span.foreign.unzip();
        self.reported = self.reported.take().or(foreign);
        (self.reported.iter()).for_each(|reported| span.pairs.retain(|(key, _)| key != reported));
        self.pages[usize::from(rest.reading.reverse)] = span.pairs.into();
        self.rest = span.reaches.map(|key| {
            let (start, end) = &mut rest.bounds.0;
            *(if rest.reading.reverse { end } else { start }) = Excluded(key);
            rest.should_yield = true;
            rest.limit.pairs = MOST_PAGE_PAIRS.min(2 * rest.limit.pairs);
            #[cfg(feature = "serde")]
            rest.sample.take();
            Ok(rest)
        });
        error.map_or(Ok(()), Err)
    }
}
