//! Moves the store from one version to the next, and keeps at a write that did not get there.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use auth_protocol::Refusal;
use auth_protocol::owner::BadReply;
use kvsev_core::commit::{Commit, Fate, Setback, Swap};
use kvsev_core::write::{Change, Writes};
use snp_mailbox::HostError;

use super::beside::beside;
use super::crossing::Crossing;
use super::round::Round;
use crate::alarm::Alarm;
use crate::auth_vms::{Founder, Successors, Waiting, repeat};
use crate::durable::Durable;
use crate::entropy;
use crate::error::{Cause, Error, Finding, IndeterminateWrite, OpenQuestion, Remedy};
use crate::feed::Feed;
use crate::head::Head;
use crate::read::Reader;
use crate::stats::Commits;

/// From this many writes, a second thread makes the watchers' bulletin during the renewal.
const POSTED_BESIDE: usize = 500;

/// A write that was sent to the witness or to the Auth VM, and has not ended.
pub(super) struct Unresolved {
    pub(super) crossing: Crossing,
    pub(super) question: Arc<OpenQuestion>,
}

impl Unresolved {
    /// Whether its line cannot finish it, so that only recovery can.
    pub(super) fn is_lost(&self) -> bool {
        self.crossing.commit.fate() == Fate::Stranded
    }
}

pub(crate) struct Sealer {
    pub(super) reader: Arc<Reader>,
    pub(super) durable: Option<Arc<Durable>>,
    pub(super) alarm: Arc<Alarm>,
    commits: Arc<Commits>,
    pub(super) feed: Arc<Feed>,
    pub(super) pool: Successors,
    /// Taken before a round begins, so that no root waits for a VM to boot.
    pub(super) successor: Option<Result<Waiting, Cause>>,
    /// Whether the host failed to give the last one.
    lacks_successor: bool,
    pub(super) unresolved: Option<Unresolved>,
    /// A step from this head to the next line, which the witness may have made already.
    pub(super) reopening: Option<(Head, Swap)>,
    pub(super) founder: Founder,
}

impl Sealer {
    pub(crate) fn new(
        (founder, pool): (Founder, Successors),
        reader: Arc<Reader>,
        durable: Option<Arc<Durable>>,
        alarm: Arc<Alarm>,
        (commits, feed): (Arc<Commits>, Arc<Feed>),
    ) -> Self {
        Self {
            reader,
            durable,
            alarm,
            commits,
            feed,
            pool,
            successor: None,
            lacks_successor: false,
            unresolved: None,
            reopening: None,
            founder,
        }
    }

    /// Fails if no version can be built now.
    pub(super) fn check_writable(&self) -> Result<(), Error> {
        let unresolved = Err(Error::NotApplied(Cause::EarlierWriteUnresolved));
        if let Some(witness) = &self.reader.witness {
            witness.check_may_write()?;
        }
        if self.can_resend() {
            return unresolved;
        }
        self.reader.wire().as_ref().map_err(Error::clone)?;
        self.reopening.as_ref().map_or(Ok(()), |_| unresolved)
    }

    pub(super) fn await_successor(&mut self) {
        if !matches!(self.successor, Some(Ok(_))) && self.check_writable().is_ok() {
            self.successor = Some(repeat(|| self.pool.take(&self.founder.attached)));
            self.lacks_successor = matches!(self.successor, Some(Err(_)));
        }
    }

    /// Renews the Auth VM to the root after the round's next parts, and applies their writes.
    pub(super) fn seal(&mut self, round: &mut Round) -> Result<(), Error> {
        self.check_writable()?;
        let (change, entry) = round.prepare_change()?;
        // Nothing is renewed if nothing changes. But that is only true of the current root.
        if let Some(idle) = change.as_ref().filter(|it| it.is_idle())
            && idle.roots()[0] != round.confirmed()?.1.root()
        {
            return Err(Finding::Data.into());
        }
        let Some(change) = change.filter(|it| !it.is_idle()) else {
            return match round.draft.insists() {
                true => self.rehearse(),
                false => Ok(()),
            };
        };
        let nonce = self.feed.is_watched().then(entropy::fresh).transpose()?;
        let writes = round.draft.applied().map(Writes::len).sum();
        let mut crossing = self.prepare(change, writes)?;
        self.durable
            .iter()
            .for_each(|_| crossing.commit.share_log());
        let mut entry = Some(entry);
        let log = |commit: &Commit| round.finish_entry(entry.take().flatten(), commit);
        let (draft, key) = (&round.draft, &self.feed.key);
        let post = || nonce.map(|nonce| draft.bulletin(key, nonce));
        let is_large = nonce.is_some() && writes >= POSTED_BESIDE;
        let (posted, outcome) = beside(is_large, post, || crossing.advance(&self.reader, log));
        crossing.bulletin = posted.unwrap_or_else(post);
        self.conclude(crossing, None, outcome)
    }

    pub(super) fn prepare(&mut self, change: Change, writes: usize) -> Result<Crossing, Error> {
        let taken = self.successor.take();
        let taken = taken.unwrap_or_else(|| self.pool.take(&self.founder.attached));
        let (guest, successor) = taken.map_err(|cause| self.explain_no_successor(cause))?;
        let (now, from) = (self.reader.clock.now(), &self.reader.version().believed);
        let commit = Commit::new(from, successor, change.roots(), entropy::fresh()?, now);
        Ok(Crossing {
            commit: commit.map_err(|setback| match setback {
                Setback::Damaged(damage) => damage.into(),
                other => Error::NotApplied(other.into()),
            })?,
            current: None,
            successor: Some(guest),
            change: Some(change),
            writes,
            bulletin: None,
        })
    }

