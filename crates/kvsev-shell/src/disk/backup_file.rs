//! The name of a backup. It replaces nothing, and appears only once the backup is whole.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{is_stores_name, parent_of};
use super::seam::{Disk, Os};
use crate::entropy;
use crate::error::{At, Error};

/// An empty file under a passing name, beside the backup that it is to be. Dropping it removes it.
#[derive(derive_more::Debug)]
#[debug("BackupFile({destination:?})")]
pub struct BackupFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    destination: PathBuf,
}

impl BackupFile {
    /// Begins the backup `destination` of a store, which may have a `directory`.
    pub fn create(destination: &Path, directory: Option<&Path>) -> Result<(Self, File), Error> {
        Self::create_on(Arc::new(Os), destination, directory, Os::create_file)
    }

    pub(crate) fn create_on<F>(
        disk: Arc<dyn Disk>,
        destination: &Path,
        directory: Option<&Path>,
        create_new: impl FnOnce(&Path) -> io::Result<F>,
    ) -> Result<(Self, F), Error> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let (folder, name) = (parent_of(destination), destination.file_name());
        let refuse = |why| Err(io::Error::new(ErrorKind::InvalidInput, why)).at(destination);
        if directory.is_some_and(|it| real(folder).starts_with(real(it))) {
            return refuse("a backup must lie outside the data directory");
        }
        if name.is_none_or(|name| name.to_str().is_some_and(is_stores_name)) {
            return refuse("a store would take a backup of this name for a file of its own");
        }
        super::files::check_absent(&*disk, destination)?;
        let unique = hex::encode(entropy::fresh::<16>()?);
        let path = folder.join(format!("kvsev-{unique}.partial"));
        let file = create_new(&path).at(destination)?;
        let name = Self {
            disk,
            path,
            destination: destination.into(),
        };
        Ok((name, file))
    }

    /// Gives the synced file its name for good.
    pub fn publish(self) -> Result<(), Error> {
        let (disk, destination) = (&self.disk, &self.destination);
        // A rename replaces what it finds, and not every file system has one that does not.
        disk.create_new(destination).at(destination)?;
        let renamed = disk.rename(&self.path, destination);
        (renamed.inspect_err(|_| _ = disk.remove_file(destination))).at(destination)?;
        disk.sync_dir(parent_of(destination)).at(destination)
    }
}

impl Drop for BackupFile {
    fn drop(&mut self) {
        let _ = self.disk.remove_file(&self.path);
    }
}
