//! Snapshots, backups, repairs and checks of the files, while the store serves.
//!
//! Memory goes to a file, and a file to memory, only if the copy hashes to a confirmed head.

mod tending;

use std::path::Path;
use std::sync::Arc;

use kvsev_tree::Export;

use crate::alarm::Alarm;
use crate::disk::snapshot::{PIECE, Prologue};
use crate::disk::{DiskFile, Replay, Stage};
use crate::durable::{Durable, backup};
use crate::error::{BadInput, Error, FileError, FileProblem};
use crate::head::Head;
use crate::objects::is_outage;
use crate::read::{Hold, Reader};
use crate::write::Queue;

#[derive(Clone)]
pub(crate) struct Upkeep {
    pub(crate) durable: Arc<Durable>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) alarm: Arc<Alarm>,
}

impl Upkeep {
    /// Waits until no other upkeep is under way.
    fn begin(&self) -> Result<impl Sized, Error> {
        // Whoever has the lock may be waiting for the committer.
        self.queue.check_may_wait()?;
        self.durable.begin_upkeep()
    }

    /// The latest version, to be read a piece at a time while the store moves on.
    fn freeze(&self) -> Result<(impl Iterator<Item = Result<Vec<u8>, Error>>, Prologue), Error> {
        let (held, prologue) = self.reader.read_afresh(|version, confirmed| {
            let (head, line) = (version.head(&confirmed)?, version.terms.clone());
            self.durable.head_is_shown(&head);
            let (stage, earlier) = (Stage { head, line }, version.earlier.clone());
            Ok((
                version.pairs.hold(&confirmed, false),
                Prologue { stage, earlier },
            ))
        })?;
        let (reader, mut export) = (self.reader.clone(), Export::default());
        let hold = Hold { held, reader };
        let next = move || (hold.look(|it| it.next_piece(&mut export, PIECE))).transpose();
        Ok((std::iter::from_fn(next), prologue))
    }

    /// Runs `work` between two seals. It must go on when the disk is full.
    fn between_seals<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        self.queue.transact(|tx| {
            tx.danger_skip_write_check();
            work()
        })
    }

    /// Writes a snapshot, and removes the files that it replaces.
    pub(crate) fn snapshot(&self) -> Result<Head, Error> {
        let _upkeep = self.begin()?;
        // The new log begins where the snapshot ends.
        let (((still, prologue), number), live) = self.between_seals(|| {
            let live = self.reader.version().live();
            Ok((self.durable.begin_snapshot(live, || self.freeze())?, live))
        })?;
        let head = prologue.stage.head;
        let written = self.durable.write_snapshot((number, live), prologue, still);
        let live = self.reader.version().live();
        self.durable.fit_reserve(live);
        written.and_then(|()| self.trim_bucket()).map(|()| head)
    }

    /// Has the files record another annex. Only a snapshot or a new line can.
    pub(crate) fn record_annex(&self, id: Option<[u8; 32]>) -> Result<(), Error> {
        if self.durable.home.bucket().is_some() {
            return Err(BadInput::TierWithBucket.into());
        }
        let replace = |id| {
            self.between_seals(|| {
                let terms = &mut self.reader.version_mut().terms;
                let ties = terms.ties();
                terms.retie(ties.with_annex(id))?;
                Ok(ties.annex())
            })
        };
        let before = replace(id)?;
        // A tier of version 1 bears the store's own id. It must open even if no snapshot fits now.
        if id == Some(self.durable.home.keys().store_id) {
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
        let (_upkeep, believed) = (self.begin()?, || self.reader.version().believed_head());
        let mut replay = self.durable.reread(&believed(), builds_map)?;
        // Each pass leaves less for the last, which stops the writers.
        for _ in 0..3 {
            self.durable.catch_up(&mut replay, &believed())?;
        }
        self.between_seals(|| {
            self.durable.catch_up(&mut replay, &believed())?;
            if let Some(last) = replay.unmarked.len().checked_sub(1) {
                replay.settle(last);
            }
            let head = self.reader.head()?;
            let epoch = head.epoch();
            let stage = replay.sealed.take().filter(|stage| stage.head == head);
            let stage = stage
                .ok_or_else(|| FileProblem::WrongRoot { epoch }.at(self.durable.home.path()))?;
            Ok(finish(replay, stage))
        })
    }

    /// What would stop the files from being opened at the current head, short of replaying the log.
    pub(crate) fn check_files(&self) -> Result<Option<FileError>, Error> {
        match self.reread(false, |_, _| ()) {
            Err(error) if self.durable.home.bucket().is_some() && is_outage(&error) => Err(error),
            Err(Error::File(error)) => Ok(Some(error)),
            outcome => outcome.map(|()| None),
        }
    }

    /// Puts what the files hold in the place of the pairs and of the kept heads.
    pub(crate) fn rebuild_memory(&self) -> Result<(), Error> {
        let old_pairs = self.reread(true, |replay, stage| {
            let mut version = self.reader.version_mut();
            (version.terms, version.earlier) = (stage.line, replay.earlier);
            version.pairs.replace(replay.map)
        });
        // They take time to free, so that happens after the writers' turn has come again.
        old_pairs.map(drop)
    }

    pub(crate) fn backup(&self, file: Box<dyn DiskFile>, name: &Path) -> Result<Head, Error> {
        let (_upkeep, annex) = (self.begin()?, self.durable.annex.get());
        let _held = annex.as_ref().map(|annex| annex.hold());
        let (still, prologue) = self.freeze()?;
        let keys = self.durable.home.keys();
        backup::write(keys, (file, name), prologue, still, annex.as_deref())
    }
}
