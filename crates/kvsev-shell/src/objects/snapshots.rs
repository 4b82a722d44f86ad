//! Writes a snapshot to the bucket, and removes the objects that it replaces.

use std::sync::Arc;

use super::Objects;
use super::file::Parts;
use super::name::{Name, Sort};
use crate::disk::{Kind, Raw, SealedFile};
use crate::entropy;
use crate::error::{At, Error};
use crate::head::Head;

/// As many as S3 takes in one request.
const DELETED_TOGETHER: usize = 1000;

impl Objects {
    /// `write_checked` fills the file, and then reads it back. Returns its size.
    pub(crate) fn write_snapshot(
        self: &Arc<Self>,
        head: &Head,
        write_checked: impl FnOnce(&SealedFile) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let name = Name::new(Sort::Snapshot, &self.keys, head.epoch(), entropy::fresh()?);
        let parts = Arc::new(Parts::of(self, name));
        let path = self.path_of(&name.with(Sort::Part, 0));
        let file = (self.keys).seal(Raw::new(parts.clone(), &path, Kind::Snapshot))?;
        // What this leaves goes with the next snapshot.
        write_checked(&file).inspect_err(|_| _ = self.delete(parts.names()))?;
        let name = name.with(Sort::Snapshot, file.size()?);
        self.put(&name, &[], true)?;
        self.untrimmed.lock().push(name);
        Ok(name.number)
    }

    pub(crate) fn needs_trimming(&self) -> bool {
        !self.untrimmed.lock().is_empty()
    }

    /// Removes what this store's own snapshots replace. Its `head` is the witness's.
    ///
    /// An opening finds a snapshot by listing, so nothing goes until a listing shows it.
    pub(crate) fn trim(&self, head: &Head) -> Result<(), Error> {
        let (listing, own) = (self.list()?, self.untrimmed.lock().clone());
        let is_shown = |name: &Name| name.epoch <= head.epoch() && listing.has_whole(name);
        let Some(at) = own.iter().rposition(is_shown) else {
            return Ok(());
        };
        let is_kept = |name: &Name| own[at..].iter().any(|it| it.id == name.id);
        let is_spent = |name: &Name| name.epoch <= own[at].epoch && !is_kept(name);
        // Older snapshots go first, so that none is seen without its parts and its records.
        self.delete(listing.all().rev().filter(is_spent))?;
        self.untrimmed.lock().drain(..=at);
        Ok(())
    }

    fn delete(&self, names: impl Iterator<Item = Name>) -> Result<(), Error> {
        let names = Vec::from_iter(names.map(|name| name.to_string()));
        let mut requests = names.chunks(DELETED_TOGETHER);
        requests.try_for_each(|names| self.bucket.delete(names).at(&self.path))
    }
}
