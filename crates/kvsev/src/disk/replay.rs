//! Rebuilds a store from its files.
//!
//! The records after the last mark may or may not have been sealed. They are checked but not
//! applied, so that an anchor can still choose among them.

use kvsev_core::lease::Leases;
use kvsev_core::open::History;
use kvsev_core::write::Change;
use kvsev_merkle::Map;

use super::files::{Files, Listing};
use super::journal::{Journal, Position};
use super::record::Record;
use super::sealed::{HEADER_LEN, Kind, MARK_LEN, SealedFile};
use super::snapshot;
use crate::anchor::{LineTerms, Ties};
use crate::error::{Error, FileProblem};
use crate::head::{Earlier, Head};

/// A head, and the line of Auth VMs that it belongs to.
#[derive(Clone)]
pub(crate) struct Stage {
    pub(crate) head: Head,
    pub(crate) line: LineTerms,
}

/// A record that has no mark.
pub(crate) struct Unmarked {
    pub(crate) stage: Stage,
    /// The unmarked record that it follows, if it does not follow the sealed head.
    parent: Option<usize>,
    change: Option<Change>,
    end: u64,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// It stays empty if the files are only checked.
    pub(crate) map: Map,
    builds_map: bool,
    /// The version in `map`. There is none before a store's first epoch.
    pub(crate) sealed: Option<Stage>,
    pub(crate) earlier: Earlier,
    pub(crate) unmarked: Vec<Unmarked>,
    /// What is wrong with the bytes at the end of the last log, if a crash may have left them.
    pub(crate) torn_tail: Option<Error>,
    pub(crate) snapshot_bytes: u64,
    listing: Option<Listing>,
    at: Position,
    last_mark: Option<u64>,
    backlog: u64,
}

impl Replay {
    /// Reads the newest snapshot. Without `builds_map`, the logs are not hashed to their roots.
    pub(crate) fn begin(files: &Files, builds_map: bool) -> Result<Self, Error> {
        let mut replay = Self::default();
        (replay.listing, replay.builds_map) = (files.list()?, builds_map);
        if let Some(first @ 1..) = replay.listing.map(|listing| listing.first) {
            let file = files.open(&files.path(Kind::Snapshot, first), Kind::Snapshot, false)?;
            let reader = snapshot::Reader::begin(&file)?;
            match builds_map {
                true => replay.map = reader.load()?,
                false => reader.check()?,
            }
            replay.sealed = Some(reader.prologue.stage);
            replay.earlier = reader.prologue.earlier;
            (replay.at.log, replay.snapshot_bytes) = (first, file.size()?);
        }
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

    /// What may be the latest. An unmarked record may have been acknowledged, and have lost only its mark.
    pub(crate) fn stages(&self) -> impl DoubleEndedIterator<Item = &Stage> {
        (self.sealed.iter()).chain(self.unmarked.iter().map(|unmarked| &unmarked.stage))
    }

    /// The longest leases that a holder of one of those may have out.
    pub(crate) fn leases(&self) -> Leases {
        (self.stages().map(|stage| stage.line.leases())).fold(Leases::Off, Leases::max)
    }

    /// Oldest first.
    pub(crate) fn heads(&self) -> impl DoubleEndedIterator<Item = &Head> {
        (self.earlier.0.iter()).chain(self.stages().map(|stage| &stage.head))
    }

    pub(crate) fn history(&self) -> History {
        let unmarked = self.unmarked.iter().map(|it| (it.stage.head.0, it.parent));
        History {
            earlier: self.earlier.0.iter().map(|head| head.0).collect(),
            sealed: self.sealed.as_ref().map(|stage| stage.head.0),
            unmarked: unmarked.collect(),
        }
    }

    pub(crate) fn ties(&self) -> Ties {
        (self.sealed.as_ref()).map_or_else(Ties::default, |stage| stage.line.ties())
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

    fn take(&mut self, head: Head, record: Record<'_>, end: u64) -> Result<(), FileProblem> {
        let epoch = head.epoch();
        let out_of_sequence = FileProblem::OutOfSequence { epoch };
        let (line, parent, change) = match record {
            Record::NewLine(line) => {
                let leads_here = |stage: &Stage| stage.head.0.reopened() == Some(head.0);
                let parent = self.unmarked.iter().rposition(|u| leads_here(&u.stage));
                let first =
                    auth_protocol::Head::first(head.store_id(), *Map::empty_root().as_bytes());
                if parent.is_none() && !self.sealed.as_ref().map_or(head.0 == first, leads_here) {
                    return Err(out_of_sequence);
                }
                (*line, parent, None)
            }
            Record::Renewal { clear_first, list } => {
                let leads_here = |stage: &&Stage| stage.head.0.renewed(head.0.root) == Some(head.0);
                let before = (self.sealed.as_ref().filter(leads_here)).ok_or(out_of_sequence)?;
                let checked = |change: &Change| change.roots()[1] == head.root();
                let change = self.builds_map.then(|| {
                    let made =
                        Change::new(&self.map, before.head.root(), (clear_first, &list), &[]);
                    (made.ok().filter(checked)).ok_or(FileProblem::WrongRoot { epoch })
                });
                (before.line.clone(), None, change.transpose()?)
            }
        };
        self.unmarked.push(Unmarked {
            stage: Stage { head, line },
            parent,
            change,
            end,
        });
        Ok(())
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

    /// Applies an unmarked record and those that it follows, and forgets the others.
    pub(crate) fn settle(&mut self, index: usize) {
        let ancestry = std::iter::successors(Some(index), |&index| self.unmarked[index].parent);
        for index in Vec::from_iter(ancestry).into_iter().rev() {
            let record = &mut self.unmarked[index];
            if let Some(change) = record.change.take() {
                change.apply(&mut self.map);
            }
            if let Some(passed) = self.sealed.replace(record.stage.clone()) {
                self.earlier.passed(passed.head);
            }
        }
        self.unmarked.clear();
    }

    /// Goes on after every whole record. An anchor may yet move to any of them.
    pub(crate) fn journal_after_all(&self, files: &Files) -> Result<Journal, Error> {
        self.journal(files, self.at.offset)
    }

    /// Goes on after this unmarked record, which gets its mark, or else after the last mark.
    pub(crate) fn journal_after(
        &self,
        files: &Files,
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

    fn journal(&self, files: &Files, offset: u64) -> Result<Journal, Error> {
        let mut journal = match self.listing {
            Some(_) => Journal::resume(files, Position { offset, ..self.at }, self.last_mark)?,
            None => files.sync().and_then(|()| Journal::create(files, 0))?,
        };
        journal.backlog = self.backlog;
        files.trim(self.listing.map_or(0, |listing| listing.first))?;
        Ok(journal)
    }
}
