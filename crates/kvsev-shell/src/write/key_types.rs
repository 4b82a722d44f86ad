//! Keeps a round from mixing the types of a typed map's keys.

use std::cell::LazyCell;
use std::collections::HashMap;

use kvsev_schema::Sample;

use super::round::{KeyTypes, Round};
use crate::batch::Batch;
use crate::error::Error;

impl Round {
    /// The keys of another type that the round has so far written to the map of `sample`.
    fn foreign_keys(&self, sample: &Sample) -> Vec<Vec<u8>> {
        let KeyTypes { distinct, of_parts } = &self.key_types;
        // A round may have 200,000 parts, so they are read only if one has another type.
        if !sample.has_rival_in(distinct) {
            return Vec::new();
        }
        let rivals = of_parts.iter().filter(|(_, own)| sample.has_rival_in(own));
        let rivals = rivals.filter_map(|(at, _)| self.draft.parts().get(*at)?.applied());
        let keys = rivals.flat_map(|writes| writes.iter().map(|write| write.key));
        Vec::from_iter(keys.filter(|key| sample.is_foreign(key)).map(Vec::from))
    }

    /// Fails if the map has a key of another type once `batch` is applied. Such a key is sealed, or
    /// is the batch's, or the round's.
    pub(super) fn check_key_type(
        &mut self,
        batch: &Batch,
        sample: &Sample,
        read_from: &mut Vec<usize>,
    ) -> Result<(), Error> {
        let last_writes = LazyCell::new(|| {
            let writes = batch.writes.iter();
            HashMap::<_, _>::from_iter(writes.map(|write| (write.key, write.value.is_some())))
        });
        let mut keys = batch.writes.iter().map(|write| write.key);
        if sample.has_rival_in(&batch.samples)
            && let Some(foreign) = keys.find(|key| sample.is_foreign(key) && last_writes[key])
        {
            return Err(sample.refusal(foreign).into());
        }
        let (reader, unsealed) = (self.reader.clone(), self.foreign_keys(sample));
        let mut stays = |key: &[u8]| {
            let is_untouched = !batch.writes.clears() && !last_writes.contains_key(key);
            Ok::<_, Error>(is_untouched && self.get(key, read_from)?.is_some())
        };
        for key in unsealed {
            if stays(&key)? {
                return Err(sample.refusal(&key).into());
            }
        }
        let sealed = sample.search(|ends| reader.version().first_key_hint(ends), stays);
        sealed.map(drop)
    }

    /// A write to a key that is there mixes nothing further, and is how a mixed map is emptied.
    pub(super) fn admit_key_types(
        &mut self,
        batch: &Batch,
        read_from: &mut Vec<usize>,
    ) -> Result<(), Error> {
        for sample in &batch.samples {
            if let Err(error) = self.check_key_type(batch, sample, read_from) {
                for write in batch.writes.iter() {
                    let is_own = sample.admits(write.key) == Some(true);
                    if is_own && self.get(write.key, read_from)?.is_none() {
                        return Err(error);
                    }
                }
            }
            let distinct = &mut self.key_types.distinct;
            if !distinct.iter().any(|known| known.is_twin(sample)) {
                distinct.push(sample.clone());
            }
        }
        if !batch.samples.is_empty() {
            let part = (self.draft.parts().len(), batch.samples.clone());
            self.key_types.of_parts.push(part);
        }
        Ok(())
    }
}
