//! Decides which of the versions in a store's files is the latest, from what the anchors say.

use alloc::vec::Vec;
use core::fmt;

use auth_protocol::Head;

/// What can say which head is a store's latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Authority {
    /// The caller, through `Builder::expect_head`.
    NamedHead,
    /// The store's Auth VM, still alive in the host daemon.
    AuthVm,
    /// The store's witness.
    Witness,
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NamedHead => "the expected head",
            Self::AuthVm => "the Auth VM",
            Self::Witness => "the witness",
        })
    }
}

/// The heads in the files, which are authentic but may be old.
#[derive(Debug)]
pub struct History {
    /// The heads before `sealed`, oldest first.
    pub earlier: Vec<Head>,
    /// The last head that is marked as sealed.
    pub sealed: Option<Head>,
    /// The records after it, each with the one that it follows, if that is not `sealed`.
    pub unmarked: Vec<(Head, Option<usize>)>,
}

/// Where a head lies in the files.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs)]
pub enum Place {
    Earlier,
    Sealed,
    Unmarked(usize),
}

/// The version to go on from.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// What vouches for it.
    pub by: Authority,
    /// Its unmarked record, if it is not the sealed one.
    pub unmarked: Option<usize>,
}

/// An anchor, the epoch that it names, and why that is not one of the last in the files.
#[derive(Clone, Copy, Debug)]
pub struct Objection(pub Authority, pub u64, pub Conflict);

/// How an anchor and the files disagree.
#[derive(Clone, Copy, Debug)]
pub enum Conflict {
    /// The files end before it, at this epoch.
    RolledBack(Option<u64>),
    /// They have another history.
    Forked,
    /// They go on after it, to this epoch.
    Stale(u64),
}

impl History {
    /// The version that the latest of these anchors names.
    ///
    /// Every anchor that is given counts: one cannot overrule another that knows of a later head.
    pub fn judge(&self, anchors: &[(Authority, Head)]) -> Result<Option<Verdict>, Objection> {
        let place = |&(by, head): &(_, Head)| Ok((by, head, self.place(by, &head)?));
        let placed: Vec<_> = anchors.iter().map(place).collect::<Result<_, _>>()?;
        let latest = (placed.iter()).max_by_key(|(by, head, _)| (head.epoch.get(), *by));
        let Some(&(by, head, latest)) = latest else {
            return Ok(None);
        };
        let unmarked = match latest {
            Place::Unmarked(index) => Some(index),
            Place::Sealed => None,
            // A crash may have come before the caller could learn the new line's first head.
            Place::Earlier if by == Authority::NamedHead && self.only_reopened_since(&head) => None,
            Place::Earlier => {
                let found = self.sealed.map_or(0, |sealed| sealed.epoch.get());
                return Err(Objection(by, head.epoch.get(), Conflict::Stale(found)));
            }
        };
        for (by, head, place) in placed {
            let mut path = core::iter::successors(unmarked, |&at| self.unmarked[at].1);
            if matches!(place, Place::Unmarked(_)) && !path.any(|at| self.unmarked[at].0 == head) {
                return Err(Objection(by, head.epoch.get(), Conflict::Forked));
            }
        }
        Ok(Some(Verdict { by, unmarked }))
    }

    /// Fails if the files do not have the head.
    pub fn place(&self, by: Authority, head: &Head) -> Result<Place, Objection> {
        if self.sealed.as_ref() == Some(head) {
            return Ok(Place::Sealed);
        }
        if let Some(index) = self.unmarked.iter().rposition(|(own, _)| own == head) {
            return Ok(Place::Unmarked(index));
        }
        let epoch = head.epoch.get();
        let is_out_of_reach = (self.earlier.first()).is_some_and(|it| epoch < it.epoch.get());
        if is_out_of_reach || self.earlier.contains(head) {
            return Ok(Place::Earlier);
        }
        let last = (self.unmarked.iter().map(|(head, _)| head)).chain(&self.sealed);
        let conflict = match last.map(|head| head.epoch.get()).max() {
            Some(found) if epoch <= found => Conflict::Forked,
            found => Conflict::RolledBack(found),
        };
        Err(Objection(by, epoch, conflict))
    }

    /// Whether each epoch after `head` only began a line, and wrote nothing.
    fn only_reopened_since(&self, head: &Head) -> bool {
        let since = |it: Head| it.epoch - head.epoch == it.line - head.line;
        self.earlier.contains(head) && self.sealed.is_some_and(since)
    }
}
