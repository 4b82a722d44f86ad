//! A command line, which the text, meta and admin commands all parse.

use super::{Pipeline, Style};
use crate::clock::{Time, expiry};
use crate::item::{Key, MAX_KEY_LEN};
use crate::number;

pub(super) const ERROR: &str = "ERROR";
pub(super) const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format";

/// The line with which a request is refused.
pub(super) type Refusal = &'static str;

/// A command line.
pub(super) struct Line<'a> {
    pub(super) words: &'a [&'a [u8]],
    pub(super) now: Time,
    /// Set once the line is known to be one that may end in `noreply`, and does.
    pub(super) noreply: bool,
}

impl Line<'_> {
    /// Checks for `count` words and perhaps one more, and from then on heeds `noreply`.
    pub(super) fn expect_words(&mut self, count: usize) -> Result<(), Refusal> {
        if !(count..=count + 1).contains(&self.words.len()) {
            return Err(ERROR);
        }
        self.heed_noreply();
        Ok(())
    }

    pub(super) fn heed_noreply(&mut self) {
        self.noreply = self.words.last().is_some_and(|word| *word == b"noreply");
    }

    pub(super) fn key(&self) -> Result<Key, Refusal> {
        match self.words.get(1) {
            Some(key) if key.len() <= MAX_KEY_LEN => Ok(Key::from_slice(key)),
            Some(_) => Err(BAD_FORMAT),
            None => Err(ERROR),
        }
    }

    pub(super) fn expiry(&self, word: &[u8]) -> Option<Time> {
        number::signed(word).map(|exptime| expiry(exptime, self.now))
    }

    pub(super) fn style(&self, done: Option<&'static str>) -> Style {
        let noreply = self.noreply;
        Style::Line { done, noreply }
    }

    pub(super) fn say(&self, text: &str, pipeline: &mut Pipeline) {
        if !self.noreply {
            pipeline.line(text);
        }
    }
}

/// The length of a value, which memcached keeps in an `int` together with its line end.
pub(super) fn value_len(word: &[u8]) -> Result<usize, Refusal> {
    let len = number::unsigned(word).filter(|&len: &usize| len <= i32::MAX as usize - 2);
    len.ok_or(BAD_FORMAT)
}
