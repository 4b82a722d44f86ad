//! A store's directory: what its files are called, and how they come and go.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keys::Keys;
use super::reserve::{Loan, Reserve};
use super::sealed::{HEADER_LEN, Kind, Raw, SealedFile};
use super::seam::{Disk, DiskFile, Os};
use crate::error::{At, Error, FileProblem, OpenError};
use crate::owner_key::OwnerKey;

const PARTIAL: &str = ".partial";

pub(crate) struct Files {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) directory: PathBuf,
    pub(crate) keys: Keys,
    pub(crate) reserve: Arc<Reserve>,
}

/// The files that count: the newest snapshot, and the logs from its number on.
#[derive(Clone, Copy)]
pub(crate) struct Listing {
    /// A store begins with log 0, which needs no snapshot.
    pub(super) first: u64,
    pub(super) last: u64,
}

/// A file that is still being written. Dropping it removes it.
pub(crate) struct Partial<'a> {
    files: &'a Files,
    pub(crate) file: SealedFile,
    destination: PathBuf,
}

impl Kind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Log => "log-",
            Self::Snapshot => "snapshot-",
        }
    }

    fn name(self, number: u64) -> String {
        format!("{}{number:010}", self.prefix())
    }

    fn number_in(self, name: &str) -> Option<u64> {
        let number = name.strip_prefix(self.prefix())?.parse().ok()?;
        (number < u64::MAX && name == self.name(number)).then_some(number)
    }
}

fn parse_name(name: &str) -> Option<(Kind, u64)> {
    let mut kinds = [Kind::Log, Kind::Snapshot].into_iter();
    kinds.find_map(|kind| Some((kind, kind.number_in(name)?)))
}

pub(super) fn is_stores_name(name: &str) -> bool {
    parse_name(name.strip_suffix(PARTIAL).unwrap_or(name)).is_some()
}

pub(super) fn check_absent(disk: &dyn Disk, path: &Path) -> Result<(), Error> {
    match disk.open(path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).at(path),
        Ok(_) => {
            let why = "the file exists, and is not replaced";
            Err(io::Error::new(ErrorKind::AlreadyExists, why)).at(path)
        }
    }
}

pub(super) fn parent_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

impl Files {
    /// Without a `disk`, the files are the operating system's.
    pub(crate) fn new(
        disk: Option<Arc<dyn Disk>>,
        directory: &Path,
        owner: OwnerKey,
    ) -> Result<Self, Error> {
        // The process may change its working directory later.
        let directory = std::path::absolute(directory).at(directory)?;
        Ok(Self {
            reserve: Arc::new(Reserve::new(disk.is_none().then_some(&directory))),
            disk: disk.unwrap_or_else(|| Arc::new(Os)),
            directory,
            keys: Keys::new(owner),
        })
    }

    pub(crate) fn path(&self, kind: Kind, number: u64) -> PathBuf {
        self.directory.join(kind.name(number))
    }

