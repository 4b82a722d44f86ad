//! Notices a bucket that was rolled back or emptied under a running store, whose memory can still
//! mend it.
//!
//! It goes by names alone. Only a scrub reads what the objects hold.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::name::{Name, Sort};
use super::{Objects, is_outage};
use crate::error::{Error, FileProblem};
use crate::head::Head;

const AFTER_WRITES: Duration = Duration::from_secs(5);
const WHEN_IDLE: Duration = Duration::from_secs(60);
/// Between audits of every record. The others begin at the last that was seen, which any rollback
/// to before it takes too.
const IN_FULL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Audit {
    /// The epochs of the head and of the snapshot with which the bucket was last seen whole.
    seen: Option<(u64, Option<u64>)>,
    last: Option<Instant>,
    last_in_full: Option<Instant>,
    /// Whether the last audit that got its answers found an object gone.
    pub(crate) has_loss: bool,
}

/// What the bucket holds for an opening, in bytes.
pub(crate) struct Sizes {
    pub(crate) snapshot: u64,
    pub(crate) backlog: u64,
}

impl Audit {
    pub(crate) fn is_due(&self, objects: &Objects, epoch: u64) -> bool {
        let is_idle = self.seen.is_some_and(|(head, _)| head == epoch);
        let pause = match is_idle && !self.has_loss && !objects.needs_trimming() {
            true => WHEN_IDLE,
            false => AFTER_WRITES,
        };
        self.last.is_none_or(|last| last.elapsed() >= pause)
    }

    /// The epoch at which the next audit begins.
    pub(crate) fn since(&self, is_last: bool) -> u64 {
        let is_recent = self.last_in_full.is_some_and(|it| it.elapsed() < IN_FULL);
        let seen = self
            .seen
            .filter(|_| is_recent && !is_last && !self.has_loss);
        seen.map_or(0, |(head, _)| head)
    }

    /// Fails if an object has gone that leads to the last of `heads`, which follow one another. The
    /// first audit that passes also measures the bucket.
    pub(crate) fn run(
        &mut self,
        objects: &Objects,
        since: u64,
        heads: &[Head],
    ) -> Result<Option<Sizes>, Error> {
        let is_first = self.seen.is_none();
        self.last = Some(Instant::now());
        let outcome = self.check(objects, since, heads);
        self.has_loss = (outcome.as_ref().err()).is_some_and(|it| self.has_loss || !is_outage(it));
        if since == 0 && outcome.is_ok() {
            self.last_in_full = self.last;
        }
        outcome.map(|sizes| is_first.then_some(sizes))
    }

    fn check(&mut self, objects: &Objects, since: u64, heads: &[Head]) -> Result<Sizes, Error> {
        let listing = objects.list_since(since)?;
        let [first, last] = [heads.first(), heads.last()].map(|it| it.map_or(0, Head::epoch));
        let mut snapshots = listing.of(Sort::Snapshot).rev();
        let snapshot = snapshots.find(|name| name.epoch <= last && listing.has_whole(name));
        let base = snapshot.map(|name| name.epoch);
        let from = base.map_or(0, |epoch| epoch.saturating_add(1)).max(since);

        let listed = BTreeSet::from_iter(listing.of(Sort::Record).map(|name| name.epoch));
        let lacks_snapshot = since > 0 && self.seen.is_some_and(|(_, known)| base < known);
        if lacks_snapshot || !(from..first).all(|epoch| listed.contains(&epoch)) {
            return Err(FileProblem::Missing.at(&objects.path));
        }
        for head in heads.iter().filter(|head| head.epoch() >= from) {
            let name = Name::of_head(&objects.keys, head);
            // A listing may be late.
            if !listing.has(&name) {
                objects.fetch(&name)?;
            }
        }
        self.seen = Some((last, base));
        Ok(Sizes {
            snapshot: snapshot.map_or(0, |name| name.number),
            backlog: listing.backlog(base),
        })
    }
}
