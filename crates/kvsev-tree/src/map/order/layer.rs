//! One level of the ordered index: a sequence of items, cut into chunks.

use crate::map::memory::{Table, narrow};

/// Items in a chunk, which then fills 512 bytes.
pub(super) const CAPACITY: usize = 63;

/// An id, and the fork between the first key under it and the first key under the next item.
pub(super) type Item = [u8; 8];

pub(super) fn item(id: u32, fork: u32) -> Item {
    (u64::from(fork) << 32 | u64::from(id)).to_le_bytes()
}

#[inline]
pub(super) fn id_of(&[a, b, c, d, ..]: &Item) -> u32 {
    u32::from_le_bytes([a, b, c, d])
}

#[inline]
pub(super) fn fork_of(&[.., a, b, c, d]: &Item) -> u32 {
    u32::from_le_bytes([a, b, c, d])
}

/// Chunk 0 is always the first, and is never freed.
pub(super) struct Layer {
    /// Each has its length, the next free chunk if it is free itself, and its items.
    chunks: Table,
    /// For each id, the chunk that it is in.
    homes: Table,
    /// How many chunks were ever used, and the first free one.
    counters: Table,
}

impl Layer {
    /// A layer that holds id 0 alone.
    pub(super) fn new() -> Self {
        let chunks = Table::new((1 + CAPACITY) * size_of::<Item>());
        let mut layer = Self {
            chunks,
            homes: Table::new(4),
            counters: Table::new(8),
        };
        layer.chunks.reserve(1);
        layer.homes.reserve(1);
        layer.counters.reserve(1);
        layer.counters.set_words(0, [1, 0]);
        layer.splice(0, 0, 0, &[item(0, 0)]);
        layer
    }

    #[inline]
    pub(super) fn items(&self, chunk: u32) -> Option<&[Item]> {
        let (first, items) = self.chunks.get(chunk)?.as_chunks().0.split_first()?;
        items.get(..id_of(first) as usize)
    }

    /// The chunk that holds `id`, and its position there.
    pub(super) fn find(&self, id: u32) -> Option<(u32, usize)> {
        let [chunk] = self.homes.words(id)?;
        Some((
            chunk,
            self.items(chunk)?
                .iter()
                .position(|item| id_of(item) == id)?,
        ))
    }

    pub(super) fn prefetch_home(&self, id: u32) {
        self.homes.prefetch(id);
    }

    pub(super) fn prefetch_chunk_of(&self, id: u32) {
        if let Some([chunk]) = self.homes.words(id) {
            self.chunks.prefetch(chunk);
        }
    }

    #[inline]
    pub(super) fn prefetch_chunk(&self, chunk: u32) {
        self.chunks.prefetch(chunk);
    }

    /// The earliest fork in a chunk, which is the fork between its first key and the next chunk's.
    pub(super) fn earliest_fork(&self, chunk: u32) -> Option<u32> {
        Some(
            self.items(chunk)?
                .iter()
                .map(fork_of)
                .min()
                .unwrap_or(u32::MAX),
        )
    }

    /// Makes room for `id`, which must not come unchecked from stored memory.
    pub(super) fn admit(&mut self, id: u32) {
        self.homes.reserve(id.saturating_add(1));
    }

    /// Replaces `removed` items from position `at` by `added`.
    pub(super) fn splice(
        &mut self,
        chunk: u32,
        at: usize,
        removed: usize,
        added: &[Item],
    ) -> Option<()> {
        let len = self.items(chunk)?.len();
        let new_len = at + added.len() + len.checked_sub(at + removed)?;
        let items = &mut self
            .chunks
            .get_mut(chunk)
            .filter(|_| new_len <= CAPACITY)?
            .as_chunks_mut()
            .0[1..];
        items.copy_within(at + removed..len, at + added.len());
        items[at..][..added.len()].copy_from_slice(added);
        self.chunks.set_words(chunk, [narrow(new_len)]);
        added
            .iter()
            .for_each(|item| self.homes.set_words(id_of(item), [chunk]));
        Some(())
    }

    /// Moves the items of `from`, from position `at` on, to the end of `to`.
    pub(super) fn move_tail(&mut self, from: u32, at: usize, to: u32) -> Option<()> {
        let tail = self.items(from)?.get(at..)?.to_vec();
        self.splice(to, self.items(to)?.len(), 0, &tail)?;
        self.splice(from, at, tail.len(), &[])
    }

    pub(super) fn allocate(&mut self) -> Option<u32> {
        let [used, free] = self.counters.words(0)?;
        let chunk = match self.chunks.words(free) {
            Some([0, next_free]) if free != 0 => {
                self.counters.set_words(0, [used, next_free]);
                free
            }
            _ => {
                // A counter that was wound back must not cost the chunks that are in use.
                let mut unused = used.min(self.chunks.capacity())..u32::MAX;
                let chunk = unused.find(|&chunk| self.items(chunk).is_none_or(<[_]>::is_empty))?;
                self.chunks.reserve(chunk + 1);
                self.counters.set_words(0, [chunk + 1, 0]);
                chunk
            }
        };
        self.chunks.set_words(chunk, [0, 0]);
        Some(chunk)
    }

    pub(super) fn free(&mut self, chunk: u32) -> Option<()> {
        let [used, free] = self.counters.words(0)?;
        self.chunks.set_words(chunk, [0, free]);
        self.counters.set_words(0, [used, chunk]);
        Some(())
    }

    pub(super) fn memory_usage(&self) -> usize {
        [&self.chunks, &self.homes, &self.counters]
            .map(Table::memory_usage)
            .iter()
            .sum()
    }

    #[cfg(feature = "danger-tamper")]
    pub(super) fn regions(&mut self) -> impl Iterator<Item = &mut [u8]> {
        [&mut self.counters, &mut self.homes, &mut self.chunks]
            .into_iter()
            .flat_map(Table::regions)
    }
}
