//! One version of a map as a stream of bytes, read piece by piece while the map moves on.

use super::error::{Damage, Fault};
use super::memory::narrow;
use super::records::Entry;
use super::{Map, Version};
use crate::layout::MAX_INLINE_LEN;

/// The slots of one version of a map, with their links and the free list, for an
/// [`Import`](crate::Import).
///
/// Nothing is checked on the way out. The pieces are worth something only once an import has
/// hashed them to a trusted root. `docs/spec/files.md` specifies them.
///
/// ```
/// use kvsev_tree::{Export, Import, Map, Pinning, Write};
///
/// let mut map = Map::new();
/// let (pin, mut export) = (map.pin(false), Export::default());
///
/// let update = map.prepare(&[Write { key: b"later", value: Some(b"1") }])?;
/// map.apply(update);
///
/// let (mut import, mut piece) = (Import::new(), Vec::new());
/// while export.next_piece(map.at(&pin).unwrap(), 1 << 20, &mut piece)? {
///     import.feed(&piece)?;
/// }
/// let earlier = import.finish(&Map::empty_root())?;
/// assert_eq!(earlier.get(b"later")?.confirm(&Map::empty_root())?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Export {
    next_slot: u32,
}

impl Export {
    /// How many bytes an export of `map` would have. Nothing authenticates this.
    pub fn size_of(map: &Map) -> u64 {
        let counts = map.tree.header().counts;
        let framing = counts.to_bytes().len() as u64
            + 8 * u64::from(counts.size)
            + 4 * u64::from(counts.live);
        (framing.saturating_add(map.records.pair_bytes)).min(map.memory_usage() as u64)
    }

    /// Replaces `piece` by the next whole slots, up to the first that takes it past `len` bytes.
    /// Returns whether there were any. Each call must name the same version.
    pub fn next_piece<'a>(
        &mut self,
        version: impl Into<Version<'a>>,
        len: usize,
        piece: &mut Vec<u8>,
    ) -> Result<bool, Damage> {
        let version = version.into();
        let counts = version.header().map_err(Fault::anywhere)?.counts;
        piece.clear();
        if self.next_slot == 0 {
            piece.extend(counts.to_bytes());
        }
        while self.next_slot < counts.size {
            append_slot(version, self.next_slot, piece).map_err(Fault::anywhere)?;
            self.next_slot += 1;
            if piece.len() >= len {
                break;
            }
        }
        Ok(!piece.is_empty())
    }
}

fn append_slot(version: Version<'_>, slot: u32, out: &mut Vec<u8>) -> Result<(), Fault> {
    version.map.records.prefetch_body(slot.saturating_add(8));
    let leaf = version.leaf(slot)?;
    out.extend(leaf.next.to_le_bytes());
    let Some(pair) = leaf.pair() else {
        out.extend(Entry::FREE.to_le_bytes());
        return Ok(());
    };
    out.extend(narrow(pair.key.len()).to_le_bytes());
    out.extend(pair.value_len.to_le_bytes());
    out.extend_from_slice(pair.key);
    // A long value's digest is left out, and the import computes it anew.
    out.extend_from_slice(match pair.value_len > MAX_INLINE_LEN {
        true => version.long_value(slot)?,
        false => pair.committed,
    });
    Ok(())
}
