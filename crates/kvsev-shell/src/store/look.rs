//! The halves of an asynchronous read, for a server that binds its waiting keys itself, and that stops
//! when its buffers are full.

use std::cell::RefCell;

use kvsev_core::read::Confirmed;
use kvsev_tree::{Hints, Root};

use super::Store;
use crate::error::{Error, check_key};
use crate::read::Heard;
use crate::version::Version;

/// A confirmed version. No commit can be shown while this lasts.
#[expect(missing_debug_implementations)]
pub struct Look<'a> {
    version: &'a Version,
    under: Confirmed,
    /// The alarm hears of them once the version is free.
    errors: &'a RefCell<Vec<Error>>,
}

impl Look<'_> {
    /// See [`Store::get`].
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        check_key(key)?;
        let found = self.version.pairs.get(&self.under, key);
        let found = found.map_err(|damage| Error::from(damage).or_at(Some(key)));
        found.inspect_err(|error| self.errors.borrow_mut().push(error.clone()))
    }

    /// The version's root.
    pub fn root(&self) -> Root {
        self.under.root()
    }

    /// What the version seems to hold.
    pub fn hints(&self) -> Hints<'_> {
        self.version.pairs.hints()
    }
}

/// A store's reads in halves, and its hints.
pub trait Looking {
    /// Calls `look` under the running lease, or under an answer that was [heard](Self::hear) for this
    /// very read. `None` means that it must ask, or ask again.
    fn try_look<T>(
        &self,
        heard: Option<Heard>,
        look: impl FnOnce(Look<'_>) -> T,
    ) -> Result<Option<T>, Error>;

    /// Asks the Auth VM, together with all who wait. If that is a matter of microseconds, and brings a
    /// lease, this thread runs the guest itself.
    fn hear(&self) -> impl Future<Output = Result<Heard, Error>> + Send;

    /// Calls `look` with what the sealed version seems to hold. It may wait for a commit to be applied.
    fn hints<T>(&self, look: impl FnOnce(Hints<'_>) -> T) -> T;
}

impl Looking for Store {
    #[inline]
    fn try_look<T>(
        &self,
        heard: Option<Heard>,
        look: impl FnOnce(Look<'_>) -> T,
    ) -> Result<Option<T>, Error> {
        self.queue().refuse_inside()?;
        if self.acknowledges_early() && heard.is_none() {
            return Ok(None);
        }
        let errors = &RefCell::default();
        let seen = self.reader().try_read(heard, |version, under| {
            look(Look {
                version,
                under,
                errors,
            })
        });
        (errors.take().iter()).for_each(|error| self.0.alarm.notice(error));
        self.0.alarm.watch(seen)
    }

    async fn hear(&self) -> Result<Heard, Error> {
        self.until_earlier_writes(None).await?;
        self.0.alarm.watch(self.reader().hear().await)
    }

    fn hints<T>(&self, look: impl FnOnce(Hints<'_>) -> T) -> T {
        look(self.reader().version().pairs.hints())
    }
}
