//! Snapshots, backups, repairs and checks of the files, while the store serves.
//!
//! Memory goes to a file, and a file to memory, only if the copy hashes to a confirmed head.

use std::path::Path;
use std::sync::Arc;

use crate::alarm::Alarm;
use crate::disk::snapshot::{PIECE, Prologue};
use crate::disk::{DiskFile, Replay, Stage};
use crate::durable::{Durable, backup};
use crate::error::{Error, FileError, FileProblem, Finding};
use crate::head::Head;
use crate::read::Reader;
use crate::version::Frozen;
use crate::write::Queue;

#[derive(Clone)]
pub(crate) struct Upkeep {
    pub(crate) durable: Arc<Durable>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) alarm: Arc<Alarm>,
}

/// A version that stays readable, a piece at a time, while the store moves on.
struct Still<'a>(&'a Reader);

impl Iterator for Still<'_> {
    type Item = Result<Vec<u8>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let version = self.0.version();
        let Some(Frozen { export, pairs }) = &mut *version.frozen.lock() else {
            return Some(Err(Finding::WaitingRequest.into()));
        };
        let piece = (pairs.as_ref().unwrap_or(&version.pairs)).next_piece(export, PIECE);
        piece.map_err(Error::from).transpose()
    }
}

impl Drop for Still<'_> {
    fn drop(&mut self) {
        let frozen = self.0.version().frozen.lock().take();
        drop(frozen);
    }
}

impl Upkeep {
    /// Waits until no other upkeep is under way.
    fn begin(&self) -> Result<impl Sized, Error> {
        // Whoever has the lock may be waiting for the committer.
        self.queue.check_may_wait()?;
        self.durable.begin_upkeep()
    }

    /// The caller has begun upkeep, so there is no other.
    fn freeze(&self) -> Result<(Still<'_>, Prologue), Error> {
        self.reader.read_afresh(|version, confirmed| {
            let (head, line) = (version.head(&confirmed)?, version.terms.clone());
            self.durable.head_is_shown(&head);
            let (export, pairs) = (version.pairs.export()?, None);
            *version.frozen.lock() = Some(Frozen { export, pairs });
            let (stage, earlier) = (Stage { head, line }, version.earlier.clone());
            Ok((Still(&self.reader), Prologue { stage, earlier }))
        })
    }

    /// Writes a snapshot, and removes the files that it replaces.
    pub(crate) fn snapshot(&self) -> Result<Head, Error> {
        let _upkeep = self.begin()?;
        // Between two seals, so that the new log begins where the snapshot ends.
        let (((still, prologue), number), live) = self.queue.transact(|_| {
            let live = self.reader.version().live();
            Ok::<_, Error>((self.durable.begin_snapshot(live, || self.freeze())?, live))
        })?;
        let head = prologue.stage.head;
        let written = self.durable.write_snapshot((number, live), prologue, still);
        let live = self.reader.version().live();
        self.durable.fit_reserve(live);
        written.map(|()| head)
    }

    /// Nobody waits for this snapshot, so its failure rings the alarm.
    pub(crate) fn snapshot_if_due(&self) {
        let live = self.reader.version().live();
        if self.durable.is_snapshot_due(live) {
            match self.snapshot() {
                Err(error @ Error::File(_)) => self.alarm.ring(&error),
                outcome => _ = self.alarm.watch(outcome),
            }
        }
    }

    /// Has the files record another annex. Only a snapshot or a new line can.
    pub(crate) fn record_annex(&self, id: Option<[u8; 32]>) -> Result<(), Error> {
        let replace = |id| {
            self.queue.transact(|_| {
                let terms = &mut self.reader.version_mut().terms;
                let ties = terms.ties();
                terms.retie(ties.with_annex(id))?;
                Ok::<_, Error>(ties.annex())
            })
        };
        let before = replace(id)?;
        // A tier of version 1 bears the store's own id. It must open even if no snapshot fits now.
        if id == Some(self.durable.files.store_id) {
            self.durable.make_snapshot_due();
            self.snapshot_if_due();
            return Ok(());
        }
        (self.snapshot().map(drop)).inspect_err(|_| _ = replace(before))
    }

    /// Reads the files up to the confirmed head, and calls `finish` while no write can move it.
    fn reread<T>(
        &self,
        builds_map: bool,
        finish: impl FnOnce(Replay, Stage) -> T,
    ) -> Result<T, Error> {
        let (_upkeep, files) = (self.begin()?, &self.durable.files);
        let mut replay = Replay::begin(files, builds_map)?;
        // Each pass leaves less for the last, which stops the writers.
        for _ in 0..3 {
            self.durable.catch_up(&mut replay)?;
        }
        self.queue.transact(|_| {
            self.durable.catch_up(&mut replay)?;
            if let Some(last) = replay.unmarked.len().checked_sub(1) {
                replay.settle(last);
            }
            let head = self.reader.head()?;
            let epoch = head.epoch();
            let stage = replay.sealed.take().filter(|stage| stage.head == head);
            let stage =
                stage.ok_or_else(|| FileProblem::WrongRoot { epoch }.at(&files.directory))?;
            Ok(finish(replay, stage))
        })
    }

    /// What would stop the files from being opened at the current head, short of replaying the log.
    pub(crate) fn check_files(&self) -> Result<Option<FileError>, Error> {
        match self.reread(false, |_, _| ()) {
            Err(Error::File(error)) => Ok(Some(error)),
            outcome => outcome.map(|()| None),
        }
    }

    /// Puts what the files hold in the place of the pairs and of the kept heads.
    pub(crate) fn rebuild_memory(&self) -> Result<(), Error> {
        let old_pairs = self.reread(true, |replay, stage| {
            let mut version = self.reader.version_mut();
            (version.terms, version.earlier) = (stage.line, replay.earlier);
            std::mem::replace(&mut version.pairs, replay.map.into())
        });
        // They take time to free, so that happens after the writers' turn has come again.
        old_pairs.map(drop)
    }

    pub(crate) fn backup(&self, file: Box<dyn DiskFile>, name: &Path) -> Result<Head, Error> {
        let (_upkeep, annex) = (self.begin()?, self.durable.annex.get());
        let _held = annex.as_ref().map(|annex| annex.hold());
        let (still, prologue) = self.freeze()?;
        let files = &self.durable.files;
        backup::write(files, (file, name), prologue, still, annex.as_deref())
    }
}
