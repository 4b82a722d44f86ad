//! One question to the Auth VM and the witness, for all the readers that wait.

use alloc::vec::Vec;

use auth_protocol::owner::Confirmation;
use auth_protocol::{Challenge, Head};
use kvsev_tree::Root;
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::believed::{Believed, Confirmed, Witnessing};
use crate::damage::{Damage, Finding};
use crate::key::{Check, Tag};
use crate::lease::Now;

/// It stays on the stack of whoever carries it.
#[derive(Debug)]
pub struct Question {
    /// Read before `own` was drawn. A lease runs from here, since the host may hold the answer back.
    pub start: Now,
    /// The carrier's fresh challenge.
    pub own: Challenge,
    /// The challenges of those who wait.
    pub readers: Vec<Challenge>,
}

impl Question {
    /// The one challenge that stands for them all.
    pub fn challenge(&self) -> Challenge {
        challenge_of(&self.own, self.readers.as_flattened())
    }
}

pub(super) fn challenge_of(fresh: &Challenge, more: &[u8]) -> Challenge {
    let digest: [u8; 32] = (Sha256::new_with_prefix(fresh).chain_update(more).finalize()).into();
    let [challenge, _]: [Challenge; 2] = zerocopy::transmute!(digest);
    challenge
}

/// A witness's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// The head that it holds, and the mark of the swap that put it there.
    pub record: Option<(Head, [u8; 16])>,
    /// The challenge, as it gave that back.
    pub echo: Challenge,
}

/// Why a question confirmed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The Auth VM does not hold the believed head.
    Damaged(Damage),
    /// The witness's word is missing, or is to another question.
    NotFresh,
    /// The witness holds this other head.
    Superseded(Option<Head>),
}

/// Tells one reader that an epoch was the latest after its challenge was drawn.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Echo {
    line: u64,
    epoch: u64,
    tag: Tag,
}

impl Echo {
    fn note(mut self, challenge: &Challenge) -> [u8; 32] {
        self.tag = *challenge;
        zerocopy::transmute!(self)
    }
}

/// What a question has shown.
#[derive(Debug)]
pub struct Answer {
    /// For its carrier.
    pub confirmed: Confirmed,
    /// For its readers, in their order.
    pub echoes: Vec<Echo>,
}

impl Believed {
    /// Judges the replies to `question`, which have arrived by `now`, and starts a lease.
    pub fn hear(
        &self,
        question: &Question,
        reply: &Confirmation,
        word: Option<Word>,
        now: Now,
    ) -> Result<Answer, Doubt> {
        let ((head, tenure), joint) = (self.shown().map_err(Doubt::Damaged)?, question.challenge());
        if self.epoch.confirmed_head(&joint, reply) != Some(head) {
            return Err(Doubt::Damaged(Finding::Confirmation.into()));
        }
        if tenure.is(Witnessing::Strict) {
            let word = word.filter(|word| word.echo == joint);
            let witnessed = word.ok_or(Doubt::NotFresh)?.record.map(|(head, _)| head);
            if witnessed != Some(head) {
                return Err(Doubt::Superseded(witnessed));
            }
        }

        let start = match self.key.lacks(Check::Start) {
            true => now,
            false => question.start,
        };
        let age = start.ticks.saturating_sub(tenure.born);
        self.lease
            .grant(&self.key, &head, start, tenure.leases().length(age));

        let (line, epoch, tag) = (head.line.get(), head.epoch.get(), Tag::default());
        let blank = Echo { line, epoch, tag };
        let echo = |challenge| Echo {
            tag: self.key.tag(&blank.note(challenge)),
            ..blank
        };
        let root = Root::from_bytes(head.root);
        Ok(Answer {
            confirmed: Confirmed { root, epoch },
            echoes: question.readers.iter().map(echo).collect(),
        })
    }

    /// The root for the reader who drew `challenge`. `None` means that a new line has begun, and
    /// that it must ask again.
    ///
    /// The store may have moved on since. A later head that was shown has all the writes of the one
    /// that the echo names, so a slow reader need not chase the writers.
    pub fn answered(&self, challenge: &Challenge, echo: Echo) -> Result<Option<Confirmed>, Damage> {
        let (head, _) = self.shown()?;
        if echo.line < head.line.get() {
            return Ok(None);
        }
        if !self.key.has_tagged(&echo.note(challenge), echo.tag) {
            return Err(Finding::WaitingRequest.into());
        }
        let (root, epoch) = (Root::from_bytes(head.root), head.epoch.get());
        (epoch >= echo.epoch)
            .then_some(Some(Confirmed { root, epoch }))
            .ok_or(Finding::Confirmation.into())
    }
}
