//! Rebuilds the version of a given head.
//!
//! Each head has the hash of the one before it, and so gives that record's name. The records are
//! fetched backwards and then applied forwards, so none is applied that the head does not descend
//! from. A listing only finds snapshots, and says what is worth fetching ahead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use kvsev_core::open::Authority;
use parking_lot::Mutex;

use super::file::Parts;
use super::name::{Listing, Name, Sort};
use super::{OBJECT_COST, Objects, is_missing, is_outage};
use crate::disk::{HEADER_LEN, Kind, Raw, Record, Replay};
use crate::error::{Error, FileProblem, OpenError};
use crate::head::Head;

/// Up to this many records are fetched one by one, which saves a listing.
const FEW: u64 = 64;
const AHEAD: usize = 512;
const THREADS: usize = 16;
/// A store has one snapshot, and two for a moment.
const MOST_SNAPSHOTS: usize = 3;

/// The record or the snapshot to rebuild to, and what names it.
#[derive(Clone, Copy)]
pub(crate) struct Goal(Name, Option<Authority>);

/// Records and their plaintext, newest first.
type Chain = Vec<(Name, Vec<u8>)>;

impl Objects {
    pub(crate) fn goal_at(&self, head: &Head) -> Goal {
        Goal(Name::of_head(&self.keys, head), None)
    }

    /// Where the bucket ends, by its own word.
    pub(crate) fn goal_at_end(listing: &Listing) -> Option<Goal> {
        Some(Goal(listing.newest()?, None))
    }

    /// The `anchor`'s head, unless the bucket goes on after it. The anchor is then found to be stale.
    /// `listing` was made before the anchor was read.
    pub(crate) fn goal(
        &self,
        listing: &Listing,
        anchor: Option<(Authority, Head)>,
    ) -> Result<Option<Goal>, Error> {
        let named = anchor.map(|(by, head)| Goal(Name::of_head(&self.keys, &head), Some(by)));
        let epoch = anchor.map(|(_, head)| head.epoch());
        let Some(newest) = listing.newest().filter(|name| Some(name.epoch) > epoch) else {
            return Ok(named);
        };
        // A record goes up before the witness moves to it, so the last may never have counted.
        if newest.sort == Sort::Record && epoch.is_none_or(|epoch| epoch + 1 == newest.epoch) {
            if let Some((Authority::Witness, _)) = anchor {
                return Ok(named);
            }
            // With no witness to ask, only an opening is passed over, since it has no data to lose.
            if let Some((head, Record::NewLine(_))) = Record::decode(&self.fetch(&newest)?) {
                return Ok(named.or(self.record_before(&head).map(|name| Goal(name, None))));
            }
        }
        Ok(Some(Goal(newest, None)))
    }

    fn record_before(&self, head: &Head) -> Option<Name> {
        Some(Name::of_hash(
            &self.keys,
            head.epoch().checked_sub(1)?,
            &head.as_ref().previous,
        ))
    }

    /// The plaintext of a record, which is authentic and has the head that its name stands for.
    pub(super) fn fetch(&self, name: &Name) -> Result<Vec<u8>, Error> {
        let (file, mut plaintext) = (self.open(name, Kind::Log)?, Vec::new());
        let end = file.read_record(HEADER_LEN, &mut plaintext)?;
        let (head, _) = (end.and_then(|_| Record::decode(&plaintext)))
            .ok_or_else(|| file.damaged(HEADER_LEN))?;
        let epoch = head.epoch();
        (Name::of_head(&self.keys, &head) == *name)
            .then_some(plaintext)
            .ok_or_else(|| FileProblem::OutOfSequence { epoch }.at(&self.path_of(name)))
    }

