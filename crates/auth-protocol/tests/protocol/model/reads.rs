//! Drives the core's reads for the checker: by a question, by its echo, and by a lease.

use std::sync::Arc;

use ahash::AHashMap;
use auth_protocol::Challenge;
use auth_protocol::owner::Confirmation;
use kvsev_core::lease::Now;
use kvsev_core::read::{Answer, Believed, Confirmed, Echo, Question, Word};

use super::clock::Time;
use super::numbered::{Id, Numbered, once};
use super::setting::Without;
use super::stores::{Data, GARBLED, SEEN, Stores, data_under, root_of, tampered};

/// The challenge of the read in progress. No recorded reply is to it.
const FRESH: Challenge = [0xf5; 16];

/// A set of versions, with one bit for each.
pub(super) type Found = u16;

/// The words of a lease's record.
type Record = [u64; 9];

fn found(confirmed: &Confirmed) -> Found {
    1 << data_under(confirmed.root().as_bytes())
}

fn question(challenge: Challenge, start: Now) -> Question {
    Question {
        start,
        own: challenge,
        readers: vec![challenge],
    }
}

/// What comes back to a store that is ready.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Replies {
    pub(super) carrier: Id,
    pub(super) reply: Id,
    /// What the witness holds.
    pub(super) record: Id,
}

/// Replies that the core has accepted, to the fresh question or to a replayed one.
struct Heard {
    replies: Replies,
    /// What the carrier of the fresh question reads.
    found: Found,
    echoes: Vec<Echo>,
}

pub(super) struct Reads {
    challenge: Challenge,
    /// The requests of the read in progress, and of an earlier one.
    pub(super) fresh: Id,
    pub(super) seen: Id,
    heard: Numbered<Replies, Heard>,
    hearings: AHashMap<Replies, Option<Id>>,
    echoes: AHashMap<(Id, Id), Found>,
    records: AHashMap<(Id, Time, Time), Arc<[Record]>>,
    leases: AHashMap<(Id, Id, Time, Time), Found>,
}

impl Reads {
    pub(super) fn new(stores: &mut Stores) -> Self {
        let challenge = match stores.setting.lacks(Without::FreshChallenge) {
            true => SEEN,
            false => FRESH,
        };
        let [fresh, seen] = [challenge, SEEN].map(|challenge| {
            let joint = question(challenge, Now::default()).challenge();
            stores.vms.bytes.id(Confirmation::request(&joint))
        });
        Self {
            challenge,
            fresh,
            seen,
            heard: Numbered::new(),
            hearings: AHashMap::new(),
            echoes: AHashMap::new(),
            records: AHashMap::new(),
            leases: AHashMap::new(),
        }
    }

    /// Each way to have the core accept `replies`, and the store's head with the lease from that.
    ///
    /// The witness's word is true, or missing, or a recording that agrees with the store.
    fn accept(
        stores: &Stores,
        replies: Replies,
        question: &Question,
        now: Now,
    ) -> Vec<(Answer, Believed)> {
        let Ok(reply) = Confirmation::parse(&stores.vms.bytes[replies.reply]) else {
            return Vec::new();
        };
        let believed = stores.believed(replies.carrier);
        let live = Word {
            record: stores.records[replies.record],
            echo: question.challenge(),
        };
        let recorded = Word {
            record: Some((*believed.head(), [0; 16])),
            echo: self::question(SEEN, now).challenge(),
        };
        let words = [Some(live), Some(recorded), None];
        let words = &words[..if stores.setting.is_witnessed() { 3 } else { 1 }];
        let hear = |believed: Believed| {
            let with = |&word| believed.hear(question, &reply, word, now).ok();
            Some((words.iter().find_map(with)?, believed))
        };
        tampered(believed, now).filter_map(hear).collect()
    }

