//! A file with one whole version of a store. A backup is one too, and may go on with its annex.

use kvsev_tree::{Damage, ExportCheck, Import, Map};
use zerocopy::{FromBytes, IntoBytes};

use super::sealed::{HEADER_LEN, SealedFile};
use crate::auth_vms::LineTerms;
use crate::error::{Error, FileProblem};
use crate::head::{Earlier, Head};

/// The log's next sync may have to wait for what a snapshot has left unsynced.
const SYNC_EVERY: u64 = 4 << 20;

/// How much is copied out of the map at a time.
pub(crate) const PIECE: usize = 192 << 10;

/// A head, and the line of Auth VMs that it belongs to.
#[derive(Clone)]
pub(crate) struct Stage {
    pub(crate) head: Head,
    pub(crate) line: LineTerms,
}

/// What a snapshot holds besides the map.
#[derive(Clone)]
pub(crate) struct Prologue {
    pub(crate) stage: Stage,
    pub(crate) earlier: Earlier,
}

impl Prologue {
    fn decode(bytes: &[u8], version: u32) -> Option<Self> {
        let (head, rest) = auth_protocol::Head::read_from_prefix(bytes).ok()?;
        let (line, rest) = LineTerms::decode(rest, version > 1)?;
        let earlier = <[auth_protocol::Head]>::ref_from_bytes(rest).ok()?;
        let head = Head::from(head);
        Some(Self {
            stage: Stage { head, line },
            earlier: Earlier(earlier.iter().copied().map(Head::from).collect()),
        })
    }

    fn is_intact(&self) -> bool {
        self.stage.line.is_intact() && self.earlier.lead_to(&self.stage.head)
    }
}

/// Writes records one after another, after the file's header.
pub(crate) struct Writer<'a> {
    file: &'a SealedFile,
    offset: u64,
    synced: u64,
}

impl<'a> Writer<'a> {
    pub(crate) fn begin(file: &'a SealedFile, prologue: &Prologue) -> Result<Self, Error> {
        let offset = file.write_record(HEADER_LEN, |out| {
            out.put(prologue.stage.head.as_ref().as_bytes())?;
            out.put(prologue.stage.line.as_bytes())?;
            (prologue.earlier.0.iter()).try_for_each(|head| out.put(head.as_ref().as_bytes()))
        })?;
        Ok(Self {
            file,
            offset,
            synced: 0,
        })
    }

    pub(crate) fn put_piece(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.put(&[piece])
    }

    /// Ends the map, or the annex after it.
    pub(crate) fn end_part(&mut self) -> Result<(), Error> {
        self.put(&[])
    }

    /// Adds the `bytes` that a pair's `value` points to.
    pub(crate) fn put_annexed(&mut self, value: &[u8], bytes: &[u8]) -> Result<(), Error> {
        let length = u32::try_from(value.len()).expect("a value's limit");
        self.put(&[&length.to_le_bytes(), value, bytes])
    }

    fn put(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        self.offset = (self.file).write_record(self.offset, |out| {
            parts.iter().try_for_each(|part| out.put(part))
        })?;
        if self.offset - self.synced >= SYNC_EVERY {
            self.file.sync()?;
            self.synced = self.offset;
        }
        Ok(())
    }
}

/// A snapshot whose prologue has been read.
pub(crate) struct Reader<'a> {
    file: &'a SealedFile,
    pub(crate) prologue: Prologue,
    offset: u64,
}

impl<'a> Reader<'a> {
    pub(crate) fn begin(file: &'a SealedFile) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let end = file.read_record(HEADER_LEN, &mut bytes)?;
        let (offset, prologue) = (end.zip(Prologue::decode(&bytes, file.version)))
            .ok_or_else(|| file.damaged(HEADER_LEN))?;
        let reader = Self {
            file,
            prologue,
            offset,
        };
        match reader.prologue.is_intact() {
            true => Ok(reader),
            false => Err(reader.wrong_root()),
        }
    }

    /// Builds the map, which hashes to the prologue's head.
    pub(super) fn load(&self) -> Result<Map, Error> {
        let mut import = Import::new();
        self.each_piece(|piece| self.hashing(import.feed(piece)))?;
        self.hashing(import.finish(&self.prologue.stage.head.root()))
    }

    /// Does all that [`load`](Self::load) checks, in little memory.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.check_each(|_| Ok(())).map(drop)
    }

    /// A [`check`](Self::check) that shows each pair's value on the way. Returns the map's end.
    pub(crate) fn check_each(
        &self,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let mut check = ExportCheck::new();
        let end = self.each_piece(|piece| {
            let mut values = Vec::new();
            self.hashing(check.feed_showing(piece, |value| values.push(value)))?;
            values.into_iter().try_for_each(&mut take)
        })?;
        self.hashing(check.finish(&self.prologue.stage.head.root()))?;
        Ok(end)
    }

    /// Returns where the map ends.
    pub(crate) fn each_piece(
        &self,
        take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        self.each_record(self.offset, self.file.size()?, take)
    }

    /// Shows each value that points into the annex, and what it points to, from the map's `end` on.
    pub(crate) fn each_annexed(
        &self,
        end: u64,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // No root covers the annex, so only its last, empty record shows that it is whole.
        let taken = self.each_record(end, u64::MAX, |record| {
            let parts = record.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            });
            let (value, bytes) = parts.ok_or_else(|| self.file.damaged(end))?;
            take(value, bytes)
        });
        taken.map(drop)
    }

    /// Stops at `limit`, or after an empty record.
    fn each_record(
        &self,
        mut offset: u64,
        limit: u64,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let mut record = Vec::new();
        while offset < limit {
            let end = self.file.read_record(offset, &mut record)?;
            offset = end.ok_or_else(|| self.file.damaged(offset))?;
            if record.is_empty() {
                break;
            }
            take(&record)?;
        }
        Ok(offset)
    }

    fn hashing<T>(&self, outcome: Result<T, Damage>) -> Result<T, Error> {
        outcome.map_err(|_| self.wrong_root())
    }

    fn wrong_root(&self) -> Error {
        let epoch = self.prologue.stage.head.epoch();
        FileProblem::WrongRoot { epoch }.at(&self.file.raw.path)
    }
}