    /// It takes them in their order, and begins no more after an outage.
    fn fetch_all(&self, names: Vec<Name>) -> BTreeMap<Name, Result<Vec<u8>, Error>> {
        let others = names.len().clamp(1, THREADS) - 1;
        let (left, fetched) = (Mutex::new(names.into_iter()), Mutex::new(BTreeMap::new()));
        let next = || left.lock().next();
        let work = || {
            while let Some(name) = next() {
                let outcome = self.fetch(&name);
                if outcome.as_ref().is_err_and(is_outage) {
                    left.lock().by_ref().for_each(drop);
                }
                fetched.lock().insert(name, outcome);
            }
        };
        thread::scope(|scope| {
            // With fewer threads it only takes longer.
            (0..others).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
        fetched.into_inner()
    }

    /// The records from `goal` back to the one after epoch `floor`, or to the store's first.
    fn walk(
        &self,
        Goal(goal, by): Goal,
        floor: Option<u64>,
        listing: &Listing,
    ) -> Result<Chain, Error> {
        let (mut chain, mut fetched) = (Chain::new(), BTreeMap::new());
        let is_needed = |name: &Name| Some(name.epoch) > floor;
        let mut next = Some(goal);
        while let Some(name) = next.filter(is_needed) {
            let Some(outcome) = fetched.remove(&name) else {
                let ahead = listing.before(name).take_while(is_needed).take(AHEAD);
                let ahead = ahead.filter(|it| !fetched.contains_key(it));
                let mut more = self.fetch_all([name].into_iter().chain(ahead).collect());
                // What a late listing lacks must not cost the rest again.
                fetched.retain(|it, _| *it < name);
                fetched.append(&mut more);
                continue;
            };
            let plaintext = outcome.map_err(|error| match by.filter(|_| is_missing(&error)) {
                Some(by) => {
                    let found = listing.newest_before(name.epoch).map(|last| last.epoch);
                    OpenError::RolledBack {
                        by,
                        expected: goal.epoch,
                        found,
                    }
                    .into()
                }
                None => error,
            })?;
            next = Record::decode(&plaintext).and_then(|(head, _)| self.record_before(&head));
            chain.push((name, plaintext));
        }
        Ok(chain)
    }

    fn apply(&self, replay: &mut Replay, chain: Chain) -> Result<(), Error> {
        for (name, plaintext) in chain.into_iter().rev() {
            let record =
                Record::decode(&plaintext).ok_or(FileProblem::Damaged { offset: HEADER_LEN });
            let applied = record.and_then(|(head, record)| replay.advance(head, record));
            applied.map_err(|problem| problem.at(&self.path_of(&name)))?;
            replay.backlog += plaintext.len() as u64 + OBJECT_COST;
        }
        Ok(())
    }

    /// Brings a `replay` that has a version on to `head`, if that is later.
    pub(crate) fn advance(&self, replay: &mut Replay, head: &Head) -> Result<(), Error> {
        let own = replay.head().map_or(0, |own| own.epoch());
        let is_far = head.epoch().saturating_sub(own) > FEW;
        let listing = is_far.then(|| self.list_since(own)).transpose()?;
        let chain = self.walk(self.goal_at(head), Some(own), &listing.unwrap_or_default())?;
        self.apply(replay, chain)
    }

    /// Replaces `replay` by the newest snapshot that leads to `goal`, and the records since. It stays as
    /// it is unless those records are there.
    pub(crate) fn rebuild(
        self: &Arc<Self>,
        (replay, builds_map): (&mut Replay, bool),
        goal: Goal,
        listing: &Listing,
    ) -> Result<(), Error> {
        let mut rebuild_from = |snapshot: Option<Name>| {
            let chain = self.walk(goal, snapshot.map(|name| name.epoch), listing)?;
            let open = |name| {
                let (parts, path) = (Arc::new(Parts::of(self, name)), self.path_of(&name));
                self.keys.open(Raw::new(parts, &path, Kind::Snapshot))
            };
            let file = snapshot.map(open).transpose()?;
            // So that the store is not in memory twice.
            *replay = Replay::default();
            *replay = Replay::of(file.as_ref(), builds_map)?;
            self.apply(replay, chain)?;
            let reached = replay.head().map(|head| Name::of_head(&self.keys, &head));
            let is_goal = |it: &Name| {
                *it == goal.0 || (it.epoch, Sort::Snapshot) == (goal.0.epoch, goal.0.sort)
            };
            match snapshot.filter(|_| !reached.iter().any(is_goal)) {
                Some(name) => {
                    Err(FileProblem::OutOfSequence { epoch: name.epoch }.at(&self.path_of(&name)))
                }
                None => Ok(()),
            }
        };
        let mut snapshots =
            (listing.of(Sort::Snapshot).rev()).filter(|name| name.epoch <= goal.0.epoch);
        match rebuild_from(snapshots.next()) {
            Err(first @ Error::File(_)) if !is_outage(&first) => {
                let mut older = snapshots.take(MOST_SNAPSHOTS - 1);
                older
                    .any(|name| rebuild_from(Some(name)).is_ok())
                    .then_some(())
                    .ok_or(first)
            }
            outcome => outcome,
        }
    }
}
