//! Bytes that wait for the rest of a request, for their turn, or for a client to take them.

use std::collections::VecDeque;
use std::hash::Hash;

use super::{Altered, Digest, Hold, Place, Sum};

/// Bytes are bound in pieces, so that using a few of them does not hash all.
pub(super) const PIECE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    /// How many of `bytes` have been used.
    used: usize,
    /// The lengths and digests of the first bytes after those, which have waited.
    pieces: VecDeque<(usize, Digest)>,
    /// The sum of those lengths.
    bound: usize,
    front: Place,
}

impl Buffer {
    /// The bytes that are left. Act on them only after a [`check`](Self::check).
    pub(crate) fn rest(&self) -> &[u8] {
        self.bytes.get(self.used..).unwrap_or_default()
    }

    /// For appending.
    pub(crate) fn end(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// The first `len` bytes that are left, or all if they are fewer.
    pub(crate) fn check(&mut self, len: usize) -> Result<&[u8], Altered> {
        let mut at = 0;
        for piece in &self.pieces {
            if at >= len {
                break;
            }
            self.is_intact(at, piece).then_some(()).ok_or(Altered)?;
            at += piece.0;
        }
        Ok(self.rest().get(..len).unwrap_or(self.rest()))
    }

    /// Passes over bytes that have just been checked.
    pub(crate) fn advance(&mut self, len: usize) {
        (self.used, self.front) = (self.used + len, self.front.plus(len));
        self.bound = self.bound.saturating_sub(len);
        let mut passed = 0;
        while passed < len
            && let Some((piece, _)) = self.pieces.pop_front()
        {
            passed += piece;
        }
        if passed > len {
            self.pieces.push_front(self.piece(0, passed - len));
        }
    }

    /// Drops the bytes that have been used, and gives back the memory of a burst.
    pub(crate) fn compact(&mut self, kept: usize) {
        let used = std::mem::take(&mut self.used);
        self.bytes.drain(..used.min(self.bytes.len()));
        if self.bytes.len() <= (kept / 2).max(self.bytes.capacity() / 4) {
            self.bytes.shrink_to(kept);
            self.pieces.shrink_to(4);
        }
    }

    /// The bytes that it holds, after a [`compact`](Self::compact) if that is cheap for what it frees.
    pub(crate) fn weigh(&mut self, kept: usize) -> usize {
        if self.used >= self.rest().len() {
            self.compact(kept);
        }
        self.bytes.len()
    }

    pub(crate) fn into_rest(mut self) -> Result<Vec<u8>, Altered> {
        self.check(usize::MAX)?;
        self.compact(usize::MAX);
        Ok(self.bytes)
    }

    fn piece(&self, at: usize, len: usize) -> (usize, Digest) {
        let bytes = self.rest().get(at..).and_then(|rest| rest.get(..len));
        (len, self.front.plus(at).bind(&bytes))
    }

    #[cfg(feature = "danger-tamper")]
    fn tamper(&mut self, next: (usize, Digest)) -> (usize, Digest) {
        let bytes = &mut self.bytes[self.used + self.bound..][..next.0];
        match crate::tamper::alter(crate::Target::Bytes, [bytes]) {
            true => self.piece(self.bound, next.0),
            false => next,
        }
    }

    fn is_intact(&self, at: usize, piece: &(usize, Digest)) -> bool {
        self.piece(at, piece.0) == *piece
    }
}

impl Hold for Buffer {
    fn hold(&mut self, sum: &mut Sum) {
        let len = self.rest().len();
        // A short piece grows, so that a client that sends single bytes gets no digest for each.
        if self.bound < len
            && let Some(last) = self.pieces.back().filter(|last| last.0 < PIECE)
            && let Some(at) = self.bound.checked_sub(last.0)
            && self.is_intact(at, last)
        {
            self.pieces.pop_back();
            self.bound = at;
        }
        while self.bound < len {
            let piece = self.piece(self.bound, PIECE.min(len - self.bound));
            #[cfg(feature = "danger-tamper")]
            let piece = self.tamper(piece);
            self.bound += piece.0;
            self.pieces.push_back(piece);
        }
        (self.front, self.used, self.bound, self.pieces.len()).hash(sum);
    }
}
