//! A write as a log holds it: whole, or as a patch to the key's value in the version before.

use std::collections::BTreeSet;

use kvsev_core::write::OVERLAP_BLOCK;
use kvsev_tree::{Map, Root, Write};

use super::chunker::Chunker;
use crate::error::Error;

/// In place of a value's length.
const REMOVAL: u32 = u32::MAX;
const PATCH: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub(super) write: Write<'a>,
    /// So many bytes of the old value come before the write's own. It is 0 unless this is a patch.
    pub(super) kept: usize,
}

impl<'a> Edit<'a> {
    /// Leaves out each long value that a later one replaces, and the first `overlap` bytes of the rest.
    ///
    /// Only a key's last write counts, so the root is that of `writes`.
    pub(crate) fn shortest(
        writes: &[Write<'a>],
        overlap: impl Fn(&[u8], &[u8]) -> usize,
    ) -> Vec<Self> {
        let (mut edits, mut long_keys) = (Vec::with_capacity(writes.len()), BTreeSet::new());
        for &Write { key, value } in writes.iter().rev() {
            let kept = match value.filter(|value| value.len() >= OVERLAP_BLOCK) {
                Some(_) if !long_keys.insert(key) => continue,
                Some(value) => overlap(key, value),
                None => 0,
            };
            let value = value.map(|value| &value[kept..]);
            let write = Write { key, value };
            edits.push(Self { write, kept });
        }
        edits.reverse();
        edits
    }

    pub(super) fn encode(&self, out: &mut Chunker<'_>) -> Result<(), Error> {
        let word = |len: usize| u32::try_from(len).expect("a batch's limit");
        let Write { key, value } = self.write;
        let (key_len, value_len) = (word(key.len()), value.map_or(REMOVAL, |it| word(it.len())));
        match word(self.kept) {
            0 => out.put([key_len, value_len].map(u32::to_le_bytes).as_flattened())?,
            kept => {
                let words = [key_len, PATCH, kept, value_len];
                out.put(words.map(u32::to_le_bytes).as_flattened())?;
            }
        }
        out.put(key)?;
        out.put(value.unwrap_or_default())
    }

    /// Takes one from the start of `rest`.
    pub(super) fn decode(rest: &mut &'a [u8]) -> Option<Self> {
        let mut word = || Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
        let key_len = word()?;
        let (kept, value_len) = match word()? {
            REMOVAL => (0, None),
            PATCH => (word().filter(|&kept| kept > 0)? as usize, Some(word()?)),
            len => (0, Some(len)),
        };
        let key = rest.split_off(..key_len as usize)?;
        let value = match value_len {
            Some(len) => Some(rest.split_off(..len as usize)?),
            None => None,
        };
        let write = Write { key, value };
        Some(Self { write, kept })
    }

    /// Calls `then` with the whole writes, unless a patch does not fit `map` under `root`.
    pub(super) fn expand<T>(
        edits: &[Self],
        (map, root): (&Map, Root),
        then: impl FnOnce(&[Write<'_>]) -> Option<T>,
    ) -> Option<T> {
        let patches = edits.iter().filter(|edit| edit.kept > 0);
        let values = patches.map(|&Self { write, kept }| {
            let old = map.get(write.key).ok()?.confirm(&root).ok()??;
            Some([old.get(..kept)?, write.value?].concat())
        });
        let values: Vec<_> = values.collect::<Option<_>>()?;
        let mut values = values.iter().map(Vec::as_slice);
        let writes = edits.iter().map(|&Self { write, kept }| match kept {
            0 => write,
            _ => Write {
                value: values.next(),
                ..write
            },
        });
        then(&Vec::from_iter(writes))
    }
}
