//! A store that outlives its process.
//!
//! The order of a commit is: sync the log, move the witness, seal, mark the log, acknowledge. So the
//! files always hold the head that an anchor names, and at most a little more.
//!
//! | After a crash | The next opening |
//! |---|---|
//! | before the record is synced | drops the torn tail |
//! | before the witness has moved, or with none, before the handover | drops the record |
//! | after the witness has moved | keeps it |
//! | between the old VM's handover and its successor | finishes the handover from the old VM's last reply |
//! | in a snapshot, a creation or an opening | goes on from the files that were complete |
//!
//! A named head has the record after it dropped, unless that has its mark. So once the owner has been given a
//! head, by an opening, `head`, a snapshot or a backup, the next write syncs its mark before it is acknowledged.

pub(crate) mod backup;
mod follow;
mod hearing;
mod home;
mod inspection;
mod loyalty;
mod open;
mod pace;
pub(crate) mod restore;
mod settings;
mod snapshots;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use snp_host_client::RemoteHost;

pub(crate) use self::hearing::Loaded;
pub(crate) use self::home::Home;
pub use self::inspection::{Contents, Inspection, InspectionInsides};
pub(crate) use self::open::{Intent, Restored};
use self::pace::Pace;
pub(crate) use self::settings::{Place, Settings};
use crate::annex::Attachment;
use crate::bell::Bell;
use crate::disk::{Log, Reserve};
use crate::error::{At, Cause, Error, Opened};
use crate::head::Head;
use crate::objects::Audit;
use crate::version::Live;
use crate::witness::Incumbency;

/// A bucket has none.
type DirectoryLock = Option<Box<dyn Send + Sync>>;

pub(crate) struct Durable {
    pub(crate) home: Home,
    journal: Mutex<Box<dyn Log>>,
    reserve: Arc<Reserve>,
    /// That of a bucket's primary.
    seat: Mutex<Option<Incumbency>>,
    pub(crate) audit: Mutex<Audit>,
    /// Held through a snapshot, a backup, a repair or a check of the files. It is empty once closed.
    upkeep: Mutex<Option<DirectoryLock>>,
    pub(crate) opened: Opened,
    daemon: Option<RemoteHost>,
    pace: Mutex<Pace>,
    /// The last epoch whose head the owner has been given.
    shown_epoch: AtomicU64,
    /// Rung when a snapshot is due.
    pub(crate) snapshot_bell: Bell,
    pub(crate) annex: Arc<Attachment>,
}

impl Durable {
    /// Runs a step of adding a record. If the disk fails it, the record is not in the log.
    pub(crate) fn log<T>(
        &self,
        step: impl FnOnce(&mut dyn Log) -> Result<T, Error>,
    ) -> Result<T, Error> {
        (self.seat.lock().iter()).try_for_each(Incumbency::check_may_write)?;
        match step(&mut **self.journal.lock()) {
            Err(Error::File(error)) => Err(Error::NotApplied(Cause::Disk(error))),
            logged => logged,
        }
    }

    pub(crate) fn takes_patches(&self) -> bool {
        self.journal.lock().takes_patches()
    }

    /// Takes back the last record, whose head no anchor has or will ever have.
    pub(crate) fn retract(&self) {
        self.journal.lock().retract();
    }

    /// The caller holds the version, so the next seal sees this.
    pub(crate) fn head_is_shown(&self, head: &Head) {
        self.shown_epoch.fetch_max(head.epoch(), Relaxed);
    }

    /// Notes that the last record's head is sealed.
    pub(crate) fn sealed(&self, head: &Head, live: Live) {
        let mut journal = self.journal.lock();
        journal.mark();
        // Without its mark, this record would be dropped by an opening at the head before it.
        if head.epoch() <= self.shown_epoch.load(Relaxed).saturating_add(1) {
            // The write is sealed either way, and the next record waits for a flush that works.
            let _ = journal.flush();
        }
        drop(journal);
        self.annex.get().inspect(|annex| annex.sealed(head));
        self.order_snapshot_if_due(live);
    }

    /// Refuses to store `bytes` on top of `live` if a snapshot would then not fit on the disk.
    pub(crate) fn admit(&self, live: Live, bytes: u64) -> Result<(), Error> {
        // They go to the log now, and into the snapshot later.
        let needed = live.reserve(bytes).saturating_add(bytes);
        self.log(|_| self.reserve.keep(needed).at(self.home.path()))
            .inspect_err(|_| {
                self.pace.lock().is_short_of_room = true;
                self.order_snapshot_if_due(live);
            })
    }

    fn order_snapshot_if_due(&self, live: Live) {
        if self.is_snapshot_due(live) {
            self.snapshot_bell.ring();
        }
    }

    /// Keeps a bucket's seat only while the store `can_write`, and so can the bucket.
    pub(crate) fn report_fitness(&self, can_write: bool) {
        if let (Some(objects), Some(seat)) = (self.home.bucket(), &*self.seat.lock()) {
            seat.set_fit(can_write && !objects.is_failing.load(Relaxed));
        }
    }

    pub(crate) fn leave_seat(&self) {
        let seat = self.seat.lock().take();
        drop(seat);
    }

    /// Waits until no other upkeep is under way.
    pub(crate) fn begin_upkeep(&self) -> Result<MutexGuard<'_, Option<DirectoryLock>>, Error> {
        let lock = self.upkeep.lock();
        lock.is_some().then_some(lock).ok_or(Error::Closed)
    }

    /// Leaves the store's VMs in the daemon, and its directory or its seat to the next process.
    pub(crate) fn close(&self) {
        if let Some(daemon) = &self.daemon {
            daemon.detach();
        }
        self.leave_seat();
        let mut lock = self.upkeep.lock();
        // Every acknowledged write is on the disk already. This is for the last mark.
        let _ = self.journal.lock().flush();
        *lock = None;
    }
}
