//! The right to talk to the Auth VM and the witness, which one thread has at a time.

use std::sync::atomic::Ordering::Relaxed;

use auth_protocol::owner::Confirmation;
use kvsev_core::read::{Answer, Confirmed, Doubt, Echo, Question, Rules, Witnessing};
use parking_lot::MutexGuard;
use snp_mailbox::{Guest, HostError};

use super::{Group, Reader};
use crate::auth_vms::{is_fatal, repeat};
use crate::entropy;
use crate::error::{AuthVmLost, Cause, Error, WitnessError};
use crate::head::Head;
use crate::witness::{Turn, Watch};

/// The current Auth VM, or why nothing can be confirmed now.
pub(crate) type Wire = Result<Box<dyn Guest>, Error>;

/// While it is held, no commit can move the head.
pub(super) struct Line<'a> {
    reader: &'a Reader,
    /// That of a strict witness.
    turn: Option<Turn<'a>>,
    wire: MutexGuard<'a, Wire>,
}

/// A group whose question is under way. It hears when this is dropped, even by a panic.
struct Asking(Group, Result<Vec<Echo>, Error>);

impl Drop for Asking {
    fn drop(&mut self) {
        (self.0.echoes).set(std::mem::replace(&mut self.1, Ok(Vec::new())));
    }
}

impl Reader {
    pub(crate) fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock()
    }

    pub(crate) fn loss(&self, last: Head, cause: Cause) -> Error {
        AuthVmLost::at(last, cause, self.witness.is_some())
    }

    /// Has every read fail with `error`, and returns what the wire held.
    pub(crate) fn cut(&self, wire: &mut Wire, error: Error) -> Wire {
        self.version().believed.end_lease();
        std::mem::replace(wire, Err(error))
    }

    /// The witness, if it has a say in each question. The core refuses an answer that lacks it.
    fn strict(&self) -> Option<&Watch> {
        let is_lax = |rules: Rules| rules.witnessing == Witnessing::Writes;
        let has_interval = || self.version().believed.rules().is_some_and(is_lax);
        (self.witness.as_deref()).filter(|watch| watch.is_strict() || !has_interval())
    }

    pub(super) fn line(&self) -> Line<'_> {
        Line {
            reader: self,
            turn: self.strict().map(|watch| watch.turn()),
            wire: self.wire.lock(),
        }
    }

    pub(super) fn try_line(&self) -> Option<Line<'_>> {
        Some(Line {
            reader: self,
            turn: (self.strict()).map_or(Some(None), |watch| watch.try_turn().map(Some))?,
            wire: self.wire.try_lock()?,
        })
    }
}

impl Line<'_> {
    /// Asks for the readers that have gathered, or to renew the lease.
    pub(super) fn serve_group(mut self) {
        let reader = self.reader;
        let mut gathering = reader.gathering.lock();
        if gathering.challenges.is_empty() && !reader.is_renewing.load(Relaxed) {
            return;
        }
        (reader.is_crowded).store(gathering.challenges.len() > 1, Relaxed);
        let panicked = HostError::Unreachable("its code panicked".into());
        let unasked = Err(Error::Unavailable(panicked.into()));
        let mut asking = Asking(std::mem::take(&mut gathering), unasked);
        drop(gathering);
        let answer = self.ask(std::mem::take(&mut asking.0.challenges));
        asking.1 = answer.map(|answer| answer.echoes);
        reader.is_renewing.store(false, Relaxed);
        // Readers would otherwise pass the line among themselves, and keep a commit waiting.
        MutexGuard::unlock_fair(self.wire);
        self.turn.into_iter().for_each(Turn::pass_on);
    }

    pub(super) fn confirm(&mut self) -> Result<Confirmed, Error> {
        Ok(self.ask(Vec::new())?.confirmed)
    }

    fn ask(&mut self, readers: Vec<[u8; 16]>) -> Result<Answer, Error> {
        let reader = self.reader;
        let own_head = || reader.version().believed_head();
        if let Some(watch) = &reader.witness {
            watch.check_not_superseded()?;
            self.wire.as_ref().map_err(Error::clone)?;
            watch.check_within_interval(own_head().epoch())?;
        }
        let question = Question {
            start: reader.clock.now(),
            own: entropy::fresh()?,
            readers,
        };
        let challenge = question.challenge();
        let request = Confirmation::request(&challenge);
        let reply = self.call(|guest| Ok(Confirmation::parse(guest.call(&request)?)?))?;
        reader.questions.fetch_add(1, Relaxed);
        let word = (self.turn.as_ref().map(|turn| turn.check(challenge))).transpose()?;

        let heard = (reader.version().believed).hear(&question, &reply, word, reader.clock.now());
        heard.map_err(|doubt| match (doubt, &reader.witness) {
            (Doubt::Damaged(damage), _) => damage.into(),
            (Doubt::Superseded(found), Some(watch)) => {
                watch.stop_for_good(*own_head().as_ref(), found)
            }
            _ => Error::Unavailable(WitnessError::NotFresh.into()),
        })
    }

    /// Once any caller has seen the Auth VM die, a host that brings it back is not believed.
    pub(super) fn call<T>(
        &mut self,
        mut exchange: impl FnMut(&mut dyn Guest) -> Result<T, Cause>,
    ) -> Result<T, Error> {
        let guest = self.wire.as_mut().map_err(|error| error.clone())?;
        repeat(|| exchange(guest.as_mut())).map_err(|cause| {
            if !is_fatal(&cause) {
                return Error::Unavailable(cause);
            }
            let lost = self
                .reader
                .loss(self.reader.version().believed_head(), cause);
            drop(self.reader.cut(&mut self.wire, lost.clone()));
            lost
        })
    }
}