    /// `None` if nobody can read anything by these replies.
    pub(super) fn hear(&mut self, stores: &Stores, replies: Replies) -> Option<Id> {
        once!(self.hearings, replies, {
            let now = Now::default();
            let [fresh, replayed] = [self.challenge, SEEN]
                .map(|challenge| Self::accept(stores, replies, &question(challenge, now), now));
            let mut all = (fresh.iter()).fold(0, |all, (it, _)| all | found(&it.confirmed));
            if stores.setting.lacks(Without::WholeHead) {
                all |= self.roots_alone(stores, replies);
            }
            let echoes = Vec::from_iter(fresh.iter().chain(&replayed).map(|(it, _)| it.echoes[0]));
            (all != 0 || !echoes.is_empty()).then(|| {
                let heard = Heard {
                    replies,
                    found: all,
                    echoes,
                };
                self.heard.insert(replies, heard)
            })
        })
    }

    fn roots_alone(&self, stores: &Stores, replies: Replies) -> Found {
        let Ok(reply) = Confirmation::parse(&stores.vms.bytes[replies.reply]) else {
            return 0;
        };
        let head = *stores.believed(replies.carrier).head();
        let epoch = stores.vms.keys_for(head).epoch;
        let joint = question(self.challenge, Now::default()).challenge();
        let confirms = |&data: &Data| epoch.confirms_root(root_of(data).as_bytes(), &joint, &reply);
        (0..2 * GARBLED)
            .filter(confirms)
            .map(|data| 1 << data)
            .sum()
    }

    /// What the question's carrier reads, or one who waited for it and by then finds `reader`.
    pub(super) fn answered(&mut self, stores: &Stores, heard: Id, reader: Id) -> Found {
        once!(self.echoes, (heard, reader), {
            let (believed, heard) = (stores.believed(reader), &self.heard[heard]);
            let answered = |&echo| believed.answered(&self.challenge, echo).ok()?;
            let confirmed = heard.echoes.iter().filter_map(answered);
            confirmed.fold(heard.found, |all, it| all | found(&it))
        })
    }

    /// The records of the lease from a question that was `asked`, if its answer arrives at `time`.
    fn records(&mut self, stores: &Stores, heard: Id, asked: Time, time: Time) -> Arc<[Record]> {
        once!(self.records, (heard, asked, time), {
            let replies = self.heard[heard].replies;
            let counter = stores.setting.counter(stores.get(replies.carrier).holder);
            let question = question(self.challenge, counter.ahead(asked));
            let accepted = Self::accept(stores, replies, &question, counter.ahead(time));
            let record = |(_, mut believed): (_, Believed)| believed.danger_lease().map(|it| *it);
            accepted.into_iter().map(record).collect()
        })
    }

    /// What `reader` finds at `time` under that lease, whether its answer came at once or only now.
    ///
    /// A mix of records has one record's tag, so the worst value of each field stands for all mixes.
    pub(super) fn leased(
        &mut self,
        stores: &Stores,
        (heard, asked): (Id, Time),
        reader: Id,
        time: Time,
    ) -> Found {
        once!(self.leases, (heard, reader, asked, time), {
            let mut believed = stores.believed(reader).clone();
            let counter = stores.setting.counter(stores.get(reader).holder);
            let oldest: [u64; 4] = zerocopy::transmute!(*root_of(0).as_bytes());
            let epoch = believed.head().epoch.get();
            let edits = [(0, &oldest[..]), (4, &[epoch]), (5, &[0]), (6, &[u64::MAX])];
            let records = [asked, time].map(|time| self.records(stores, heard, asked, time));
            let mut records = records.concat();
            records.dedup();
            let mut all = 0;
            for (mut record, mix) in records.iter().flat_map(|&it| (0..16).map(move |n| (it, n))) {
                for (bit, (at, words)) in edits.iter().enumerate() {
                    if mix & 1 << bit != 0 {
                        record[*at..][..words.len()].copy_from_slice(words);
                    }
                }
                for (place, word) in believed.danger_lease().into_iter().zip(record) {
                    *place = word;
                }
                for now in [counter.behind(time), counter.ahead(time)] {
                    all |= believed.leased(now).map_or(0, |it| found(&it));
                }
            }
            all
        })
    }
}
