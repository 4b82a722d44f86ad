//! When a snapshot is taken, and how it replaces the files before it.

use super::backup;
use super::pace::Room;
use super::{Durable, Home};
use crate::disk::snapshot::Prologue;
use crate::disk::{Kind, Replay};
use crate::error::{At, Error};
use crate::head::Head;
use crate::objects::Objects;
use crate::version::{FEWEST_HEADS, Live};

impl Durable {
    pub(crate) fn is_snapshot_due(&self, live: Live) -> bool {
        let (reserve, backlog) = (&self.reserve, *self.journal.lock().backlog());
        let mut pace = self.pace.lock();
        pace.is_short_of_room |= !reserve.refill(live.reserve(0));
        pace.is_due(backlog, live.whole, || Room {
            free: reserve.free_bytes(),
            fits_snapshot: reserve.check_room(live.least).is_ok(),
        })
    }

    /// Memory holds something that only a snapshot would record.
    pub(crate) fn make_snapshot_due(&self) {
        self.pace.lock().is_urgent = true;
    }

    /// Begins the log that follows a snapshot of the version that `take` holds, and returns its number.
    pub(crate) fn begin_snapshot<T>(
        &self,
        live: Live,
        take: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(T, u64), Error> {
        let mut journal = self.journal.lock();
        (self.pace.lock()).began(std::mem::take(journal.backlog()), live.whole);
        self.reserve.check_room(live.least).at(self.home.path())?;
        Ok((take()?, journal.rotate()?))
    }

    pub(crate) fn write_snapshot(
        &self,
        (number, live): (u64, Live),
        mut prologue: Prologue,
        pieces: impl Iterator<Item = Result<Vec<u8>, Error>>,
    ) -> Result<(), Error> {
        let (head, mut size) = (prologue.stage.head, live.whole);
        if self.reserve.check_room(size).is_err() {
            // Receipts then reach less far back, which is better than a disk that stays full.
            prologue.earlier.0 = prologue.earlier.last(FEWEST_HEADS).collect();
            size = live.least;
        }
        let write =
            |file: &_| backup::write_checked(self.home.keys(), file, &prologue, pieces, None);
        match &self.home {
            Home::Directory(files) => {
                let partial = files.create(Kind::Snapshot, number)?;
                let _loan = partial.borrow_room(size);
                write(&partial.file)?;
                let size = partial.file.size()?;
                partial.publish()?;
                self.pace.lock().finished(size);
                files.trim(number)
            }
            Home::Bucket(objects) => {
                let size = objects.write_snapshot(&head, write)?;
                self.pace.lock().finished(size);
                Ok(())
            }
        }
    }

    /// Fails if the bucket has lost an object that leads to the last of `heads`.
    pub(crate) fn audit_bucket(
        &self,
        objects: &Objects,
        since: u64,
        heads: &[Head],
    ) -> Result<(), Error> {
        let sizes = self.audit.lock().run(objects, since, heads)?;
        if let Some(sizes) = sizes {
            let mut journal = self.journal.lock();
            *journal.backlog() = sizes.backlog.max(*journal.backlog());
            self.pace.lock().finished(sizes.snapshot);
        }
        Ok(())
    }

    /// Keeps room on the disk for the next snapshot, and no more.
    pub(crate) fn fit_reserve(&self, live: Live) {
        self.reserve.trim_to(live.reserve(0));
        self.reserve.refill(live.reserve(0));
    }

    /// Begins to read the files again, of a store that is at `head` or later.
    pub(crate) fn reread(&self, head: &Head, builds_map: bool) -> Result<Replay, Error> {
        match &self.home {
            Home::Directory(files) => Replay::begin(files, builds_map),
            Home::Bucket(objects) => {
                let (mut replay, goal) = (Replay::default(), objects.goal_at(head));
                objects.rebuild((&mut replay, builds_map), goal, &objects.list()?)?;
                Ok(replay)
            }
        }
    }

    /// Reads on to the last sealed record, which is that of `head` or later.
    pub(crate) fn catch_up(&self, replay: &mut Replay, head: &Head) -> Result<(), Error> {
        let end = self.journal.lock().sealed_end();
        match &self.home {
            Home::Directory(files) => replay.read_to(files, end),
            Home::Bucket(objects) => objects.advance(replay, head),
        }
    }
}
