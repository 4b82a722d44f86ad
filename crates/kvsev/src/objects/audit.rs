//! Notices a bucket that was rolled back or emptied under a running store, whose memory can still
//! mend it.
//!
//! It goes by names alone. Only a scrub reads what the objects hold.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Objects;
use super::name::{Name, Sort};
use crate::error::{Error, FileProblem};
use crate::head::Head;

const AFTER_WRITES: Duration = Duration::from_secs(5);
const WHEN_IDLE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Audit {
    /// Up to this epoch the bucket was last seen whole. Going back further would take its record too.
    pub(crate) whole_to: Option<u64>,
    last: Option<Instant>,
}

/// What the bucket holds for an opening, in bytes.
pub(crate) struct Sizes {
    pub(crate) snapshot: u64,
    pub(crate) backlog: u64,
}

impl Audit {
    pub(crate) fn is_due(&self, objects: &Objects, epoch: u64) -> bool {
        let pause = match self.whole_to == Some(epoch) && !objects.needs_trimming() {
            true => WHEN_IDLE,
            false => AFTER_WRITES,
        };
        self.last.is_none_or(|last| last.elapsed() >= pause)
    }

    /// Fails if an object has gone that leads to the last of `heads`, which follow one another.
    pub(crate) fn run(&mut self, objects: &Objects, heads: &[Head]) -> Result<Sizes, Error> {
        self.last = Some(Instant::now());
        let since = self.whole_to.unwrap_or(0);
        let listing = objects.list_since(since)?;
        let [first, last] = [heads.first(), heads.last()].map(|it| it.map_or(0, Head::epoch));
        let mut snapshots = listing.of(Sort::Snapshot).rev();
        let snapshot = snapshots.find(|name| name.epoch <= last && listing.has_whole(name));
        let from = snapshot
            .map_or(0, |name| name.epoch.saturating_add(1))
            .max(since);

        let listed = BTreeSet::from_iter(listing.of(Sort::Record).map(|name| name.epoch));
        if !(from..first).all(|epoch| listed.contains(&epoch)) {
            return Err(FileProblem::Missing.at(&objects.path));
        }
        for head in heads.iter().filter(|head| head.epoch() >= from) {
            let name = Name::of_head(&objects.keys, head);
            // A listing may be late.
            if !listing.has(&name) {
                objects.fetch(&name)?;
            }
        }
        self.whole_to = Some(last);
        Ok(Sizes {
            snapshot: snapshot.map_or(0, |name| name.number),
            backlog: listing.backlog(snapshot.map(|name| name.epoch)),
        })
    }
}