    /// A host that has forgotten the pool has restarted, and the caller should hear of the loss.
    pub(super) fn explain_no_successor(&self, cause: Cause) -> Error {
        if cause == Cause::Host(HostError::Gone)
            && let Err(lost @ Error::AuthVmLost(_)) = self.reader.head()
        {
            return lost;
        }
        Error::NotApplied(cause)
    }

    /// Ends a try at a crossing. `asked` is what its callers were told after an earlier one.
    pub(super) fn conclude(
        &mut self,
        mut crossing: Crossing,
        asked: Option<Arc<OpenQuestion>>,
        outcome: Result<(), Error>,
    ) -> Result<(), Error> {
        let [before, after] =
            [crossing.commit.before(), crossing.commit.after()].map(|it| Head::from(*it));
        let cause = match outcome {
            Ok(()) => {
                self.commits.renewals.fetch_add(1, Relaxed);
                (self.commits.writes).fetch_add(crossing.writes as u64, Relaxed);
                self.mark_log();
                self.publish(&mut crossing);
                asked.inspect(|asked| _ = asked.settled_on.set(after));
                return Ok(());
            }
            Err(error) if crossing.commit.fate() == Fate::NotApplied => {
                let logged = self.durable.iter().filter(|_| crossing.commit.is_logged());
                logged.for_each(|durable| durable.retract());
                asked.inspect(|asked| _ = asked.settled_on.set(before));
                return Err(error);
            }
            Err(Error::NotApplied(cause)) => cause,
            Err(Error::Superseded(_)) => Cause::Superseded,
            Err(Error::NoEntropy) => Cause::NoEntropy,
            Err(_) => HostError::Gone.into(),
        };
        let question = asked.unwrap_or_else(|| {
            let (cause, settled_on) = (cause.clone(), OnceLock::new());
            Arc::new(OpenQuestion {
                before,
                after,
                cause,
                settled_on,
            })
        });
        let open = self.unresolved.insert(Unresolved { crossing, question });
        let finding = match cause {
            cause if open.is_lost() => Some(self.reader.loss(before, cause)),
            // The two ends disagree on the epoch, so one of them was garbled or rolled back.
            Cause::Reply(BadReply::Refused(Refusal::NotOwner | Refusal::Damaged)) => {
                Some(Finding::Confirmation.into())
            }
            _ => None,
        };
        if let Some(error) = finding {
            let known = self.reader.cut(&mut self.reader.wire(), error.clone());
            if open.is_lost() || !matches!(known, Err(Error::Damaged(_))) {
                self.alarm.notice(&error);
            }
        }
        Err(IndeterminateWrite(Arc::clone(&open.question)).into())
    }

    /// Tells the watchers of a write that has been shown.
    pub(super) fn publish(&self, crossing: &mut Crossing) {
        if let Some(bulletin) = crossing.bulletin.take() {
            (self.feed).publish(bulletin, crossing.commit.after().epoch.get());
        }
    }

    /// Notes in the log that its last record is sealed.
    pub(super) fn mark_log(&self) {
        if let Some(durable) = &self.durable {
            let version = self.reader.version();
            let (head, live) = (version.believed_head(), version.live());
            drop(version);
            durable.sealed(&head, live);
        }
    }

    fn can_resend(&self) -> bool {
        self.unresolved.as_ref().is_some_and(|open| !open.is_lost())
    }

    /// Whether [`tend`](Self::tend) may have work although no job comes.
    pub(super) fn needs_tending(&self) -> bool {
        self.can_resend() || self.reader.witness.is_some()
    }

    /// Sends an unfinished write again, and replaces a lost line through the witness.
    pub(super) fn tend(&mut self) {
        let standing =
            (self.reader.witness.as_ref()).map_or(Ok(()), |it| it.check_not_superseded());
        if let Some(durable) = self.durable.clone().filter(|it| it.home.bucket().is_some()) {
            self.lacks_successor.then(|| self.await_successor());
            durable.report_fitness(!self.lacks_successor && self.check_writable().is_ok());
        }
        if let Err(superseded) = standing {
            return self.feed.end(superseded);
        }
        // Callers hear of either failure until a later try succeeds.
        if let Some(mut open) = self.unresolved.take_if(|open| !open.is_lost()) {
            let outcome = open.crossing.advance(&self.reader, |_| Ok(()));
            let _ = self.conclude(open.crossing, Some(open.question), outcome);
        }
        if let Some(head) = self.head_to_reopen()
            && let Err(error) = self.recover(head)
            && matches!(error.remedy(), Remedy::Alarm)
        {
            let is_news = match &mut *self.reader.wire() {
                Err(Error::AuthVmLost(lost)) => std::mem::take(&mut lost.recovers_itself),
                _ => false,
            };
            is_news.then(|| self.alarm.notice(&error));
        }
    }
}

impl Drop for Sealer {
    fn drop(&mut self) {
        self.feed.end(Error::Closed);
        if let Some(durable) = &self.durable {
            self.successor = None;
            durable.close();
        }
        drop(self.reader.cut(&mut self.reader.wire(), Error::Closed));
    }
}
