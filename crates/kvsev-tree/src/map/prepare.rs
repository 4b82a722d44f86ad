//! The second half of a write: the new leaves, the proof of the old ones, and the new root.

use std::collections::BTreeMap;
use std::mem::replace;
use std::ptr;

use super::Map;
use super::error::{Fault, PrepareError};
use super::hashed_value::HashedValue;
use super::join::join;
use super::leaves::{Content, Leaf, Leaves, Pair};
use super::links::{Link, Record, relink};
use super::locate::with_retry;
use super::memory::{AHEAD, narrow, prefetch};
use super::order::{Arrival, fork};
use super::plan::{Plan, Removal, Write};
use super::present::Present;
use super::records::{Entry, LargeCell};
use super::sha::{self, LANES};
use super::tree::{Header, Row};
use super::update::{Change, Update};
use crate::layout::{ARITY, Counts, LIVE_HEAD_LEN, MAX_INLINE_LEN, sha256};
use crate::{MAX_KEY_LEN, MAX_VALUE_LEN, Root};

impl Map {
    /// Works out the version that follows from `writes`, taken in order, and changes nothing.
    ///
    /// The update is sound only if its [`old_root`](Update::old_root) is the trusted root.
    pub fn prepare(&self, writes: &[Write<'_>]) -> Result<Update, PrepareError> {
        prepare_hashed(self, writes, &[])
    }

    fn carry_out(&self, plan: Plan<'_>, hashed: &[&HashedValue]) -> Result<Update, Fault> {
        let writes = plan.overwrites.len() + plan.removals.len() + plan.inserts.len();
        let (drafted, old_digests) = join(
            writes,
            || Draft::of(&plan, hashed).map(|new| (new.leaves.digests(), new)),
            || plan.leaves.digests(),
        );
        let (new_digests, new) = drafted?;
        let arrivals = arrivals(&plan)
            .map(|(key, arrival)| (self.hashes.hash(key), arrival))
            .collect();
        let departures = plan.removals.iter().filter_map(|&Removal { leaf, .. }| {
            let key = plan.leaves.get(leaf).key()?;
            Some((self.hashes.hash(key), plan.leaves.slot(leaf)))
        });
        let departures = departures.collect();

        let old = plan.header;
        let live = (old.counts.live as usize + plan.inserts.len()).checked_sub(plan.removals.len());
        let counts = Counts {
            size: plan.new_size,
            live: narrow(live.ok_or(Fault::Header)?),
            // Removed slots join the free list in slot order.
            first_free: plan
                .removals
                .last()
                .map_or(plan.first_free, |last| plan.leaves.slot(last.leaf)),
        };
        // The next step reuses this memory. Fresh pages would cost more than its hashing.
        drop(plan);
        let (top, digests) = self
            .tree
            .rehash(&old, [old_digests, new_digests], counts.size)?;
        Ok(Update {
            arrivals,
            departures,
            ..new.into_update(&old, old.root(), Header { counts, top }, digests)
        })
    }
}

/// The update for a batch of one overwrite, whose path is checked already.
fn overwrite(found: Present<'_>, value: &[u8], hashed: &[&HashedValue]) -> Option<Update> {
    let mut new = Draft::new(1, hashed);
    new.store(found.slot, found.leaf.next, found.leaf.key()?, value);
    let mut row = new.leaves.digests();
    let mut digests = Vec::with_capacity(found.nodes.len());
    let mut lanes = [[0; 32]; LANES];
    for (level, mut node) in found.nodes.iter().copied().enumerate() {
        let (position, digest) = row[0];
        node.set_child(position, &digest);
        sha::digest_group(&[node.message()], &mut lanes);
        digests.push((level, replace(&mut row, vec![(position / ARITY, lanes[0])])));
    }
    let header = Header {
        top: row[0].1,
        ..found.header
    };
    Some(new.into_update(&found.header, found.root, header, digests))
}

/// Where each insert enters the ordered index, before any removal leaves it.
fn arrivals<'a>(plan: &'a Plan<'_>) -> impl Iterator<Item = (&'a [u8], Arrival)> {
    let old = &plan.leaves;
    plan.inserts
        .chunk_by(|a, b| a.gap.before == b.gap.before)
        .flat_map(move |run| {
            let gap = run[0].gap;
            let after = gap.after.and_then(|id| old.get(id).key());
            let mut last = (old.slot(gap.before), old.get(gap.before).key());
            run.iter().map(move |insert| {
                let (previous, before) = replace(&mut last, (insert.slot, Some(insert.key)));
                let forks = [before, after].map(|other| fork(other, insert.key).unwrap_or(0));
                (
                    insert.key,
                    Arrival {
                        id: insert.slot,
                        previous,
                        forks,
                    },
                )
            })
        })
}

/// The new leaves, and what each means for stored memory.
struct Draft<'a> {
    /// By where their bytes are.
    hashed: BTreeMap<*const [u8], &'a HashedValue>,
    leaves: Leaves,
    changes: Vec<(u32, Change)>,
    long_values: Vec<u8>,
}

