//! What either protocol makes of a server's bytes.

use crate::error::Error;

/// A whole reply. It has a value if it answers a read that found one.
pub(super) struct Reply<'a> {
    pub(super) len: usize,
    pub(super) value: Option<&'a [u8]>,
}

pub(super) fn unexpected(bytes: &[u8]) -> Error {
    Error::Reply(bytes[..bytes.len().min(100)].escape_ascii().to_string())
}
