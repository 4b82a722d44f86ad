//! Looks for keys of another type in a sealed version, outside any transaction.

use kvsev_core::read::Sight;
use kvsev_schema::Sample;

use crate::error::{Error, check_key};
use crate::store::{Store, lookup};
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

/// The stored value of the sample's key. A miss looks for another type in the same version.
pub(super) fn look_up(
    sight: Sight<'_>,
    sample: &Sample,
    keys_only: bool,
) -> Result<Option<Vec<u8>>, Error> {
    let found = lookup(sight, &sample.key, keys_only)?;
    if found.is_none() {
        sample.search(|ends| sight.first_key_hint(ends), |_| Ok::<_, Error>(true))?;
    }
    Ok(found)
}

/// A lookup and a [`check`] for an executor's thread. The key is bound from this call on.
pub(super) fn look_up_async(
    store: &Store,
    sample: Sample,
    keys_only: bool,
) -> impl Future<Output = Result<Option<Vec<u8>>, Error>> + Send + use<> {
    let key = check_key(&sample.key).map(|()| [sample.key.clone()]);
    let found = store.read_async(key, move |it, under, [key]| {
        lookup(it.pairs.now(&under), key, keys_only)
    });
    let store = store.clone();
    async move {
        let found = found.await?;
        if found.is_none() {
            let search = || store.reader().when_free(|it| search(&sample, it));
            let mut checked = search().await;
            if !matches!(checked, Ok(true)) && store.until_earlier_writes(None).await.is_ok() {
                checked = search().await;
            }
            checked?;
        }
        Ok(found)
    }
}
