//! The head that a store takes for the latest, and how it comes to take one.

use core::ops::Range;

use auth_protocol::Head;
use auth_protocol::owner::Epoch;
use kvsev_tree::Root;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::lease_record::LeaseRecord;
use crate::damage::{Damage, Finding};
use crate::key::{Check, Key, Tag};
use crate::lease::{Leases, Now, Ticks};

/// What a store asks of its witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Witnessing {
    /// It has none.
    None,
    /// Each commit moves it. Reads may be as stale as the shell lets them be.
    Writes,
    /// It also has its say in each question.
    Strict,
}

/// What holds for a whole line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rules {
    /// The leases that are stamped on the line.
    pub leases: Leases,
    /// What its witness is asked.
    pub witnessing: Witnessing,
}

/// The terms on which one head was shown. They count only with their tag.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Tenure {
    leases: u64,
    witnessing: u64,
    /// A time after the epoch began, from which readers count its age.
    pub(crate) born: Ticks,
    /// A time before it began, from which its writer counts.
    pub(crate) unborn: Ticks,
    /// A time before its Auth VM confirmed it, and so before the next epoch began.
    pub(crate) begun: Ticks,
}

impl Tenure {
    pub(crate) fn leases(&self) -> Leases {
        let is_it = |leases: &Leases| *leases as u64 == self.leases;
        Leases::ALL.into_iter().find(is_it).unwrap_or(Leases::Off)
    }

    pub(crate) fn is(&self, witnessing: Witnessing) -> bool {
        self.witnessing == witnessing as u64
    }

    fn note(&self, head: &Head) -> [u8; 152] {
        #[derive(IntoBytes)]
        #[repr(C)]
        struct Note(Head, Tenure);
        zerocopy::transmute!(Note(*head, *self))
    }
}

/// A head that lies in the store's memory. It may have been garbled or rolled back, so it opens nothing.
#[derive(Clone, derive_more::Debug)]
#[debug("Believed({:?})", epoch.head())]
pub struct Believed {
    pub(crate) epoch: Epoch,
    pub(super) key: Key,
    tenure: Tenure,
    tag: Tag,
    pub(super) lease: LeaseRecord,
}

/// A root that has every write that was acknowledged before the read began. It is good for that read.
#[derive(Debug)]
pub struct Confirmed {
    pub(super) root: Root,
    pub(super) epoch: u64,
}

/// A head that its Auth VM has confirmed, but that nobody may see while an earlier lease can run.
///
/// It belongs on a stack. To wait again after a failure, have the head confirmed again.
#[derive(Clone, derive_more::Debug)]
#[must_use]
#[debug("Arrival({:?})", epoch.head())]
pub struct Arrival {
    epoch: Epoch,
    key: Key,
    tenure: Tenure,
    until: Ticks,
}

impl Arrival {
    /// The first head of a new line or a new holder, at a time when the `earlier` one can get no
    /// more answers. `secret` is random.
    pub fn first(epoch: Epoch, rules: Rules, secret: [u8; 16], earlier: Leases, now: Now) -> Self {
        Self {
            epoch,
            key: Key::new(secret),
            tenure: Tenure {
                leases: rules.leases as u64,
                witnessing: rules.witnessing as u64,
                born: now.ticks,
                unborn: 0,
                begun: 0,
            },
            until: (now.ticks).saturating_add(rules.leases.wait_for(earlier)),
        }
    }

    /// The time from which it may be shown.
    pub fn until(&self) -> Ticks {
        self.until
    }

    /// `None` if that time has not come.
    pub fn show(self, now: Now) -> Option<Believed> {
        (now.ticks >= self.until).then(|| Believed {
            tag: self.key.tag(&self.tenure.note(self.epoch.head())),
            lease: LeaseRecord::default(),
            epoch: self.epoch,
            key: self.key,
            tenure: self.tenure,
        })
    }
}

impl Believed {
    /// The head, with nobody's word for it.
    pub fn head(&self) -> &Head {
        self.epoch.head()
    }

