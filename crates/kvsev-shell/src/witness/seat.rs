//! The election among the copies of a store in a bucket.
//!
//! It only decides who tries, so nothing here needs to be fresh or true. The swap decides who is right.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::bell::Bell;
use crate::error::{Cause, Error, OpenError, StartError, WitnessError};

const RENEW_EVERY: Duration = Duration::from_millis(500);

/// One copy's way to the primary's seat, which a [`Witness`](crate::Witness) keeps.
///
/// A primary bids twice a second. The seat must fall vacant a few seconds after its last [`Bid::Keep`].
pub trait Seat: Send {
    /// Returns who has the seat afterwards.
    fn bid(&mut self, bid: Bid) -> Result<Occupant, WitnessError>;
}

/// What a copy asks of the [`Seat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bid {
    /// Change nothing.
    Look,
    /// Take it if it is vacant, and renew it if it is the caller's.
    Keep,
    /// Take it from whoever has it.
    Seize,
    /// Vacate it, if it is the caller's.
    Leave,
}

/// Who has the [`Seat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// It is vacant.
    Nobody,
    /// The copy that asked.
    Caller,
    /// Another copy.
    Another,
}

/// Keeps the seat while the store is fit to serve, and leaves it when it is dropped.
pub(crate) struct Incumbency(Arc<State>, Option<JoinHandle<()>>);

#[derive(Default)]
struct State {
    is_unfit: AtomicBool,
    is_ousted: AtomicBool,
    end: Bell,
}

impl Incumbency {
    /// `refusal` is for a `bid` that loses.
    pub(crate) fn win(
        mut seat: Box<dyn Seat>,
        bid: Bid,
        refusal: OpenError,
    ) -> Result<Self, Error> {
        match seat.bid(bid) {
            Ok(Occupant::Caller) => {}
            Ok(_) => return Err(refusal.into()),
            Err(why) => return Err(Error::Unavailable(why.into())),
        }
        let state = Arc::new(State::default());
        let shared = state.clone();
        let thread = thread::Builder::new()
            .name("kvsev-seat".into())
            .spawn(move || {
                let mut is_heard = true;
                while shared.end.wait(Some(RENEW_EVERY)) {
                    // A renewal counts even if its answer is lost, and a copy that hears nothing cannot serve.
                    let may_keep =
                        !shared.is_unfit.load(Relaxed) && (is_heard || seat.bid(Bid::Look).is_ok());
                    let occupant = seat.bid(if may_keep { Bid::Keep } else { Bid::Look });
                    is_heard = occupant.is_ok();
                    (shared.is_ousted).store(occupant == Ok(Occupant::Another), Relaxed);
                }
                // If this fails, the seat falls vacant by itself.
                let _ = seat.bid(Bid::Leave);
            });
        let thread =
            thread.map_err(|error| StartError::from(Cause::NoThread(error.to_string())))?;
        Ok(Self(state, Some(thread)))
    }

    /// A store that cannot write lets its seat run out, so that a standby may try.
    pub(crate) fn set_fit(&self, is_fit: bool) {
        self.0.is_unfit.store(!is_fit, Relaxed);
    }

    /// Writes would keep the other copy's swap from ever succeeding. If that copy fails, this one goes on.
    pub(crate) fn check_may_write(&self) -> Result<(), Error> {
        match self.0.is_ousted.load(Relaxed) {
            true => Err(Error::NotApplied(Cause::HandingOver)),
            false => Ok(()),
        }
    }
}

impl Drop for Incumbency {
    fn drop(&mut self) {
        self.0.end.close();
        self.1.take().map(JoinHandle::join);
    }
}
