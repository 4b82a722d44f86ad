//! The settings of a store that has files.

use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Disk, Files};
use crate::error::{BadInput, Error, OpenError};
use crate::head::Head;
use crate::owner_key::OwnerKey;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) directory: Option<PathBuf>,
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
    pub(crate) fn files(&self, owner: Option<&OwnerKey>) -> Result<Option<Files>, Error> {
        let Some(directory) = &self.directory else {
            return (self.expected).map_or(Ok(None), |_| Err(BadInput::NoDirectory.into()));
        };
        let owner = owner.ok_or(OpenError::NoOwnerKey)?;
        Files::new(self.disk.clone(), directory, owner.clone()).map(Some)
    }
}
