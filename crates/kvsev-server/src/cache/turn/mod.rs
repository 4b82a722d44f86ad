//! What a job does at its turn, on the committer's thread.
//!
//! It reads each key once, runs the commands on those copies, and writes each key once. Only the
//! tier's disk makes it wait, and the copies are bound meanwhile.

mod writing;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use kvsev::Transaction;
use kvsev_shell::{Hints, Looking, TransactionInsides};

use super::Cache;
use super::fault::Fault;
use super::found::data_len;
use super::ledger::{cost, cost_of};
use super::read::WARMED;
use super::terms::{Ran, Terms};
use crate::budget::Share;
use crate::clock::{Time, has_passed};
use crate::command::{Command, Effect, Op, Outcome, Recency, Status, decide};
use crate::held::{Held, during};
use crate::item::{Cutoff, Item};
use crate::stats::Counter;

/// A job ends once it has read so much, or has waited so often for the tier.
const MOST_READ: usize = 4 << 20;
const MOST_LOADS: usize = 32;

/// One key, as the commands so far have left it.
#[derive(Default, Hash)]
struct Scratch<'a> {
    key: &'a [u8],
    /// Its live item.
    item: Option<Item>,
    /// Whether `item` has been read or written. Until then it says nothing.
    is_known: bool,
    is_changed: bool,
    /// The rest are hints.
    slot: Option<u32>,
    recency: Recency,
    old_cost: usize,
    old_len: usize,
    was_in_tier: bool,
    is_replaced: bool,
    cost: usize,
}

/// All that a job will write.
#[derive(Default, Hash)]
struct Draft<'a> {
    copies: Vec<Scratch<'a>>,
    is_cleared: bool,
    cutoff: Option<Cutoff>,
    is_rescheduled: bool,
}

pub(super) struct Turn<'a> {
    cache: &'a Cache,
    tx: &'a mut Transaction,
    share: &'a Share,
    terms: Terms,
    now: Time,
    draft: Draft<'a>,
    places: HashMap<&'a [u8], usize>,
    /// The bytes in use after the draft, and their limit.
    used: usize,
    limit: usize,
    read: usize,
    loads: usize,
}

/// Why a command has no outcome.
enum Stop {
    Fault(Fault),
    /// It has done nothing, and needs this much room.
    Lack(usize),
}

