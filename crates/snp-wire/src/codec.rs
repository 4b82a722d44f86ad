//! The fields that messages are made of.

use alloc::{string::String, vec::Vec};

use super::WireError;

/// The most characters that an error's text keeps.
const MAX_TEXT: usize = 512;

/// Appends a length. One that does not fit becomes the largest, which every limit refuses.
pub(super) fn put_len(out: &mut Vec<u8>, len: usize) {
    out.extend(u32::try_from(len).unwrap_or(u32::MAX).to_le_bytes());
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_len(out, bytes.len());
    out.extend_from_slice(bytes);
}

pub(super) fn put_text(out: &mut Vec<u8>, text: &str) {
    put_bytes(out, one_line(text).as_bytes());
}

/// A peer's text ends up in logs and on terminals, so it is short and has no control characters.
fn one_line(text: &str) -> String {
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.chars().take(MAX_TEXT).map(printable).collect()
}

/// The unread part of a message.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Runs `read`, which must use up `message` exactly.
    pub(super) fn whole<T>(
        message: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, WireError>,
    ) -> Result<T, WireError> {
        let mut reader = Self(message);
        let value = read(&mut reader)?;
        match reader.0 {
            [] => Ok(value),
            _ => Err(WireError::Malformed),
        }
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (field, rest) = self.0.split_first_chunk().ok_or(WireError::Malformed)?;
        self.0 = rest;
        Ok(*field)
    }

    pub(super) fn u8(&mut self) -> Result<u8, WireError> {
        self.array().map(u8::from_le_bytes)
    }

    pub(super) fn flag(&mut self) -> Result<bool, WireError> {
        match self.u8()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(WireError::Malformed),
        }
    }

    pub(super) fn u64(&mut self) -> Result<u64, WireError> {
        self.array().map(u64::from_le_bytes)
    }

    /// Reads a length of at most `max`.
    pub(super) fn len(&mut self, max: usize) -> Result<usize, WireError> {
        let len = usize::try_from(u32::from_le_bytes(self.array()?));
        len.ok().filter(|&n| n <= max).ok_or(WireError::Malformed)
    }

    pub(super) fn bytes(&mut self, max: usize) -> Result<&'a [u8], WireError> {
        let len = self.len(max)?;
        self.0.split_off(..len).ok_or(WireError::Malformed)
    }

    pub(super) fn text(&mut self) -> Result<String, WireError> {
        match str::from_utf8(self.bytes(usize::MAX)?) {
            Ok(text) if text == one_line(text) => Ok(text.into()),
            _ => Err(WireError::Malformed),
        }
    }
}