    /// Keeps other stores out. There is no lock if there is no directory, and it may not be made.
    pub(crate) fn lock(&self, may_create: bool) -> Result<Option<Box<dyn Send + Sync>>, Error> {
        super::closing::wait_for(&self.directory);
        match self.disk.lock_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(OpenError::Locked(self.directory.clone()).into())
            }
            Err(error) if error.kind() == ErrorKind::NotFound && may_create => {
                self.create_directory(&self.directory)?;
                self.lock(false)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            locked => locked.map(Some).at(&self.directory),
        }
    }

    fn create_directory(&self, directory: &Path) -> Result<(), Error> {
        let parent = parent_of(directory);
        let mut created = self.disk.create_dir(directory);
        if (created.as_ref())
            .is_err_and(|e| e.kind() == ErrorKind::NotFound && parent != Path::new("."))
        {
            self.create_directory(parent)?;
            created = self.disk.create_dir(directory);
        }
        match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created.at(directory),
        }
    }

    /// Makes the directory's entries last, and the path to it, which an earlier try may have made.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        // No store has made anything where it meets one of these.
        let foreign = [PermissionDenied, ReadOnlyFilesystem, InvalidInput];
        for parent in self.directory.ancestors().skip(1) {
            match self.disk.sync_dir(parent) {
                Err(error) if foreign.contains(&error.kind()) => {}
                synced => synced.at(parent)?,
            }
        }
        self.disk.sync_dir(&self.directory).at(&self.directory)
    }

    fn names(&self) -> Result<impl Iterator<Item = String>, Error> {
        let names = self.disk.read_dir(&self.directory).at(&self.directory)?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()))
    }

    pub(crate) fn holds_at_most_empty_log(&self, log: u64) -> Result<bool, Error> {
        let is_empty = || {
            matches!(
                self.log(log, false).and_then(|it| it.size()),
                Ok(HEADER_LEN)
            )
        };
        let mut found = self.names()?.filter_map(|name| parse_name(&name));
        Ok(found.all(|file| file == (Kind::Log, log) && is_empty()))
    }

    /// `None` if the directory has no file of any store.
    pub(crate) fn list(&self) -> Result<Option<Listing>, Error> {
        let found = Vec::from_iter(self.names()?.filter_map(|name| parse_name(&name)));
        let numbers = |wanted: Kind| {
            let of_kind = found.iter().filter(move |(kind, _)| *kind == wanted);
            of_kind.map(|&(_, number)| number)
        };
        let Some(last) = found.iter().map(|&(_, number)| number).max() else {
            return Ok(None);
        };
        self.check_owner(&found)?;
        let missing = |kind, number| Err(FileProblem::Missing.at(&self.path(kind, number)));
        let first = numbers(Kind::Snapshot).max().unwrap_or(0);
        let mut logs = Vec::from_iter(numbers(Kind::Log).filter(|&log| log >= first));
        logs.sort_unstable();
        let mut wanted = (first..=last).zip(0..);
        match wanted.find(|(number, at)| logs.get(*at) != Some(number)) {
            Some((0, _)) if last > 0 => missing(Kind::Snapshot, logs[0]),
            Some((number, _)) => missing(Kind::Log, number),
            None => Ok(Some(Listing { first, last })),
        }
    }

    /// Tells a wrong key from another store's file among this one's.
    fn check_owner(&self, found: &[(Kind, u64)]) -> Result<(), Error> {
        let (mut has_own, mut foreign) = (false, None);
        for &(kind, number) in found {
            match self.open(&self.path(kind, number), kind, false) {
                Ok(_) => has_own = true,
                Err(Error::File(error)) => {
                    if let FileProblem::WrongKey { store_id } = *error.problem() {
                        foreign = Some((store_id, error));
                    }
                }
                Err(error) => return Err(error),
            }
        }
        match foreign {
            Some((store_id, error)) if has_own => {
                Err(FileProblem::OtherStore { store_id }.at(error.path()))
            }
            Some((_, error)) => Err(error.into()),
            None => Ok(()),
        }
    }

    fn raw(&self, file: Box<dyn DiskFile>, path: &Path, kind: Kind) -> Raw {
        let reserve = self.reserve.clone();
        Raw {
            reserve,
            ..Raw::new(file.into(), path, kind)
        }
    }

    /// Each call derives the file's key anew.
    pub(crate) fn open(&self, path: &Path, kind: Kind, writes: bool) -> Result<SealedFile, Error> {
        let file = self.disk.open(path, writes).found_at(path)?;
        self.keys.open(self.raw(file, path, kind))
    }

    pub(super) fn log(&self, number: u64, writes: bool) -> Result<SealedFile, Error> {
        self.open(&self.path(Kind::Log, number), Kind::Log, writes)
    }

    pub(crate) fn check_absent(&self, path: &Path) -> Result<(), Error> {
        check_absent(&*self.disk, path)
    }

    /// Begins one of this directory's files.
    pub(crate) fn create(&self, kind: Kind, number: u64) -> Result<Partial<'_>, Error> {
        let path = self.directory.join(kind.name(number) + PARTIAL);
        let _ = self.disk.remove_file(&path);
        let raw = self.reserve.drawing(0, || self.disk.create_new(&path));
        let file = self.keys.seal(self.raw(raw.at(&path)?, &path, kind));
        Ok(Partial {
            files: self,
            file: file.inspect_err(|_| _ = self.disk.remove_file(&path))?,
            destination: self.path(kind, number),
        })
    }

    /// Removes the files before snapshot `first`, and those that were left unfinished.
    ///
    /// No file may be in the making, and the directory must have been synced since that snapshot.
    pub(crate) fn trim(&self, first: u64) -> Result<(), Error> {
        for name in self.names()? {
            let is_spent = match name.strip_suffix(PARTIAL) {
                Some(name) => parse_name(name).is_some(),
                None => parse_name(&name).is_some_and(|(_, number)| number < first),
            };
            if is_spent {
                let path = self.directory.join(name);
                self.disk.remove_file(&path).at(&path)?;
            }
        }
        Ok(())
    }
}

impl<'a> Partial<'a> {
    /// Takes the space for a snapshot of `bytes` at once.
    pub(crate) fn borrow_room(&self, bytes: u64) -> Loan<'a> {
        self.files.reserve.lend(&*self.file.raw.file, bytes)
    }

    /// Gives the synced file its name for good. After an error, it may or may not have that name.
    pub(crate) fn publish(self) -> Result<(), Error> {
        let (disk, parent) = (&self.files.disk, parent_of(&self.destination));
        (disk.rename(&self.file.raw.path, &self.destination)).at(&self.destination)?;
        disk.sync_dir(parent).at(parent)
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        let _ = self.files.disk.remove_file(&self.file.raw.path);
    }
}