impl<F: Into<Fault>> From<F> for Stop {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl<'a> Turn<'a> {
    pub(super) fn run(
        cache: &'a Cache,
        tx: &'a mut Transaction,
        (commands, terms): (&'a Held<Command>, Terms),
        share: &'a Share,
    ) -> Ran {
        let (used, limit, is_marked) = cache.store.hints(|hints| {
            let mut ledger = cache.ledger.lock();
            let used = ledger.enter(tx.round(), hints);
            let is_marked = !ledger.is_cleared() && hints.find(Cutoff::KEY).is_some();
            (used, ledger.limit, is_marked)
        });
        let mut turn = Self {
            cache,
            share,
            terms,
            now: cache.now(),
            draft: Draft::default(),
            places: HashMap::with_capacity(terms.count),
            used,
            limit,
            read: 0,
            loads: 0,
            tx,
        };
        // A record that is damaged is not absent.
        let lacks_mark = match is_marked {
            true => Ok(false),
            false => match turn.tx.try_get(Cutoff::KEY).map_err(Fault::from) {
                Err(fault) if !fault.is_damage() => Err(fault),
                found => Ok(matches!(found, Ok(None))),
            },
        };
        let mut ran = match &lacks_mark {
            Ok(_) => turn.answer(commands),
            Err(fault) => return turn.fail(1, fault),
        };
        match turn.move_to_tier() {
            Ok(true) => turn.write(lacks_mark.is_ok_and(|lacks| lacks)),
            // The connection tries again with fewer commands, until one is left to be refused.
            Ok(false) if ran.answers.len() > 1 => ran = Ran::default(),
            Ok(false) => ran.answers = Held::from_iter([Ok(Status::NoMemory.into())]),
            Err(fault) => return turn.fail(ran.answers.len(), &fault),
        }
        ran
    }

    fn fail(&self, count: usize, fault: &Fault) -> Ran {
        let answers = (0..count).map(|_| Err(self.cache.report(b"", fault)));
        Ran {
            answers: answers.collect(),
            lack: 0,
        }
    }

    fn answer(&mut self, commands: &'a Held<Command>) -> Ran {
        let (mut ran, count) = (Ran::default(), self.terms.count);
        for at in 0..count {
            if self.read >= MOST_READ || self.loads >= MOST_LOADS {
                break;
            } else if at % WARMED == 0 && count > at + 1 {
                let coming = commands.hints().iter().take(count).skip(at).take(WARMED);
                (self.cache.store).hints(|hints| hints.warm(coming.map(Command::key)));
            }
            let (key, outcome) = match commands.get(at) {
                Ok(Command::Item(key, op)) => (&key[..], self.apply(key, op, at)),
                Ok(&Command::Flush(time)) => (Cutoff::KEY, self.flush(time)),
                Err(altered) => (Cutoff::KEY, Err(altered.into())),
            };
            ran.answers.push(match outcome {
                Ok(outcome) => Ok(outcome),
                Err(Stop::Fault(fault)) => Err(self.cache.report(key, &fault)),
                Err(Stop::Lack(lack)) => return Ran { lack, ..ran },
            });
            ran.answers.bind();
        }
        ran
    }

    fn cutoff(&mut self) -> Result<Cutoff, Fault> {
        match self.draft.cutoff {
            Some(cutoff) => Ok(cutoff),
            None => Ok(*(self.draft.cutoff).insert(Cutoff::decode(self.tx.try_get(Cutoff::KEY)?)?)),
        }
    }

    fn flush(&mut self, time: Option<Time>) -> Result<Outcome, Stop> {
        match time.filter(|&time| time > self.now) {
            Some(time) => {
                self.draft.cutoff = Some(self.cutoff()?.reschedule(time, self.now));
                self.draft.is_rescheduled = true;
                self.cache.expect_death(time);
            }
            None => {
                self.draft = Draft {
                    is_cleared: true,
                    cutoff: Some(Cutoff::default()),
                    ..Draft::default()
                };
                self.places.clear();
                self.used = 0;
            }
        }
        Ok(Status::Done.into())
    }

    /// The position of the key's copy.
    fn place(&mut self, key: &'a [u8]) -> usize {
        let (cache, draft) = (self.cache, &mut self.draft);
        let at = *self.places.entry(key).or_insert(draft.copies.len());
        if draft.copies.get(at).is_some_and(|copy| copy.key == key) {
            return at;
        }
        let mut copy = Scratch {
            key,
            is_known: draft.is_cleared,
            ..Scratch::default()
        };
        let describe = |hints: Hints<'_>| {
            if let Some(cost) = cache.ledger.lock().unsealed_cost(key) {
                (copy.old_cost, copy.old_len) = (cost, cost);
            } else if let Some(hint) = hints.find(key) {
                (copy.slot, copy.old_len) = (Some(hint.slot), data_len(hint.value));
                copy.old_cost = cost_of(hint);
                copy.was_in_tier = Item::locator_in(hint.value).is_some();
            }
        };
        if !draft.is_cleared {
            cache.store.hints(describe);
        }
        copy.cost = copy.old_cost;
        draft.copies.push(copy);
        draft.copies.len() - 1
    }

    /// Counts `len` bytes that the job or its answers are about to hold.
    fn take_room(&mut self, len: usize) -> Result<(), Stop> {
        self.read += len;
        self.share
            .try_add(len)
            .then_some(())
            .ok_or(Stop::Lack(self.read))
    }

    fn look_up(&mut self, at: usize) -> Result<(), Stop> {
        let Scratch { key, slot, .. } = self.draft.copies[at];
        if let Some(record) = self.tx.try_get(key)? {
            let (cutoff, item) = (self.cutoff()?, Item::decode(record)?);
            let copy = &mut self.draft.copies[at];
            let recency = slot.map(|slot| self.cache.reads.recency(slot, &item, self.now));
            // A dead item in the tier would keep the proof of a miss from being shown.
            let is_in_the_way = self.terms.is_proved && item.in_tier;
            copy.item = self.cache.if_alive(item, cutoff, self.now);
            copy.is_changed = is_in_the_way && copy.item.is_none();
            copy.recency = recency.unwrap_or_default();
        }
        self.draft.copies[at].is_known = true;
        Ok(())
    }

