//! Watches that have yet to read the latest epochs, and what they must find there.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use kvsev::{Error, Store, Watch};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::workload::{Writes, judge};

const PREFIXES: [&str; 4] = ["", "key ", "key 1", "key 3"];
/// A trial uses one up. Starting many at once saves each trial commits of its own.
const WATCHES: usize = 8;

#[derive(Default)]
pub(super) struct Watchers {
    unread: Vec<(&'static str, Watch)>,
    /// The writes of each epoch since they began.
    epochs: Vec<Writes>,
}

impl Watchers {
    pub(super) fn start(store: &Store, rng: &mut StdRng) -> Result<Self> {
        let prefixes = (0..WATCHES).filter_map(|_| PREFIXES.choose(rng));
        let watches = prefixes.map(|&prefix| Ok((prefix, store.watch(prefix)?)));
        Ok(Self {
            unread: watches.collect::<Result<_>>()?,
            epochs: Vec::new(),
        })
    }

    pub(super) fn expect(&mut self, writes: Writes) {
        let last_writes = BTreeMap::from_iter(writes);
        self.epochs.push(Vec::from_iter(last_writes));
    }

    /// The last is kept back, since the store drops its changes when nobody watches.
    pub(super) fn are_used_up(&self) -> bool {
        self.unread.len() <= 1
    }

    /// Reads one watch to its end. Each epoch must come as it was written, or be owned up to.
    pub(super) fn follow(&mut self) -> Result<bool> {
        let (prefix, mut watch) = self.unread.pop().context("no watch is left")?;
        let under_prefix = |(epoch, writes): (u64, &Writes)| {
            let mut writes = writes.clone();
            writes.retain(|(key, _)| key.starts_with(prefix.as_bytes()));
            (!writes.is_empty()).then_some((epoch, false, writes))
        };
        let epochs = (watch.epoch() + 1..).zip(&self.epochs);
        let (mut right, mut failed) = (epochs.filter_map(under_prefix).peekable(), false);
        loop {
            let missed = match watch.next_timeout(Duration::ZERO) {
                Err(Error::Lagged(lagged)) => lagged.epochs,
                Err(Error::Damaged(_)) => return Ok(true),
                found => {
                    let found = found?.map(|it| (it.epoch, it.cleared, it.writes));
                    let has_ended = found.is_none();
                    judge(Ok(found), right.next())?;
                    match has_ended {
                        true => return Ok(failed),
                        false => continue,
                    }
                }
            };
            while right.next_if(|it| missed.contains(&it.0)).is_some() {}
            failed = true;
        }
    }

    pub(super) fn check_undamaged(&mut self) -> Result<()> {
        ensure!(
            !self.follow()?,
            "a watch fails although its changes are whole"
        );
        Ok(())
    }
}
