//! A map beside its trusted root and a plain model, and random histories for them.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use kvsev_tree::{Damage, Map, PageLimit, PrepareError, Reading, RegionKind, Root, Version, Write};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub(crate) type Bytes = Vec<u8>;
pub(crate) type Batch = Vec<(Bytes, Option<Bytes>)>;
pub(crate) type Range = (Bound<Bytes>, Bound<Bytes>);
pub(crate) type Snapshot = Vec<(RegionKind, Bytes)>;

pub(crate) const NO_LIMIT: PageLimit = PageLimit {
    pairs: usize::MAX,
    bytes: usize::MAX,
};

pub(crate) fn rng(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

pub(crate) fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> (Bytes, Option<Bytes>) {
    (key.as_ref().to_vec(), Some(value.as_ref().to_vec()))
}

pub(crate) fn remove(key: impl AsRef<[u8]>) -> (Bytes, Option<Bytes>) {
    (key.as_ref().to_vec(), None)
}

pub(crate) fn writes(batch: &[(Bytes, Option<Bytes>)]) -> Vec<Write<'_>> {
    batch
        .iter()
        .map(|(key, value)| Write {
            key,
            value: value.as_deref(),
        })
        .collect()
}

pub(crate) fn bounds((start, end): &Range) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (
        start.as_ref().map(Vec::as_slice),
        end.as_ref().map(Vec::as_slice),
    )
}

pub(crate) const READINGS: [Reading; 4] = [
    reading(false, false),
    reading(true, false),
    reading(false, true),
    reading(true, true),
];

const fn reading(reverse: bool, keys_only: bool) -> Reading {
    Reading { reverse, keys_only }
}

/// Reads a range page by page. Panics on a wrong answer.
#[track_caller]
pub(crate) fn check_scan(
    version: Version<'_>,
    root: &Root,
    model: &BTreeMap<Bytes, Bytes>,
    range: &Range,
    limit: PageLimit,
    reading: Reading,
) -> Result<(), Damage> {
    let pairs = model.iter().filter(|(key, _)| range.contains(*key));
    let shown = |value: &Bytes| {
        if reading.keys_only {
            Vec::new()
        } else {
            value.clone()
        }
    };
    let mut expected = Vec::from_iter(pairs.map(|(key, value)| (key.clone(), shown(value))));
    if reading.reverse {
        expected.reverse();
    }
    let (mut rest, mut range) = (&expected[..], range.clone());
    loop {
        let (start, end) = bounds(&range);
        let page = version.page(start, end, limit, reading)?.confirm(root)?;
        let fits = |count: usize| {
            let bytes = rest[..count]
                .iter()
                .map(|(key, value)| key.len() + value.len());
            count <= 1 || (count <= limit.pairs && bytes.sum::<usize>() <= limit.bytes)
        };
        let count = page.pairs.len();
        assert_eq!(Some(&page.pairs[..]), rest.get(..count), "{range:?}");
        // Hints choose where a reverse page begins, so after damage it may have another length.
        let is_full = fits(count) && (count == rest.len() || !fits(count + 1));
        assert!(
            is_full || reading.reverse && fits(count.saturating_sub(1)),
            "{limit:?}"
        );
        rest = &rest[count..];
        if page.complete {
            assert_eq!(rest, [], "{range:?}");
            return Ok(());
        }
        let resumed = if reading.reverse {
            &mut range.1
        } else {
            &mut range.0
        };
        *resumed = Bound::Excluded(page.pairs.last().unwrap().0.clone());
    }
}

pub(crate) struct Subject {
    pub(crate) map: Map,
    pub(crate) root: Root,
    pub(crate) model: BTreeMap<Bytes, Bytes>,
}

impl Subject {
    pub(crate) fn new() -> Self {
        let mut subject = Self {
            map: Map::new(),
            root: Map::empty_root(),
            model: BTreeMap::new(),
        };
        // The hash index's seed, which would make every run differ.
        subject.regions(RegionKind::HashIndex)[0].fill(7);
        subject
    }

    pub(crate) fn with(batch: impl IntoIterator<Item = (Bytes, Option<Bytes>)>) -> Self {
        let mut subject = Self::new();
        subject.commit(batch);
        subject
    }

    /// Commits as a store would: only on top of the trusted root. Says whether it did.
    pub(crate) fn try_commit(
        &mut self,
        batch: impl IntoIterator<Item = (Bytes, Option<Bytes>)>,
    ) -> bool {
        let batch: Batch = batch.into_iter().collect();
        match self.map.prepare(&writes(&batch)) {
            Ok(update) if update.old_root() == self.root => {
                self.root = update.new_root();
                self.map.apply(update);
                self.record(batch);
                true
            }
            Ok(_) | Err(PrepareError::Damage(_)) => false,
            Err(other) => panic!("{other}"),
        }
    }

    pub(crate) fn record(&mut self, batch: Batch) {
        for (key, value) in batch {
            match value {
                Some(value) => self.model.insert(key, value),
                None => self.model.remove(&key),
            };
        }
    }

    #[track_caller]
    pub(crate) fn commit(&mut self, batch: impl IntoIterator<Item = (Bytes, Option<Bytes>)>) {
        assert!(self.try_commit(batch), "the batch was refused");
    }

