//! One write's way from the old version to the new.
//!
//! ```text
//! log -> witness -> handover -> the old VM's end -> the successor's confirmation -> wait -> show
//! ```
//!
//! So the files hold every head that an anchor can name, the witness every head that an Auth VM
//! can, and nobody sees a head while a lease on an older one can run. Callers are acknowledged
//! after that. A step that fails can be tried again, with the same bytes.

mod swap;

use auth_protocol::owner::{self, BadReply, Progress, Renewal, Request, Successor};
use auth_protocol::{Challenge, Head, Refusal};
use kvsev_tree::Root;

pub use self::swap::Swap;
use crate::damage::{Damage, Finding};
use crate::lease::{Now, Ticks};
use crate::read::{Arrival, Believed, Witnessing};

/// A commit in progress.
#[derive(Clone, Debug)]
pub struct Commit {
    before: Head,
    renewal: Renewal,
    begun: Ticks,
    is_logged: bool,
    swap: Option<Swap>,
    /// How many orders to hand over the host may deliver, now or at any later time.
    orders: u8,
    /// The line cannot finish it.
    is_stranded: bool,
}

/// What the shell must do next.
#[derive(Debug)]
pub enum Step<'a> {
    /// Make the writes and the [next head](Commit::after) last, and call [`Commit::logged`].
    Log,
    /// Send this to the witness, and let it hear the reply.
    Swap(&'a mut Swap),
    /// Send this to the current VM, and pass the reply to [`Commit::receive`].
    AskCurrent(Request),
    /// Have the host end the current VM, and call [`Commit::current_retired`].
    RetireCurrent,
    /// Send this to the successor, and pass the reply to [`Commit::receive`].
    AskSuccessor(Request),
}

/// Why a step failed. [`Commit::fate`] says what that means for the write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// A reply was unusable. The host may have made it up, so asking again may succeed.
    Reply(BadReply),
    /// The current VM will never obey the order, and goes on with its old head.
    Declined(Refusal),
    /// The store's own memory is at fault.
    Damaged(Damage),
}

/// What a commit that has stopped means for its write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// It is not applied, and never will be. The store goes on from the old version.
    NotApplied,
    /// It may be applied. The store keeps both versions, and tries again.
    Open,
    /// It may be applied, and only a new line can settle that.
    Stranded,
}

impl Commit {
    /// Does all that can fail before anything is sent.
    ///
    /// The old root is the one that was computed from the very nodes behind the new. `random` is
    /// fresh, and `now` is read before any challenge of this commit is drawn.
    pub fn new(
        from: &Believed,
        successor: Successor,
        [old_root, new_root]: [Root; 2],
        random: [u8; 16],
        now: Now,
    ) -> Result<Self, Setback> {
        let (before, tenure) = from.shown().map_err(Setback::Damaged)?;
        let (old_root, new_root) = (*old_root.as_bytes(), *new_root.as_bytes());
        let renewal = Renewal::to(successor, &from.epoch, old_root, new_root);
        let renewal = renewal.map_err(Setback::Reply)?;
        let is_witnessed = !tenure.is(Witnessing::None);
        // The witness commits before the Auth VM sees the old root, and it compares only heads.
        if is_witnessed && before.root != old_root {
            return Err(Setback::Damaged(Finding::Data.into()));
        }
        let mark = tenure.leases().stamp(random);
        Ok(Self {
            swap: is_witnessed.then(|| Swap::new(Some(before), *renewal.next_head(), mark)),
            before,
            renewal,
            begun: now.ticks,
            is_logged: false,
            orders: 0,
            is_stranded: false,
        })
    }

    /// Its record goes where another copy of the store can read it.
    pub fn share_log(&mut self) {
        self.swap.iter_mut().for_each(|swap| swap.is_shared = true);
    }

    /// The head if the write is not applied.
    pub fn before(&self) -> &Head {
        &self.before
    }

    /// The head if it is.
    pub fn after(&self) -> &Head {
        self.renewal.next_head()
    }

    /// The step at the witness, if the store has one.
    pub fn swap(&self) -> Option<&Swap> {
        self.swap.as_ref()
    }

    /// Whether the log has its record.
    pub fn is_logged(&self) -> bool {
        self.is_logged
    }

    /// The next step. `challenge` is fresh, and is given again with the reply.
    pub fn step(&mut self, challenge: &Challenge) -> Step<'_> {
        if !self.is_logged {
            return Step::Log;
        }
        if let Some(swap) = self.swap.as_mut().filter(|swap| !swap.is_made()) {
            return Step::Swap(swap);
        }
        match self.renewal.step(challenge) {
            owner::Step::AskCurrent(request) => {
                self.orders = self.orders.min(1) + 1;
                Step::AskCurrent(request)
            }
            owner::Step::RetireCurrent => Step::RetireCurrent,
            owner::Step::AskSuccessor(request) => Step::AskSuccessor(request),
        }
    }

    /// The record is on the disk, or the store has none.
    pub fn logged(&mut self) {
        self.is_logged = true;
    }

    /// Takes the host's word that the current VM is gone.
    pub fn current_retired(&mut self) {
        self.renewal.current_retired();
    }

    /// The current VM was lost before the last order could be sent.
    pub fn not_sent(&mut self) {
        self.orders = self.orders.saturating_sub(1);
        self.strand();
    }

    /// One of the two VMs is lost.
    pub fn strand(&mut self) {
        self.is_stranded = true;
    }

    /// Takes a VM's reply, which has arrived by `now`. The last one gives the next head.
    pub fn receive(
        &mut self,
        challenge: &Challenge,
        reply: &[u8],
        from: &Believed,
        now: Now,
    ) -> Result<Option<Arrival>, Setback> {
        match self.renewal.receive(challenge, reply) {
            Err(bad) => Err(Setback::Reply(bad)),
            Ok(Progress::Continue) => Ok(None),
            Ok(Progress::Declined(reason)) => {
                (self.orders, self.is_stranded) = (0, true);
                Err(Setback::Declined(reason))
            }
            Ok(Progress::Sealed(epoch)) => {
                let arrival = from.next(epoch, self.begun, now);
                self.is_stranded |= arrival.is_err();
                arrival.map(Some).map_err(Setback::Damaged)
            }
        }
    }

    /// What the write's callers must hear if the commit stops here.
    pub fn fate(&self) -> Fate {
        let may_be_applied = self.orders > 0 || self.swap.as_ref().is_some_and(Swap::may_be_made);
        match (may_be_applied, self.is_stranded) {
            (false, _) => Fate::NotApplied,
            (true, false) => Fate::Open,
            (true, true) => Fate::Stranded,
        }
    }
}
