//! Values as CBOR. serde's messages quote values, so none is passed on as it is.

use ciborium::{de, ser};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fingerprint::{anagram, fingerprint};
use crate::nesting::Bounded;

const ALTERED: &str = "it would come back as another. The usual causes are a field that is not read \
    back, a `Deserialize` that changes what it reads, an untagged enum whose variants overlap, \
    `Some(None)` or `Some(())`, and a set or a map that is encoded into a string in an unstable order";

/// A set of two that is read this often comes in both orders.
const READS_TO_SEE_DISORDER: usize = 64;

/// The bytes of a value that they give back.
pub fn encode<V: Serialize + DeserializeOwned>(value: &V) -> Result<Vec<u8>, String> {
    let mut earlier = None;
    loop {
        let bytes = to_cbor(value)?;
        let unread = |why| format!("it would not be read: {why}");
        let (copy, written) = (decode(&bytes).map_err(unread)?, fingerprint(value));
        if written == fingerprint(&copy) || is_only_reordered(value, &copy, &bytes) {
            return Ok(bytes);
        }
        // It may have changed since it was encoded, as an atomic can. So it gets a second try.
        match earlier.replace(written) {
            None => {}
            Some(earlier) if earlier == written => return Err(ALTERED.into()),
            // A value that differs from itself, as with a random nonce, cannot be compared.
            Some(_) => return Ok(bytes),
        }
    }
}

/// Whether the two differ only in the order within strings, which their type is seen not to keep.
fn is_only_reordered<V: Serialize + DeserializeOwned>(value: &V, copy: &V, bytes: &[u8]) -> bool {
    let differs = |_| decode::<V>(bytes).is_ok_and(|next| fingerprint(&next) != fingerprint(copy));
    anagram(value) == anagram(copy) && (0..READS_TO_SEE_DISORDER).any(differs)
}

fn to_cbor(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Bounded::default();
    match ciborium::into_writer(value, &mut bytes) {
        Ok(()) => bytes.finish().map_err(|error| error.to_string()),
        Err(ser::Error::Io(error)) => Err(error.to_string()),
        Err(ser::Error::Value(_)) => Err("its `Serialize` failed".into()),
    }
}

/// The value that is all of `bytes`, or why there is none.
pub fn decode<V: DeserializeOwned>(mut bytes: &[u8]) -> Result<V, String> {
    // A type that parses a borrowed string needs room for all of it, and any text for one character.
    let mut scratch = vec![0; bytes.len().max(4)];
    match ciborium::de::from_reader_with_buffer(&mut bytes, &mut scratch) {
        Ok(value) if bytes.is_empty() => Ok(value),
        Ok(_) => Err("its value has more than its type reads".into()),
        // This name comes from the type.
        Err(de::Error::Semantic(_, why)) if why.starts_with("missing field `") => Err(why),
        Err(de::Error::Semantic(..)) => Err("its type does not take its value".into()),
        Err(de::Error::RecursionLimitExceeded) => Err("its value nests over 256 deep".into()),
        Err(de::Error::Io(_) | de::Error::Syntax(_)) => Err("its value is not CBOR".into()),
    }
}
