//! Each kind of read that a trial makes, and what it must return.

use anyhow::Result;
use kvsev::scan::Scan;
use kvsev::{AsyncStore, Error, Store, Transaction};
use pollster::block_on;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::workload::{Bytes, Model, Pairs, apply, judge, judge_scan};

type Pair = (Bytes, Bytes);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Read {
    Get,
    GetAsync,
    ContainsKey,
    Len,
    Proof,
    First,
    Last,
    Scan,
    ReverseScan,
    Keys,
    AsyncScan,
    ScanInTransaction,
    RemoveRange,
    ViewGet,
    ViewScan,
    ViewReverseScan,
}

impl Read {
    pub(super) const ALL: [Self; 16] = [
        Self::Get,
        Self::GetAsync,
        Self::ContainsKey,
        Self::Len,
        Self::Proof,
        Self::First,
        Self::Last,
        Self::Scan,
        Self::ReverseScan,
        Self::Keys,
        Self::AsyncScan,
        Self::ScanInTransaction,
        Self::RemoveRange,
        Self::ViewGet,
        Self::ViewScan,
        Self::ViewReverseScan,
    ];

    /// Such a read needs neither a lease nor an Auth VM.
    pub(super) fn is_of_a_view(self) -> bool {
        matches!(self, Self::ViewGet | Self::ViewScan | Self::ViewReverseScan)
    }

    /// Returns whether the store gave an error.
    pub(super) fn make(self, model: &Model, store: &Store, rng: &mut StdRng) -> Result<bool> {
        let (key, other) = (model.random_key(rng), model.random_key(rng));
        let (range, reverse) = (key.min(other)..=key.max(other), rng.random());
        let (view, pairs) = match model.views.choose(rng).expect("there are views") {
            (view, then) if self.is_of_a_view() => (view, then),
            (view, _) => (view, &model.pairs),
        };
        let owned = |(key, value): (&Bytes, &Bytes)| (key.clone(), value.clone());
        let within = |pairs: &Pairs, reverse: bool| {
            let mut within = Vec::from_iter(pairs.range::<Bytes, _>(range.clone()).map(owned));
            if reverse {
                within.reverse();
            }
            within
        };
        let (range, right) = (range.clone(), pairs.get(key).cloned());
        match self {
            Self::Get => judge(store.get(key), right),
            Self::GetAsync => judge(block_on(store.get_async(key)), right),
            Self::ContainsKey => judge(store.contains_key(key), right.is_some()),
            Self::Len => judge(store.len(), pairs.len() as u64),
            Self::Proof => {
                let proved = store.prove(key).map(|(head, proof)| {
                    let value = proof.verify(&head.root(), key).ok()?;
                    Some(value.map(<[u8]>::to_vec))
                });
                judge(proved, Some(right))
            }
            Self::First => judge(store.first(), pairs.first_key_value().map(owned)),
            Self::Last => judge(store.last(), pairs.last_key_value().map(owned)),
            Self::Scan => judge_scan(store.range(range), within(pairs, false)),
            Self::ReverseScan => judge_scan(store.range(range).rev(), within(pairs, true)),
            Self::Keys => {
                let keys = within(pairs, reverse).into_iter().map(|(key, _)| key);
                judge_scan(turned(store.range(range), reverse).keys(), keys)
            }
            Self::AsyncScan => {
                let mut scan = turned(AsyncStore::from(store.clone()).range(range), reverse);
                let found = std::iter::from_fn(|| block_on(scan.next()));
                judge_scan(found, within(pairs, reverse))
            }
            Self::ScanInTransaction => after_own_writes(model, store, rng, |transaction, pairs| {
                let scan = turned(transaction.range(range), reverse);
                judge_scan(scan, within(pairs, reverse))
            }),
            Self::RemoveRange => after_own_writes(model, store, rng, |transaction, pairs| {
                let count = within(pairs, false).len() as u64;
                Ok(judge(transaction.remove_range(range.clone()), count)?
                    || judge_scan(transaction.range(range), Vec::<Pair>::new())?)
            }),
            Self::ViewGet => model.keys.iter().try_fold(false, |failed, key| {
                Ok(failed | judge(view.get(key), pairs.get(key).cloned())?)
            }),
            Self::ViewScan => judge_scan(view.range(range), within(pairs, false)),
            Self::ViewReverseScan => judge_scan(view.range(range).rev(), within(pairs, true)),
        }
    }
}

fn turned<S, D>(scan: Scan<S, D>, reverse: bool) -> Scan<S, D> {
    if reverse { scan.rev() } else { scan }
}

/// Runs `read` in a transaction that has written, and aborts that, since a commit is slow.
fn after_own_writes(
    model: &Model,
    store: &Store,
    rng: &mut StdRng,
    read: impl FnOnce(&mut Transaction, &Pairs) -> Result<bool>,
) -> Result<bool> {
    let writes = model.random_writes(rng.random_range(1..24), rng);
    let (mut pairs, mut verdict) = (model.pairs.clone(), None);
    apply(&mut pairs, &writes);
    let ended = store.transaction(|transaction| {
        for (key, value) in &writes {
            match value {
                Some(value) => transaction.insert(key, value),
                None => transaction.remove(key),
            }
        }
        verdict = Some(read(transaction, &pairs));
        Err(Error::Closed)
    });
    verdict.unwrap_or_else(|| judge(ended, ()))
}
