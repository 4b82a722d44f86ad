//! The first half of a write: what a batch changes, and copies of the leaves that it builds on.

use std::ops::Bound;

use super::Map;
use super::error::{Damage, Fault};
use super::leaves::{Content, LeafId, Leaves};
use super::locate::{Gap, Mode, Place};
use super::tree::Header;
use crate::layout::SENTINEL;

/// One insert, overwrite or removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write<'a> {
    /// The key to change.
    pub key: &'a [u8],
    /// Its new value. `None` removes the key, if it is there.
    pub value: Option<&'a [u8]>,
}

/// The net effect of a batch. Its leaves are copies that have yet to be held against `header`.
pub(super) struct Plan<'a> {
    pub(super) header: Header,
    pub(super) leaves: Leaves,
    /// In slot order.
    pub(super) overwrites: Vec<(LeafId, &'a [u8])>,
    /// In slot order.
    pub(super) removals: Vec<Removal>,
    /// In key order.
    pub(super) inserts: Vec<Insert<'a>>,
    /// The first slot that the inserts leave on the free list.
    pub(super) first_free: u32,
    pub(super) new_size: u32,
}

pub(super) struct Removal {
    pub(super) previous: LeafId,
    pub(super) leaf: LeafId,
}

pub(super) struct Insert<'a> {
    pub(super) slot: u32,
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) gap: Gap,
}

impl Map {
    /// `None` if the map has too few slots left.
    pub(super) fn plan<'a>(
        &self,
        writes: &[Write<'a>],
        mode: Mode,
    ) -> Result<Option<Plan<'a>>, Damage> {
        let keys: Vec<_> = writes.iter().map(|write| write.key).collect();
        let header = self.header().map_err(|fault| fault.at_first(&keys))?;
        let mut leaves = Leaves::with_capacity(keys.len() + 2);

        let (mut found, mut absent) = (Vec::with_capacity(keys.len()), Vec::new());
        for (at, place) in self.locate(&header, &keys, mode, &mut leaves)? {
            match place {
                Place::Found(id) => found.push((leaves.slot(id), at, id)),
                Place::Gap(gap) => absent.push((writes[at], gap)),
            }
        }

        // Of several writes to one key, the last counts.
        found.sort_unstable_by_key(|&(slot, at, _)| u128::from(slot) << 64 | at as u128);
        let (mut overwrites, mut removals) = (Vec::with_capacity(found.len()), Vec::new());
        for &(_, at, leaf) in found.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last) {
            match writes[at] {
                Write {
                    value: Some(value), ..
                } => overwrites.push((leaf, value)),
                Write { value: None, key } => {
                    let previous =
                        self.copy_previous(&header, leaves.slot(leaf), key, mode, &mut leaves);
                    removals.push(Removal {
                        previous: previous.map_err(|fault| fault.at(key))?,
                        leaf,
                    });
                }
            }
        }

        let (mut first_free, mut new_size) = (header.counts.first_free, header.counts.size);
        let mut inserts = Vec::with_capacity(absent.len());
        for &(Write { key, value }, gap) in absent
            .chunk_by(|a, b| a.0.key == b.0.key)
            .filter_map(<[_]>::last)
        {
            let Some(value) = value else { continue };
            let slot = if first_free == SENTINEL {
                // The root binds the size, which proves that this slot was never used.
                let Some(grown) = new_size.checked_add(1) else {
                    return Ok(None);
                };
                std::mem::replace(&mut new_size, grown)
            } else {
                let next = self
                    .copy_free(first_free, &mut leaves)
                    .map_err(|fault| fault.at(key))?;
                std::mem::replace(&mut first_free, next)
            };
            inserts.push(Insert {
                slot,
                key,
                value,
                gap,
            });
        }

        Ok(Some(Plan {
            header,
            leaves,
            overwrites,
            removals,
            inserts,
            first_free,
            new_size,
        }))
    }

    /// Copies the leaf that links to `slot`, which holds `key`.
    fn copy_previous(
        &self,
        header: &Header,
        slot: u32,
        key: &[u8],
        mode: Mode,
        leaves: &mut Leaves,
    ) -> Result<LeafId, Fault> {
        let hint = match mode {
            Mode::Trusting => self.order.before(slot).ok_or(Fault::Link)?,
            Mode::Wary => self.floor(header, Bound::Included(key), mode)?,
        };
        let id = leaves.copy(&self.records, hint)?;
        // No free leaf links to a live slot, so this is the key before.
        if leaves.get(id).next == slot {
            Ok(id)
        } else {
            Err(Fault::Link)
        }
    }

    /// Copies a free leaf, so that it is proved with the rest, and returns the next free slot.
    fn copy_free(&self, slot: u32, leaves: &mut Leaves) -> Result<u32, Fault> {
        let id = leaves.copy(&self.records, slot)?;
        let leaf = leaves.get(id);
        if matches!(leaf.content, Content::Free) {
            Ok(leaf.next)
        } else {
            Err(Fault::FreeList)
        }
    }
}
