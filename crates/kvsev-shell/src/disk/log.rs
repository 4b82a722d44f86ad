//! Where a store adds its records: the last file in its directory, or its bucket.

use super::record::Record;
use super::sealed::{HEADER_LEN, Unfinished};
use crate::error::Error;
use crate::head::Head;

/// A place in the logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) log: u64,
    pub(crate) offset: u64,
}

impl Default for Position {
    fn default() -> Self {
        let offset = HEADER_LEN;
        Self { log: 0, offset }
    }
}

/// A record lasts before any anchor moves to its head.
///
/// The methods that have a body are for a log that is one file.
pub(crate) trait Log: Send {
    /// The first half of [`append`](Self::append). If the second never comes, nothing was added.
    fn begin(&mut self, record: &Record<'_>) -> Result<Begun, Error>;

    fn finish(&mut self, begun: Begun, head: &Head, record: &Record<'_>) -> Result<(), Error>;

    /// Has the storage take `len` bytes as it would a record's, and counts none of them. With
    /// `syncs`, it takes each step that [`finish`](Self::finish) does.
    fn rehearse(&mut self, head: &Head, len: usize, syncs: bool) -> Result<(), Error>;

    /// What the records since the last snapshot began would cost an opening, in bytes.
    fn backlog(&mut self) -> &mut u64;

    /// Adds a record, makes it last, and reads it back. After an error, no anchor may move to it.
    fn append(&mut self, head: &Head, record: &Record<'_>) -> Result<(), Error> {
        let begun = self.begin(record)?;
        self.finish(begun, head, record)
    }

    /// Whether the next record may hold patches.
    fn takes_patches(&self) -> bool {
        true
    }

    /// Syncs what has been begun, so that finishing it takes less time.
    fn sync_begun(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Takes back the last record, whose head no anchor has or will ever have.
    fn retract(&mut self) {}

    /// Notes that the last record's head is sealed.
    fn mark(&mut self) {}

    /// Makes the file on the disk hold all that counts, and nothing else.
    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Goes on in the next file, and returns its number. No record may be waiting for its seal.
    fn rotate(&mut self) -> Result<u64, Error> {
        Ok(0)
    }

    /// The end of the last sealed record. The bytes before it never change again.
    fn sealed_end(&self) -> Position {
        Position::default()
    }
}

/// A record that lacks only its head.
pub(crate) struct Begun {
    pub(crate) part: Unfinished,
    /// Whether a part of it has been written, and is worth a sync of its own.
    pub(crate) is_large: bool,
}
