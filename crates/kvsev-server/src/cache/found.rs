//! Records as a read finds them, before they are decoded.

use super::fault::Fault;
use crate::item::{Cutoff, Item};

/// A key's record, with the cut-off of the same version of the store, and its slot.
pub(crate) type Found = Result<Option<(Vec<u8>, (Cutoff, Option<u32>))>, Fault>;

/// The length that an item's data seems to have, wherever it lies.
pub(super) fn data_len(record: &[u8]) -> usize {
    Item::without_data(record).map_or(record.len(), |(_, len)| len)
}
