//! Requests that have been parsed and not yet answered.

use super::admin::Admin;
use super::{binary, meta};
use crate::command::{Command, Work};
use crate::held::{Held, Hold, Sum};
use crate::item::Key;
use crate::stats::{Counter, Tally};

/// A connection parses no further while this much waits.
const MOST_REPLIES: usize = 1024;
const MOST_DATA: usize = 1 << 20;

/// How an answer is to be put.
#[derive(Debug, PartialEq, Hash)]
pub(crate) enum Style {
    /// One line, which is `done` on success. Without `done` it is the counter's value.
    Line {
        done: Option<&'static str>,
        noreply: bool,
    },
    /// One key of a `get`.
    Value {
        with_cas: bool,
    },
    Meta(Box<meta::Shape>),
    Binary(binary::Echo),
    /// The refusal of a value, once its key has been removed.
    TooLarge(Box<Style>),
}

impl Style {
    /// Whether the client reads no reply at all, not even to a failure.
    pub(super) fn is_silent(&self) -> bool {
        match self {
            Self::Line { noreply, .. } => *noreply,
            Self::TooLarge(style) => style.is_silent(),
            _ => false,
        }
    }
}

#[derive(Debug, PartialEq, Hash)]
pub(crate) enum Reply {
    /// The answer to the next command.
    Answer {
        style: Style,
        tally: Tally,
    },
    /// The failure of a request whose value changed while it arrived.
    Altered(Style),
    Fixed(Vec<u8>),
    EndOfValues,
    /// Says nothing, and counts a request that never reaches the cache.
    Count(Counter),
    Admin(Admin, Style),
    Close,
}

#[derive(Default)]
pub(crate) struct Pipeline {
    pub(crate) work: Work,
    pub(crate) replies: Held<Reply>,
    /// The key of each [`Reply::Answer`]. It is bound apart, so that an altered one fails alone.
    pub(crate) keys: Held<Key>,
    data: usize,
}

impl Hold for Pipeline {
    fn hold(&mut self, sum: &mut Sum) {
        (&mut self.work, (&mut self.replies, &mut self.keys)).hold(sum);
    }
}

impl Pipeline {
    /// Nothing is parsed past an admin request, so that it sees no effect of what follows it.
    pub(crate) fn is_full(&self) -> bool {
        let last = self.replies.hints().back();
        self.replies.len() >= MOST_REPLIES
            || self.data >= MOST_DATA
            || matches!(last, Some(Reply::Admin(..) | Reply::Close))
    }

    /// Starts afresh once all is answered, and gives back the memory of a burst.
    pub(crate) fn reset(&mut self) {
        self.data = 0;
        self.work.commands.shrink();
        self.work.answers.shrink();
        self.replies.shrink();
        self.keys.shrink();
    }

    pub(super) fn command(&mut self, command: Command, style: Style) {
        let tally = match &style {
            Style::TooLarge(_) => Tally::Nothing,
            Style::Meta(shape) if shape.is_debug() => Tally::Debug,
            _ => Tally::of(&command),
        };
        let key = match &command {
            Command::Item(key, _) => Key::from_slice(key),
            Command::Flush(_) => Key::new(),
        };
        self.data += command.growth().unwrap_or(0);
        self.work.commands.push(command);
        self.keys.push(key);
        self.push(Reply::Answer { style, tally });
    }

    pub(super) fn push(&mut self, reply: Reply) {
        self.replies.push(reply);
    }

    pub(super) fn say(&mut self, bytes: Vec<u8>) {
        self.push(Reply::Fixed(bytes));
    }

    pub(super) fn line(&mut self, line: &str) {
        self.say([line.as_bytes(), b"\r\n"].concat());
    }

    pub(super) fn count(&mut self, counter: Counter) {
        self.push(Reply::Count(counter));
    }
}
