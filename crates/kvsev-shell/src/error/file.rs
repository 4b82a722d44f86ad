//! What can be wrong with one file.

use std::io;
use std::path::{Path, PathBuf};

use super::Error;

/// The format of the files that this release writes.
pub(crate) const VERSION: u32 = 3;

/// A file, a directory or an object in a bucket that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", .0.0.display(), .0.1)]
pub struct FileError(Box<(PathBuf, FileProblem)>);

impl FileError {
    pub(crate) fn io(path: &Path, error: &io::Error) -> Self {
        let (kind, message) = (error.kind(), error.to_string());
        Self(Box::new((path.into(), FileProblem::Io { kind, message })))
    }

    /// The file or directory. That of an object begins with its bucket's name.
    pub fn path(&self) -> &Path {
        &self.0.0
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &FileProblem {
        &self.0.1
    }
}

/// What is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FileProblem {
    /// The operating system or the bucket refused, as when the disk is full.
    #[error("{message}")]
    Io {
        /// The kind of its error.
        kind: io::ErrorKind,
        /// What it said.
        message: String,
    },
    /// The other files need this one.
    #[error("the file is missing")]
    Missing,
    /// Its bytes are not those that the store wrote.
    #[error("the file is damaged or cut short, at or after byte {offset}")]
    Damaged {
        /// Where the first part that fails begins.
        offset: u64,
    },
    /// It does not begin as a file of its kind does.
    #[error("it is not the kind of KVSEV file that is needed here, or its start is damaged")]
    Unrecognised,
    /// A later release wrote it.
    #[error(
        "the file is in the newer format {version}, and this release reads formats up to {VERSION}"
    )]
    NewerFormat {
        /// The version of its format.
        version: u32,
    },
    /// It was written under another owner key, and so were any other files beside it.
    #[error(
        "wrong owner key, or another store's files: these belong to store {}",
        hex::encode(store_id)
    )]
    WrongKey {
        /// The store that wrote it.
        store_id: [u8; 32],
    },
    /// It lies among this store's files, but is another store's.
    #[error("the file belongs to another store, {}", hex::encode(store_id))]
    OtherStore {
        /// The store that wrote it.
        store_id: [u8; 32],
    },
    /// It is authentic, but comes from another time or copy than the files before it.
    #[error("its epoch {epoch} does not continue the files before it")]
    OutOfSequence {
        /// The epoch that does not fit.
        epoch: u64,
    },
    /// It is authentic, but what it holds does not hash to its head.
    #[error("what it holds for epoch {epoch} does not hash to that epoch's head")]
    WrongRoot {
        /// The epoch of that head.
        epoch: u64,
    },
}

impl FileProblem {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::File(FileError(Box::new((path.into(), self))))
    }
}

/// Names the file in the operating system's errors.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;

    /// The same, for a file that the store needs.
    fn found_at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|error| FileError::io(path, &error).into())
    }

    fn found_at(self, path: &Path) -> Result<T, Error> {
        match self {
            Err(e) if e.kind() == io::ErrorKind::NotFound => Err(FileProblem::Missing.at(path)),
            other => other.at(path),
        }
    }
}
