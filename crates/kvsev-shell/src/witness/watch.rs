//! The store's side of its witness: it moves the head there, checks it, and stops the store.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use auth_protocol::Challenge;
use kvsev_core::commit::Swap;
use kvsev_core::lease::Leases;
use kvsev_core::read::{Doubt, Word};
use parking_lot::{Mutex, MutexGuard};

use super::interval::{LastWord, Moment};
use super::{Seat, Testimony, Witness, WitnessRecord};
use crate::entropy;
use crate::error::{Cause, Error, Superseded, WitnessError};
use crate::head::Head;

/// A strict store that is idle still checks after a third of this, to raise the alarm.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// How soon a witness that failed is tried again, at the latest.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Watch {
    witness: Arc<dyn Witness>,
    is_strict: bool,
    last_word: LastWord,
    /// When the last swap was sent, while the witness may be a step ahead of the store. Its lock is
    /// the [`Turn`].
    moving: Mutex<Option<Moment>>,
    /// Why the last exchange failed, if it did.
    outage: Mutex<Option<WitnessError>>,
    superseded: OnceLock<Superseded>,
    /// The one that answered first.
    register: OnceLock<Option<[u8; 32]>>,
}

/// What a witness holds, and which register says so.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) head: Option<Head>,
    pub(crate) leases: Leases,
    pub(crate) register: Option<[u8; 32]>,
}

/// The right to talk to the witness. A writer keeps it until readers see the new head, so that no
/// check mistakes a write in progress for another copy's.
pub(crate) struct Turn<'a> {
    watch: &'a Watch,
    moving: MutexGuard<'a, Option<Moment>>,
}

fn word(testimony: Testimony) -> Word {
    Word {
        record: testimony
            .record
            .map(|record| (*record.head.as_ref(), record.mark)),
        echo: testimony.echo,
    }
}

impl Watch {
    /// Without an `interval` it is strict.
    pub(crate) fn new(witness: Arc<dyn Witness>, interval: Option<Duration>) -> Self {
        Self {
            witness,
            is_strict: interval.is_none(),
            last_word: LastWord::new(interval.unwrap_or(IDLE_INTERVAL).max(SHORTEST_INTERVAL)),
            moving: Mutex::new(None),
            outage: Mutex::new(None),
            superseded: OnceLock::new(),
            register: OnceLock::new(),
        }
    }

    pub(crate) fn seat(&self) -> Option<Box<dyn Seat>> {
        self.witness.seat()
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// For how long a copy that was left behind can give old values.
    pub(crate) fn interval(&self) -> Option<Duration> {
        (!self.is_strict).then_some(self.last_word.interval)
    }

    /// How often to [`tend`](Self::tend).
    pub(crate) fn pause(&self) -> Duration {
        (self.last_word.interval / 6).min(LONGEST_PAUSE)
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        let (watch, moving) = (self, self.moving.lock());
        Turn { watch, moving }
    }

    pub(crate) fn try_turn(&self) -> Option<Turn<'_>> {
        let (watch, moving) = (self, self.moving.try_lock()?);
        Some(Turn { watch, moving })
    }

    /// Compares the witness with the store's `own` head, if that is due.
    pub(crate) fn tend(&self, own: impl FnOnce() -> Head) -> Result<(), Error> {
        self.check_not_superseded()?;
        let (turn, own) = (self.turn(), own());
        // Under load, the writes keep the word fresh.
        let is_due = self.last_word.left(own.epoch()) < self.last_word.interval / 3 * 2;
        match turn.moving.is_none() && (is_due || self.outage().is_some()) {
            true => turn.renew(own),
            false => Ok(()),
        }
    }

    pub(crate) fn check_not_superseded(&self) -> Result<(), Error> {
        (self.superseded.get()).map_or(Ok(()), |found| Err(found.clone().into()))
    }

    pub(crate) fn check_within_interval(&self, epoch: u64) -> Result<(), Error> {
        if !self.is_strict && self.last_word.left(epoch).is_zero() {
            let why = self.outage().unwrap_or(WitnessError::Overdue);
            return Err(Error::Unavailable(why.into()));
        }
        Ok(())
    }

    /// No write waits for a witness that is known to be away.
    pub(crate) fn check_may_write(&self) -> Result<(), Error> {
        self.check_not_superseded()?;
        (self.outage()).map_or(Ok(()), |why| Err(Error::NotApplied(why.into())))
    }

