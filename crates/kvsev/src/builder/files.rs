//! The builder's calls for a store that has files.

use std::path::{Path, PathBuf};

use super::Builder;
use crate::annex::NewAnnex;
use crate::disk::{Files, Replay};
use crate::durable::backup;
use crate::error::{BadInput, Error, OpenError};
use crate::head::Head;

impl Builder {
    /// Keeps the store in this directory, encrypted under the [`owner_key`](Self::owner_key). Each
    /// write is synced there before it is sealed.
    ///
    /// [`create`](Self::create) makes the store. [`build`](Self::build) opens it, once something
    /// vouches that its files are the latest: the Auth VM in the daemon, the witness, or an
    /// [expected head](Self::expect_head). `docs/durability.md` has the rules.
    ///
    /// ```
    /// use kvsev::{OwnerKey, Store};
    ///
    /// # let directory = tempfile::tempdir()?;
    /// let builder = Store::builder().directory(&directory).owner_key(OwnerKey::generate()?);
    /// # let builder = builder.simulated();
    /// let store = builder.clone().create()?;
    /// store.insert("motd", "hello")?;
    /// let head = store.close()?; // keep this away from the disk
    ///
    /// let store = builder.expect_head(head).build()?;
    /// assert_eq!(store.get("motd")?.unwrap(), b"hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn directory(mut self, directory: impl AsRef<Path>) -> Self {
        self.durable.directory = Some(directory.as_ref().into());
        self
    }

    /// Names the store's latest head, as [`close`](crate::Store::close) returned it.
    ///
    /// Older files are refused. So are newer ones, unless the Auth VM or the witness vouches for them.
    pub fn expect_head(mut self, head: Head) -> Self {
        self.durable.expected = Some(head);
        self
    }

    /// Opens the files although nothing vouches for them. **Whoever controls the disk can then
    /// bring back any earlier version, unnoticed.**
    ///
    /// An Auth VM, a witness or an expected head that contradicts the files is still obeyed, and
    /// leaving the store's witness or daemon takes [`danger_change_anchor`](Self::danger_change_anchor) too.
    pub fn danger_skip_rollback_check(mut self) -> Self {
        self.durable.skips_rollback_check = true;
        self
    }

    /// Lets the store leave the witness or the daemon that it last ran with, for another or for none.
    /// Something must still vouch for the files, such as the [expected head](Self::expect_head). It
    /// also lets a machine with no trusted clock follow a holder that had leases.
    ///
    /// **A copy that stays with the old anchor is not stopped, and goes on giving its old values.**
    /// So end and remove any such copy first, and set this for one opening only.
    pub fn danger_change_anchor(mut self) -> Self {
        self.durable.may_change_anchor = true;
        self
    }

    /// Begins a snapshot whenever the log has grown by this many bytes.
    ///
    /// By default that is the size of the last snapshot, and at least 16 MiB.
    pub fn snapshot_after(mut self, log_bytes: u64) -> Self {
        self.durable.snapshot_after = Some(log_bytes);
        self
    }

    /// The head at which the files in the [`directory`](Self::directory) end. It needs the owner key
    /// and no host, and changes nothing.
    ///
    /// **Whoever controls the disk has chosen this head.** It is worth keeping only while you know
    /// the files to be the latest, as just after a clean stop.
    pub fn danger_unconfirmed_head(&self) -> Result<Head, Error> {
        let files = self.files()?;
        let no_store = || OpenError::NoStore(files.directory.clone());
        let _lock = files.lock(false)?.ok_or_else(no_store)?;
        let replay = Replay::of_all(&files, false)?;
        Ok(replay.heads().next_back().copied().ok_or_else(no_store)?)
    }

    /// Verifies a [backup](crate::Store::backup), and lays it out in the
    /// [`directory`](Self::directory), which must hold no store. It needs the owner key, and no host.
    ///
    /// The head that it returns is the backup's own word. Opening the directory is checked like any
    /// other opening, so going back to an old backup takes a deliberate step. The restored store
    /// may go to any daemon, and to any witness if it had one.
    ///
    /// A backup that holds a tier's values is refused: restore it through the tiered store.
    pub fn restore(&self, backup: impl AsRef<Path>) -> Result<Head, Error> {
        backup::restore(&self.files()?, backup.as_ref(), None)
    }

    /// A [`restore`](Self::restore) that lays the backup's annexed values out in `annex`.
    #[doc(hidden)]
    pub fn restore_with(&self, backup: &Path, annex: &mut dyn NewAnnex) -> Result<Head, Error> {
        backup::restore(&self.files()?, backup, Some(annex))
    }

    /// Where the store lies, or is to be made.
    #[doc(hidden)]
    pub fn named_directory(&self) -> Result<PathBuf, Error> {
        Ok(self.files()?.directory)
    }

    fn files(&self) -> Result<Files, Error> {
        let files = self.durable.files(self.owner.as_ref())?;
        Ok(files.ok_or(BadInput::NoDirectory)?)
    }
}

#[cfg(feature = "danger-tamper")]
#[doc(hidden)]
impl Builder {
    /// Puts a durable store's files on a disk that a test controls.
    pub fn danger_disk(mut self, disk: std::sync::Arc<dyn crate::disk::Disk>) -> Self {
        self.durable.disk = Some(disk);
        self
    }

    /// Opens a store at once, though an earlier holder may still answer.
    pub fn danger_skip_takeover_wait(mut self) -> Self {
        self.durable.skips_takeover_wait = true;
        self
    }
}
