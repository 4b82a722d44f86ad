//! When a snapshot is taken, and how it replaces the files before it.

use super::Durable;
use super::backup;
use super::pace::Room;
use crate::disk::snapshot::Prologue;
use crate::disk::{Kind, Replay};
use crate::error::Error;
use crate::version::{FEWEST_HEADS, Live};

impl Durable {
    pub(crate) fn is_snapshot_due(&self, live: Live) -> bool {
        let (reserve, backlog) = (&self.files.reserve, self.journal.lock().backlog);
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
        (self.pace.lock()).began(std::mem::take(&mut journal.backlog), live.whole);
        self.files.check_room(live.least)?;
        Ok((take()?, journal.rotate(&self.files)?))
    }

    pub(crate) fn write_snapshot(
        &self,
        (number, live): (u64, Live),
        mut prologue: Prologue,
        pieces: impl Iterator<Item = Result<Vec<u8>, Error>>,
    ) -> Result<(), Error> {
        let (files, mut size) = (&self.files, live.whole);
        if files.check_room(size).is_err() {
            // Receipts then reach less far back, which is better than a disk that stays full.
            prologue.earlier.0 = prologue.earlier.last(FEWEST_HEADS).collect();
            size = live.least;
        }
        let partial = files.create(Kind::Snapshot, number)?;
        let _loan = partial.borrow_room(size);
        backup::write_checked(files, &partial.file, &prologue, pieces, None)?;
        let size = partial.file.size()?;
        partial.publish()?;
        self.pace.lock().finished(size);
        files.trim(number)
    }

    /// Keeps room on the disk for the next snapshot, and no more.
    pub(crate) fn fit_reserve(&self, live: Live) {
        self.files.reserve.trim_to(live.reserve(0));
        self.files.reserve.refill(live.reserve(0));
    }

    /// Reads on to the last sealed record.
    pub(crate) fn catch_up(&self, replay: &mut Replay) -> Result<(), Error> {
        let end = self.journal.lock().sealed_end();
        replay.read_to(&self.files, end)
    }
}
