//! A disk in memory, which can be full, broken or copied. Every directory exists on it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::disk::{Disk, DiskFile};

type Bytes = Arc<Mutex<Vec<u8>>>;

#[derive(Clone, Default)]
pub(super) struct TestDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: BTreeMap<PathBuf, Bytes>,
    locked: BTreeSet<PathBuf>,
    fault: Option<ErrorKind>,
}

impl TestDisk {
    pub(super) fn set_fault(&self, fault: Option<ErrorKind>) {
        self.0.lock().fault = fault;
    }

    /// The files at one moment, since each call on one holds the whole disk.
    pub(super) fn copy(&self) -> Self {
        let (disk, copy) = (self.0.lock(), Self::default());
        for (path, bytes) in &disk.files {
            let bytes = Arc::new(Mutex::new(bytes.lock().clone()));
            copy.0.lock().files.insert(path.clone(), bytes);
        }
        copy
    }

    /// A full disk fails only what `needs_room`.
    fn reach(&self, needs_room: bool) -> io::Result<MutexGuard<'_, State>> {
        let disk = self.0.lock();
        match disk.fault {
            Some(ErrorKind::StorageFull) if !needs_room => Ok(disk),
            Some(fault) => Err(fault.into()),
            None => Ok(disk),
        }
    }
}

struct Lock(TestDisk, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.lock().locked.remove(&self.1);
    }
}

impl Disk for TestDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        self.reach(true).map(drop)
    }

    fn lock_dir(&self, directory: &Path) -> io::Result<Box<dyn Send + Sync>> {
        if !self.reach(false)?.locked.insert(directory.into()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(self.clone(), directory.into())))
    }

    fn read_dir(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let disk = self.reach(false)?;
        let inside = (disk.files.keys()).filter(|path| path.parent() == Some(directory));
        Ok(Vec::from_iter(
            inside.filter_map(|path| Some(path.file_name()?.into())),
        ))
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.reach(false).map(drop)
    }

    fn open(&self, path: &Path, _: bool) -> io::Result<Box<dyn DiskFile>> {
        let bytes = self.reach(false)?.files.get(&absolute(path)?).cloned();
        let bytes = bytes.ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(File(self.clone(), bytes)))
    }

    fn create_new(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let (mut disk, path) = (self.reach(true)?, absolute(path)?);
        if disk.files.contains_key(&path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let bytes = disk.files.entry(path).or_default().clone();
        Ok(Box::new(File(self.clone(), bytes)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (mut disk, from, to) = (self.reach(false)?, absolute(from)?, absolute(to)?);
        let bytes = disk.files.remove(&from).ok_or(ErrorKind::NotFound)?;
        disk.files.insert(to, bytes);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let removed = self.reach(false)?.files.remove(&absolute(path)?);
        Ok(removed.map(drop).ok_or(ErrorKind::NotFound)?)
    }
}

struct File(TestDisk, Bytes);

fn span(offset: u64, len: usize) -> io::Result<Range<usize>> {
    let start = usize::try_from(offset).map_err(io::Error::other)?;
    Ok(start..start.checked_add(len).ok_or(ErrorKind::InvalidInput)?)
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        let _disk = self.0.reach(false)?;
        Ok(self.1.lock().len() as u64)
    }

    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (_disk, file) = (self.0.reach(false)?, self.1.lock());
        let found = file.get(span(offset, bytes.len())?);
        bytes.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (_disk, mut file) = (self.0.reach(true)?, self.1.lock());
        let span = span(offset, bytes.len())?;
        if file.len() < span.end {
            file.resize(span.end, 0);
        }
        file[span].copy_from_slice(bytes);
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let _disk = self.0.reach(false)?;
        self.1.lock().resize(span(len, 0)?.end, 0);
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        self.0.reach(false).map(drop)
    }
}
