//! The end of the log, where records are added.
//!
//! A record is synced before any anchor moves to its head. Once that head is sealed, a mark follows
//! it, which the next record's sync makes last. The mark decides nothing, but tells a damaged record
//! from one that a crash tore.

use ring::rand::{SecureRandom, SystemRandom};
use zerocopy::IntoBytes;

use super::files::Files;
use super::record::Record;
use super::sealed::{HEADER_LEN, Kind, MARK_LEN, SealedFile, Unfinished};
use crate::error::{Error, Finding};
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

pub(crate) struct Journal {
    file: SealedFile,
    /// The end of all that counts.
    end: Position,
    /// Where the last record begins.
    last_record: u64,
    /// Where the last mark in this file belongs.
    last_mark: Option<u64>,
    /// Whether the file may differ from the above, after a failure.
    is_untidy: bool,
    /// Whether the next log may exist. Records must then go there.
    must_rotate: bool,
    /// The bytes of records since the last snapshot began.
    pub(crate) backlog: u64,
}

/// A record that lacks only its head.
pub(crate) struct Begun {
    start: u64,
    part: Unfinished,
}

impl Begun {
    /// Whether a part of it has been written, and is worth a sync of its own.
    pub(crate) fn is_large(&self) -> bool {
        self.part.cursor.offset > self.start
    }
}

impl Journal {
    /// Begins the empty log `log`.
    pub(crate) fn create(files: &Files, log: u64) -> Result<Self, Error> {
        Self::create_noting(files, log, &mut false)
    }

    fn create_noting(files: &Files, log: u64, may_exist: &mut bool) -> Result<Self, Error> {
        let partial = files.create(Kind::Log, log)?;
        files.reread(&partial.file)?;
        *may_exist = true;
        partial.publish()?;
        let offset = HEADER_LEN;
        Self::at(files, Position { log, offset }, None)
    }

    fn at(files: &Files, end: Position, last_mark: Option<u64>) -> Result<Self, Error> {
        Ok(Self {
            file: files.log(end.log, true)?,
            end,
            last_record: end.offset,
            last_mark,
            is_untidy: false,
            must_rotate: false,
            backlog: 0,
        })
    }

    /// Goes on at `end` in a log that an earlier process wrote, and drops what follows.
    pub(super) fn resume(files: &Files, end: Position, mark: Option<u64>) -> Result<Self, Error> {
        let mut journal = Self::at(files, end, mark)?;
        // What that process failed to sync may still read well, but only from the cache.
        let mut buffer = vec![0; 64 << 10];
        for offset in (mark.unwrap_or(HEADER_LEN)..end.offset).step_by(buffer.len()) {
            let left = usize::try_from(end.offset - offset).unwrap_or(usize::MAX);
            let bytes = &mut buffer[..left.min(64 << 10)];
            if !journal.file.raw.read(bytes, offset)? {
                return Err(journal.file.damaged(offset));
            }
            journal.file.raw.write(bytes, offset)?;
        }
        journal.is_untidy = true;
        journal.flush()?;
        files.sync()?;
        Ok(journal)
    }

    /// The end of the last sealed record. The bytes before it never change again.
    pub(crate) fn sealed_end(&self) -> Position {
        let offset = self.last_mark.unwrap_or(HEADER_LEN);
        Position { offset, ..self.end }
    }

    /// Adds a record, syncs it, and reads it back. After an error, it is not in the log.
    pub(crate) fn append(
        &mut self,
        files: &Files,
        head: &Head,
        record: &Record<'_>,
    ) -> Result<(), Error> {
        let begun = self.begin(files, record)?;
        self.finish(files, begun, head, record)
    }

    /// Has the disk take `len` bytes where the next record goes, and drops them. After a crash they
    /// are a torn tail.
    pub(crate) fn rehearse(&mut self, files: &Files, len: usize, syncs: bool) -> Result<(), Error> {
        let start = self.next_record(files)?;
        let taken = (self.take(files, len, syncs)).and_then(|()| self.file.set_len(start));
        taken.inspect_err(|_| self.retract())
    }

