//! Finds keys of another type in a map. Their tags sort them into a few places, so nothing is
//! recorded and nothing is scanned.
//!
//! This catches a program's mistake, and gives no answer to anyone. So it asks no Auth VM, and
//! passes over damage, which must fail only the keys that it touches.

use std::ops::Bound::{self, Excluded, Included};

use crate::key::{self, Key};
use crate::undecodable::Undecodable;

/// A stored key or the start of one, and the type that its caller takes the map's keys to have.
#[derive(Clone, derive_more::Debug)]
#[debug("Sample {{ map: {map:?}, .. }}")]
pub struct Sample {
    map: &'static str,
    /// As the store keeps it.
    pub key: Vec<u8>,
    namespace_len: usize,
    fits: fn(&[u8]) -> bool,
}

impl Sample {
    /// The caller takes the keys of `map` to be of type `K`.
    pub fn new<K: Key>(map: &'static str, key: Vec<u8>) -> Self {
        Self {
            map,
            key,
            namespace_len: key::namespace(map).len(),
            fits: |key| key::decode::<K>(key).is_some(),
        }
    }

    /// Whether `stored` has the type, if it is in the map.
    pub fn admits(&self, stored: &[u8]) -> Option<bool> {
        let namespace = self.key.get(..self.namespace_len)?;
        stored.strip_prefix(namespace).map(self.fits)
    }

    /// Whether one of `others` takes the same map to have what may be another type.
    pub fn has_rival_in(&self, others: &[Self]) -> bool {
        (others.iter()).any(|other| self.map == other.map && !self.is_twin(other))
    }

    /// Whether `stored` is in the map, with another type.
    pub fn is_foreign(&self, stored: &[u8]) -> bool {
        self.admits(stored) == Some(false)
    }

    /// Keeps one sample of each map and type.
    pub fn note_in(self, samples: &mut Vec<Self>) {
        if !(samples.iter()).any(|known| known.admits(&self.key) == Some(true)) {
            samples.push(self);
        }
    }

    /// Whether both take the same map to have the same type.
    pub fn is_twin(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.fits, other.fits) && self.map == other.map
    }

    /// The error for a key of another type.
    pub fn refusal(&self, foreign: &[u8]) -> Undecodable {
        crate::undecodable_key(self.map, foreign)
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
    pub fn search<E: From<Undecodable>>(
        &self,
        first_key: impl Fn((Bound<&[u8]>, Bound<&[u8]>)) -> Option<Vec<u8>>,
        mut stays: impl FnMut(&[u8]) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let mut met_own = false;
        for (start, end) in self.places() {
            let mut found = first_key((Included(&start), Excluded(&end)));
            while let Some(foreign) = found.take_if(|key| self.is_foreign(key)) {
                if stays(&foreign)? {
                    return Err(self.refusal(&foreign).into());
                }
                found = first_key((Excluded(&foreign), Excluded(&end)));
            }
            met_own |= found.is_some();
        }
        Ok(met_own)
    }
}
