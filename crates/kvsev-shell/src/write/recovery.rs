//! Starts the next line when the last one is lost: at a head that the caller names, or through the
//! witness.

use std::sync::Arc;

use kvsev_core::commit::Swap;
use kvsev_core::lease::Leases;
use kvsev_core::read::{Rules, Witnessing};
use kvsev_core::write::{Bulletin, Change};
use snp_mailbox::HostError;

use super::sealer::Sealer;
use crate::disk::Record;
use crate::entropy;
use crate::error::{BadInput, Cause, Error, Finding};
use crate::head::Head;

impl Sealer {
    /// The head from which a witnessed store must start a new line, if it must.
    ///
    /// That is only the store's belief, but the swap at the witness then checks it.
    pub(super) fn head_to_reopen(&self) -> Option<Head> {
        self.reader.witness.as_ref()?;
        let is_lost = matches!(*self.reader.wire(), Err(Error::AuthVmLost(_)));
        match (&self.reopening, &self.unresolved) {
            (Some((last, _)), _) => Some(*last),
            _ if !is_lost => None,
            (None, Some(open)) => open.is_lost().then_some(open.question.after),
            (None, None) => Some(self.reader.version().believed_head()),
        }
    }

    /// Starts the next line at `expected`, if that is the head of a version that the store has.
    pub(super) fn recover(&mut self, expected: Head) -> Result<(), Error> {
        let applies_open_write = self.check_recoverable(expected)?;
        let reader = Arc::clone(&self.reader);
        let mut turn = reader.witness.as_ref().map(|witness| witness.turn());
        let head = self.founder.head_after(Some(&expected))?;
        if let (Some(turn), Some(_)) = (&turn, &self.reopening) {
            // While the witness is away, no further try costs a launch or a record.
            turn.read()?;
        }
        let terms = reader.version().terms.clone();
        self.durable.iter().try_for_each(|_| terms.check())?;
        let line = self.founder.start(head, terms.ties(), |terms| {
            if let Some(durable) = &self.durable {
                let record = Record::NewLine(Box::new(terms.clone()));
                durable.log(|journal| journal.append(&head, &record))?;
                // The open write is no longer the log's last record, so only a new line can end it.
                (self.unresolved.iter_mut()).for_each(|open| open.crossing.commit.strand());
            }
            let Some(turn) = &mut turn else { return Ok(()) };
            let (_, swap) = match &mut self.reopening {
                Some(reopening) => reopening,
                none => {
                    let mark = terms.leases().stamp(entropy::fresh()?);
                    none.insert((
                        expected,
                        Swap::new(Some(*expected.as_ref()), *head.as_ref(), mark),
                    ))
                }
            };
            turn.commit(swap)
        })?;

        // The old line's leases run from now at the latest. Dropping a guest ends it, if the host has it.
        let (mut wire, last) = (reader.wire(), reader.version().believed_head());
        drop(reader.cut(&mut wire, reader.loss(last, HostError::Gone.into())));
        if let Some(open) = &mut self.unresolved {
            open.crossing.commit.strand();
            (open.crossing.current, open.crossing.successor) = (None, None);
        }
        // The shell's own settings have no tag. In doubt, the old line had the longest leases.
        let known = reader.version().believed.rules();
        let strictest = (turn.as_ref()).map_or(Witnessing::None, |_| Witnessing::Strict);
        let rules = Rules {
            leases: known.map_or(Leases::Off, |it| it.leases.min(line.terms.leases())),
            witnessing: known.map_or(strictest, |it| it.witnessing),
        };
        let earlier = known.map_or(Leases::Remote, |it| it.leases);
        let believed = self.founder.show(line.epoch, rules, earlier)?;

        let mut version = reader.version_mut();
        if let Some(mut open) = self.unresolved.take() {
            if applies_open_write {
                (open.crossing.change.take()).map(|it| version.pairs.apply(it));
                self.publish(&mut open.crossing);
                version.earlier.passed(open.question.before);
            }
            open.question.settled_on.get_or_init(|| expected);
        }
        version.earlier.passed(expected);
        version.attested = line.attested;
        (version.terms, version.believed, *wire) = (line.terms, believed, Ok(line.guest));
        turn.iter_mut().for_each(|turn| turn.arrived(head));
        drop((version, wire, turn));

        self.mark_log();
        self.feed.publish(Bulletin::default(), head.epoch());
        self.durable.iter().for_each(|it| it.head_is_shown(&head));
        (self.pool, self.successor, self.reopening) = (line.pool, None, None);
        self.alarm.recovered();
        Ok(())
    }

    /// Whether `expected` is the head after the unresolved write, and not the one before it.
    fn check_recoverable(&self, expected: Head) -> Result<bool, Error> {
        if let Some(witness) = &self.reader.witness {
            witness.check_not_superseded()?;
        }
        let version = self.reader.version();
        let last = match &self.unresolved {
            None => version.believed_head(),
            Some(open) => match open.crossing.commit.swap() {
                None => open.question.before,
                Some(swap) if swap.is_made() => open.question.after,
                Some(_) => return Err(Error::NotApplied(Cause::EarlierWriteUnresolved)),
            },
        };
        let open_write = (self.unresolved.as_ref()).filter(|open| open.question.after == expected);
        if expected != last && open_write.is_none() {
            let (expected, found) = (expected.epoch(), last.epoch());
            return Err(BadInput::UnexpectedHead { expected, found }.into());
        }
        if (self.reopening.as_ref()).is_some_and(|(last, _)| *last != expected) {
            return Err(Finding::WaitingRequest.into());
        }

        let stored = version.pairs.claimed_root()?;
        let change = open_write.and_then(|open| open.crossing.change.as_ref());
        let root = match change.map(Change::roots) {
            Some([old, new]) if old == stored => new,
            _ => stored,
        };
        (root == expected.root())
            .then_some(open_write.is_some())
            .ok_or(Finding::Data.into())
    }
}