impl<'a> Draft<'a> {
    fn new(count: usize, hashed: &[&'a HashedValue]) -> Self {
        let by_place = |&value: &&'a HashedValue| (ptr::from_ref(value.unchecked()), value);
        Self {
            hashed: hashed.iter().map(by_place).collect(),
            leaves: Leaves::with_capacity(count),
            changes: Vec::with_capacity(count),
            long_values: Vec::new(),
        }
    }

    fn of(plan: &Plan<'_>, hashed: &[&'a HashedValue]) -> Result<Self, Fault> {
        let (old, overwrites, mut first_free) = (&plan.leaves, &plan.overwrites, plan.first_free);
        let mut links = relink(plan)?;
        let mut new = Self::new(overwrites.len() + links.len(), hashed);
        for (at, &(id, value)) in overwrites.iter().enumerate() {
            if let Some(&(coming, value)) = overwrites.get(at + AHEAD) {
                old.prefetch(coming);
                prefetch(value);
            }
            let (slot, leaf) = (old.slot(id), old.get(id));
            let next = links.remove(&slot).map_or(leaf.next, |link| link.next);
            new.store(slot, next, leaf.key().ok_or(Fault::Link)?, value);
        }
        for (slot, Link { next, record }) in links {
            match record {
                Record::Kept(id) => new.link(slot, next, old.get(id).content),
                Record::Inserted(key, value) => new.store(slot, next, key, value),
                Record::Removed => new.link(slot, replace(&mut first_free, slot), Content::Free),
            }
        }
        Ok(new)
    }

    fn into_update(
        self,
        old: &Header,
        old_root: Root,
        header: Header,
        digests: Vec<(usize, Row)>,
    ) -> Update {
        Update {
            old_root,
            new_root: header.root(),
            old_size: old.counts.size,
            header,
            digests,
            changes: self.changes,
            leaves: self.leaves,
            long_values: self.long_values,
            arrivals: Vec::new(),
            departures: Vec::new(),
        }
    }

    /// A leaf that brings no new record.
    fn link(&mut self, slot: u32, next: u32, content: Content<'_>) {
        self.leaves.push(slot, Leaf { next, content });
        let change = match content {
            Content::Free => Change::Clear(next),
            Content::Sentinel | Content::Live(_) => Change::Relink(next),
        };
        self.changes.push((slot, change));
    }

    fn store(&mut self, slot: u32, next: u32, key: &[u8], value: &[u8]) {
        let value_len = narrow(value.len());
        let entry = Entry::live(next, narrow(key.len()), value_len);
        let long_value = if value_len > MAX_INLINE_LEN {
            value
        } else {
            &[]
        };
        let large = LargeCell::is_needed(entry).then(|| {
            let known = self.hashed.get(&ptr::from_ref(long_value));
            known.map_or_else(|| HashedValue::new(long_value), |&known| known.clone())
        });
        let digest = (value_len > MAX_INLINE_LEN).then(|| {
            large
                .as_ref()
                .map_or_else(|| sha256(value), |large| *large.digest())
        });
        let pair = Pair {
            key,
            value_len,
            committed: digest.as_ref().map_or(value, |digest| digest),
        };
        let content = Content::Live(pair);
        let leaf = self.leaves.push(slot, Leaf { next, content });

        let change = match large {
            Some(large) => {
                let body = &self.leaves.message(leaf)[LIVE_HEAD_LEN..];
                Change::StoreLarge(entry, LargeCell::new(slot, body, large.bytes))
            }
            None => {
                let start = self.long_values.len();
                self.long_values.extend_from_slice(long_value);
                Change::Store(entry, leaf, start..self.long_values.len())
            }
        };
        self.changes.push((slot, change));
    }
}

/// Like [`prepare`](Map::prepare), but a write whose value is the very slice
/// [`unchecked`](HashedValue::unchecked) of one of `hashed` is not copied or hashed again.
pub fn prepare_hashed(
    map: &Map,
    writes: &[Write<'_>],
    hashed: &[&HashedValue],
) -> Result<Update, PrepareError> {
    for Write { key, value } in writes {
        if key.len() > MAX_KEY_LEN {
            return Err(PrepareError::KeyTooLong { len: key.len() });
        }
        if let Some(len) = value.map(<[u8]>::len).filter(|&len| len > MAX_VALUE_LEN) {
            return Err(PrepareError::ValueTooLong { len });
        }
    }
    if let &[
        Write {
            key,
            value: Some(value),
        },
    ] = writes
        && let Some(update) = map.if_present(key, |found| overwrite(found, value, hashed))
    {
        return Ok(update);
    }
    let update = with_retry(|mode| {
        let update = map.plan(writes, mode)?.map(|plan| {
            // A wary pass has checked each key's own leaves, so what fails here is a new slot.
            let key = plan.inserts.first().map(|insert| insert.key);
            map.carry_out(plan, hashed)
                .map_err(|fault| fault.at_first(key.as_slice()))
        });
        update.transpose()
    });
    update?.ok_or(PrepareError::Full)
}
