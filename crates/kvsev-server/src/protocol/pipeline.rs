//! Requests that have been parsed and not yet answered.

use super::admin::Admin;
use super::binary::Echo;
use super::meta::Shape;
use crate::command::{Command, Work};
use crate::held::{Held, Hold, Sum};
use crate::item::Key;
use crate::stats::{Counter, Tally};

/// A connection parses no further while this much waits. Only writes gain from a long pipeline.
const MOST_REPLIES: usize = 8192;
const MOST_WITHOUT_WRITES: usize = 1024;
const MOST_WEIGHT: usize = 8 << 20;
/// The weight that needs no part of the budget.
const FIRST_ROOM: usize = 7 << 10;
/// What a request takes beside its key and its data, with its digests and its reply.
const REQUEST_WEIGHT: usize = 420;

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
    Meta(Box<Shape>),
    Binary(Echo),
    /// The refusal of a value, once its key has been removed.
    Refused(Box<Style>, Excess),
}

/// Why a value is refused.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum Excess {
    TooLarge,
    NoRoom,
}

impl Style {
    /// Whether the client reads no reply at all, not even to a failure.
    pub(super) fn is_silent(&self) -> bool {
        match self {
            Self::Line { noreply, .. } => *noreply,
            Self::Refused(style, _) => style.is_silent(),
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
    /// The memory of all that has been parsed since the last reset.
    weight: usize,
    /// What it may take beyond its first room.
    room: usize,
    has_write: bool,
}

impl Hold for Pipeline {
    fn hold(&mut self, sum: &mut Sum) {
        (&mut self.work, (&mut self.replies, &mut self.keys)).hold(sum);
    }
}

impl Pipeline {
    pub(crate) fn is_full(&self) -> bool {
        self.is_at_limit() || self.weight >= FIRST_ROOM + self.room
    }

    /// Nothing is parsed past an admin request, so that it sees no effect of what follows it.
    fn is_at_limit(&self) -> bool {
        let most = if self.has_write {
            MOST_REPLIES
        } else {
            MOST_WITHOUT_WRITES
        };
        self.replies.len() >= most
            || self.weight >= MOST_WEIGHT
            || matches!(
                self.replies.hints().back(),
                Some(Reply::Admin(..) | Reply::Close)
            )
    }

    /// How much more it would like to take.
    pub(crate) fn wish(&self) -> Option<usize> {
        (self.is_full() && !self.is_at_limit()).then(|| self.weight.min(256 << 10))
    }

    pub(crate) fn widen(&mut self, more: usize) {
        self.room = self.weight + more - FIRST_ROOM;
    }

    /// What it holds, or may come to hold without asking.
    pub(crate) fn weight(&self) -> usize {
        let answers = self.work.answers.hints().iter().flatten();
        self.weight.max(self.room) + answers.map(|it| it.item.data.len()).sum::<usize>()
    }

    /// Starts afresh once all is answered, and gives back the memory of a burst.
    pub(crate) fn reset(&mut self) {
        (self.weight, self.room, self.has_write) = (0, 0, false);
        self.work.commands.shrink();
        self.work.answers.shrink();
        self.replies.shrink();
        self.keys.shrink();
    }

    pub(super) fn command(&mut self, command: Command, style: Style) {
        let tally = match &style {
            Style::Refused(..) => Tally::Nothing,
            Style::Meta(shape) if shape.is_debug() => Tally::Debug,
            _ => Tally::of(&command),
        };
        let key = Key::from_slice(command.key());
        self.weight +=
            command.growth().unwrap_or(0) + if key.spilled() { 3 * key.len() } else { 0 };
        self.has_write |= command.as_read().is_none();
        self.work.commands.push(command);
        self.keys.push(key);
        self.push(Reply::Answer { style, tally });
    }

    pub(super) fn push(&mut self, reply: Reply) {
        self.weight += REQUEST_WEIGHT;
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
