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
    /// [expected head](Self::expect_head). Every pair still lies in memory too. Keep the key outside the
    /// directory: without it, neither the files nor a backup can be read.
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
    ///
    /// # A failing disk
    ///
    /// No crash loses an acknowledged write. The disk must honour `fdatasync`, and one that does not is caught as
    /// a rollback. A write that meets a failing disk gives [`Error::NotApplied`] with
    /// [`Cause::Disk`](crate::Cause::Disk). Reads go on, and so do writes once the disk works.
    ///
    /// # A full disk
    ///
    /// The directory takes about three times the data: a [snapshot](Self::snapshot_after), a log and a reserve.
    /// It takes four while a snapshot is written, if there is room.
    ///
    /// The reserve has the room for one snapshot, a sixteenth more, and 1 MiB. While it cannot be kept whole, a
    /// write that stores anything is refused, and so is any [transaction](Store::transaction). Openings, removals,
    /// `clear` and snapshots draw on it, so they go through even if something else has taken the last byte. So
    /// does an overwrite of a few bytes that does not grow.
    ///
    /// The reserve lies past the end of the empty file `reserve`, so `du` counts it, and a copy does not carry it.
    /// Where `fallocate` cannot hold space, as on ZFS or a Mac, the store only leaves that much free.
    pub fn directory(mut self, directory: impl AsRef<Path>) -> Self {
        self.durable.place = Some(Place::Directory(directory.as_ref().into()));
        self
    }

    /// Keeps the store in object storage, in place of a [`directory`](Self::directory). A write is
    /// acknowledged only once its record is there, and a read asks nothing of it.
    ///
    /// Nothing locks a bucket, so the store needs a [`witness`](Self::witness), with no interval.
    /// [`build`](Self::build) takes it over from any running copy, and a [`standby`](Self::standby)
    /// waits until that has gone. It can have no tier, which is a file on one machine.
    ///
    /// A commit is one object. If the bucket does not answer in time, the write is [`Error::NotApplied`], even if
    /// its record did arrive. The bucket sees the store's id, and the time and size of each commit. An opening
    /// holds the records since the last snapshot in memory.
    ///
    /// # A bucket that loses objects
    ///
    /// An opening refuses one that was rolled back or emptied, and names an object that was changed. The writes are
    /// then lost, unless the objects come back.
    ///
    /// A running store notices a loss, rings its [alarm](Self::on_alarm), and writes a snapshot from memory. For
    /// that it lists the newest objects 5 seconds after a write and each minute when idle, and all of them each
    /// hour and when it closes. A standby that has every write mends the bucket too when it takes over, and one that
    /// lacks any does not take over. Only a [scrub](Store::scrub) finds a changed object, which a
    /// [repair](Store::repair) replaces.
    ///
    /// A listing may be late. Records are found without one, and nothing is deleted until one shows the snapshot
    /// that replaces it.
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
    ///
    /// Beside one of those, an old head is a lower bound. Alone, it must be the very latest, and a crash between a
    /// write's seal and its acknowledgement leaves a head that you never saw. So under load, use a daemon or a witness.
    ///
    /// **Once a named head has started a line, only the host's word says that the old line's Auth VM has ended.**
    /// A host that kept it can offer it later, with the files of its time. Keep passing that head, or use a witness.
    pub fn expect_head(mut self, head: Head) -> Self {
        self.durable.expected = Some(head);
        self
    }

    /// Opens the files although nothing vouches for them. **Whoever controls the disk can then
    /// bring back any earlier version, unnoticed.**
    ///
    /// A whole last record is then kept, even one whose write failed on a disk too broken to take it back.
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
    /// A store that last ran with a witness otherwise opens only with that [register](crate::Testimony::of_register),
    /// on any host, and only while that holds a head. One that had a daemon and no witness opens only with that
    /// daemon, with or without a witness. It knows the daemon by its own live Auth VM, or else by the address and
    /// the chip or `--sp-key`; with neither of those, a Unix socket's `/etc/machine-id` serves.
    ///
    /// **A copy that stays with the old anchor is not stopped, and goes on giving its old values.**
    /// So end and remove any such copy first, and set this for one opening only. Remove the head from a witness
    /// that is left behind too, since it would accept the files if they were cut back to that head.
    pub fn danger_change_anchor(mut self) -> Self {
        self.durable.may_change_anchor = true;
        self
    }

    /// Begins a snapshot whenever the log has grown by this many bytes.
    ///
    /// By default that is the size of the last snapshot, and at least 16 MiB. In a bucket each record counts as
    /// 4 KiB more than its size. A write that changes only the end of a long value is logged as a short patch, but
    /// an opening must still hash the whole value, so an eighth of what a patch keeps counts too.
    ///
    /// A snapshot also begins once half of the data, and at least 1 MiB, has been removed, and when the disk is
    /// filling and it would free space. Closing waits for one that is due. If one fails, the alarm rings, the old
    /// files stay, and it is tried again when the log has grown as much once more.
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
    /// To go back on purpose, free the store's Auth VM in the daemon, remove its head from the witness, and name the
    /// backup's head. Epochs then repeat, and whoever remembers a later head rightly sees a rollback or a fork.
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
