//! Looks for keys of another type in the sealed version, outside any transaction.

use crate::error::Error;
use crate::schema::Sample;
use crate::store::Store;
use crate::version::Version;
use crate::write::Queue;

impl Sample {
    fn search_sealed(&self, version: &Version) -> Result<bool, Error> {
        self.search(|ends| version.first_key_hint(ends), |_| Ok(true))
    }

    pub(super) fn check(&self, store: &Store) -> Result<(), Error> {
        let (reader, queue) = (store.reader(), store.queue());
        let mut found = self.search_sealed(&reader.version());
        // Writes that are acknowledged but not sealed may give the map its first keys, or mend it.
        if !matches!(found, Ok(true))
            && let round @ Some(_) = queue.early_writes(None)?
            && queue.wait_for(round).is_ok()
        {
            found = self.search_sealed(&reader.version());
        }
        found.map(drop)
    }

    /// [`check`](Self::check) for an executor's thread. `None` if a commit has the version.
    pub(super) async fn try_check(&self, store: &Store) -> Option<Result<(), Error>> {
        let search = || Some(self.search_sealed(&*store.reader().try_version()?));
        let mut found = search()?;
        if !matches!(found, Ok(true))
            && let Ok(round @ Some(_)) = store.queue().early_writes(None)
        {
            Queue::until(round).await;
            found = search()?;
        }
        Some(found.map(drop))
    }

    /// The commit checks again, but by then a queued write has been acknowledged, and stops the store.
    pub(super) fn check_write(&self, store: &Store) -> Result<(), Error> {
        (self.check(store)).or_else(|error| store.get(&self.key)?.map(drop).ok_or(error))
    }
}
