//! The writes of a trial, and the plain map that says what the store must then hold.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use kvsev::{Batch, Error, IndeterminateWrite, Store, View};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// About two thirds are present at a time, which makes a tree of three levels.
const KEYS: usize = 64;
/// So many commits follow a new map, each with a view of the version before it.
pub(super) const LATER_EPOCHS: usize = 2;

pub(super) type Bytes = Vec<u8>;
pub(super) type Pairs = BTreeMap<Bytes, Bytes>;
pub(super) type Writes = Vec<(Bytes, Option<Bytes>)>;

/// How a write under damage ended.
pub(super) enum Written {
    Acknowledged(Writes),
    Refused,
    Indeterminate(IndeterminateWrite, Writes),
}

pub(super) struct Model {
    pub(super) keys: Vec<Bytes>,
    pub(super) pairs: Pairs,
    /// Each was taken before later writes, when the store held these pairs.
    pub(super) views: Vec<(View, Pairs)>,
}

/// Whether the store gave an error. A wrong answer, or an error that no damage explains, fails.
pub(super) fn judge<T: PartialEq + Debug>(found: Result<T, Error>, right: T) -> Result<bool> {
    match found {
        Ok(found) if found == right => Ok(false),
        Ok(found) => bail!("wrong answer: {found:02x?} in place of {right:02x?}"),
        Err(Error::Damaged(_) | Error::Unavailable(_) | Error::NotApplied(_)) => Ok(true),
        // A panic on one of the store's own threads shows as `Closed`.
        Err(error) => bail!("unexpected error: {error}"),
    }
}

/// Item by item, so that a later error cannot hide a wrong one.
pub(super) fn judge_scan<T: PartialEq + Debug>(
    mut found: impl Iterator<Item = Result<T, Error>>,
    right: impl IntoIterator<Item = T>,
) -> Result<bool> {
    for right in right.into_iter().map(Some).chain([None]) {
        if judge(found.next().transpose(), right)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Short ones lie in the leaf, longer ones enter it as a digest, and the longest lie apart.
fn random_value(rng: &mut StdRng) -> Bytes {
    let len = match rng.random_range(0..64) {
        0 => 4200,
        1..8 => 300,
        8..12 => 0,
        _ => 12,
    };
    let mut value = vec![0; len];
    rng.fill(&mut value[..]);
    value
}

pub(super) fn batch_of(writes: &Writes) -> Batch {
    let mut batch = Batch::new();
    for (key, value) in writes {
        match value {
            Some(value) => batch.insert(key, value),
            None => batch.remove(key),
        }
    }
    batch
}

pub(super) fn apply(pairs: &mut Pairs, writes: &Writes) {
    for (key, value) in writes {
        match value {
            Some(value) => pairs.insert(key.clone(), value.clone()),
            None => pairs.remove(key),
        };
    }
}

impl Model {
    pub(super) fn new(rng: &mut StdRng) -> Self {
        let mut model = Self {
            keys: (0..KEYS).map(|n| format!("key {}", n * n).into()).collect(),
            pairs: BTreeMap::new(),
            views: Vec::new(),
        };
        let writes = model.random_writes(2 * KEYS, rng);
        apply(&mut model.pairs, &writes);
        model
    }

    pub(super) fn random_key(&self, rng: &mut StdRng) -> &Bytes {
        self.keys.choose(rng).expect("there are keys")
    }

    pub(super) fn random_writes(&self, count: usize, rng: &mut StdRng) -> Writes {
        let write = |_| {
            let value = rng.random_ratio(2, 3).then(|| random_value(rng));
            (self.random_key(rng).clone(), value)
        };
        (0..count).map(write).collect()
    }

    /// A batch, a compare-and-swap that should match, a transaction that copies a value, or the
    /// removal of a short range.
    pub(super) fn write(&mut self, store: &Store, rng: &mut StdRng) -> Result<Written> {
        let mut writes = self.random_writes(rng.random_range(1..5), rng);
        let source = self.random_key(rng);
        let current = self.pairs.get(source).cloned();
        let as_expected = match rng.random_range(0..5) {
            0 => {
                let new = random_value(rng);
                let swapped = store.compare_and_swap(source, current.as_deref(), Some(&new));
                writes = vec![(source.clone(), Some(new))];
                swapped.map(|swap| swap.is_ok())
            }
            1 => {
                let target = self.random_key(rng);
                writes = vec![(target.clone(), Some(current.clone().unwrap_or_default()))];
                store.transaction(|transaction| {
                    let found = transaction.get(source)?;
                    transaction.insert(target, found.as_deref().unwrap_or_default());
                    Ok(found == current)
                })
            }
            2 => {
                let later = self
                    .pairs
                    .range::<Bytes, _>(source..)
                    .take(rng.random_range(0..4));
                writes = later.map(|(key, _)| (key.clone(), None)).collect();
                let removed = match writes.last() {
                    Some((last, _)) => store.remove_range(source..=last),
                    None => store.remove_range(source..source),
                };
                removed.map(|count| count == writes.len() as u64)
            }
            _ => store.commit(batch_of(&writes)).map(|()| true),
        };
        if let Err(Error::Indeterminate(write)) = as_expected {
            return Ok(Written::Indeterminate(write, writes));
        }
        if judge(as_expected, true)? {
            return Ok(Written::Refused);
        }
        apply(&mut self.pairs, &writes);
        Ok(Written::Acknowledged(writes))
    }

    /// Every key, present or not, in one call, and each view. Like the next two, it returns whether the store gave an error.
    pub(super) fn read_all(&self, store: &Store) -> Result<bool> {
        let right = self.keys.iter().map(|key| self.pairs.get(key).cloned());
        Ok(judge(store.get_many(&self.keys), right.collect())? | self.read_views()?)
    }

    /// Every key by itself, so that an error for one cannot hide a wrong answer for another.
    pub(super) fn read_each(&self, store: &Store) -> Result<bool> {
        self.keys
            .iter()
            .try_fold(self.read_views()?, |failed, key| {
                Ok(failed | judge(store.get(key), self.pairs.get(key).cloned())?)
            })
    }

    fn read_views(&self) -> Result<bool> {
        self.views.iter().try_fold(false, |failed, (view, pairs)| {
            Ok(failed | judge_scan(view.iter(), pairs.clone())?)
        })
    }

    pub(super) fn check_undamaged(&self, store: &Store) -> Result<()> {
        ensure!(!self.read_all(store)?, "the store fails after its repair");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_store_that_lags_behind_the_model_fails_the_campaign() {
        let mut model = Model::new(&mut StdRng::seed_from_u64(0));
        let store = Store::simulated().unwrap();
        store.load(&model.pairs).unwrap();
        assert!(!model.read_each(&store).unwrap());

        model.pairs.insert(model.keys[9].clone(), b"newer".into());
        for verdict in [model.read_all(&store), model.read_each(&store)] {
            assert!(verdict.unwrap_err().to_string().starts_with("wrong answer"));
        }
    }
}