    pub(crate) fn outage(&self) -> Option<WitnessError> {
        self.outage.lock().clone()
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn fullness_ppm(&self) -> Option<u32> {
        Some((self.witness.fullness()?.clamp(0.0, 1.0) * 1e6) as u32)
    }

    fn exchange(
        &self,
        challenge: Challenge,
        ask: impl FnOnce(&dyn Witness) -> Result<Testimony, WitnessError>,
    ) -> Result<Testimony, WitnessError> {
        // As when one address in a list is of another cluster.
        let foreign = || WitnessError::NoAnswer("another register answered in its place".into());
        let testimony = match ask(&*self.witness) {
            Ok(it) if it.echo != challenge => Err(WitnessError::NotFresh),
            Ok(it) if *self.register.get_or_init(|| it.register) != it.register => Err(foreign()),
            heard => heard,
        };
        *self.outage.lock() = testimony.as_ref().err().cloned();
        testimony
    }

    fn read(&self, challenge: Challenge) -> Result<Testimony, Error> {
        let testimony = self.exchange(challenge, |witness| witness.read(challenge));
        testimony.map_err(|why| Error::Unavailable(why.into()))
    }

    pub(crate) fn stop_for_good(
        &self,
        own: auth_protocol::Head,
        witnessed: Option<auth_protocol::Head>,
    ) -> Error {
        let found = || Superseded::new(Head::from(own), witnessed.map(Head::from));
        self.superseded.get_or_init(found).clone().into()
    }
}

impl Turn<'_> {
    pub(crate) fn pass_on(self) {
        MutexGuard::unlock_fair(self.moving);
    }

    /// What the witness holds now.
    pub(crate) fn read(&self) -> Result<Reading, Error> {
        let testimony = self.watch.read(entropy::fresh()?)?;
        let (record, register) = (testimony.record, testimony.register);
        Ok(Reading {
            head: record.map(|record| record.head),
            leases: record.map_or(Leases::Off, |record| Leases::stamped_on(&record.mark)),
            register,
        })
    }

    /// The witness's part in a question.
    pub(crate) fn check(&self, challenge: Challenge) -> Result<Word, Error> {
        match *self.moving {
            Some(_) => Err(Error::Unavailable(Cause::EarlierWriteUnresolved)),
            None => self.watch.read(challenge).map(word),
        }
    }

    /// Waits until an `interval` that began before the last swap has run out, and then begins its own.
    pub(crate) fn outwait(&self, interval: Duration, own: Head) -> Result<(), Error> {
        // The other holder's clock may be slower.
        std::thread::sleep(interval.saturating_add(interval / 32));
        self.renew(own)
    }

    fn renew(&self, own: Head) -> Result<(), Error> {
        let asked = Moment::now();
        match self.read()?.head {
            Some(head) if head == own => self.watch.last_word.grant(own.epoch(), asked),
            other => {
                return Err(self
                    .watch
                    .stop_for_good(*own.as_ref(), other.map(|head| *head.as_ref())));
            }
        }
        Ok(())
    }

    /// Tries to make `swap`, unless that is done. Checks pause until the store has
    /// [`arrived`](Self::arrived), unless the swap has surely not been made.
    pub(crate) fn commit(&mut self, swap: &mut Swap) -> Result<(), Error> {
        if swap.is_made() {
            return Ok(());
        }
        let (watch, asked, challenge) = (self.watch, Moment::now(), entropy::fresh()?);
        let (from, (to, mark)) = swap.send();
        let (expected, new) = (
            from.map(Head::from),
            WitnessRecord::new(Head::from(to), mark),
        );
        let send = |witness: &dyn Witness| witness.swap(expected.as_ref(), &new, challenge);
        let heard = (watch.exchange(challenge, send)).map(|it| swap.hear(&challenge, word(it)));
        if let Err(WitnessError::NoEffect(_)) = heard {
            swap.turned_away();
        }
        if swap.may_be_made() {
            *self.moving = Some(asked);
        }
        match heard {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Doubt::Superseded(found))) => {
                Err(watch.stop_for_good(from.unwrap_or(to), found))
            }
            Ok(Err(_)) => Err(Error::Unavailable(WitnessError::NotFresh.into())),
            Err(why) => Err(Error::Unavailable(why.into())),
        }
    }

    /// Has the witness store `own` again, under a new `mark`. That takes what a commit would, and
    /// leaves nothing in doubt.
    pub(crate) fn rehearse(&self, own: Head, mark: [u8; 16]) -> Result<(), Error> {
        let (new, challenge) = (WitnessRecord::new(own, mark), entropy::fresh()?);
        let heard = (self.watch).exchange(challenge, |it| it.swap(Some(&own), &new, challenge));
        let refusal = match heard.map(|it| it.record) {
            Ok(Some(record)) if record == new => return Ok(()),
            Ok(Some(record)) if record.head == own => {
                WitnessError::NoEffect("it kept the old mark".into())
            }
            Ok(other) => {
                return Err(self
                    .watch
                    .stop_for_good(*own.as_ref(), other.map(|it| *it.head.as_ref())));
            }
            Err(why) => why,
        };
        Err(Error::NotApplied(refusal.into()))
    }

    /// Lets readers see the head that the last swap committed.
    pub(crate) fn arrived(&mut self, head: Head) {
        if let Some(asked) = self.moving.take() {
            self.watch.last_word.grant(head.epoch(), asked);
        }
    }

    /// Puts back the state just after a check of `epoch`.
    #[cfg(feature = "danger-tamper")]
    pub(crate) fn replay(&mut self, epoch: u64) {
        self.watch.last_word.grant(epoch, Moment::now());
        *self.moving = None;
    }
}