    /// With `syncs`, it takes each step that [`finish`](Self::finish) does.
    fn take(&self, files: &Files, len: usize, syncs: bool) -> Result<(), Error> {
        let (start, noise) = (self.end.offset, &mut vec![0; len]);
        // A record is ciphertext, which no file system can compress.
        SystemRandom::new()
            .fill(noise)
            .map_err(|_| Error::NoEntropy)?;
        self.file.raw.write(noise, start)?;
        if syncs {
            self.file.sync()?;
            let (found, mut copy) = (files.log(self.end.log, false)?, vec![0; noise.len()]);
            if !found.raw.read(&mut copy, start)? || copy != *noise {
                return Err(Finding::Written.into());
            }
        }
        Ok(())
    }

    fn next_record(&mut self, files: &Files) -> Result<u64, Error> {
        if self.must_rotate {
            self.rotate(files)?;
        } else if self.is_untidy {
            self.flush()?;
        }
        let start = self.end.offset;
        // If this offset was garbled or rolled back, the record would land on others.
        if self.file.size()? != start {
            return Err(self.file.damaged(start));
        }
        self.last_record = start;
        Ok(start)
    }

    /// The first half of [`append`](Self::append). If the second never comes, nothing was added.
    pub(crate) fn begin(&mut self, files: &Files, record: &Record<'_>) -> Result<Begun, Error> {
        let start = self.next_record(files)?;
        let part = self.file.begin_record(start, |out| record.encode(out));
        let part = part.inspect_err(|_| self.retract())?;
        self.is_untidy = part.cursor.offset > start;
        Ok(Begun { start, part })
    }

    /// Syncs what has been begun, so that finishing it takes less time.
    pub(crate) fn sync_begun(&mut self) -> Result<(), Error> {
        self.file.sync().inspect_err(|_| self.retract())
    }

    pub(crate) fn finish(
        &mut self,
        files: &Files,
        Begun { start, part }: Begun,
        head: &Head,
        record: &Record<'_>,
    ) -> Result<(), Error> {
        let head = head.0.as_bytes();
        let end = self.file.finish_record(part, head).and_then(|end| {
            self.file.sync()?;
            // The key, the plaintext and the ciphertext have all been through memory. So the record
            // is read as a later process would read it: by name, and under a key derived anew.
            let found = files.log(self.end.log, false)?;
            let is_same = found.holds_record(start, |out| record.encode(out), head)?;
            (is_same.then_some(end)).ok_or_else(|| Finding::Written.into())
        });
        let end = end.inspect_err(|_| self.retract())?;
        (self.end.offset, self.is_untidy) = (end, false);
        self.backlog += end - start;
        Ok(())
    }

    /// Takes back the last record, whose head no anchor has or will ever have.
    pub(crate) fn retract(&mut self) {
        (self.end.offset, self.is_untidy) = (self.last_record, true);
        // If this fails, the next record waits for it.
        let _ = self.flush();
    }

    /// Notes that the last record's head is sealed.
    pub(crate) fn mark(&mut self) {
        let offset = self.end.offset;
        self.last_mark = Some(offset);
        self.end.offset += MARK_LEN as u64;
        self.last_record = self.end.offset;
        self.is_untidy |= self.write_mark(offset).is_err();
    }

    fn write_mark(&self, offset: u64) -> Result<(), Error> {
        self.file.raw.write(&self.file.mark()?, offset)
    }

    /// Makes the file on the disk hold all that counts, and nothing else.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_untidy, true) {
            self.file.set_len(self.end.offset)?;
            // A sync that failed may have given up on it.
            if let Some(offset) = self.last_mark {
                self.write_mark(offset)?;
            }
        }
        self.file.sync()?;
        self.is_untidy = false;
        Ok(())
    }

    /// Goes on in the next log, and returns its number. No record may be waiting for its seal.
    pub(crate) fn rotate(&mut self, files: &Files) -> Result<u64, Error> {
        self.flush()?;
        // If this number was garbled or rolled back, the new log would replace one that counts.
        if !self.must_rotate {
            files.check_absent(&files.path(Kind::Log, self.end.log + 1))?;
        }
        let next = Self::create_noting(files, self.end.log + 1, &mut self.must_rotate)?;
        let backlog = self.backlog;
        *self = Self { backlog, ..next };
        Ok(self.end.log)
    }
}
