//! What a typed map can find.

use std::fmt;

/// A pair that is intact, but is not of its map's types.
///
/// It holds nothing of the value, and only [`stored_key`](Self::stored_key) shows the key.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("a pair does not have the types of map {map:?}: {reason}")]
pub struct Undecodable {
    map: &'static str,
    stored_key: Vec<u8>,
    reason: String,
}

impl Undecodable {
    pub(crate) fn new(map: &'static str, stored_key: &[u8], reason: String) -> Self {
        Self {
            map,
            stored_key: stored_key.to_vec(),
            reason,
        }
    }

    pub(crate) fn key(map: &'static str, stored_key: &[u8]) -> Self {
        Self::new(map, stored_key, "its key is of another type".into())
    }

    /// The pair's key in the store, by which [`Store::get`](crate::Store::get) and
    /// [`Store::remove`](crate::Store::remove) reach it.
    pub fn stored_key(&self) -> &[u8] {
        &self.stored_key
    }
}

impl fmt::Debug for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Undecodable")
            .field("map", &self.map)
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}
