//! What a store's objects are called, and what a listing of them shows.

use std::collections::BTreeMap;
use std::fmt;

use hex::FromHex;

use super::OBJECT_COST;
use crate::disk::{Keys, Kind};
use crate::head::Head;

/// In the order of their words, so that a listing from some record on has all the other sorts too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Record,
    /// A slice of a snapshot's bytes.
    Part,
    Rehearsal,
    /// An empty object, which says that a snapshot's parts have been read back.
    Snapshot,
}

const WORDS: [(Sort, &str); 4] = [
    (Sort::Record, "log"),
    (Sort::Part, "part"),
    (Sort::Rehearsal, "rehearsal"),
    (Sort::Snapshot, "snapshot"),
];

/// A hostile bucket chooses the names that it lists, so a name only ever says what to fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub(super) sort: Sort,
    /// The start of the store's id, so that no store takes another's objects for its own.
    tag: [u8; 8],
    pub(super) epoch: u64,
    /// A record's follows from its head's hash. The others' are random.
    pub(super) id: [u8; 16],
    /// A part's place, or a snapshot's size.
    pub(super) number: u64,
}

pub(super) fn tag(keys: &Keys) -> [u8; 8] {
    std::array::from_fn(|at| keys.store_id[at])
}

/// Sorts just before the names of the records of `epoch`.
pub(super) fn before_record(tag: [u8; 8], epoch: u64) -> String {
    format!("log-{}-{epoch:020}", hex::encode(tag))
}

impl Name {
    pub(super) fn new(sort: Sort, keys: &Keys, epoch: u64, id: [u8; 16]) -> Self {
        let (tag, number) = (tag(keys), 0);
        Self {
            sort,
            tag,
            epoch,
            id,
            number,
        }
    }

    pub(super) fn of_head(keys: &Keys, head: &Head) -> Self {
        Self::of_hash(keys, head.epoch(), &head.as_ref().hash())
    }

    /// The hash goes through the key. In the clear, it would let the bucket test guesses at a write.
    pub(super) fn of_hash(keys: &Keys, epoch: u64, hash: &[u8; 32]) -> Self {
        let id = keys.derive("kvsev object name v1", hash);
        Self::new(Sort::Record, keys, epoch, std::array::from_fn(|at| id[at]))
    }

    pub(super) fn with(self, sort: Sort, number: u64) -> Self {
        Self {
            sort,
            number,
            ..self
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-');
        let word = fields.next()?;
        let name = Self {
            sort: WORDS.iter().find(|it| it.1 == word)?.0,
            tag: FromHex::from_hex(fields.next()?).ok()?,
            epoch: fields.next()?.parse().ok()?,
            id: FromHex::from_hex(fields.next()?).ok()?,
            number: fields.next().map_or(Ok(0), str::parse).ok()?,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, tag) = (WORDS[self.sort as usize].1, hex::encode(self.tag));
        write!(
            f,
            "{word}-{tag}-{:020}-{}",
            self.epoch,
            hex::encode(self.id)
        )?;
        match self.sort {
            Sort::Part | Sort::Snapshot => write!(f, "-{}", self.number),
            Sort::Record | Sort::Rehearsal => Ok(()),
        }
    }
}

/// One store's objects and their sizes. It may lack some, or show some that have gone.
#[derive(Default)]
pub(crate) struct Listing {
    sizes: BTreeMap<Name, u64>,
    /// One of another store's objects that has a header.
    pub(super) foreign: Option<(Name, Kind)>,
}

impl Listing {
    pub(super) fn new(found: Vec<(String, u64)>, tag: [u8; 8]) -> Self {
        let mut listing = Self::default();
        for (text, size) in found {
            match Name::parse(&text) {
                Some(name) if name.tag == tag => _ = listing.sizes.insert(name, size),
                Some(name) if name.sort == Sort::Record => {
                    listing.foreign = Some((name, Kind::Log));
                }
                Some(name) if name.sort == Sort::Snapshot => {
                    listing.foreign = Some((name.with(Sort::Part, 0), Kind::Snapshot));
                }
                _ => {}
            }
        }
        listing
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = Name> {
        self.sizes.keys().copied()
    }

    /// Oldest first.
    pub(super) fn of(&self, sort: Sort) -> impl DoubleEndedIterator<Item = Name> {
        self.all().filter(move |name| name.sort == sort)
    }

    /// The records that sort before `record`, newest first.
    pub(super) fn before(&self, record: Name) -> impl Iterator<Item = Name> {
        self.sizes.range(..record).rev().map(|(name, _)| *name)
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.sizes.contains_key(name)
    }

    /// Whether it shows `snapshot`, and parts that add up to it.
    pub(super) fn has_whole(&self, snapshot: &Name) -> bool {
        let sizes = (0..).map_while(|at| self.sizes.get(&snapshot.with(Sort::Part, at)));
        self.has(snapshot)
            && sizes.fold(0, |sum, &size| size.saturating_add(sum)) == snapshot.number
    }

    /// The record or the snapshot of the highest epoch.
    pub(super) fn newest(&self) -> Option<Name> {
        self.newest_before(u64::MAX)
    }

    pub(super) fn newest_before(&self, epoch: u64) -> Option<Name> {
        let versions = self.of(Sort::Record).chain(self.of(Sort::Snapshot));
        (versions.filter(|name| name.epoch < epoch)).max_by_key(|name| name.epoch)
    }

    pub(crate) fn has_store(&self) -> bool {
        self.newest().is_some()
    }

    /// What the records after `epoch` would cost an opening.
    pub(super) fn backlog(&self, epoch: Option<u64>) -> u64 {
        let counts = |name: &Name| name.sort == Sort::Record && Some(name.epoch) > epoch;
        let sizes = self.sizes.iter().filter(|(name, _)| counts(name));
        sizes.fold(0, |sum, (_, size)| {
            sum.saturating_add(*size).saturating_add(OBJECT_COST)
        })
    }
}
