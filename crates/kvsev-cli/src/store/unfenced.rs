//! A witness with the fence taken out, so that the fault run can show that it would notice.
//!
//! Until another copy goes on, it does all that the real one does. So only a fault tells them apart.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvsev::{Bid, Head, Occupant, Seat, Testimony, Witness, WitnessError, WitnessRecord};

/// The answer to the last swap, once this process has made one.
type Belief = Arc<Mutex<Option<Testimony>>>;

fn recall(belief: &Belief) -> MutexGuard<'_, Option<Testimony>> {
    belief.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Unfenced<T> {
    real: T,
    belief: Belief,
}

impl<T> Unfenced<T> {
    pub(super) fn new(real: T) -> Self {
        eprintln!(
            "DANGER: this kvsev was built with `danger-unfenced`. It ignores its witness, so it \
            serves old values and loses acknowledged writes. It is only for tests/faults."
        );
        let belief = Belief::default();
        Self { real, belief }
    }
}

impl<T: Witness> Witness for Unfenced<T> {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        let Some(mut believed) = *recall(&self.belief) else {
            return self.real.read(challenge);
        };
        believed.echo = challenge;
        Ok(believed)
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        let heard = self.real.swap(expected, new, challenge);
        let mut belief = recall(&self.belief);
        let mut testimony = match *belief {
            Some(believed) => believed,
            None if heard.as_ref().is_ok_and(|it| it.record == Some(*new)) => heard?,
            None => return heard,
        };
        (testimony.record, testimony.echo) = (Some(*new), challenge);
        Ok(*belief.insert(testimony))
    }

    fn seat(&self) -> Option<Box<dyn Seat>> {
        let (real, belief) = (self.real.seat()?, self.belief.clone());
        Some(Box::new(Unfenced { real, belief }))
    }
}

/// The election would stop a deposed primary's writes too, so its result is ignored as well.
impl Seat for Unfenced<Box<dyn Seat>> {
    fn bid(&mut self, bid: Bid) -> Result<Occupant, WitnessError> {
        let heard = self.real.bid(bid);
        recall(&self.belief).map_or(heard, |_| Ok(Occupant::Caller))
    }
}