    /// Copies of the head and its terms, if that head was ever shown on them.
    pub(crate) fn shown(&self) -> Result<(Head, Tenure), Damage> {
        let (head, tenure) = (*self.epoch.head(), self.tenure);
        (self.key.has_tagged(&tenure.note(&head), self.tag) || self.key.lacks(Check::Length))
            .then_some((head, tenure))
            .ok_or(Finding::Confirmation.into())
    }

    /// The rules of its line, unless they were garbled.
    pub fn rules(&self) -> Option<Rules> {
        let (_, tenure) = self.shown().ok()?;
        let all = [Witnessing::None, Witnessing::Writes, Witnessing::Strict];
        let (leases, witnessing) = (tenure.leases(), all.into_iter().find(|it| tenure.is(*it))?);
        Some(Rules { leases, witnessing })
    }

    /// The whole head of a root that was confirmed under this one.
    pub fn confirmed_head(&self, confirmed: &Confirmed) -> Result<Head, Damage> {
        let (head, _) = self.shown()?;
        ((head.epoch.get(), &head.root) == (confirmed.epoch, confirmed.root.as_bytes()))
            .then_some(head)
            .ok_or(Finding::Confirmation.into())
    }

    /// The root of a lease that runs. `now` was read after the read began.
    #[inline]
    pub fn leased(&self, now: Now) -> Option<Confirmed> {
        let epoch = self.head().epoch.get();
        let root = self.lease.root(&self.key, epoch, now)?;
        Some(Confirmed { root, epoch })
    }

    /// When the lease's record says that it runs. That is good for timing, and for no decision.
    #[inline]
    pub fn lease_hint(&self) -> Range<Ticks> {
        self.lease.hint()
    }

    /// Makes the next read ask. A writer waits all the same.
    pub fn end_lease(&self) {
        self.lease.end();
    }

    /// The next head, whose commit had `begun` before its Auth VM confirmed it just `now`.
    ///
    /// The wait never looks at the lease's record, since a replay could say that none is out.
    pub(crate) fn next(&self, epoch: Epoch, begun: Ticks, now: Now) -> Result<Arrival, Damage> {
        let (head, old) = self.shown()?;
        if epoch.head().previous != head.hash() {
            return Err(Finding::Confirmation.into());
        }
        let age = now.ticks.checked_sub(old.unborn).unwrap_or(Ticks::MAX);
        let wait = old.leases().wait(age);
        let until = match () {
            () if wait == 0 || self.key.lacks(Check::Wait) => 0,
            () if self.key.lacks(Check::WaitFromSuccessor) => begun.saturating_add(wait),
            () => now.ticks.saturating_add(wait),
        };
        let tenure = Tenure {
            // After a reset of the counter, a reader would otherwise find it older than its writer does.
            born: now.ticks.max(old.begun),
            unborn: old.begun,
            begun,
            ..old
        };
        let key = self.key.clone();
        Ok(Arrival {
            epoch,
            key,
            tenure,
            until,
        })
    }

    /// The request for the Auth VM's signature over its head and `nonce`.
    pub fn sign_request(&self, nonce: &[u8; 32]) -> auth_protocol::owner::Request {
        self.epoch.sign_request(nonce)
    }

    /// Takes a check out, for this head and all later ones of its line.
    #[cfg(feature = "danger-weaken")]
    pub fn danger_without(&mut self, check: Check) {
        self.key.without = Some(check);
    }

    /// Five words: the leases, the witnessing, and the times `born`, `unborn` and `begun`.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_tenure(&mut self) -> &mut [u64; 5] {
        zerocopy::transmute_mut!(&mut self.tenure)
    }

    /// Nine words: four of the root, the epoch, the start, the deadline, and two of the tag.
    #[cfg(feature = "danger-tamper")]
    pub fn danger_lease(&mut self) -> [&mut u64; 9] {
        self.lease.0.each_mut().map(|word| word.get_mut())
    }
}
