//! What the client remembers across runs: each server's store, and each store's highest head.
//!
//! Each is one line of hexadecimal in a file of its own. A file is replaced whole, under a lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use kvsev_receipt::Head;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::error::{Alarm, Error};

/// A client holds the lock for one write, so one that keeps it this long has been suspended.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_FILE: u64 = 1024;

#[derive(Clone)]
pub(crate) struct Memory {
    folder: PathBuf,
    store_id: [u8; 32],
}

pub(crate) fn default_folder() -> Result<PathBuf, Error> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = (chosen.filter(|path| path.is_absolute()))
        .or_else(|| Some(env::home_dir()?.join(".local/state")));
    let why = "there is no home folder in which to remember heads; name a folder";
    Ok(state.ok_or(Error::BadInput(why.into()))?.join("kvsev"))
}

fn at<T>(path: &Path, outcome: io::Result<T>) -> Result<T, Error> {
    outcome.map_err(|error| Error::Memory(path.into(), error.into()))
}

/// A file that does not parse is an error. To take it for an empty memory would hide a rollback.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, Error> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(LONGEST_FILE).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            let damaged = || io::Error::new(ErrorKind::InvalidData, "the file is damaged");
            at(
                path,
                read.and_then(|_| parse(text.trim()).ok_or_else(damaged)),
            )
            .map(Some)
        }
    }
}

impl Memory {
    pub(crate) fn new(folder: PathBuf, store_id: [u8; 32]) -> Self {
        Self { folder, store_id }
    }

    pub(crate) fn head_file(&self) -> PathBuf {
        self.folder.join(hex::encode(self.store_id) + ".head")
    }

    /// Runs `work` off the executor.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let memory = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&memory)).await;
        at(&self.folder, done.map_err(io::Error::other))?
    }

    /// Notes that `server` has this store. Only if the caller `named` it may it replace another.
    pub(crate) fn bind(&self, server: &str, named: bool) -> Result<(), Error> {
        let name = hex::encode(Sha256::digest(server.to_ascii_lowercase()));
        let path = self.folder.join(name + ".server");
        let _lock = self.lock()?;
        let found = self.store_id;
        match read(&path, |text| hex::decode(text).ok()?.try_into().ok())? {
            Some(expected) if expected == found => Ok(()),
            Some(expected) if !named => Err(Alarm::OtherStore { expected, found }.into()),
            _ => self.replace(&path, &hex::encode(found)),
        }
    }

    pub(crate) fn head(&self) -> Result<Option<Head>, Error> {
        let is_own = |head: &Head| head.store_id() == self.store_id;
        read(&self.head_file(), |text| text.parse().ok().filter(is_own))
    }

    /// Remembers `new` if `old` is still remembered. Otherwise it returns the head that is.
    pub(crate) fn advance(&self, old: Option<Head>, new: Head) -> Result<Option<Head>, Error> {
        let _lock = self.lock()?;
        match self.head()? {
            Some(other) if Some(other) != old => Ok(Some(other)),
            _ => (self.replace(&self.head_file(), &new.to_string())).map(|()| None),
        }
    }

    fn lock(&self) -> Result<File, Error> {
        let (path, began) = (self.folder.join("lock"), Instant::now());
        let lock = || {
            (DirBuilder::new().recursive(true).mode(0o700)).create(&self.folder)?;
            let file = fs::OpenOptions::new()
                .create(true)
                .append(true)
                .open(&path)?;
            loop {
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                        thread::sleep(Duration::from_millis(2));
                    }
                    locked => return locked.map(|()| file).map_err(io::Error::from),
                }
            }
        };
        at(&path, lock())
    }

    fn replace(&self, path: &Path, line: &str) -> Result<(), Error> {
        let replace = || {
            let mut file = NamedTempFile::new_in(&self.folder)?;
            writeln!(file, "{line}")?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&self.folder)?.sync_all()
        };
        at(path, replace())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_of_the_first_release_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let (id, head) = ("07".repeat(32), "07".repeat(32) + &"01".repeat(80));
        let server = "d9a2d82378ab03b39e3c02dec9ef0c4db1ebca23fc2e735c8ca5429e1f31ba1f.server";
        fs::write(folder.path().join(server), format!("{id}\n")).unwrap();
        fs::write(folder.path().join(id + ".head"), format!("{head}\n")).unwrap();

        let memory = |id| Memory::new(folder.path().into(), [id; 32]);
        assert_eq!(memory(7).head().unwrap(), Some(head.parse().unwrap()));
        let other = memory(8).bind("Cache:11211", false);
        assert!(matches!(other, Err(Error::Alarm(Alarm::OtherStore { .. }))));
        memory(7).bind("Cache:11211", false).unwrap();
    }

    #[test]
    fn clients_that_write_at_once_lose_no_update() {
        let folder = tempfile::tempdir().unwrap();
        let memory = Memory::new(folder.path().join("new/folder"), [0; 32]);
        let first: Head = "0".repeat(224).parse().unwrap();
        assert_eq!(memory.advance(None, first).unwrap(), None);
        let add_one = || {
            let mut old = first;
            let next = |old: Head| Head::from(old.as_ref().renewed([0; 32]).unwrap());
            while let Some(other) = memory.advance(Some(old), next(old)).unwrap() {
                old = other;
            }
        };
        add_one();
        thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..10).for_each(|_| add_one())))
        });
        assert_eq!(memory.head().unwrap().unwrap().epoch(), 41);
    }
}
