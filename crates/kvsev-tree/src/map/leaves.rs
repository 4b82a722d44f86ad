//! Private copies of leaves, laid out as the padded messages that are hashed.

use super::error::Fault;
use super::memory::{detach, narrow, prefetch};
use super::records::{Entry, Records};
use super::sha::{self, Block};
use super::tree::Row;
use crate::layout::{LIVE_HEAD_LEN, SENTINEL, domain};

/// What a slot contributes to the tree.
#[derive(Clone, Copy)]
pub(super) struct Leaf<'a> {
    pub(super) next: u32,
    pub(super) content: Content<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Sentinel,
    Free,
    Live(Pair<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub(super) key: &'a [u8],
    pub(super) value_len: u32,
    /// The value, or the digest of a long one.
    pub(super) committed: &'a [u8],
}

impl<'a> Leaf<'a> {
    /// Points into stored memory, so it is only good for making a copy.
    #[inline]
    pub(super) fn stored(records: &'a Records, slot: u32) -> Result<Self, Fault> {
        let entry = records.entry(slot).ok_or(Fault::Record)?;
        let content = if slot == SENTINEL {
            Content::Sentinel
        } else if entry.key_len == Entry::FREE {
            Content::Free
        } else {
            let body = records.body(slot, entry).ok_or(Fault::Record)?;
            let (key, committed) = body.split_at(entry.key_len as usize);
            Content::Live(Pair {
                key,
                value_len: entry.value_len,
                committed,
            })
        };
        Ok(Self {
            next: entry.next,
            content,
        })
    }

    /// Reads back what [`write`](Self::write) wrote, without its padding.
    #[inline]
    pub(super) fn parse(message: &'a [u8]) -> Self {
        let word = |at: usize| u32::from_be_bytes(message[1..].as_chunks().0[at]);
        let content = match message[0] {
            domain::LIVE => {
                let (key, committed) = message[LIVE_HEAD_LEN..].split_at(word(1) as usize);
                Content::Live(Pair {
                    key,
                    value_len: word(2),
                    committed,
                })
            }
            domain::SENTINEL => Content::Sentinel,
            _ => Content::Free,
        };
        Self {
            next: word(0),
            content,
        }
    }

    /// The length of the hashed message.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.pair().map_or(5, |pair| {
            LIVE_HEAD_LEN + pair.key.len() + pair.committed.len()
        })
    }

    /// Writes the padded message into exactly enough zeroed blocks.
    #[inline]
    pub(super) fn write(&self, blocks: &mut [Block]) {
        let bytes = blocks.as_flattened_mut();
        bytes[1..5].copy_from_slice(&self.next.to_be_bytes());
        bytes[0] = match self.content {
            Content::Sentinel => domain::SENTINEL,
            Content::Free => domain::FREE,
            Content::Live(Pair {
                key,
                value_len,
                committed,
            }) => {
                bytes[5..9].copy_from_slice(&narrow(key.len()).to_be_bytes());
                bytes[9..13].copy_from_slice(&value_len.to_be_bytes());
                bytes[LIVE_HEAD_LEN..][..key.len()].copy_from_slice(key);
                bytes[LIVE_HEAD_LEN + key.len()..][..committed.len()].copy_from_slice(committed);
                domain::LIVE
            }
        };
        sha::pad(blocks, self.len());
        detach(blocks);
    }

    #[inline]
    pub(super) fn pair(&self) -> Option<Pair<'a>> {
        match self.content {
            Content::Live(pair) => Some(pair),
            Content::Sentinel | Content::Free => None,
        }
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&'a [u8]> {
        self.pair().map(|pair| pair.key)
    }

    /// Whether this is the sentinel, or a live leaf whose key passes `test`.
    pub(super) fn is_sentinel_or(&self, test: impl FnOnce(&[u8]) -> bool) -> bool {
        matches!(self.content, Content::Sentinel) || self.key().is_some_and(test)
    }
}

/// A copy's position in its [`Leaves`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LeafId(usize);

/// Copies of leaves, in the order in which they were made.
pub(super) struct Leaves {
    blocks: Vec<Block>,
    spans: Vec<Span>,
}

struct Span {
    slot: u32,
    len: u32,
    first_block: usize,
}

impl Leaves {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self {
            blocks: Vec::with_capacity(3 * count),
            spans: Vec::with_capacity(count),
        }
    }

    pub(super) fn push(&mut self, slot: u32, leaf: Leaf<'_>) -> LeafId {
        let (first_block, len) = (self.blocks.len(), leaf.len());
        self.blocks
            .resize(first_block + sha::padded_blocks(len), [0; 64]);
        leaf.write(&mut self.blocks[first_block..]);
        self.spans.push(Span {
            slot,
            len: narrow(len),
            first_block,
        });
        LeafId(self.spans.len() - 1)
    }

    /// Copies a leaf out of stored memory. Nothing has checked it yet.
    pub(super) fn copy(&mut self, records: &Records, slot: u32) -> Result<LeafId, Fault> {
        Ok(self.push(slot, Leaf::stored(records, slot)?))
    }

    /// Forgets the latest copy.
    pub(super) fn pop(&mut self) {
        if let Some(span) = self.spans.pop() {
            self.blocks.truncate(span.first_block);
        }
    }

    #[inline]
    pub(super) fn message(&self, id: LeafId) -> &[u8] {
        let span = &self.spans[id.0];
        &self.padded(span).as_flattened()[..span.len as usize]
    }

    #[inline]
    pub(super) fn get(&self, id: LeafId) -> Leaf<'_> {
        Leaf::parse(self.message(id))
    }

    #[inline]
    pub(super) fn slot(&self, id: LeafId) -> u32 {
        self.spans[id.0].slot
    }

    #[inline]
    fn padded(&self, span: &Span) -> &[Block] {
        &self.blocks[span.first_block..][..sha::padded_blocks(span.len as usize)]
    }

    #[inline]
    pub(super) fn prefetch(&self, id: LeafId) {
        prefetch(&self.padded(&self.spans[id.0])[0]);
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = u32> {
        self.spans.iter().map(|span| span.slot)
    }

    /// Each copy's slot and digest, in slot order.
    pub(super) fn digests(&self) -> Row {
        let messages = self.spans.iter().map(|span| self.padded(span));
        let mut digests = Vec::with_capacity(self.spans.len());
        sha::digest_each(messages, |at, digest| {
            digests.push((self.spans[at].slot, *digest))
        });
        // A write's leaves come in a few ascending runs, which this sort merges.
        digests.sort_by_key(|&(slot, _)| slot);
        digests
    }
}
