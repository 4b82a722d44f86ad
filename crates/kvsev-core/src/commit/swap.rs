//! One step of the head at the witness. It is sent until it has an answer.

use auth_protocol::{Challenge, Head};

use crate::read::{Doubt, Word};

/// A compare-and-swap. No head comes twice, so it may be sent any number of times.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Swap {
    from: Option<Head>,
    to: (Head, [u8; 16]),
    /// How many tries may have had their effect.
    tries: u8,
    is_made: bool,
    /// Whether another copy can read the record of this step, and so go on from it.
    pub(super) is_shared: bool,
}

impl Swap {
    /// `mark` is random, but for the [stamp](crate::lease::Leases::stamp) of the line's leases.
    pub fn new(from: Option<Head>, to: Head, mark: [u8; 16]) -> Self {
        Self {
            from,
            to: (to, mark),
            tries: 0,
            is_made: false,
            is_shared: false,
        }
    }

    /// The head to expect and the record to put. The swap is open from here on.
    pub fn send(&mut self) -> (Option<Head>, (Head, [u8; 16])) {
        self.tries = self.tries.min(1) + 1;
        (self.from, self.to)
    }

    /// The last try had no effect, and never will.
    pub fn turned_away(&mut self) {
        self.tries = self.tries.saturating_sub(1);
    }

    /// Takes the reply to the last try.
    pub fn hear(&mut self, challenge: &Challenge, word: Word) -> Result<(), Doubt> {
        if word.echo != *challenge {
            return Err(Doubt::NotFresh);
        }
        self.is_made = word.record == Some(self.to);
        if self.is_made {
            return Ok(());
        }
        // Whoever went further may have gone on from this very step, if they had its log. One
        // try may be several requests, of which the first was made and its answer lost.
        let (found, own) = (word.record.map(|(head, _)| head), &self.to.0);
        let may_follow = |head: Head| match head.epoch.get().checked_sub(own.epoch.get()) {
            Some(1) => head.previous == own.hash(),
            Some(2..) => self.is_shared || self.tries > 1,
            _ => false,
        };
        self.tries = u8::from(found.is_some_and(may_follow) && self.from.is_some());
        Err(Doubt::Superseded(found))
    }

    /// Whether the witness has said that it holds the new head. Then there is no way back.
    pub fn is_made(&self) -> bool {
        self.is_made
    }

    /// Whether it was made, or may have been, or may be yet.
    pub fn may_be_made(&self) -> bool {
        self.tries > 0
    }
}