    /// The data of an item in the tier. `op` is yet to be used.
    fn load(&mut self, at: usize, op: &Op) -> Result<Option<Vec<u8>>, Fault> {
        let Some(locator) = self.draft.copies[at].item.as_ref().and_then(Item::locator) else {
            return Ok(None);
        };
        let tier = self.cache.tier.as_ref().ok_or(Fault::ForeignRecord)?;
        self.loads += 1;
        let loaded = during(&(&self.draft, op), || tier.load(&locator));
        // Nothing has bound these, and a wrong one would hide the job's own write.
        self.places = self.draft.copies.iter().map(|it| it.key).zip(0..).collect();
        loaded?.map(Some)
    }

    fn apply(&mut self, key: &'a [u8], op: &Op, position: usize) -> Result<Outcome, Stop> {
        let (cache, at, now) = (self.cache, self.place(key), self.now);
        let fetch = match op {
            Op::Fetch(fetch) => Some(fetch),
            _ => None,
        };
        let shows_data = fetch.is_some_and(|it| !it.is_bare);
        let changes_data = op.changes_old_data() || self.terms.is_proved && fetch.is_some();
        let copy = &self.draft.copies[at];
        if !copy.is_known && !op.is_blind() {
            self.take_room(copy.old_cost)?;
            self.look_up(at)?;
        }
        if let Some(item) = &self.draft.copies[at].item
            && (shows_data || changes_data && item.in_tier)
        {
            self.take_room(item.data_len())?;
        }
        let mut loaded = match shows_data || changes_data {
            true => self.load(at, op)?,
            false => None,
        };

        let copy = &mut self.draft.copies[at];
        if changes_data && let Some((item, data)) = copy.item.as_mut().zip(loaded.take()) {
            *item = item.with_data(data);
            copy.is_changed |= self.terms.is_proved;
            copy.is_replaced = true;
        }
        let number = match self.terms.first_number {
            Some(first) => first + position as u64,
            None => self.tx.next_number(),
        };
        let context = cache.context(key, number, now);
        let tier = cache.tier.as_ref().filter(|_| !self.terms.is_proved);
        // What is bound for the tier is judged once that has taken it, or refused it.
        let kept = |len| tier.filter(|it| it.takes(len)).map_or(len, |_| 0);
        let cost = |len| cost(key, kept(len));
        let room = self.limit.saturating_sub(self.used) + copy.cost;
        let fits = |len| cache.retention.evicts() || cost(len) <= room;
        let (mut outcome, effect) = decide(op, &mut copy.item, context, &fits);

        if effect == Effect::Put {
            cache.stats.count(Counter::TotalItems);
            (copy.recency, copy.is_replaced) = (Recency::default(), true);
            // Without an id of ours, a record does not tell a write from a read in the same second.
            if outcome.item.cas == 0 || outcome.item.cas != context.cas {
                copy.slot.inspect(|&slot| cache.reads.forget(slot));
            }
        }
        if let Some((fetch, item)) = fetch.zip(copy.item.as_ref()) {
            outcome.recency = copy.recency;
            if !fetch.unnoticed {
                (copy.recency.fetched, copy.recency.idle_seconds) = (true, 0);
            }
            if shows_data && outcome.status == Status::Done {
                outcome.item.data = loaded.unwrap_or_else(|| item.data.clone());
            }
        }
        if effect != Effect::None {
            // A removal needs no room on the disk, but its proof would show the key's neighbours.
            (copy.item).take_if(|item| !self.terms.is_proved && has_passed(item.expires, now));
            let new_cost = copy.item.as_ref().map_or(0, |item| cost(item.data.len()));
            self.used = (self.used + new_cost).saturating_sub(copy.cost);
            (copy.cost, copy.is_known, copy.is_changed) = (new_cost, true, true);
            self.tx.number();
            cache.reads.latest_cas.store(context.cas, Relaxed);
        }
        Ok(outcome)
    }
}
