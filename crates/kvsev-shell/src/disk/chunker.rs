//! Cuts a record into frames as it is put together, so that a large one is never in memory whole.

use crate::error::Error;

/// The most plaintext in a frame. It fits the cache, between copying and encrypting.
pub(super) const FRAME: usize = 256 << 10;
/// The most that is left for a record's last frame.
const REST: usize = 16 << 10;

/// Puts a record's bytes.
pub(crate) trait Fill: FnOnce(&mut Chunker<'_>) -> Result<(), Error> {}

impl<F: FnOnce(&mut Chunker<'_>) -> Result<(), Error>> Fill for F {}

/// Takes each frame's plaintext.
type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;

pub(crate) struct Chunker<'a> {
    plaintext: Vec<u8>,
    sink: Sink<'a>,
}

impl<'a> Chunker<'a> {
    /// Returns what is left for the last frame.
    pub(super) fn run(fill: impl Fill, sink: Sink<'a>) -> Result<Vec<u8>, Error> {
        let plaintext = Vec::new();
        let mut chunker = Self { plaintext, sink };
        fill(&mut chunker)?;
        if chunker.plaintext.len() > REST {
            chunker.cut()?;
        }
        Ok(chunker.plaintext)
    }

    #[inline]
    pub(super) fn put(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while self.plaintext.len() + bytes.len() > FRAME {
            let (fitting, rest) = bytes.split_at(FRAME.saturating_sub(self.plaintext.len()));
            self.plaintext.extend_from_slice(fitting);
            self.cut()?;
            bytes = rest;
        }
        self.plaintext.extend_from_slice(bytes);
        Ok(())
    }

    fn cut(&mut self) -> Result<(), Error> {
        (self.sink)(&self.plaintext)?;
        self.plaintext.clear();
        Ok(())
    }
}
