//! Answers reads from the sealed version. The store groups them with those of other connections.

use std::pin::pin;

use super::Cache;
use super::failure::Fault;
use crate::command::{Answer, Command, Effect, Op, Status, Work, decide};
use crate::held::{Altered, Held, across};
use crate::item::{Cutoff, Item};

/// A key's record, and the cut-off of the same version of the store.
pub(crate) type Found = Result<Option<(Vec<u8>, Cutoff)>, Fault>;

impl Cache {
    /// Answers the first `count` commands, which are reads. It stops at one that needs a job.
    pub(super) async fn read(&self, count: usize, work: &mut Work) -> Result<(), Altered> {
        let (mut found, mut step) = (Held::default(), count);
        while found.len() < count {
            let commands = &work.commands;
            let keys = (found.len()..count).take(step);
            let keys = keys.map_while(|at| commands.get(at).ok()?.as_read());
            let mut keys = Vec::from_iter(keys.map(|(key, _)| &key[..]));
            let asked = keys.len();
            if asked == 0 {
                break;
            }
            keys.push(Cutoff::KEY);
            let reading = self.store.get_many_async(&keys);
            let records = across((&mut *work, &mut found), reading).await?;
            let read = records
                .map_err(Fault::from)
                .and_then(|mut records| Ok((Cutoff::decode(records.pop().flatten())?, records)));
            match read {
                Ok((cutoff, records)) => (records.into_iter())
                    .for_each(|record| found.push(Ok(record.map(|record| (record, cutoff))))),
                // One damaged key fails a whole read.
                Err(fault) if fault.is_damage() && asked > 1 => step = 1,
                Err(fault) => (0..asked).for_each(|_| found.push(Err(fault.clone()))),
            }
        }
        if let Some(tier) = &self.tier {
            found = across(&mut *work, pin!(tier.fill(found))).await?;
        }
        while !found.is_empty() {
            let found = found.pop().unwrap_or_else(|altered| Err(altered.into()));
            let answer = match work.commands.get(0) {
                Ok(command) => self.answer_read(command, found),
                Err(altered) => Some(Err(self.report_altered(altered))),
            };
            let Some(answer) = answer else { break };
            work.answers.push(answer);
            work.commands.skip();
        }
        Ok(())
    }

    /// There is no answer if the read changes its item, or if the tier did not give its data.
    fn answer_read(&self, command: &Command, found: Found) -> Option<Answer> {
        let ((key, fetch), now) = (command.as_read()?, self.now());
        let decode = |(record, cutoff): (Vec<u8>, Cutoff)| -> Result<_, Fault> {
            Ok(self.if_alive(Item::decode(record)?, cutoff, now))
        };
        let old = match found.and_then(|found| found.map_or(Ok(None), decode)) {
            Ok(Some(Item { in_tier: true, .. })) => return None,
            Ok(old) => old,
            Err(fault) => return Some(Err(self.report(key, &fault))),
        };
        let (mut outcome, effect) =
            decide(Op::Fetch(fetch.clone()), old, self.context(key, 0, now));
        if effect == Effect::None && outcome.status == Status::Done {
            let len = outcome.item.data.len();
            outcome.recency = self.ledger.lock().hit(key, len, !fetch.unnoticed, now);
        }
        (effect == Effect::None).then_some(Ok(outcome))
    }
}
