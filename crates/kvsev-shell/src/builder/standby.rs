//! A copy of a store that follows its bucket, and takes over when the primary has gone.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use super::Builder;
use super::start::Failure;
use crate::durable::{Contents, Intent, Loaded};
use crate::error::{BadInput, Cause, Error, FileProblem, OpenError, Remedy};
use crate::lag::Lag;
use crate::store::Store;
use crate::witness::{Bid, Occupant, Seat};

const ASK_EVERY: Duration = Duration::from_millis(200);
/// A try that fails may have cost many requests, and have kept the primary from writing.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A store's pairs in memory, kept level with its [bucket](Builder::bucket). It serves nothing, and
/// changes nothing until the primary's seat is vacant.
///
/// It has no Auth VM. It asks the witness for the head, fetches the new records, and hashes each. To take over,
/// it stores the first record of a new line and swaps the head. From then on the old primary's reads and writes
/// fail at the witness, whatever its clock says. Until that has heard so, one of its writes may be
/// [indeterminate](Error::Indeterminate), and a read at the new primary tells whether it stands.
///
/// A primary leaves its [seat](crate::Seat) at once when it is closed. It lets it run out when it dies, freezes
/// or loses the witness, and when it cannot store a record or replace its Auth VM. In those last two cases it
/// goes on once it can, if nobody has taken over. A copy that calls [`build`](Builder::build) takes the seat
/// from a primary that is well.
///
/// ```
/// # fn run(builder: kvsev::Builder, serve: fn(&kvsev::Store) -> kvsev::Error) -> Result<(), kvsev::Error> {
/// loop {
///     let store = builder.clone().standby()?.wait()?;
///     let error = serve(&store);
///     if !matches!(store.head(), Err(kvsev::Error::Superseded(_))) {
///         return Err(error);
///     }
///     // Another copy is the primary now.
/// }
/// # }
/// ```
#[derive(derive_more::Debug)]
#[debug("Standby({:?})", loaded.lag)]
pub struct Standby {
    builder: Builder,
    loaded: Loaded,
    seat: Box<dyn Seat>,
    is_vacant: bool,
    next: Instant,
}

impl Builder {
    /// Reads the store in its [`bucket`](Self::bucket), to follow it. It refuses what
    /// [`build`](Self::build) would, and disturbs no running copy.
    pub fn standby(self) -> Result<Standby, Error> {
        standby_if(self, |_| Ok(()))
    }
}

/// A bucket that does not answer may yet do so. One that denies access needs a person.
fn passing(error: Error) -> Error {
    let may_pass =
        |it: &_| matches!(it, &FileProblem::Io { kind, .. } if kind != ErrorKind::PermissionDenied);
    match error {
        Error::File(file) if may_pass(file.problem()) => Error::Unavailable(Cause::Disk(file)),
        other => other,
    }
}

impl Standby {
    /// How far it is behind, for monitoring.
    pub fn lag(&self) -> Lag {
        self.loaded.lag.clone()
    }

    /// Follows the primary until that has gone, and returns the store.
    ///
    /// It waits out any failure that may pass, and any that a living primary may mend. After an
    /// error it can be called again.
    pub fn wait(&mut self) -> Result<Store, Error> {
        loop {
            match self.poll() {
                Ok(Some(store)) => return Ok(store),
                Err(error) if self.is_vacant && !matches!(error.remedy(), Remedy::Retry) => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }

    /// One step of [`wait`](Self::wait), for a caller that reports failures or may want to stop. It
    /// pauses for up to a second, catches up, and takes over if the seat is vacant.
    pub fn poll(&mut self) -> Result<Option<Store>, Error> {
        poll_if(self, |_| Ok(()))
    }

    fn step<E>(
        &mut self,
        check: &mut dyn FnMut(&Contents<'_>) -> Result<(), E>,
    ) -> Result<Option<Store>, Failure<E>> {
        let occupant = self.seat.bid(Bid::Look);
        self.is_vacant =
            occupant.map_err(|why| Error::Unavailable(why.into()))? == Occupant::Nobody;
        self.loaded.catch_up(self.builder.watch().as_deref())?;
        self.loaded.show(check).map_err(Failure::Caller)?;
        let take_over = || (self.builder).start(Intent::TakeOver, Some(&mut self.loaded), check);
        self.is_vacant.then(take_over).transpose()
    }
}

/// A [`standby`](Builder::standby) that `check` can refuse.
pub fn standby_if<E: From<Error>>(
    builder: Builder,
    mut check: impl FnMut(&Contents<'_>) -> Result<(), E>,
) -> Result<Standby, E> {
    builder.check_fence()?;
    let loaded = Loaded::find(&builder.durable, builder.owner.as_ref())?;
    let seat = builder.witness.as_ref().and_then(|witness| witness.seat());
    let loaded = loaded.filter(|it| it.home.bucket().is_some());
    let (mut loaded, seat) = loaded.zip(seat).ok_or(Error::from(BadInput::NoStandby))?;
    loaded
        .catch_up(builder.watch().as_deref())
        .map_err(passing)?;
    builder.rehearse(&mut loaded)?;
    loaded.show(&mut check)?;
    Ok(Standby {
        builder,
        loaded,
        seat,
        is_vacant: false,
        next: Instant::now(),
    })
}

/// A [`poll`](Standby::poll) that shows `check` each version, and takes over only one that it accepts.
pub fn poll_if<E: From<Error>>(
    standby: &mut Standby,
    mut check: impl FnMut(&Contents<'_>) -> Result<(), E>,
) -> Result<Option<Store>, E> {
    thread::sleep(standby.next.saturating_duration_since(Instant::now()));
    standby.next = Instant::now() + ASK_EVERY;
    let outcome = standby.step(&mut check);
    standby.loaded.seat = None;
    let failure = match outcome {
        // Another standby was quicker, or the primary was not gone after all.
        Err(Failure::Store(Error::Superseded(_) | Error::Open(OpenError::Locked(_)))) => {
            return Ok(None);
        }
        Err(Failure::Store(error)) => Failure::Store(passing(error)),
        Err(failure) => failure,
        Ok(store) => return Ok(store),
    };
    standby.next = Instant::now() + PAUSE_AFTER_ERROR;
    Err(failure.into_callers())
}
