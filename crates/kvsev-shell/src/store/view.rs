//! One version of the store, and the scans that read through one.

use kvsev_core::read::{Confirmed, Sight};

use super::Store;
use crate::error::{Error, check_key};
use crate::read::Hold;
use crate::scan::{Cursor, Rest, Scan, Source, Span, ends, scans};
use crate::version::Version;

/// A scan of a [`Store`] or a [`View`].
pub type Range = Scan<Store>;

/// One version of a [`Store`], of any size, while writes go on.
///
/// Its root was confirmed when it was taken, and each read is hashed to that root. So it gives that
/// version's pairs or an error, and asks no Auth VM. The root lies in this value and nowhere in the
/// store, so it is as safe as your own variables: whoever replays them together with the store gets an earlier
/// view's answers, with no error. A read that must be fresh against that attacker goes to the store.
///
/// The store keeps the old form of each pair and node that later writes change, once however often they do.
/// [`Stats::view_bytes`](crate::Stats::view_bytes) counts them. Past a [limit](crate::Builder::view_limit) it
/// gives the version up, and reads fail with [`Error::ViewExpired`]. A view keeps the store open.
///
/// ```
/// # let store = kvsev::Store::simulated()?;
/// # store.load([("balance/ada", 70u64), ("balance/bob", 30), ("total", 100)].map(|(k, n)| (k, n.to_le_bytes())))?;
/// let view = store.view()?;
/// let mut total = 0;
/// for pair in view.scan_prefix("balance/") {
///     total += u64::from_le_bytes(pair?.1.try_into().unwrap());
/// }
/// assert_eq!(view.get("total")?.unwrap(), total.to_le_bytes());
/// # Ok::<(), kvsev::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("View {{ epoch: {}, .. }}", self.epoch())]
pub struct View {
    hold: Hold,
    store: Store,
}

impl Store {
    /// The latest version, for any number of reads that must agree.
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// store.insert("motd", "hello")?;
    /// let view = store.view()?;
    /// store.remove("motd")?;
    /// assert_eq!(view.get("motd")?.unwrap(), b"hello");
    /// assert_eq!(view.range("a".."n").count(), 1);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn view(&self) -> Result<View, Error> {
        let hold = self.read(None, |it, under| Ok::<_, Error>(self.hold(it, &under)))?;
        let store = self.clone();
        Ok(View { hold, store })
    }

    pub(super) fn hold(&self, version: &Version, under: &Confirmed) -> Hold {
        let (held, reader) = (version.pairs.hold(under, true), self.0.reader.clone());
        Hold { held, reader }
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<Self, D> {
        Scan::new(self.clone(), cursor, shape)
    }
}

impl Source for Store {
    fn page(&mut self, rest: &mut Rest) -> Result<Span, Error> {
        if let Some(hold) = &rest.hold {
            return self.0.alarm.watch(hold.look(|sight| rest.read(sight)));
        }
        let span;
        (span, rest.hold) = self.read(None, |version, under| {
            let span = rest.read(version.pairs.now(&under))?;
            let needs_hold = span.reaches.is_some() && !rest.mixes_versions;
            Ok::<_, Error>((span, needs_hold.then(|| self.hold(version, &under))))
        })?;
        Ok(span)
    }
}

impl View {
    /// The epoch of this version.
    pub fn epoch(&self) -> u64 {
        self.hold.held.epoch()
    }

    /// The value of `key`. `None` is a proved absence.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        self.look(|sight| lookup(sight, key.as_ref(), false))
    }

    /// Whether `key` is present. A long value is neither copied nor hashed.
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        Ok(self.look(|it| lookup(it, key.as_ref(), true))?.is_some())
    }

    /// The number of pairs.
    pub fn len(&self) -> Result<u64, Error> {
        self.look(|sight| Ok(sight.len()?))
    }

    /// Whether there is no pair.
    pub fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.len()? == 0)
    }

    scans!(Range);
    ends!();

    pub(crate) fn look<T>(
        &self,
        look: impl FnOnce(Sight<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.store.0.alarm.watch(self.hold.look(look))
    }

    pub(crate) fn scan<D>(&self, cursor: Cursor, shape: D) -> Scan<Store, D> {
        self.store.scan(cursor.at(&self.hold), shape)
    }
}

pub(crate) fn lookup(
    sight: Sight<'_>,
    key: &[u8],
    keys_only: bool,
) -> Result<Option<Vec<u8>>, Error> {
    check_key(key)?;
    Ok(sight.get(key, keys_only)?)
}
