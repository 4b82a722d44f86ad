//! All that a store asks of a file system, so that tests can put a failing one in its place.

#![cfg_attr(not(feature = "danger-tamper"), allow(unreachable_pub))]
#![allow(
    missing_docs,
    reason = "each method does what its namesake in `std::fs` does"
)]

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub trait Disk: Send + Sync {
    fn create_dir(&self, directory: &Path) -> io::Result<()>;
    /// Holds the directory until the result is dropped. `WouldBlock` means that someone else does.
    fn lock_dir(&self, directory: &Path) -> io::Result<Box<dyn Send + Sync>>;
    fn read_dir(&self, directory: &Path) -> io::Result<Vec<OsString>>;
    /// Makes creations, renames and removals last.
    fn sync_dir(&self, directory: &Path) -> io::Result<()>;
    fn open(&self, path: &Path, writable: bool) -> io::Result<Box<dyn DiskFile>>;
    fn create_new(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync_data(&self) -> io::Result<()>;
    /// Takes disk space for these bytes, and leaves the file's size alone.
    fn allocate(&self, _offset: u64, _len: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The operating system's file system.
pub(crate) struct Os;

/// A lock on the directory itself, which needs no file and ends with its process.
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // A child between `fork` and `exec` shares the descriptor, so closing it is not enough.
        let _ = self.0.unlock();
    }
}

impl Os {
    pub(super) fn create_file(path: &Path) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        options.open(path)
    }
}

impl Disk for Os {
    fn create_dir(&self, directory: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(directory)
    }

    fn lock_dir(&self, directory: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = File::open(directory)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }

    fn read_dir(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let entries = fs::read_dir(directory)?;
        entries.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn sync_dir(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }

    fn open(&self, path: &Path, writable: bool) -> io::Result<Box<dyn DiskFile>> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::options().read(true).write(writable).open(path)?;
        Ok(Box::new(file))
    }

    fn create_new(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Self::create_file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, bytes, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync_data(&self) -> io::Result<()> {
        File::sync_data(self)
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        let flags = rustix::fs::FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(self, flags, offset, len)?)
    }
}
