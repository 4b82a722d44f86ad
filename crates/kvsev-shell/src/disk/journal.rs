//! The end of a directory's log, where records are added.
//!
//! Once a record's head is sealed, a mark follows it, which the next record's sync makes last. The
//! mark decides nothing, but tells a damaged record from one that a crash tore.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::files::Files;
use super::log::{Begun, Log, Position};
use super::record::Record;
use super::sealed::{HEADER_LEN, Kind, MARK_LEN, SealedFile};
use crate::entropy;
use crate::error::{Error, Finding};
use crate::head::Head;

/// A version of the format.
const FIRST_WITH_PATCHES: u32 = 3;

pub(crate) struct Journal {
    files: Arc<Files>,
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
    backlog: u64,
}

impl Journal {
    /// Begins the empty log `log`.
    pub(crate) fn create(files: &Arc<Files>, log: u64) -> Result<Self, Error> {
        Self::create_noting(files, log, &mut false)
    }

    fn create_noting(files: &Arc<Files>, log: u64, may_exist: &mut bool) -> Result<Self, Error> {
        let partial = files.create(Kind::Log, log)?;
        files.keys.reread(&partial.file)?;
        *may_exist = true;
        partial.publish()?;
        let offset = HEADER_LEN;
        Self::at(files, Position { log, offset }, None)
    }

    fn at(files: &Arc<Files>, end: Position, last_mark: Option<u64>) -> Result<Self, Error> {
        Ok(Self {
            files: files.clone(),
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
    pub(super) fn resume(
        files: &Arc<Files>,
        end: Position,
        mark: Option<u64>,
    ) -> Result<Self, Error> {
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

    fn take(&self, len: usize, syncs: bool) -> Result<(), Error> {
        let (start, noise) = (self.end.offset, entropy::noise(len)?);
        self.file.raw.write(&noise, start)?;
        if syncs {
            self.file.sync()?;
            let (found, mut copy) = (self.files.log(self.end.log, false)?, vec![0; len]);
            if !found.raw.read(&mut copy, start)? || copy != noise {
                return Err(Finding::Written.into());
            }
        }
        Ok(())
    }

    fn next_record(&mut self) -> Result<u64, Error> {
        if self.must_rotate {
            self.rotate()?;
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

    fn write_mark(&self, offset: u64) -> Result<(), Error> {
        self.file.raw.write(&self.file.mark()?, offset)
    }
}

impl Log for Journal {
    fn begin(&mut self, record: &Record<'_>) -> Result<Begun, Error> {
        let start = self.next_record()?;
        let part = self.file.begin_record(start, |out| record.encode(out));
        let part = part.inspect_err(|_| self.retract())?;
        let is_large = part.cursor.offset > start;
        self.is_untidy = is_large;
        Ok(Begun { part, is_large })
    }

    fn finish(&mut self, begun: Begun, head: &Head, record: &Record<'_>) -> Result<(), Error> {
        let (start, head) = (begun.part.start, head.as_ref().as_bytes());
        let end = self.file.finish_record(begun.part, head).and_then(|end| {
            self.file.sync()?;
            // The key, the plaintext and the ciphertext have all been through memory. So the record
            // is read as a later process would read it: by name, and under a key derived anew.
            let found = self.files.log(self.end.log, false)?;
            let is_same = found.holds_record(start, |out| record.encode(out), head)?;
            (is_same.then_some(end)).ok_or_else(|| Finding::Written.into())
        });
        let end = end.inspect_err(|_| self.retract())?;
        (self.end.offset, self.is_untidy) = (end, false);
        self.backlog += end - start + record.patch_cost();
        Ok(())
    }

    /// After a crash, the bytes are a torn tail.
    fn rehearse(&mut self, _: &Head, len: usize, syncs: bool) -> Result<(), Error> {
        let start = self.next_record()?;
        let taken = (self.take(len, syncs)).and_then(|()| self.file.set_len(start));
        taken.inspect_err(|_| self.retract())
    }

    fn backlog(&mut self) -> &mut u64 {
        &mut self.backlog
    }

    /// An earlier release would take a patch in a log of its own version for damage, or a torn tail.
    fn takes_patches(&self) -> bool {
        self.file.version >= FIRST_WITH_PATCHES
    }

    fn sync_begun(&mut self) -> Result<(), Error> {
        self.file.sync().inspect_err(|_| self.retract())
    }

    fn retract(&mut self) {
        (self.end.offset, self.is_untidy) = (self.last_record, true);
        // If this fails, the next record waits for it.
        let _ = self.flush();
    }

    fn mark(&mut self) {
        let offset = self.end.offset;
        self.last_mark = Some(offset);
        self.end.offset += MARK_LEN as u64;
        self.last_record = self.end.offset;
        self.is_untidy |= self.write_mark(offset).is_err();
    }

    fn flush(&mut self) -> Result<(), Error> {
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

    fn rotate(&mut self) -> Result<u64, Error> {
        self.flush()?;
        let (files, log) = (&self.files, self.end.log + 1);
        // If this number was garbled or rolled back, the new log would replace one that counts.
        if !self.must_rotate {
            files.check_absent(&files.path(Kind::Log, log))?;
        }
        let next = Self::create_noting(files, log, &mut self.must_rotate)?;
        let backlog = self.backlog;
        *self = Self { backlog, ..next };
        Ok(self.end.log)
    }

    fn sealed_end(&self) -> Position {
        let offset = self.last_mark.unwrap_or(HEADER_LEN);
        Position { offset, ..self.end }
    }
}
