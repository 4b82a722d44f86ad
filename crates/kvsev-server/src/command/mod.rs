//! The commands that all three protocols come down to, and their outcomes.

mod rules;
mod work;

use smallvec::SmallVec;

pub(crate) use self::rules::{Context, Effect, decide};
pub(crate) use self::work::Work;
use crate::clock::Time;
use crate::item::{Cutoff, Item, Key};

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) enum Command {
    Item(Key, Op),
    /// Drops every item, now or at a time.
    Flush(Option<Time>),
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) enum Op {
    Fetch(Fetch),
    Store(Store),
    /// Apart from `Store`, since it is never blind and its data is never staged.
    StoreWith(Store, Extras),
    Delete(Delete),
    Count(Count),
}

/// Something done to an item's expiry. Meta flags take effect in the order of the request.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Step {
    /// Sets the expiry.
    Touch(Time),
    /// Creates a missing item, with this expiry.
    Create(Time),
    /// Claims the refill if the item expires before this.
    Recache(Time),
    /// Notes the expiry for the reply.
    ShowExpiry,
}

pub(crate) type Steps = SmallVec<[Step; 4]>;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct Fetch {
    pub(crate) steps: Steps,
    /// The first to fetch a stale item claims its refill.
    pub(crate) claims_stale: bool,
    /// Leaves the item's recency alone.
    pub(crate) unnoticed: bool,
    /// Its reply has none of the item's data.
    pub(crate) is_bare: bool,
    /// The client's choice of a CAS id, if the item is created.
    pub(crate) new_cas: Option<u64>,
}

impl Fetch {
    pub(crate) fn touching(expires: Option<Time>) -> Self {
        Self {
            steps: expires.map(Step::Touch).into_iter().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn bare(self) -> Self {
        Self {
            is_bare: true,
            ..self
        }
    }

    pub(crate) fn touches(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Touch(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    /// Stores if the CAS id matches.
    Swap,
    /// Like `Swap`, but an older CAS id stores a stale item.
    SwapOrStale,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct Store {
    pub(crate) mode: Mode,
    /// Its CAS id is the one that the request expects, or 0.
    pub(crate) item: Item,
}

/// What only a meta command can ask of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(crate) struct Extras {
    pub(crate) new_cas: Option<u64>,
    /// An append or a prepend creates a missing item, with this expiry.
    pub(crate) create: Option<Time>,
}

impl Store {
    pub(crate) fn with(self, extras: Extras) -> Op {
        match extras == Extras::default() {
            true => Op::Store(self),
            false => Op::StoreWith(self, extras),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct Delete {
    pub(crate) cas: Option<u64>,
    /// Marks the item stale, and keeps it.
    pub(crate) invalidate: bool,
    pub(crate) expires: Option<Time>,
    /// Leaves an empty item with these flags.
    pub(crate) tombstone: Option<u32>,
    pub(crate) new_cas: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct Count {
    pub(crate) down: bool,
    pub(crate) delta: u64,
    pub(crate) initial: u64,
    /// The CAS id that the request expects, or 0.
    pub(crate) cas: u64,
    pub(crate) new_cas: Option<u64>,
    pub(crate) steps: Steps,
}

fn creates(steps: &Steps) -> bool {
    steps.iter().any(|step| matches!(step, Step::Create(_)))
}

impl Op {
    /// Whether the old item makes no difference, and the server chooses the CAS id.
    pub(crate) fn is_blind(&self) -> bool {
        matches!(self, Self::Store(store) if store.mode == Mode::Set)
    }

    /// Whether the new item's data is made from the old one's.
    pub(crate) fn changes_old_data(&self) -> bool {
        match self {
            Self::Store(store) | Self::StoreWith(store, _) => {
                matches!(store.mode, Mode::Append | Mode::Prepend)
            }
            Self::Count(_) => true,
            Self::Fetch(_) | Self::Delete(_) => false,
        }
    }

    /// Whether it may make a new item or a larger one, and with how much more data.
    pub(crate) fn growth(&self) -> Option<usize> {
        const LONGEST_NUMBER: usize = 20;
        match self {
            Self::Store(store) | Self::StoreWith(store, _) => Some(store.item.data_len()),
            Self::Count(_) => Some(LONGEST_NUMBER),
            Self::Fetch(fetch) => creates(&fetch.steps).then_some(0),
            Self::Delete(_) => None,
        }
    }
}

impl Command {
    /// A flush has the cut-off's.
    pub(crate) fn key(&self) -> &[u8] {
        match self {
            Self::Item(key, _) => key,
            Self::Flush(_) => Cutoff::KEY,
        }
    }

    /// Whether it does away with whatever its keys held, unseen.
    pub(crate) fn is_blind(&self) -> bool {
        match self {
            Self::Item(_, op) => op.is_blind(),
            Self::Flush(time) => time.is_none(),
        }
    }

    pub(crate) fn may_write(&self) -> bool {
        (self.as_read()).is_none_or(|(_, fetch)| fetch.claims_stale || !fetch.steps.is_empty())
    }

    /// The key and the request of a fetch that most likely changes nothing.
    pub(crate) fn as_read(&self) -> Option<(&Key, &Fetch)> {
        match self {
            Self::Item(key, Op::Fetch(fetch)) if !fetch.touches() => Some((key, fetch)),
            _ => None,
        }
    }

    pub(crate) fn growth(&self) -> Option<usize> {
        match self {
            Self::Item(_, op) => op.growth(),
            Self::Flush(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(crate) enum Status {
    #[default]
    Done,
    NotFound,
    /// The CAS id did not match.
    Exists,
    NotStored,
    NotANumber,
    NoMemory,
}

/// What is known of an item's use. Nothing authenticates it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(crate) struct Recency {
    pub(crate) fetched: bool,
    pub(crate) idle_seconds: u32,
}

#[derive(Debug, Default, PartialEq, Hash)]
pub(crate) struct Outcome {
    pub(crate) status: Status,
    /// The item as the command left it, if the status is `Done`. It has its data only for a reply that shows that.
    pub(crate) item: Item,
    /// The length of that data.
    pub(crate) len: usize,
    /// A counter's new value.
    pub(crate) number: u64,
    /// The expiry at [`Step::ShowExpiry`].
    pub(crate) shown_expiry: Time,
    pub(crate) created: bool,
    /// This command claimed the item's refill.
    pub(crate) claimed: bool,
    pub(crate) recency: Recency,
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }
}

/// Why the cache has no answer. None of these is ever shown as a miss.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Failure {
    Integrity,
    Unavailable,
    Indeterminate,
    LostWrite,
    ReplyTooLarge,
}

impl Failure {
    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::Integrity => "integrity failure",
            Self::Unavailable => "the store is unavailable",
            Self::Indeterminate => "the write may or may not be applied",
            Self::LostWrite => "an acknowledged write to this key was lost",
            Self::ReplyTooLarge => "out of memory writing get response",
        }
    }
}

pub(crate) type Answer = Result<Outcome, Failure>;
