//! The untrusted bytes. They are copied out once, and may change or vanish at any moment.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::header::{HEADER_LEN, Id, STEM, header};
use super::mapping::Mapping;
use crate::entry::Extent;
use crate::error::OpenError;

/// A file that no other tier can have open.
pub(super) struct Locked(File);

impl Locked {
    pub(super) fn new(file: File) -> Result<Self, OpenError> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

impl Deref for Locked {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Drop for Locked {
    /// Closing is not enough while a child that is being spawned has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(super) struct Medium {
    file: Locked,
    /// Where the next opening will look for it, if that is known.
    path: Option<PathBuf>,
    mapping: Option<Mapping>,
    /// Counts the syncs that have begun.
    syncs_begun: AtomicU64,
    /// The number of the last sync. `None` once one has failed: the system may then have dropped
    /// what it could not write, and would report success the next time.
    last_sync: Mutex<Option<u64>>,
}

impl Medium {
    pub(super) fn new(file: Locked, path: Option<PathBuf>, capacity: u64) -> Self {
        #[cfg(target_os = "linux")]
        let _only_a_hint = rustix::fs::fadvise(&*file, 0, None, rustix::fs::Advice::Random);
        Self {
            mapping: Mapping::new(&file, capacity),
            file,
            path,
            syncs_begun: AtomicU64::new(0),
            last_sync: Mutex::new(Some(0)),
        }
    }

    pub(super) fn name(&self) -> PathBuf {
        let descriptor = || format!("/dev/fd/{}", self.file.as_raw_fd()).into();
        self.path.clone().unwrap_or_else(descriptor)
    }

    /// Whether the file has lost its name, or another has that now.
    pub(super) fn is_gone(&self) -> io::Result<bool> {
        let identity = |it: &Metadata| match it.file_type().is_block_device() {
            true => (it.rdev(), None),
            false => (it.dev(), Some(it.ino())),
        };
        let open = self.file.metadata()?;
        match self.path.as_ref().map(fs::metadata) {
            Some(Ok(named)) => Ok(identity(&named) != identity(&open)),
            Some(Err(error)) if error.kind() != ErrorKind::PermissionDenied => Ok(true),
            // The process may have given up the right to look.
            _ => Ok(open.nlink() == 0),
        }
    }

    pub(super) fn has_header(&self, id: Id) -> bool {
        let mut found = header(id);
        self.file.read_exact_at(&mut found, 0).is_ok() && found == header(id)
    }

    pub(super) fn write_header(&self, id: Id) -> io::Result<()> {
        self.file.write_all_at(&header(id), 0)?;
        self.sync()
    }

    /// Writes the end of the header's `label`. The next sync makes it last.
    pub(super) fn write_stamp(&self, label: Id) -> io::Result<()> {
        let stamp = &label[STEM..];
        (self.file).write_all_at(stamp, HEADER_LEN - stamp.len() as u64)
    }

    /// How far an earlier user may have written.
    pub(super) fn len(&self) -> io::Result<u64> {
        match self.mapping {
            Some(_) => Ok(0),
            None => Ok(self.file.metadata()?.len()),
        }
    }

    /// Starts to fetch `extent`, if that takes no system call.
    #[inline]
    pub(super) fn prefetch_mapped(&self, extent: Extent) {
        if let Some(mapping) = &self.mapping {
            mapping.prefetch(extent);
        }
    }

    pub(super) fn prefetch(&self, extent: Extent) {
        self.prefetch_mapped(extent);
        #[cfg(target_os = "linux")]
        if self.mapping.is_none()
            && let len @ Some(_) = std::num::NonZero::new(extent.len() as u64)
        {
            let soon = rustix::fs::Advice::WillNeed;
            let _only_a_hint = rustix::fs::fadvise(&*self.file, extent.start(), len, soon);
        }
    }

    #[inline]
    pub(super) fn read(&self, extent: Extent, copy: &mut [u8]) -> io::Result<()> {
        match &self.mapping {
            Some(mapping) => (mapping.read(extent, copy)).ok_or(ErrorKind::UnexpectedEof.into()),
            None => self.file.read_exact_at(copy, extent.start()),
        }
    }

    pub(super) fn write(&self, extent: Extent, bytes: &[u8]) -> io::Result<()> {
        match &self.mapping {
            Some(mapping) => (mapping.write(extent, bytes)).ok_or(ErrorKind::StorageFull.into()),
            None => self.file.write_all_at(bytes, extent.start()),
        }
    }

    /// Makes earlier writes durable. Callers that wait together share one sync.
    pub(super) fn sync(&self) -> io::Result<()> {
        let too_early = self.syncs_begun.load(SeqCst);
        let mut last = self.last_sync.lock();
        let failed = || io::Error::other("an earlier sync failed, so the tier must be reopened");
        if last.ok_or_else(failed)? <= too_early {
            let number = self.syncs_begun.fetch_add(1, SeqCst) + 1;
            *last = None;
            self.file.sync_data()?;
            *last = Some(number);
        }
        Ok(())
    }

    /// Gives the system back what lies from `start` to `end`, after which the tier has written nothing.
    pub(super) fn discard(&self, start: u64, end: u64) -> io::Result<()> {
        if let Some(mapping) = &self.mapping {
            return mapping.discard(&self.file, start, end);
        }
        match self.file.metadata()?.len() {
            // What lies further on is not ours to cut off.
            len if len > end => self.punch(start, end),
            len if len > start => self.file.set_len(start)?,
            _ => {}
        }
        Ok(())
    }

    /// Gives back the blocks of a file between two offsets, where the system can do that.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn punch(&self, start: u64, end: u64) {
        #[cfg(target_os = "linux")]
        if self.len().is_ok_and(|len| len > start) {
            use rustix::fs::{FallocateFlags, fallocate};
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _only_a_hint = fallocate(&*self.file, punch, start, end - start);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use crate::TierInsides;
    use std::sync::Arc;

    use kvsev::{OwnerKey, Store};

    use super::*;
    use crate::entry::Locator;
    use crate::error::Error;
    use crate::sealed::SealedIndex;
    use crate::tier::Tier;

    #[test]
    #[cfg_attr(miri, ignore = "it opens files")]
    fn a_durable_index_names_no_value_that_was_not_synced() {
        let directory = tempfile::tempdir().unwrap();
        let builder = Store::builder()
            .simulated()
            .directory(directory.path().join("index"));
        let store = builder
            .owner_key(OwnerKey::from_bytes(&[7; 32]))
            .create()
            .unwrap();
        let tier = Tier::file(directory.path().join("tier"), 1 << 20).unwrap();
        let tier = tier.serve(Some(&store), Locator::decode).unwrap();
        let mut tier = Arc::into_inner(tier).unwrap();
        // This device takes every write, and refuses to sync.
        tier.medium.file = Locked(File::options().write(true).open("/dev/zero").unwrap());

        let index = SealedIndex::new(store);
        let insert = |value: &[u8]| index.write(&tier, &[(vec![], Some(tier.store(value)?))]);
        insert(b"short").unwrap();
        for _ in 0..2 {
            assert!(matches!(insert(&[1; 99]), Err(Error::Io(_))));
        }
        assert_eq!(index.get(&tier, b"").unwrap().unwrap(), b"short");
        assert_eq!(tier.stats().used, 0);
    }
}
