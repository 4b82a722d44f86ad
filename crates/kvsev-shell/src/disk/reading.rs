//! Feeds a replay from a directory's files, and goes on in its last log.

use std::sync::Arc;

use super::files::{Files, Listing};
use super::journal::Journal;
use super::log::Log;
use super::log::Position;
use super::record::Record;
use super::replay::Replay;
use super::sealed::{HEADER_LEN, Kind, MARK_LEN, SealedFile};
use crate::error::Error;

impl Replay {
    /// Reads the newest snapshot.
    pub(crate) fn begin(files: &Files, builds_map: bool) -> Result<Self, Error> {
        let listing = files.list()?;
        let first = listing.map_or(0, |listing| listing.first);
        let open = || files.open(&files.path(Kind::Snapshot, first), Kind::Snapshot, false);
        let mut replay = Self::of((first > 0).then(open).transpose()?.as_ref(), builds_map)?;
        (replay.listing, replay.at.log) = (listing, first);
        Ok(replay)
    }

    /// Reads all the logs of a store that is not running.
    pub(crate) fn of_all(files: &Files, builds_map: bool) -> Result<Self, Error> {
        let mut replay = Self::begin(files, builds_map)?;
        if let Some(Listing { last, .. }) = replay.listing {
            replay.read(files, last, None)?;
        }
        Ok(replay)
    }

    /// Fails if the log that was read last cannot be written to.
    pub(crate) fn check_writable(&self, files: &Files) -> Result<(), Error> {
        let open = |_| files.log(self.at.log, true);
        self.listing.map(open).transpose().map(drop)
    }

    /// Reads on to `end`, where a running store's last sealed record ends.
    pub(crate) fn read_to(&mut self, files: &Files, end: Position) -> Result<(), Error> {
        self.read(files, end.log, Some(end.offset))
    }

    fn read(&mut self, files: &Files, last: u64, end: Option<u64>) -> Result<(), Error> {
        loop {
            let file = files.log(self.at.log, false)?;
            let is_last = self.at.log >= last;
            let end = end.filter(|_| is_last);
            let flaw = self.read_log(&file, end.map_or_else(|| file.size(), Ok)?)?;
            match flaw {
                Some(flaw) if !is_last || end.is_some() || self.was_marked(&file)? => {
                    return Err(flaw);
                }
                flaw if is_last => {
                    self.torn_tail = flaw;
                    return Ok(());
                }
                _ => {}
            }
            self.unmarked.clear();
            (self.at.log, self.at.offset) = (self.at.log + 1, HEADER_LEN);
            self.last_mark = None;
        }
    }

    /// Reads up to `end`, or to the first flaw, which it returns. An error is the disk's own.
    fn read_log(&mut self, file: &SealedFile, end: u64) -> Result<Option<Error>, Error> {
        let (mut plaintext, mut next_bytes) = (Vec::new(), [0; MARK_LEN]);
        let mark = file.mark()?;
        while self.at.offset < end {
            let offset = self.at.offset;
            if let Some(last) = self.unmarked.len().checked_sub(1)
                && file.raw.read(&mut next_bytes, offset)?
                && next_bytes == mark
            {
                self.settle(last);
                (self.last_mark, self.at.offset) = (Some(offset), offset + MARK_LEN as u64);
                continue;
            }
            let record_end = file.read_record(offset, &mut plaintext)?;
            let record = record_end.and_then(|end| Some((end, Record::decode(&plaintext)?)));
            let Some((record_end, (head, record))) = record else {
                return Ok(Some(file.damaged(offset)));
            };
            if let Err(problem) = self.take(head, record, record_end) {
                return Ok(Some(problem.at(&file.raw.path)));
            }
            self.backlog += record_end - offset;
            self.at.offset = record_end;
        }
        Ok(None)
    }

    /// Whether there is a mark in what could not be read, or one with a flipped bit at its start.
    fn was_marked(&self, file: &SealedFile) -> Result<bool, Error> {
        const WINDOW: usize = 1 << 20;
        let (mark, size) = (file.mark()?, file.size()?);
        for offset in (self.at.offset..size).step_by(WINDOW) {
            let left = usize::try_from(size - offset).unwrap_or(usize::MAX);
            let mut bytes = vec![0; left.min(WINDOW + mark.len())];
            file.raw.read(&mut bytes, offset)?;
            if bytes.windows(mark.len()).any(|window| window == mark) {
                return Ok(true);
            }
            // A crash may leave zeros in place of a mark's first or last bytes.
            if offset == self.at.offset && bytes.len() >= mark.len() {
                let wrong = Vec::from_iter(bytes.iter().zip(mark).filter(|(a, b)| *a != b));
                if matches!(wrong[..], [(&found, _)] if found != 0) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Goes on after every whole record. An anchor may yet move to any of them.
    pub(crate) fn journal_after_all(&self, files: &Arc<Files>) -> Result<Journal, Error> {
        self.journal(files, self.at.offset)
    }

    /// Goes on after this unmarked record, which gets its mark, or else after the last mark.
    pub(crate) fn journal_after(
        &self,
        files: &Arc<Files>,
        last: Option<usize>,
    ) -> Result<Journal, Error> {
        let Some(last) = last else {
            let after_mark = self.last_mark.map(|at| at + MARK_LEN as u64);
            return self.journal(files, after_mark.unwrap_or(HEADER_LEN));
        };
        let mut journal = self.journal(files, self.unmarked[last].end)?;
        journal.mark();
        Ok(journal)
    }

    fn journal(&self, files: &Arc<Files>, offset: u64) -> Result<Journal, Error> {
        let mut journal = match self.listing {
            Some(_) => Journal::resume(files, Position { offset, ..self.at }, self.last_mark)?,
            None => files.sync().and_then(|()| Journal::create(files, 0))?,
        };
        *journal.backlog() = self.backlog;
        files.trim(self.listing.map_or(0, |listing| listing.first))?;
        Ok(journal)
    }
}
