//! Where one message ends and the next begins.

use alloc::vec::Vec;

use super::{WireError, codec::put_bytes};

const HEADER: usize = size_of::<u32>();

/// Holds any call or its reply, so that one read fetches it whole.
const CHUNK: usize = 4096;
const _: () = assert!(crate::MAX_MESSAGE + 64 <= CHUNK);

/// Puts a message's length in front of it.
pub fn frame(message: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(HEADER + message.len());
    put_bytes(&mut out, message);
    out
}

/// Cuts a stream into messages. Its memory follows the bytes that came, not those announced.
#[derive(Debug, Default)]
pub struct Deframer {
    buffer: Vec<u8>,
    filled: usize,
}

impl Deframer {
    /// Whether no part of a message is waiting.
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// Lets `read` append the stream's next bytes, and passes on how many it says there were.
    pub fn fill<E>(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(CHUNK.max(2 * self.filled), 0);
        }
        let count = read(&mut self.buffer[self.filled..])?;
        self.filled += count;
        Ok(count)
    }

    /// Removes the next message, if all of it has come.
    ///
    /// # Errors
    /// Its header announces more than `max` bytes. The stream is then of no further use.
    pub fn pop(&mut self, max: usize) -> Result<Option<Vec<u8>>, WireError> {
        let Some((header, rest)) = self.buffer[..self.filled].split_first_chunk() else {
            return Ok(None);
        };
        let len = usize::try_from(u32::from_le_bytes(*header)).unwrap_or(usize::MAX);
        if len > max {
            return Err(WireError::TooLong(max));
        }
        let Some(message) = rest.get(..len).map(<[u8]>::to_vec) else {
            return Ok(None);
        };
        self.buffer.copy_within(HEADER + len..self.filled, 0);
        self.filled -= HEADER + len;
        self.buffer.truncate(CHUNK.max(self.filled));
        self.buffer.shrink_to_fit();
        Ok(Some(message))
    }
}
