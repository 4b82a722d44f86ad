//! Finds keys of another type in a map. Their tags sort them into a few places, so nothing is
//! recorded and nothing is scanned.
//!
//! This catches a program's mistake, and gives no answer to anyone. So it asks no Auth VM, and
//! passes over damage, which must fail only the keys that it touches.

use std::fmt;
use std::ops::Bound::{Excluded, Included};

use kvsev_core::read::Ends;
use kvsev_core::write::Writes;

use super::key::{self, Key};
use crate::error::{Error, Undecodable};

/// A stored key or the start of one, and the type that its caller takes the map's keys to have.
#[derive(Clone)]
pub struct Sample {
    map: &'static str,
    pub(crate) key: Vec<u8>,
    namespace_len: usize,
    fits: fn(&[u8]) -> bool,
}

impl Sample {
    pub(crate) fn new<K: Key>(map: &'static str, namespace_len: usize, key: Vec<u8>) -> Self {
        Self {
            map,
            key,
            namespace_len,
            fits: |key| key::decode::<K>(key).is_some(),
        }
    }

    /// Whether `stored` has the type, if it is in the map.
    pub(crate) fn admits(&self, stored: &[u8]) -> Option<bool> {
        let namespace = self.key.get(..self.namespace_len)?;
        stored.strip_prefix(namespace).map(self.fits)
    }

    /// Whether one of `others` takes the same map to have what may be another type.
    pub(crate) fn has_rival_in(&self, others: &[Self]) -> bool {
        (others.iter()).any(|other| self.map == other.map && !self.is_twin(other))
    }

    /// The keys that `writes` has in the map, with another type.
    pub(crate) fn foreign_keys<'a>(&self, writes: &'a Writes) -> impl Iterator<Item = &'a [u8]> {
        let keys = writes.iter().map(|write| write.key);
        keys.filter(|key| self.admits(key) == Some(false))
    }

    /// Keeps one sample of each map and type.
    pub(crate) fn note_in(self, samples: &mut Vec<Self>) {
        if !(samples.iter()).any(|known| known.admits(&self.key) == Some(true)) {
            samples.push(self);
        }
    }

    pub(crate) fn is_twin(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.fits, other.fits) && self.map == other.map
    }

    pub(crate) fn refusal(&self, foreign: &[u8]) -> Error {
        Undecodable::key(self.map, foreign).into()
    }

    /// The ranges that begin with any key which agrees with this one up to a field, and then has a
    /// lower tag, a higher tag, no more fields or one too many. The first is the whole map.
    fn places(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let (mut places, mut next) = (Vec::new(), Some(self.namespace_len));
        while let Some((same, rest)) = next.and_then(|at| self.key.split_at_checked(at)) {
            // No tag is this high.
            let end = [same, &[0xff]].concat();
            places.push((same.to_vec(), end.clone()));
            places
                .extend((rest.first()).map(|tag| ([same, &[tag.saturating_add(1)]].concat(), end)));
            next = key::field_len(rest).map(|len| same.len() + len);
        }
        places
    }

    /// Fails at a key of another type that `stays`. Otherwise it says whether it met one of its own.
    pub(crate) fn search(
        &self,
        first_key: impl Fn(Ends<'_>) -> Option<Vec<u8>>,
        mut stays: impl FnMut(&[u8]) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let mut met_own = false;
        for (start, end) in self.places() {
            let mut found = first_key((Included(&start), Excluded(&end)));
            while let Some(foreign) = found.take_if(|key| self.admits(key) == Some(false)) {
                if stays(&foreign)? {
                    return Err(self.refusal(&foreign));
                }
                found = first_key((Excluded(&foreign), Excluded(&end)));
            }
            met_own |= found.is_some();
        }
        Ok(met_own)
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Sample").field("map", &self.map)).finish_non_exhaustive()
    }
}
