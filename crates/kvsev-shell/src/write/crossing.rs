//! Carries a commit's messages, and shows its version once the core lets it.

use kvsev_core::commit::{Commit, Fate, Setback, Step};
use kvsev_core::read::Arrival;
use kvsev_core::write::{Bulletin, Change};
use parking_lot::MutexGuard;
use snp_mailbox::{Guest, HostError};

use crate::auth_vms::{is_fatal, repeat};
use crate::entropy;
use crate::error::{Cause, Error};
use crate::head::Head;
use crate::read::{Reader, Wire};
use crate::witness::Turn;

/// The two versions on either side of a renewal.
pub(super) struct Crossing {
    pub(super) commit: Commit,
    /// The old Auth VM, once it has been taken from the readers.
    pub(super) current: Option<Box<dyn Guest>>,
    pub(super) successor: Option<Box<dyn Guest>>,
    /// `None` once the pairs have it.
    pub(super) change: Option<Change>,
    pub(super) writes: usize,
    /// For the watchers, if there are any.
    pub(super) bulletin: Option<Bulletin>,
}

/// What keeps readers waiting. They wait for the first try, and fail during later ones.
#[derive(Default)]
struct Held<'a> {
    wire: Option<MutexGuard<'a, Wire>>,
    turn: Option<Turn<'a>>,
}

impl Crossing {
    /// Goes as far as it can. After an error, the commit's fate says what became of the write.
    pub(super) fn advance(
        &mut self,
        reader: &Reader,
        log: impl FnMut(&Commit) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut held = Held::default();
        let outcome = (self.drive(reader, &mut held, log))
            .and_then(|arrival| self.show(reader, &mut held, arrival));
        if let Err(Error::NotApplied(cause)) = &outcome
            && is_fatal(cause)
        {
            self.commit.strand();
        }
        if self.commit.fate() == Fate::NotApplied
            && let Some(current) = self.current.take()
        {
            **held.wire.get_or_insert_with(|| reader.wire()) = Ok(current);
        }
        outcome
    }

    fn drive<'a>(
        &mut self,
        reader: &'a Reader,
        held: &mut Held<'a>,
        mut log: impl FnMut(&Commit) -> Result<(), Error>,
    ) -> Result<Arrival, Error> {
        loop {
            let challenge = entropy::fresh()?;
            let (guest, request) = match self.commit.step(&challenge) {
                Step::Log => {
                    log(&self.commit)?;
                    self.commit.logged();
                    continue;
                }
                Step::Swap(swap) => {
                    let watch = reader.witness.as_ref().ok_or(Error::Closed)?;
                    match held.turn.insert(watch.turn()).commit(swap) {
                        Err(Error::Unavailable(cause)) => return Err(Error::NotApplied(cause)),
                        made => made?,
                    }
                    continue;
                }
                Step::AskCurrent(request) => {
                    if self.current.is_none() {
                        let taken = take_current(held.wire.insert(reader.wire()));
                        self.current = Some(taken.inspect_err(|_| self.commit.not_sent())?);
                    }
                    (&mut self.current, Some(request))
                }
                Step::RetireCurrent => (&mut self.current, None),
                Step::AskSuccessor(request) => (&mut self.successor, Some(request)),
            };
            let step = || {
                let guest = guest.as_mut().ok_or(HostError::Gone)?;
                let Some(request) = &request else {
                    guest.retire()?;
                    self.commit.current_retired();
                    return Ok(Ok(None));
                };
                let (reply, version) = (guest.call(request)?, reader.version());
                let (from, now) = (&version.believed, reader.clock.now());
                match self.commit.receive(&challenge, reply, from, now) {
                    Err(Setback::Reply(bad)) => Err(bad.into()),
                    settled => Ok(settled.map_err(Cause::from)),
                }
            };
            if let Some(arrival) = repeat(step).flatten().map_err(Error::NotApplied)? {
                return Ok(arrival);
            }
        }
    }

    fn show<'a>(
        &mut self,
        reader: &'a Reader,
        held: &mut Held<'a>,
        arrival: Arrival,
    ) -> Result<(), Error> {
        // Freeing the old VM overlaps the wait.
        self.current = None;
        if let (None, Some(watch)) = (&held.turn, &reader.witness) {
            held.wire = None;
            held.turn = Some(watch.turn());
        }
        let wire = held.wire.get_or_insert_with(|| reader.wire());
        // The old version serves out its lease. Applying the change overlaps the rest of the wait.
        let lease_end = reader.version().believed.lease_hint().end;
        let clock = &reader.clock;
        (clock.wait(lease_end.min(arrival.until()))).map_err(Error::NotApplied)?;
        let mut version = reader.version_mut();
        let litter = self.change.take().map(|it| version.pairs.apply(it));
        version.believed = clock.show(arrival).map_err(Error::NotApplied)?;
        version.earlier.passed(Head::from(*self.commit.before()));
        **wire = self.successor.take().ok_or(Error::Closed);
        if let Some(turn) = &mut held.turn {
            turn.arrived(version.believed_head());
        }
        drop(version);
        *held = Held::default();
        drop(litter);
        Ok(())
    }
}

/// Takes the Auth VM away from readers. A lease that runs goes on.
fn take_current(wire: &mut Wire) -> Wire {
    let next = match wire {
        Ok(_) => Error::Unavailable(Cause::EarlierWriteUnresolved),
        Err(error) => error.clone(),
    };
    std::mem::replace(wire, Err(next))
}
