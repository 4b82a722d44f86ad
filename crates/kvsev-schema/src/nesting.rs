//! Refuses CBOR that nests too deep, while it is being written.

use std::io::{self, Write};

use ciborium_ll::{Decoder, Header};

/// The reader takes 256 levels, and spends one on an enum's variant even if that is only a name.
const MAX_DEPTH: usize = 255;
/// The count of items in a level that a break ends.
const UNTIL_BREAK: usize = usize::MAX;

/// One value's bytes. A write fails soon after they pass the limit, which ends the recursion.
#[derive(Default)]
pub(crate) struct Bounded {
    bytes: Vec<u8>,
    /// Where the first header that has not been counted begins.
    next: usize,
    /// The items that are still to come in each open level.
    levels: Vec<usize>,
}

impl Bounded {
    pub(crate) fn finish(mut self) -> io::Result<Vec<u8>> {
        // Each level takes a byte.
        if self.bytes.len() > MAX_DEPTH {
            self.flush()?;
        }
        Ok(self.bytes)
    }

    fn count(&mut self, header: Header) {
        while self.levels.pop_if(|left| *left == 0).is_some() {}
        if let Some(left) = self.levels.last_mut() {
            *left -= 1;
        }
        match header {
            Header::Bytes(Some(len)) | Header::Text(Some(len)) => {
                self.next = self.next.saturating_add(len);
            }
            Header::Tag(_) => self.levels.push(1),
            Header::Array(Some(len)) => self.levels.push(len),
            Header::Map(Some(len)) => self.levels.push(len.saturating_mul(2)),
            Header::Array(None) | Header::Map(None) => self.levels.push(UNTIL_BREAK),
            Header::Break => _ = self.levels.pop(),
            _ => {}
        }
    }
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len().saturating_sub(self.next) > MAX_DEPTH {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    /// Counts each header that is whole.
    fn flush(&mut self) -> io::Result<()> {
        while self.levels.len() <= MAX_DEPTH {
            let mut decoder = Decoder::from(self.bytes.get(self.next..).unwrap_or_default());
            let Ok(header) = decoder.pull() else {
                return Ok(());
            };
            self.next += decoder.offset();
            self.count(header);
        }
        Err(io::Error::other(format!("it nests over {MAX_DEPTH} deep")))
    }
}