    /// Reads `key` in every way. Panics on a wrong answer, or if only some ways fail.
    #[track_caller]
    pub(crate) fn read(&self, key: &[u8]) -> Result<(), Damage> {
        let expected = self.model.get(key);
        let one = self.map.get(key).and_then(|read| read.confirm(&self.root));
        let one = one.map(|value| assert_eq!(value.as_ref(), expected, "get {key:?}"));
        let many = self
            .map
            .get_many(&[key])
            .and_then(|read| read.confirm(&self.root));
        let many = many.map(|values| assert_eq!(values, [expected.cloned()], "get_many {key:?}"));
        let proof = self
            .map
            .prove(key)
            .and_then(|read| read.confirm(&self.root));
        let proof = proof.map(|proof| {
            assert_eq!(
                proof.verify(&self.root, key),
                Ok(expected.map(Vec::as_slice)),
                "{key:?}"
            );
        });
        assert_eq!([many.is_ok(), proof.is_ok()], [one.is_ok(); 2], "{key:?}");
        one
    }

    /// Reads every key of the model at once.
    #[track_caller]
    pub(crate) fn read_all(&self) -> Result<(), Damage> {
        let keys: Vec<_> = self.model.keys().map(Vec::as_slice).collect();
        let values = self.map.get_many(&keys)?.confirm(&self.root)?;
        assert!(
            values
                .iter()
                .map(Option::as_ref)
                .eq(self.model.values().map(Some))
        );
        assert_eq!(
            self.map.len()?.confirm(&self.root)?,
            self.model.len() as u64
        );
        Ok(())
    }

    pub(crate) fn expected(&self, range: &Range) -> Vec<(Bytes, Bytes)> {
        let pairs = self.model.iter().filter(|(key, _)| range.contains(*key));
        pairs
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// Reads a range in each way. Panics on a wrong answer.
    #[track_caller]
    pub(crate) fn scan(&self, range: &Range, limit: PageLimit) -> Result<(), Damage> {
        let scan = |reading| {
            check_scan(
                (&self.map).into(),
                &self.root,
                &self.model,
                range,
                limit,
                reading,
            )
        };
        READINGS.map(scan).into_iter().collect()
    }

    /// Proves a range. Panics on a wrong answer, and says whether there was one.
    #[track_caller]
    pub(crate) fn prove_range(&self, range: &Range) -> bool {
        let (start, end) = bounds(range);
        let proof = self.map.prove_range(start, end).ok();
        let Some(proof) = proof.and_then(|read| read.confirm(&self.root).ok()) else {
            return false;
        };
        let rows = proof.verify(&self.root, start, end).unwrap();
        let rows: Vec<_> = rows
            .iter()
            .map(|(key, value)| (key.to_vec(), value.to_vec()))
            .collect();
        assert_eq!(rows, self.expected(range), "{range:?}");
        true
    }

    pub(crate) fn regions(&mut self, kind: RegionKind) -> Vec<&mut [u8]> {
        let regions = self.map.danger_regions().into_iter();
        regions
            .filter(|(found, _)| *found == kind)
            .map(|(_, bytes)| bytes)
            .collect()
    }

    pub(crate) fn snapshot(&mut self) -> Snapshot {
        self.map
            .danger_regions()
            .into_iter()
            .map(|(kind, bytes)| (kind, bytes.to_vec()))
            .collect()
    }

    /// Puts back as much as fits of the old regions of one kind.
    pub(crate) fn replay(&mut self, old: &Snapshot, kind: RegionKind) {
        let old = old.iter().filter(|(found, _)| *found == kind);
        for (now, (_, old)) in self.regions(kind).into_iter().zip(old) {
            let len = now.len().min(old.len());
            now[..len].copy_from_slice(&old[..len]);
        }
    }
}

/// Short keys over few bytes, so that many are equal, adjacent or prefixes of each other.
pub(crate) fn random_key(rng: &mut StdRng, longest: usize) -> Bytes {
    let mut key = vec![b'p'; [0, 0, 0, 0, 0, 0, 15, 600][rng.random_range(0..8)]];
    let len = rng.random_range(0..=longest);
    key.extend((0..len).map(|_| [0, 1, b'p', 0xff][rng.random_range(0..4)]));
    key
}

/// Lengths gather at the edges: empty, the longest inline value, and the largest shared cell.
pub(crate) fn random_value(rng: &mut StdRng) -> Bytes {
    let len = match rng.random_range(0..16) {
        0 => 0,
        1 | 2 => rng.random_range(255..=258),
        3 => rng.random_range(4040..4070),
        4 => rng.random_range(0..400),
        _ => rng.random_range(1..24),
    };
    let mut value = vec![0; len];
    rng.fill(&mut value[..]);
    value
}

pub(crate) fn random_batch(rng: &mut StdRng, most: usize, longest_key: usize) -> Batch {
    let removal_share = [0.1, 0.3, 0.9][rng.random_range(0..3)];
    let write = |rng: &mut StdRng| {
        (
            random_key(rng, longest_key),
            (!rng.random_bool(removal_share)).then(|| random_value(rng)),
        )
    };
    (0..rng.random_range(0..=most))
        .map(|_| write(rng))
        .collect()
}

pub(crate) fn random_range(rng: &mut StdRng, longest_key: usize) -> Range {
    let mut bound = || match rng.random_range(0..5) {
        0 => Bound::Unbounded,
        1 | 2 => Bound::Included(random_key(rng, longest_key)),
        _ => Bound::Excluded(random_key(rng, longest_key)),
    };
    (bound(), bound())
}

pub(crate) fn random_limit(rng: &mut StdRng) -> PageLimit {
    let mut pick = |most| {
        if rng.random() {
            usize::MAX
        } else {
            rng.random_range(0..most)
        }
    };
    PageLimit {
        pairs: pick(20),
        bytes: pick(6000),
    }
}
