//! Answers reads from the sealed version. Under a lease nothing waits, and so nothing is hashed.

use std::cell::Cell;
use std::pin::pin;

use kvsev_shell::{Look, Looking};

use super::caller::Step;
use super::fault::Fault;
use super::found::{Found, data_len};
use super::{Cache, Caller};
use crate::budget::Share;
use crate::clock::Time;
use crate::command::{Answer, Command, Effect, Op, Status, Work, decide};
use crate::held::{Altered, Digest, Held, across, sum};
use crate::item::{Cutoff, Item};

/// One look takes no more, so that no commit waits long for it.
const MOST_KEYS: usize = 256;
const MOST_BYTES: usize = 256 << 10;
/// So many lookups overlap their cache misses.
pub(super) const WARMED: usize = 16;

thread_local! {
    /// The last cut-off that this worker has proved, and a digest that binds it to its root.
    static PROVED: Cell<(Cutoff, Digest)> = Cell::default();
}

fn cutoff_in(look: &Look<'_>) -> Result<Cutoff, Fault> {
    let (root, (cutoff, digest)) = (look.root(), PROVED.get());
    let bind = |cutoff: Cutoff| sum(&(root.as_bytes(), cutoff));
    if bind(cutoff) == digest {
        return Ok(cutoff);
    }
    let cutoff = Cutoff::decode(look.get(Cutoff::KEY)?)?;
    PROVED.set((cutoff, bind(cutoff)));
    Ok(cutoff)
}

impl Cache {
    /// Whether the sealed version can answer `command`.
    pub(super) fn is_read(&self, command: &Command) -> bool {
        let is_settled = |key: &[u8]| self.early.as_ref().is_none_or(|e| e.fate(key).is_none());
        command.as_read().is_some_and(|(key, _)| is_settled(key))
    }

    /// Answers some of the reads at the front. It stops at one that needs a job.
    pub(super) async fn read(&self, work: &mut Work, caller: &mut Caller) -> Result<Step, Altered> {
        let (mut heard, weight) = (None, caller.share.weight());
        let (mut found, step) = loop {
            let look = |look: Look<'_>| self.look_up(&look, &work.commands, &caller.share);
            let fault = match self.store.try_look(heard, look) {
                Ok(Some(seen)) => break seen,
                Ok(None) => {
                    let hearing = Box::pin(caller.in_time(self.store.hear()));
                    heard = match across(&mut *work, hearing).await? {
                        Ok(Ok(heard)) => Some(heard),
                        Ok(Err(error)) => return Ok(self.fail_reads(work, &error.into())),
                        Err(overdue) => return Ok(self.fail_reads(work, &overdue)),
                    };
                    continue;
                }
                Err(error) => error.into(),
            };
            return Ok(self.fail_reads(work, &fault));
        };
        if found.is_empty() {
            return Ok(step);
        }
        if let Some(tier) = &self.tier {
            found = match across(&mut *work, pin!(caller.in_time(tier.fill(found)))).await? {
                Ok(found) => found,
                Err(overdue) => return Ok(self.fail_reads(work, &overdue)),
            };
        }
        let now = self.now();
        while !found.is_empty() {
            let found = found.pop().unwrap_or_else(|altered| Err(altered.into()));
            let answer = match work.commands.get(0) {
                Ok(command) => self.answer_read(command, found, now),
                Err(altered) => Some(Err(self.report_altered(altered))),
            };
            let Some(answer) = answer else {
                // The job must find all the room that has been made for it.
                if work.answers.is_empty() {
                    caller.share.reweigh(weight);
                }
                return Ok(Step::NeedsJob);
            };
            caller.renew_deadline();
            work.answers.push(answer);
            work.commands.skip();
        }
        Ok(Step::Done)
    }

    /// What the first commands find, and why there is no more.
    fn look_up(
        &self,
        look: &Look<'_>,
        commands: &Held<Command>,
        share: &Share,
    ) -> (Held<Found>, Step) {
        let (mut found, mut cutoff, mut bytes) = (Held::default(), None, 0);
        while found.len() < commands.len().min(MOST_KEYS) && bytes < MOST_BYTES {
            let at = found.len();
            if at % WARMED == 0 && commands.len() > at + 1 {
                let coming = commands.hints().range(at..).take(WARMED);
                (look.hints()).warm(coming.map_while(|it| Some(&it.as_read()?.0[..])));
            }
            let key = match commands.get(at) {
                Ok(command @ Command::Item(key, _)) if self.is_read(command) => key,
                _ => break,
            };
            let record = match look.get(key) {
                Ok(Some(record)) => record,
                other => {
                    found.push(other.map(|_| None).map_err(Fault::from));
                    continue;
                }
            };
            // Only what may come to wait counts, and the lookup has just warmed the hint.
            let len = data_len(&record);
            if !share.try_add(len) {
                return (found, Step::NeedsRoom(len));
            }
            bytes += len;
            let slot = look.hints().find(key).map(|hint| hint.slot);
            let cutoff = cutoff.get_or_insert_with(|| cutoff_in(look)).clone();
            found.push(cutoff.map(|cutoff| Some((record, (cutoff, slot)))));
        }
        (found, Step::NeedsJob)
    }

    /// Fails the reads at the front.
    fn fail_reads(&self, work: &mut Work, fault: &Fault) -> Step {
        let reads = work.commands.hints().iter().take(MOST_KEYS);
        for _ in 0..reads.take_while(|it| self.is_read(it)).count().max(1) {
            let key = work.commands.hints().front().map(Command::key);
            (work.answers).push(Err(self.report(key.unwrap_or_default(), fault)));
            work.commands.skip();
        }
        Step::Done
    }

    /// There is no answer if the read changes its item, or if the tier did not give its data.
    fn answer_read(&self, command: &Command, found: Found, now: Time) -> Option<Answer> {
        let Command::Item(key, op @ Op::Fetch(fetch)) = command else {
            return None;
        };
        let decode = |(record, (cutoff, slot))| -> Result<_, Fault> {
            Ok((self.if_alive(Item::decode(record)?, cutoff, now), slot))
        };
        let (mut item, slot) = match found.and_then(|found| found.map_or(Ok((None, None)), decode))
        {
            Ok((Some(Item { in_tier: true, .. }), _)) => return None,
            Ok(found) => found,
            Err(fault) => return Some(Err(self.report(key, &fault))),
        };
        let (mut outcome, Effect::None) =
            decide(op, &mut item, self.context(key, 0, now), &|_| true)
        else {
            return None;
        };
        if let Some(item) = item.filter(|_| outcome.status == Status::Done) {
            if let Some(slot) = slot {
                // Loading the note is a cache miss, and only the meta commands show it.
                if fetch.claims_stale || fetch.unnoticed {
                    outcome.recency = self.reads.recency(slot, &item, now);
                }
                (!fetch.unnoticed).then(|| self.reads.note(slot, &item, now));
            }
            outcome.item.data = if fetch.is_bare { Vec::new() } else { item.data };
        }
        Some(Ok(outcome))
    }
}
