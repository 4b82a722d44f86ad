//! What a typed map can find.

/// A pair that is intact, but is not of its map's types.
///
/// It holds nothing of the value, and only [`stored_key`](Self::stored_key) shows the key.
#[derive(Clone, PartialEq, Eq, thiserror::Error, derive_more::Debug)]
#[error("a pair does not have the types of map {map:?}: {reason}")]
#[debug("Undecodable {{ map: {map:?}, reason: {reason:?}, .. }}")]
pub struct Undecodable {
    map: &'static str,
    stored_key: Vec<u8>,
    reason: String,
}

impl Undecodable {
    /// The pair's key in the store, by which `Store::get` and `Store::remove` reach it.
    pub fn stored_key(&self) -> &[u8] {
        &self.stored_key
    }
}

/// The pair at `stored_key` does not have the types of `map`.
pub fn undecodable(map: &'static str, stored_key: &[u8], reason: String) -> Undecodable {
    Undecodable {
        map,
        stored_key: stored_key.to_vec(),
        reason,
    }
}

/// The same, where its key is at fault.
pub fn undecodable_key(map: &'static str, stored_key: &[u8]) -> Undecodable {
    undecodable(map, stored_key, "its key is of another type".into())
}
