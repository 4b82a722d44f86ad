//! Looks for keys of another type in the sealed version, outside any transaction.

use kvsev_schema::Sample;

use crate::error::Error;
use crate::store::Store;
use crate::version::Version;

fn search(sample: &Sample, version: &Version) -> Result<bool, Error> {
    sample.search(|ends| version.first_key_hint(ends), |_| Ok(true))
}

pub(super) fn check(sample: &Sample, store: &Store) -> Result<(), Error> {
    let mut found = search(sample, &store.reader().version());
    // Writes that are acknowledged but not sealed may give the map its first keys, or mend it.
    if !matches!(found, Ok(true))
        && let round @ Some(_) = store.queue().early_writes(None)?
        && store.queue().wait_for(round).is_ok()
    {
        found = search(sample, &store.reader().version());
    }
    found.map(drop)
}

/// [`check`] for an executor's thread. `None` if a commit has the version.
pub(super) async fn try_check(sample: &Sample, store: &Store) -> Option<Result<(), Error>> {
    let search = || Some(search(sample, &*store.reader().try_version()?));
    let mut found = search()?;
    if !matches!(found, Ok(true)) && store.until_earlier_writes(None).await.is_ok() {
        found = search()?;
    }
    Some(found.map(drop))
}
