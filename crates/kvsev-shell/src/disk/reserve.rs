//! Disk space that is set aside for removals, and for the snapshot that gives their space back.
//!
//! It is allocated past the end of an empty file, so a copy of the directory does not carry it. A
//! write that stores anything is admitted only while the reserve is whole. Any write to the
//! store's files that then finds the disk full draws on it. Space goes from the reserve straight to
//! that file, since whatever filled the disk may take all that is left free.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{Mode, OFlags};

use super::seam::DiskFile;

/// The reserve grows by this much at a time, so that most commits leave it alone.
const STEP: u64 = 1 << 20;
/// A draw takes this much more than it must, so that the next removals need none.
const AHEAD: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Reserve {
    /// `None` on a test's disk, and for a backup or a bucket.
    directory: Option<PathBuf>,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    file: Option<File>,
    held: u64,
    /// The size of the snapshot that is being written, which has its space already.
    lent: u64,
}

impl Space {
    /// Where the file system cannot allocate ahead, nothing is held.
    fn grow_to(&mut self, bytes: u64) -> io::Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| bytes > self.held) {
            match file.allocate(self.held, bytes - self.held) {
                Ok(()) => self.held = bytes,
                Err(error) if is_full(&error) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// No call frees only a part of what lies past a file's end.
    fn shrink_to(&mut self, bytes: u64) {
        if bytes < self.held && self.file.as_ref().is_some_and(|f| f.set_len(0).is_ok()) {
            self.held = 0;
            let _ = self.grow_to(bytes);
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    [ErrorKind::StorageFull, ErrorKind::QuotaExceeded].contains(&error.kind())
}

fn full() -> io::Error {
    let why = "No space left on device, beyond what is kept for removals and a snapshot";
    io::Error::new(ErrorKind::StorageFull, why)
}

impl Reserve {
    pub(super) fn new(directory: Option<&Path>) -> Self {
        let (directory, space) = (directory.map(Path::to_owned), Mutex::default());
        Self { directory, space }
    }

    fn space(&self, flags: OFlags) -> MutexGuard<'_, Space> {
        let mut space = self.space.lock();
        if let (None, Some(directory)) = (&space.file, &self.directory) {
            let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let opened =
                rustix::fs::open(directory.join("reserve"), flags, Mode::RUSR | Mode::WUSR);
            // One that holds anything is somebody else's.
            if let Ok(file) = opened.map(File::from)
                && let Ok(found) = file.metadata()
                && found.is_file()
                && found.len() == 0
            {
                (space.file, space.held) = (Some(file), 512 * found.blocks());
            }
        }
        space
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        let disk = (self.directory.as_ref()).and_then(|it| rustix::fs::statvfs(it).ok());
        // Some file systems count nothing.
        (disk.filter(|disk| disk.f_blocks > 0))
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Makes the reserve at least `bytes`, or leaves it as it is.
    pub(crate) fn keep(&self, bytes: u64) -> io::Result<()> {
        let mut space = self.space(OFlags::CREATE);
        let bytes = bytes.saturating_sub(space.lent);
        let lacking = bytes.saturating_sub(space.held);
        if lacking == 0 {
            return Ok(());
        }
        let spare = self.free_bytes().checked_sub(lacking).ok_or_else(full)?;
        space.grow_to(bytes.saturating_add(STEP.min(spare / 2)))
    }

    /// Brings the reserve as near to `bytes` as the disk allows, and says whether it got there.
    pub(crate) fn refill(&self, bytes: u64) -> bool {
        self.keep(bytes).is_ok() || {
            let mut space = self.space(OFlags::empty());
            let all = space.held.saturating_add(self.free_bytes());
            let _ = space.grow_to(all.min(bytes));
            false
        }
    }

    /// Gives back what is well over `bytes`.
    pub(crate) fn trim_to(&self, bytes: u64) {
        let mut space = self.space(OFlags::empty());
        if space.held > bytes.saturating_add(STEP) {
            space.shrink_to(bytes);
        }
    }

    /// Whether a file of `bytes` fits, with the reserve's help.
    pub(crate) fn check_room(&self, bytes: u64) -> io::Result<()> {
        let lacking = bytes.saturating_sub(self.space(OFlags::empty()).held);
        let spare = self.free_bytes().checked_sub(lacking);
        spare.map(drop).ok_or_else(full)
    }

    /// Gives `snapshot` its space. Until the loan is dropped, the reserve may be that much smaller.
    pub(super) fn lend(&self, snapshot: &dyn DiskFile, bytes: u64) -> Loan<'_> {
        self.space(OFlags::empty()).lent = bytes;
        // If it does not fit after all, its writes will say so.
        let _ = self.drawing(bytes, || snapshot.allocate(0, bytes));
        Loan(self)
    }

    /// Writes to one of the store's files, with the reserve's help if the disk is full.
    pub(super) fn write(&self, file: &dyn DiskFile, bytes: &[u8], offset: u64) -> io::Result<()> {
        let written = file.write_all_at(bytes, offset);
        if !written.as_ref().is_err_and(is_full) {
            return written;
        }
        // The last of the reserve may do, though it is less than was asked for.
        let len = bytes.len() as u64 + AHEAD;
        let _ = self.drawing(len, || file.allocate(offset, len));
        file.write_all_at(bytes, offset)
    }

    /// Repeats `step`, which takes about `bytes`, with more of the reserve given up each time that
    /// it finds the disk full.
    pub(super) fn drawing<T>(&self, bytes: u64, step: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let mut outcome = step();
        if outcome.as_ref().is_err_and(is_full) {
            let mut space = self.space(OFlags::empty());
            let lacking = bytes.saturating_sub(self.free_bytes());
            let (mut left, mut more) = (space.held, lacking.max(AHEAD / 8));
            while left > 0 && outcome.as_ref().is_err_and(is_full) {
                left = left.saturating_sub(more);
                space.shrink_to(left);
                (outcome, more) = (step(), (space.held / 64).max(AHEAD / 8));
            }
        }
        outcome
    }
}

pub(crate) struct Loan<'a>(&'a Reserve);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.space.lock().lent = 0;
    }
}
