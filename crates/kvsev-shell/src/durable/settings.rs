//! The settings of a store that has files.

use std::path::PathBuf;
use std::sync::Arc;

use super::Home;
use crate::bucket::Bucket;
use crate::disk::{Disk, Files};
use crate::error::{BadInput, Error, OpenError};
use crate::head::Head;
use crate::objects::Objects;
use crate::owner_key::OwnerKey;

#[derive(Clone)]
pub(crate) enum Place {
    Directory(PathBuf),
    Bucket(Arc<dyn Bucket>),
}

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) place: Option<Place>,
    pub(crate) expected: Option<Head>,
    pub(crate) skips_rollback_check: bool,
    pub(crate) may_change_anchor: bool,
    /// For tests that open a store many times, and never beside another copy.
    pub(crate) skips_takeover_wait: bool,
    pub(crate) snapshot_after: Option<u64>,
    pub(crate) disk: Option<Arc<dyn Disk>>,
}

impl Settings {
    /// `None` for a store in memory.
    pub(crate) fn home(&self, owner: Option<&OwnerKey>) -> Result<Option<Home>, Error> {
        let Some(place) = &self.place else {
            return (self.expected).map_or(Ok(None), |_| Err(BadInput::NoDirectory.into()));
        };
        let owner = owner.ok_or(OpenError::NoOwnerKey)?.clone();
        Ok(Some(match place {
            Place::Directory(path) => {
                Home::Directory(Files::new(self.disk.clone(), path, owner)?.into())
            }
            Place::Bucket(bucket) => Home::Bucket(Objects::new(bucket.clone(), owner).into()),
        }))
    }
}
