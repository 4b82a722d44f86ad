//! A tier's first bytes, and who may use it. They guard against mistakes, not attacks.

use super::stamp::{self, Stamp, Standing};
use crate::error::OpenError;

const MAGIC: [u8; 16] = *b"kvsev tier 1\n\0\0\0";
pub(super) const HEADER_LEN: u64 = 48;

/// What a durable store records of its tier.
pub(super) type Id = [u8; 32];
/// The id of every tier whose index is in memory, so that its values go with their process.
pub(super) const SCRATCH: Id = [0; 32];

/// So many bytes of an id name its tier. In a header, the rest tell the tier's state.
pub(super) const STEM: usize = 24;
/// Ends the id in a header until a store has recorded it. No store needs the file meanwhile.
const PENDING: [u8; 8] = *b"pending\0";
/// An id that takes the place of the first release's keeps so many bytes of that.
const INHERITED: usize = 16;

pub(super) fn pending(id: Id) -> Id {
    stamped(id, PENDING)
}

pub(super) fn stamped(mut id: Id, stamp: Stamp) -> Id {
    id[STEM..].copy_from_slice(&stamp);
    id
}

fn stamp_in(id: Id) -> Stamp {
    let stamp = id.last_chunk().copied().filter(|&end| end != PENDING);
    stamp.unwrap_or(stamp::NONE)
}

/// What follows the magic in an open tier's header.
#[derive(Clone, Copy)]
pub(super) enum Label {
    Fixed(Id),
    /// Its stamp follows the store's writes.
    Stamped(Id),
}

impl Label {
    pub(super) fn bytes(self) -> Id {
        let (Self::Fixed(bytes) | Self::Stamped(bytes)) = self;
        bytes
    }
}

/// The id of a first release's tier once one copy of its store has made it its own.
pub(super) fn adopted(store_id: Id, mut fresh: Id) -> Id {
    fresh[..INHERITED].copy_from_slice(&store_id[..INHERITED]);
    fresh
}

pub(super) fn header(id: Id) -> Vec<u8> {
    [&MAGIC[..], &id].concat()
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    /// No file, or one that holds nothing.
    Nothing,
    Tier(Id),
    Foreign,
}

impl Found {
    /// What a file that is not empty holds, by its first bytes.
    pub(super) fn in_file(start: &[u8]) -> Self {
        let id = start.strip_prefix(&MAGIC).and_then(|id| id.try_into().ok());
        id.map_or(Self::Foreign, Self::Tier)
    }
}

/// A durable store, as its files describe it.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// The store's own id, which the first release put in its tier's header. `None` for a store
    /// that is known to be newer.
    pub store_id: Option<Id>,
    /// The id of its tier, if it records one.
    pub tier_id: Option<Id>,
    /// The start of that id, or of that of a tier which it has let go.
    pub tier_stem: Option<[u8; STEM]>,
    /// The stamps of the heads that it remembers, oldest first.
    pub history: Vec<Stamp>,
}

/// What a file is to an index that may take it.
#[derive(Clone, Copy)]
pub(super) enum Verdict {
    /// Its tier, which goes on under this id.
    Own(Id),
    /// Its tier, or an old copy of that.
    Behind(Id),
    /// A tier that bears the store's id, as does that of every copy of the store.
    FirstRelease(Id),
    /// A new tier may begin there.
    Free,
}

pub(super) fn judge(
    found: Found,
    owner: Option<&Owner>,
    has_values: bool,
) -> Result<Verdict, OpenError> {
    let nobody = Owner::default();
    let &Owner {
        store_id,
        tier_id,
        tier_stem,
        ref history,
    } = owner.unwrap_or(&nobody);
    // An adoption is recorded before the header says so.
    let may_adopt = |id: Id| tier_stem.is_none_or(|stem| stem[..INHERITED] == id[..INHERITED]);
    let was_its = |id: Id| tier_stem.is_some_and(|stem| id.starts_with(&stem));
    match (found, tier_id) {
        (Found::Foreign, _) => Err(OpenError::NotATier),
        (Found::Tier(SCRATCH), _) if owner.is_none() => Ok(Verdict::Own(SCRATCH)),
        (Found::Tier(id), _) if Some(id) == store_id && may_adopt(id) => {
            Ok(Verdict::FirstRelease(id))
        }
        (Found::Tier(id), _) if was_its(id) => match stamp::standing(stamp_in(id), history) {
            Standing::Current => Ok(Verdict::Own(tier_id.unwrap_or(id))),
            Standing::Behind => Ok(Verdict::Behind(tier_id.unwrap_or(id))),
            Standing::Overtaken => Err(OpenError::Overtaken),
        },
        (Found::Tier(id), _) if id != SCRATCH && id != pending(id) => Err(OpenError::OtherStore),
        _ if has_values || tier_id.is_some() => Err(OpenError::Missing),
        _ => Ok(Verdict::Free),
    }
}
