//! One round's writes, in order, on top of the sealed map.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use kvsev_tree::{Root, Write};

use super::{ALTERED, Binding, Bulletin, BulletinKey, Change, Echo, Fault, Verdict, Writes};
use crate::read::{Ends, Pairs};

/// One job's part of a draft. `E` is the shell's error.
#[derive(Debug)]
pub struct Part<E> {
    writes: Writes,
    /// What `writes` was bound to when it entered, or when its transaction ended.
    binding: Binding,
    /// The earlier parts whose writes it read.
    read_from: Vec<usize>,
    is_done: bool,
    /// Whether it stands only with its seal, even if it writes nothing.
    pub insists: bool,
    outcome: Result<Echo, E>,
}

impl<E> Part<E> {
    /// Its writes, if it has some and they apply.
    pub fn applied(&self) -> Option<&Writes> {
        (self.is_done && self.outcome.is_ok() && !self.writes.is_empty()).then_some(&self.writes)
    }

    /// Unless it has failed, `check` may fail it. That hears whether its writes are to apply.
    pub fn admit(&mut self, check: impl FnOnce(bool) -> Result<(), E>) {
        if let Some(Err(error)) = self.outcome.is_ok().then(|| check(self.is_done)) {
            self.outcome = Err(error);
        }
    }

    /// Why it has failed, if it has.
    pub fn failure(&self) -> Option<&E> {
        self.outcome.as_ref().err()
    }
}

/// The jobs of one round so far.
#[derive(Debug)]
pub struct Draft<E> {
    round: u64,
    parts: Vec<Part<E>>,
    /// The parts that share the next seal.
    sealing: Range<usize>,
    /// The part and position of each key's last write. It is built only if a job reads.
    latest: BTreeMap<Vec<u8>, (usize, usize)>,
    cleared_by: Option<usize>,
    parts_indexed: usize,
}

impl<E: Clone + From<Fault>> Draft<E> {
    /// The committer counts `round` on its stack, so that a replayed queue does not match.
    pub fn new(round: u64) -> Self {
        Self {
            round,
            parts: Vec::new(),
            sealing: 0..0,
            latest: BTreeMap::new(),
            cleared_by: None,
            parts_indexed: 0,
        }
    }

    /// One for each job so far.
    pub fn parts(&self) -> &[Part<E>] {
        &self.parts
    }

    /// The binding of the job that comes next, if this is its content.
    pub fn bind_next(&self, content: &[u8; 32]) -> Binding {
        Binding::new(self.round, self.parts.len(), content)
    }

    /// Binds the job that comes next, whose caller has `binding`, so that nothing of it waits unbound.
    ///
    /// That binding covers queued writes. Those that the job has just `made` are bound here.
    pub fn bind(
        &self,
        binding: Binding,
        made: Option<&Writes>,
        verdict: Result<Verdict, E>,
    ) -> Part<E> {
        Part {
            is_done: matches!(verdict, Ok(Verdict::Done(_))),
            outcome: verdict.map(|verdict| Echo::new(&binding, verdict)),
            binding: made.map_or(binding, |writes| self.bind_next(&writes.digest())),
            writes: Writes::default(),
            read_from: Vec::new(),
            insists: false,
        }
    }

    /// Adds that job. [`prepare`](Self::prepare) checks its writes against its binding.
    pub fn push(&mut self, mut part: Part<E>, writes: Writes, read_from: Vec<usize>) {
        (part.writes, part.read_from) = (writes, read_from);
        self.parts.push(part);
    }

    /// The value of `key` after all parts so far, unless none of them has touched it.
    pub fn get(
        &mut self,
        key: &[u8],
        keys_only: bool,
        read_from: &mut Vec<usize>,
    ) -> Option<Result<Option<Vec<u8>>, Fault>> {
        self.index_new_parts();
        let Some(&(part, position)) = self.latest.get(key) else {
            read_from.push(self.cleared_by?);
            return Some(Ok(None));
        };
        read_from.push(part);
        let part = self.parts.get(part).ok_or(ALTERED.into());
        Some(part.and_then(|part| part.writes.value_at(position, key, keys_only)))
    }

    /// The keys between `ends` that the parts so far have written, and whether one of those has
    /// cleared the map. `ends` are in order.
    pub fn keys(
        &mut self,
        ends: Ends<'_>,
        read_from: &mut Vec<usize>,
    ) -> (impl DoubleEndedIterator<Item = &Vec<u8>> + use<'_, E>, bool) {
        self.index_new_parts();
        read_from.extend(self.cleared_by);
        let keys = self.latest.range::<[u8], _>(ends).map(|(key, _)| key);
        (keys, self.cleared_by.is_some())
    }

    fn index_new_parts(&mut self) {
        for (index, part) in self.parts.iter().enumerate().skip(self.parts_indexed) {
            let Some(writes) = part.applied() else {
                continue;
            };
            if writes.clears() {
                self.latest.clear();
                self.cleared_by = Some(index);
            }
            for (position, write) in writes.placed() {
                self.latest.insert(write.key.to_vec(), (index, position));
            }
        }
        self.parts_indexed = self.parts.len();
    }

