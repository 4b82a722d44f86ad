//! A durable store's objects in a bucket, which `docs/spec/files.md` specifies.
//!
//! | Module | Job |
//! |---|---|
//! | `name` | What the objects are called, and what a listing of them shows |
//! | `file` | Objects in the shape of files, so that their formats are a directory's |
//! | `upload` | The log: one object for each record |
//! | `walk` | Rebuilds the version of a given head |
//! | `snapshots` | Writes a snapshot, and removes what it replaces |
//! | `audit` | Notices a bucket that went back under a running store |
//!
//! Nothing locks a bucket, and a request that timed out may still take effect. So a name never stands
//! for two things, and only what no later version can need is ever deleted.

mod audit;
mod file;
mod name;
mod snapshots;
mod upload;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use self::audit::Audit;
use self::file::Object;
use self::name::Listing;
use self::name::{Name, Sort};
pub(crate) use self::upload::Upload;
use crate::bucket::Bucket;
use crate::disk::{Keys, Kind, Raw, SealedFile};
use crate::entropy;
use crate::error::{At, Error, FileProblem};
use crate::owner_key::OwnerKey;

/// What one more request costs an opening, in bytes of log.
const OBJECT_COST: u64 = 4 << 10;

pub(crate) struct Objects {
    bucket: Arc<dyn Bucket>,
    /// The bucket's name.
    pub(crate) path: PathBuf,
    pub(crate) keys: Keys,
    /// Whether the last record failed to go up.
    pub(crate) is_failing: AtomicBool,
    /// The snapshots that this store has read back, and whose predecessors may still be there.
    untrimmed: Mutex<Vec<Name>>,
}

impl Objects {
    pub(crate) fn new(bucket: Arc<dyn Bucket>, owner: OwnerKey) -> Self {
        Self {
            path: bucket.name().into(),
            bucket,
            keys: Keys::new(owner),
            is_failing: false.into(),
            untrimmed: Mutex::default(),
        }
    }

    fn path_of(&self, name: &Name) -> PathBuf {
        self.path.join(name.to_string())
    }

    fn put(&self, name: &Name, bytes: &[u8], replaces: bool) -> Result<(), Error> {
        (self.bucket.put(&name.to_string(), bytes, replaces)).at(&self.path_of(name))
    }

    /// Stores `len` bytes that nobody reads, and that go with the next snapshot.
    pub(crate) fn rehearse(&self, epoch: u64, len: usize) -> Result<(), Error> {
        let name = Name::new(Sort::Rehearsal, &self.keys, epoch, entropy::fresh()?);
        self.put(&name, &entropy::noise(len)?, true)
    }

    /// Finds out whether a bucket that has failed a record takes objects again.
    pub(crate) fn retry(&self, epoch: u64) {
        if self.is_failing.load(Relaxed) && self.rehearse(epoch, 0).is_ok() {
            self.is_failing.store(false, Relaxed);
        }
    }

    fn open(&self, name: &Name, kind: Kind) -> Result<SealedFile, Error> {
        let path = self.path_of(name);
        let object = Object::of(self.bucket.get(&name.to_string()).found_at(&path)?);
        self.keys.open(Raw::new(Arc::new(object), &path, kind))
    }

    /// This store's objects, but for the records before epoch `since`.
    fn list_since(&self, since: u64) -> Result<Listing, Error> {
        let tag = name::tag(&self.keys);
        let found = self.bucket.list(&name::before_record(tag, since));
        Ok(Listing::new(found.at(&self.path)?, tag))
    }

    /// All of this store's objects. It fails if there are only another store's.
    pub(crate) fn list(&self) -> Result<Listing, Error> {
        let found = self.bucket.list("").at(&self.path)?;
        let listing = Listing::new(found, name::tag(&self.keys));
        let Some((other, kind)) = listing.foreign.filter(|_| listing.newest().is_none()) else {
            return Ok(listing);
        };
        // Its header says whose it is.
        self.open(&other, kind)?;
        Err(FileProblem::Unrecognised.at(&self.path_of(&other)))
    }
}

/// Whether it is the bucket that failed, and not what it holds.
pub(crate) fn is_outage(error: &Error) -> bool {
    matches!(error, Error::File(it) if matches!(it.problem(), FileProblem::Io { .. }))
}

pub(crate) fn is_missing(error: &Error) -> bool {
    matches!(error, Error::File(it) if *it.problem() == FileProblem::Missing)
}
