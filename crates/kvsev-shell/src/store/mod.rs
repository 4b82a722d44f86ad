//! The handle that applications hold: its start, its end and its state.

mod exit;
mod futures;
mod handle;
mod lazy;
mod look;
mod reads;
mod receipts;
mod shutdown;
mod upkeep;
mod view;
mod watch;
mod writes;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kvsev_core::write::Verdict;

pub(crate) use self::handle::Conduct;
use self::handle::Handle;
pub(crate) use self::lazy::unblock;
pub use self::lazy::{AsyncRange, AsyncStore, AsyncView};
pub use self::look::{Look, Looking};
pub use self::upkeep::{Repair, StoreInsides};
#[cfg(feature = "serde")]
pub(crate) use self::view::lookup;
pub use self::view::{Range, View};
pub use self::watch::{AsyncWatch, Changes, Watch};
#[cfg(feature = "serde")]
pub(crate) use self::writes::removing;
pub use self::writes::{Acknowledge, Mismatch};
use crate::error::{Error, IndeterminateWrite, Outcome};
use crate::feed::Feed;
use crate::head::Head;
use crate::protection::Protection;
use crate::read::Reader;
use crate::stats::Stats;
use crate::version::Version;
use crate::write::{Caller, Queue, Work};

/// An ordered map of bytes to bytes, in which a read returns the latest acknowledged write or an
/// error.
///
/// Clones share one map, and any number of threads may use it. Writers that wait together share
/// one renewal of the Auth VM, and readers share one confirmation. [`AsyncStore`] is the handle for
/// asynchronous programs.
///
/// Dropping the last clone seals what is queued, and ends the store's threads and VMs. The drop waits
/// for at most a second, and the rest happens behind it: an opening of the same directory in this
/// process waits for that, and the process's exit waits up to five minutes for a durable store's queued writes.
///
/// A store does not survive `fork`. In a child that is forked while one exists, calls to any store
/// may hang, or read the pairs as they were at the fork. Fork first, or `exec`.
#[derive(Clone, derive_more::Debug)]
#[debug("Store {{ platform: {:?}, .. }}", self.protection().platform())]
pub struct Store(Arc<Handle>);

impl Store {
    pub(crate) fn reader(&self) -> &Reader {
        &self.0.reader
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.0.queue
    }

    pub(crate) fn feed(&self) -> &Arc<Feed> {
        &self.0.feed
    }

    /// Where the root is kept, and what that is worth.
    pub fn protection(&self) -> &Protection {
        &self.0.protection
    }

    /// Counts for monitoring.
    pub fn stats(&self) -> Stats {
        let memory = Self::memory_of(&self.reader().version());
        self.stats_with(memory)
    }

    fn memory_of(version: &Version) -> (usize, usize) {
        (version.pairs.memory_usage(), version.pairs.pinned_memory())
    }

    fn stats_with(&self, (memory_bytes, view_bytes): (usize, usize)) -> Stats {
        let (handle, witness) = (&self.0, self.reader().witness.as_ref());
        Stats {
            renewals: handle.commits.renewals.load(Relaxed),
            writes: handle.commits.writes.load(Relaxed),
            confirmations: handle.reader.questions(),
            integrity_failures: handle.alarm.integrity_failures(),
            queued_bytes: handle.queue.queued_bytes(),
            memory_bytes,
            view_bytes,
            pool_depth: (handle.pool_depth)(),
            witness_answers: witness.map(|watch| watch.outage().is_none()),
            witness_fullness_ppm: witness.and_then(|watch| watch.fullness_ppm()),
        }
    }

    /// Finds out whether an indeterminate write was applied, by sending its handover again.
    ///
    /// While the host or the witness stays out of reach, this returns [`Error::Indeterminate`] again, and the store
    /// keeps trying by itself. After [`Error::AuthVmLost`] the answer is yours to give:
    /// [`recover`](Self::recover) to the head before the write or to the head after it.
    pub fn resolve(&self, write: &IndeterminateWrite) -> Result<Outcome, Error> {
        let resent = (write.outcome()).map_or_else(|| self.run(Work::Resend).map(drop), |_| Ok(()));
        match (write.outcome(), resent) {
            (Some(outcome), _) => Ok(outcome),
            (None, Ok(()) | Err(Error::NotApplied(_))) => Err(write.clone().into()),
            (None, Err(error)) => Err(error),
        }
    }

    /// Starts a new line of Auth VMs after the old one was lost, if the data is that of `expected`.
    ///
    /// With the Auth VM went the proof of which version is the latest, so you must say: pass a head
    /// that you kept outside this process's memory. After a loss in the middle of a write, name its
    /// [`head_before`](IndeterminateWrite::head_before) or [`head_after`](IndeterminateWrite::head_after), and so
    /// decide it.
    ///
    /// The new line starts one epoch later. It does not prove the old line's end, so a host that only pretended to
    /// lose the Auth VM has kept it alive.
    ///
    /// A store with a witness does this by itself, and accepts no head but the witness's.
    pub fn recover(&self, expected: &Head) -> Result<(), Error> {
        self.run(Work::Recover(*expected)).map(drop)
    }

    /// The head that the store's own memory calls its last, for when no Auth VM can be asked. It is
    /// still there after a [`close`](Self::close) that failed.
    ///
    /// **An attacker who rolled that memory back has chosen this head.**
    pub fn danger_unconfirmed_head(&self) -> Head {
        self.reader().version().believed_head()
    }

    /// Seals what is queued, ends the store's threads and VMs, and returns the final head.
    ///
    /// Other clones get [`Error::Closed`] from then on. A durable store leaves its last Auth VM in the
    /// daemon, if it has one, and opens again with that VM or with [`Builder::expect_head`](crate::Builder::expect_head).
    ///
    /// A store in a bucket first leaves its seat to any standby. It fails if the bucket has lost writes, and
    /// does not take them again.
    pub fn close(self) -> Result<Head, Error> {
        self.queue().check_may_wait()?;
        let running = self.0.running.lock().take().ok_or(Error::Closed)?;
        let handed_over = self.hand_over();
        let (_keeps_the_auth_vm, tended) = running.stop().ok_or(Error::Closed)?;
        self.queue().check_no_early_failure().and(tended)?;
        let confirmed = self.0.alarm.watch(self.reader().head());
        let is_last = |head: &Head| *head == self.danger_unconfirmed_head();
        confirmed.or_else(|error| handed_over.filter(is_last).ok_or(error))
    }

    /// Lets a standby take a bucket over while any upkeep ends here, and returns the head before that.
    fn hand_over(&self) -> Option<Head> {
        let durable = &self.0.upkeep.as_ref()?.durable;
        durable.home.bucket()?;
        let head = self.flush().and_then(|()| self.reader().head());
        let head = self.0.alarm.watch(head).ok();
        self.0.alarm.expect_successor();
        durable.leave_seat();
        head
    }

    /// Queues a job and waits for its round.
    fn run(&self, work: Work) -> Result<Verdict, Error> {
        self.queue().submit(work, Caller::Blocks)?.wait()
    }
}
