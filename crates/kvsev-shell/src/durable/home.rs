//! Where a durable store lies.

use std::path::Path;
use std::sync::Arc;

use crate::disk::{BackupFile, Disk, DiskFile, Files, Keys, Kind, Os, Raw, Reserve, SealedFile};
use crate::error::{At, Error};
use crate::objects::Objects;

#[derive(Clone)]
pub(crate) enum Home {
    Directory(Arc<Files>),
    Bucket(Arc<Objects>),
}

impl Home {
    /// What errors call it.
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Directory(files) => &files.directory,
            Self::Bucket(objects) => &objects.path,
        }
    }

    pub(crate) fn keys(&self) -> &Keys {
        match self {
            Self::Directory(files) => &files.keys,
            Self::Bucket(objects) => &objects.keys,
        }
    }

    pub(crate) fn bucket(&self) -> Option<&Arc<Objects>> {
        match self {
            Self::Directory(_) => None,
            Self::Bucket(objects) => Some(objects),
        }
    }

    /// A bucket's has no end.
    pub(super) fn reserve(&self) -> Arc<Reserve> {
        match self {
            Self::Directory(files) => files.reserve.clone(),
            Self::Bucket(_) => Arc::default(),
        }
    }

    /// The disk of its backups.
    fn disk(&self) -> Arc<dyn Disk> {
        match self {
            Self::Directory(files) => files.disk.clone(),
            Self::Bucket(_) => Arc::new(Os),
        }
    }

    pub(super) fn open_backup(&self, path: &Path) -> Result<SealedFile, Error> {
        let file = self.disk().open(path, false).found_at(path)?;
        self.keys()
            .open(Raw::new(file.into(), path, Kind::Snapshot))
    }

    /// Has `write` fill a new file outside the store, which appears as `path` if that succeeds.
    pub(crate) fn back_up_to<T>(
        &self,
        path: &Path,
        write: impl FnOnce(Box<dyn DiskFile>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let directory = self.bucket().is_none().then(|| self.path());
        let create = |path: &Path| self.disk().create_new(path);
        let (name, file) = BackupFile::create_on(self.disk(), path, directory, create)?;
        let written = write(file)?;
        name.publish().map(|()| written)
    }
}
