//! The builder's calls for a store that has files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Builder;
use crate::annex::NewAnnex;
use crate::bucket::Bucket;
use crate::disk::Replay;
use crate::durable::InspectionInsides;
use crate::durable::{Contents, Home, Place, restore};
use crate::error::{BadInput, Error, OpenError};
use crate::head::Head;
use crate::objects::Objects;
use crate::store::Store;
use crate::witness::{Bid, Occupant};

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
        self.durable.place = Some(Place::Directory(directory.as_ref().into()));
        self
    }

    /// Keeps the store in object storage, in place of a [`directory`](Self::directory). A write is
    /// acknowledged only once its record is there, and a read asks nothing of it.
    ///
    /// Nothing locks a bucket, so the store needs a [`witness`](Self::witness), with no interval.
    /// [`build`](Self::build) takes it over from any running copy, and a [`standby`](Self::standby)
    /// waits until that has gone. `docs/bucket.md` has the rules.
    pub fn bucket(mut self, bucket: Arc<dyn Bucket>) -> Self {
        self.durable.place = Some(Place::Bucket(bucket));
        self
    }

    /// Copies a stopped store from the directory or bucket of `source` to this builder's, which must hold
    /// no store, and opens it there. All other settings are this builder's.
    ///
    /// The source is left as it was. If it had a witness, that refuses it from now on; if not, remove it.
    pub fn move_from(self, source: &Self) -> Result<Store, Error> {
        move_from_if(self, source, |_| Ok(()))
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
        let home = self.home()?;
        let no_store = || OpenError::NoStore(home.path().into());
        let mut replay = Replay::default();
        match &home {
            Home::Directory(files) => {
                let _lock = files.lock(false)?.ok_or_else(no_store)?;
                replay = Replay::of_all(files, false)?;
            }
            Home::Bucket(objects) => {
                let listing = objects.list()?;
                let newest = Objects::goal_at_end(&listing).ok_or_else(no_store)?;
                objects.rebuild((&mut replay, false), newest, &listing)?;
            }
        }
        Ok(replay.heads().next_back().copied().ok_or_else(no_store)?)
    }

    /// Verifies a [backup](crate::Store::backup), and lays it out in the
    /// [`directory`](Self::directory) or [`bucket`](Self::bucket), which must hold no store.
    /// It needs the owner key, and no host.
    ///
    /// The head that it returns is the backup's own word. Opening the directory is checked like any
    /// other opening, so going back to an old backup takes a deliberate step. The restored store
    /// may go to any daemon, and to any witness if it had one.
    ///
    /// A backup that holds a tier's values is refused: restore it through the tiered store.
    pub fn restore(&self, backup: impl AsRef<Path>) -> Result<Head, Error> {
        restore::from_backup(&self.home()?, backup.as_ref(), None)
    }

    fn home(&self) -> Result<Home, Error> {
        let home = self.durable.home(self.owner.as_ref())?;
        Ok(home.ok_or(BadInput::NoDirectory)?)
    }
}

#[cfg(feature = "danger-tamper")]
impl Builder {
    /// Puts a durable store's files on a disk that a test controls.
    pub fn danger_disk(mut self, disk: Arc<dyn crate::disk::Disk>) -> Self {
        self.durable.disk = Some(disk);
        self
    }

    /// Opens a store at once, though an earlier holder may still answer.
    pub fn danger_skip_takeover_wait(mut self) -> Self {
        self.durable.skips_takeover_wait = true;
        self
    }
}

/// A [`move_from`](Builder::move_from) that `check` can refuse, before anything has changed.
pub fn move_from_if<E: From<Error>>(
    builder: Builder,
    source: &Builder,
    check: impl FnOnce(&Contents<'_>) -> Result<(), E>,
) -> Result<Store, E> {
    builder.check_fence()?;
    let (home, mut from) = (builder.home()?, builder.clone());
    from.durable.place.clone_from(&source.durable.place);
    let mut loaded = from.load()?.ok_or(Error::from(BadInput::NoDirectory))?;
    from.rehearse(&mut loaded)?;
    let seat = (loaded.home.bucket()).and_then(|_| builder.witness.as_ref()?.seat());
    let occupant = seat.map(|mut seat| seat.bid(Bid::Look)).transpose();
    if occupant.map_err(|why| Error::Unavailable(why.into()))? == Some(Occupant::Another) {
        return Err(Error::from(OpenError::Locked(loaded.home.path().into())).into());
    }
    let files = from.inspect_loaded(loaded)?;
    check(&files.contents())?;
    files.copy_to(&home)?;
    let _keeps_the_source_stopped = files.into_lock();
    Ok(builder.build()?)
}

/// A [`restore`](Builder::restore) that lays the backup's annexed values out in `annex`.
pub fn restore_with(
    builder: &Builder,
    backup: &Path,
    annex: &mut dyn NewAnnex,
) -> Result<Head, Error> {
    restore::from_backup(&builder.home()?, backup, Some(annex))
}

/// Where a store that is to have a tier lies, or is to be made.
pub fn named_directory(builder: &Builder) -> Result<PathBuf, Error> {
    match builder.home()? {
        Home::Directory(files) => Ok(files.directory.clone()),
        Home::Bucket(_) => Err(BadInput::TierWithBucket.into()),
    }
}
