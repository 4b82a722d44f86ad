//! Moves the store from one version to the next, and keeps at a write that did not get there.

use std::sync::Arc;

use auth_protocol::Refusal;
use auth_protocol::owner::{BadReply, Renewal};
use snp_mailbox::HostError;

use super::change::Change;
use super::crossing::{Crossing, Progress, Stage};
use super::draft::Draft;
use super::logging::Entry;
use super::recovery::Reopening;
use crate::anchor::{Anchor, Founder, Line, Successors, Waiting, is_fatal, repeat};
use crate::error::{AuthVmLost, Cause, Damage, Error, Finding, IndeterminateWrite, OpenQuestion};
use crate::head::Head;
use crate::state::Shared;
use crate::witness::Move;

/// A write that was sent to the witness or to the Auth VM, and has not ended.
pub(super) struct Unresolved {
    pub(super) crossing: Crossing,
    pub(super) question: Arc<OpenQuestion>,
    /// Its line cannot finish it, so only recovery can.
    pub(super) lost: bool,
}

pub(super) struct Sealer {
    pub(super) shared: Arc<Shared>,
    pub(super) pool: Successors,
    /// Taken before a round begins, so that no root waits for a VM to boot.
    pub(super) successor: Option<Result<Waiting, Cause>>,
    pub(super) unresolved: Option<Unresolved>,
    pub(super) reopening: Option<Reopening>,
    pub(super) founder: Founder,
}

impl Sealer {
    pub(super) fn new(shared: Arc<Shared>, founder: Founder, line: Line) -> Self {
        shared.version.write().anchor = Ok(Anchor::new(line.epoch, line.guest, &shared));
        Self {
            shared,
            pool: line.pool,
            successor: None,
            unresolved: None,
            reopening: None,
            founder,
        }
    }

    /// The head on which the next version would build, or why none can be built now.
    pub(super) fn base(&self) -> Result<Head, Error> {
        if let Some(witness) = &self.shared.witness {
            witness.check_may_write()?;
        }
        if self.can_resend() {
            return Err(Error::NotApplied(Cause::EarlierWriteUnresolved));
        }
        let version = self.shared.version.read();
        let anchor = version.anchor()?;
        anchor.check_not_lost()?;
        if self.reopening.is_some() {
            return Err(Error::NotApplied(Cause::EarlierWriteUnresolved));
        }
        Ok(anchor.unconfirmed_head())
    }

    pub(super) fn await_successor(&mut self) {
        if !matches!(self.successor, Some(Ok(_))) && self.base().is_ok() {
            self.successor = Some(repeat(|| self.pool.take(&self.founder.attached)));
        }
    }

    /// Renews the Auth VM to the change's root, and applies the change.
    pub(super) fn seal(
        &mut self,
        change: Change,
        draft: &Draft,
        entry: Option<Entry>,
    ) -> Result<(), Error> {
        let crossing = self.prepare(change, draft.writes())?;
        self.finish_entry(entry, &crossing, draft)?;
        match crossing.advance(&self.shared) {
            Progress::Ended(outcome) => {
                self.end_log(&outcome);
                outcome
            }
            Progress::Stuck(crossing, cause) => {
                let question = crossing.question(cause.clone());
                self.keep_unresolved(*crossing, Arc::clone(&question), cause);
                Err(IndeterminateWrite(question).into())
            }
        }
    }

    /// Does all that can fail before anything is sent.
    fn prepare(&mut self, change: Change, writes: usize) -> Result<Crossing, Error> {
        let taken = self.successor.take();
        let taken = taken.unwrap_or_else(|| self.pool.take(&self.founder.attached));
        let Waiting { guest, successor } =
            taken.map_err(|cause| self.explain_no_successor(cause))?;

        let old_epoch = self.shared.version.read().anchor()?.epoch.clone();
        let (old_root, new_root) = (*change.old_root.as_bytes(), *change.new_root().as_bytes());
        let renewal = Renewal::to(successor, &old_epoch, old_root, new_root)
            .map_err(|bad| Error::NotApplied(bad.into()))?;
        let (before, after) = (Head(*old_epoch.head()), Head(*renewal.next_head()));
        let step = match self.shared.witness {
            // The witness commits before the Auth VM sees the old root, and it compares only heads.
            Some(_) if before.root() != change.old_root => {
                return Err(Damage::new(Finding::Data, None).into());
            }
            Some(_) => Some(Move::new(Some(before), after)?),
            None => None,
        };
        Ok(Crossing {
            stage: Stage::Prepared(Box::new(renewal), guest),
            old_epoch,
            after,
            change,
            writes,
            step,
        })
    }

    /// A host that has forgotten the pool has restarted, and the caller should hear of the loss.
    fn explain_no_successor(&self, cause: Cause) -> Error {
        let forgotten = cause == Cause::Host(HostError::Gone);
        match forgotten.then(|| self.shared.confirmed_head()) {
            Some(Err(lost @ Error::AuthVmLost(_))) => lost,
            _ => Error::NotApplied(cause),
        }
    }

    fn keep_unresolved(&mut self, crossing: Crossing, question: Arc<OpenQuestion>, cause: Cause) {
        let lost = is_fatal(&cause) || matches!(crossing.stage, Stage::Stranded);
        let finding = match cause {
            cause if lost => {
                let last_head = Box::new(question.before);
                Some(Error::from(AuthVmLost { cause, last_head }))
            }
            // The two ends disagree on the epoch, so one of them was garbled or rolled back.
            Cause::Reply(BadReply::Refused(Refusal::NotOwner | Refusal::Damaged)) => {
                Some(Damage::new(Finding::Confirmation, None).into())
            }
            _ => None,
        };
        if let Some(error) = finding {
            let known =
                std::mem::replace(&mut self.shared.version.write().anchor, Err(error.clone()));
            if lost || !matches!(known, Err(Error::Damaged(_))) {
                self.shared.alarm.notice(&error);
            }
        }
        self.unresolved = Some(Unresolved {
            crossing,
            question,
            lost,
        });
    }

    fn can_resend(&self) -> bool {
        self.unresolved.as_ref().is_some_and(|open| !open.lost)
    }

    /// Whether [`tend`](Self::tend) may have work although no job comes.
    pub(super) fn needs_tending(&self) -> bool {
        self.can_resend() || self.shared.witness.is_some()
    }

    /// Sends an unfinished write again, and replaces a lost line through the witness.
    pub(super) fn tend(&mut self) {
        let witness = self.shared.witness.as_ref();
        if witness.is_some_and(|witness| witness.check_not_superseded().is_err()) {
            return;
        }
        if let Some(open) = self.unresolved.take_if(|open| !open.lost) {
            let question = open.question;
            match open.crossing.advance(&self.shared) {
                Progress::Ended(outcome) => {
                    self.end_log(&outcome);
                    let head = outcome.map_or(question.before, |()| question.after);
                    question.settled_on.get_or_init(|| head);
                }
                Progress::Stuck(crossing, cause) => {
                    self.keep_unresolved(*crossing, question, cause);
                }
            }
        }
        if let Some(head) = self.head_to_reopen() {
            // Callers hear of the loss until a later try succeeds.
            let _ = self.recover(head);
        }
    }
}

impl Drop for Sealer {
    fn drop(&mut self) {
        if let Some(durable) = &self.shared.durable {
            self.successor = None;
            durable.close();
        }
        let _last_vm =
            std::mem::replace(&mut self.shared.version.write().anchor, Err(Error::Closed));
    }
}