    /// The parts that share the next seal.
    pub fn sealing(&self) -> Range<usize> {
        self.sealing.clone()
    }

    /// Lets the parts before `end` that are not sealed yet share the next seal.
    pub fn seal_up_to(&mut self, end: usize) {
        self.sealing = self.sealing.end..end.clamp(self.sealing.end, self.parts.len());
    }

    /// What those parts write.
    pub fn applied(&self) -> impl Iterator<Item = &Writes> {
        self.parts[self.sealing()].iter().filter_map(Part::applied)
    }

    /// Whether one of those parts [insists](Part::insists), and has not failed.
    pub fn insists(&self) -> bool {
        (self.parts[self.sealing()].iter()).any(|part| part.insists && part.outcome.is_ok())
    }

    /// What those parts write, for watchers. `nonce` is fresh. If a part has changed, every read of it fails.
    pub fn bulletin(&self, key: &BulletinKey, nonce: [u8; 16]) -> Bulletin {
        let parts = (self.sealing()).filter(|&at| self.parts[at].applied().is_some());
        let copies = parts.clone().map(|at| self.parts[at].writes.clone());
        let bulletin = Bulletin::new(key, nonce, copies.collect()).ok();
        // The digests come after the tags, so that they cover the bytes that those saw.
        let is_bound = |(at, copy): (usize, &Writes)| {
            Binding::new(self.round, at, &copy.digest()) == self.parts[at].binding
        };
        let intact = bulletin.filter(|it| parts.zip(it.batches()).all(is_bound));
        intact.unwrap_or_else(Bulletin::unreadable)
    }

    /// What they write as one list, and whether the map is cleared before it.
    pub fn net_writes(&self) -> (bool, Vec<Write<'_>>) {
        net_writes(self.applied())
    }

    /// The next version, from every job that is intact and touches no damage. The others fail alone.
    ///
    /// `root` is only the store's belief. The Auth VM checks the change's old root again.
    pub fn prepare(&mut self, pairs: &Pairs, root: Root) -> Result<Option<Change>, Fault> {
        // Each pass that does not return has failed at least one more part.
        loop {
            let attempt = prepare(pairs, root, &Vec::from_iter(self.applied()));
            // The digests come after the hashing, so that they cover the bytes that it saw.
            if self.fail_altered_parts() {
                continue;
            }
            let alone = |_, part: &Part<E>| prepare(pairs, root, &[part.applied()?]).err();
            if attempt.is_ok() || !self.fail_parts(alone) {
                return attempt;
            }
        }
    }

    fn fail_altered_parts(&mut self) -> bool {
        let round = self.round;
        self.fail_parts(|position, part| {
            let intact = Binding::new(round, position, &part.writes.digest()) == part.binding;
            (!intact).then(|| ALTERED.into())
        })
    }

    /// Fails the parts that `fault` picks, and those that read from them. Returns whether any did.
    fn fail_parts(&mut self, mut fault: impl FnMut(usize, &Part<E>) -> Option<Fault>) -> bool {
        let mut any = false;
        for position in self.sealing() {
            let part = &self.parts[position];
            let failed = |&at: &usize| self.parts.get(at).is_none_or(|it| it.outcome.is_err());
            let fault = match () {
                () if part.outcome.is_err() => None,
                () if part.read_from.iter().any(failed) => Some(Fault::ReadFailedWrite),
                () => fault(position, part),
            };
            if let Some(fault) = fault {
                self.parts[position].outcome = Err(fault.into());
                any = true;
            }
        }
        any
    }

    /// Fails the parts that the seal would have applied, and those that insist on it.
    pub fn fail_seal(&mut self, error: &E) {
        let parts = self.parts[self.sealing.clone()].iter_mut();
        for part in parts.filter(|it| it.applied().is_some() || it.insists && it.outcome.is_ok()) {
            part.outcome = Err(error.clone());
        }
        // Any other job stands, if it is intact and read none of those writes.
        self.fail_altered_parts();
    }

    /// What each job's caller hears, once every part has had its seal.
    pub fn into_outcomes(self) -> Vec<Result<Echo, E>> {
        self.parts.into_iter().map(|part| part.outcome).collect()
    }
}

fn net_writes<'a>(batches: impl Iterator<Item = &'a Writes>) -> (bool, Vec<Write<'a>>) {
    let (mut clear_first, mut list) = (false, Vec::new());
    for writes in batches {
        if writes.clears() {
            list.clear();
            clear_first = true;
        }
        list.extend(writes.iter());
    }
    (clear_first, list)
}

fn prepare(pairs: &Pairs, root: Root, batches: &[&Writes]) -> Result<Option<Change>, Fault> {
    let (clear_first, list) = net_writes(batches.iter().copied());
    let hashed = Vec::from_iter(batches.iter().flat_map(|writes| writes.hashed_values()));
    let change = || Change::new(&pairs.0, root, (clear_first, &list), &hashed);
    (clear_first || !list.is_empty()).then(change).transpose()
}
