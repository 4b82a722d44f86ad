//! The text, meta and binary protocols. Bytes and the time go in; nothing here does I/O.
//!
//! A [`Parser`] fills a [`Pipeline`] with the commands for the cache, and with one [`Reply`] for
//! each thing to be said. A [`Writer`] turns those and the cache's answers into bytes.

mod admin;
mod binary;
mod line;
mod meta;
mod out;
mod pipeline;
#[cfg(test)]
mod tests;
mod text;
mod writer;

use std::hash::Hash;

pub(crate) use self::admin::{Admin, AdminReply, Dump, DumpForm, StatsGroup, THE_CLASS};
use self::pipeline::Excess;
pub(crate) use self::pipeline::{Pipeline, Reply, Style};
pub(crate) use self::writer::Writer;
use crate::clock::Time;
use crate::command::{Command, Delete, Extras, Failure, Op, Store};
use crate::config::{Config, Protocol, Retention};
use crate::held::{Altered, Buffer, Hold, Sum};
use crate::item::{Key, nominal_size};
use crate::stats::Counter;

/// The answer to `version`. Clients choose features by it, so it starts with the release of memcached
/// whose protocol this is.
pub const VERSION: &str = concat!("1.6.45-kvsev-", env!("CARGO_PKG_VERSION"));

/// One connection's place in its stream of requests.
pub(crate) struct Parser {
    protocol: Protocol,
    max_item_size: usize,
    allow_flush: bool,
    retention: Retention,
    state: State,
    /// The length of a list of keys that was judged whole, and may be used a part at a time.
    looked_ahead: usize,
}

impl Hold for Parser {
    fn hold(&mut self, sum: &mut Sum) {
        (self.protocol as u8, std::mem::discriminant(&self.state)).hash(sum);
        match &mut self.state {
            State::Start { searched: len } | State::Skip(len) => len.hash(sum),
            State::Keys(list) => list.hash(sum),
            State::Value(upload, data) => (&*upload, data).hold(sum),
        }
    }
}

enum State {
    /// Before a request, of which this much is known to hold no line end.
    Start {
        searched: usize,
    },
    /// Among the keys of a `get`.
    Keys(text::KeyList),
    Value(Box<Upload>, Buffer),
    /// In the data of a refused request, of which this much is left.
    Skip(usize),
}

const START: State = State::Start { searched: 0 };

/// A storage command whose data is arriving.
#[derive(Hash)]
struct Upload {
    key: Key,
    store: Store,
    extras: Extras,
    len: usize,
    replaces: bool,
    style: Style,
}

/// How many bytes a step has used, or `None` if it needs more.
type Progress = Option<usize>;

impl Parser {
    pub(crate) fn new(config: &Config, retention: Retention) -> Self {
        Self {
            protocol: config.protocol,
            max_item_size: config.max_item_size,
            allow_flush: config.allow_flush,
            retention,
            state: START,
            looked_ahead: 0,
        }
    }

    pub(crate) fn speaking(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// How much of a value has come, and how much is missing.
    pub(crate) fn upload(&self) -> Option<(usize, usize)> {
        let State::Value(upload, data) = &self.state else {
            return None;
        };
        let (arrived, len) = (data.rest().len(), upload.len + self.terminator().len());
        Some((arrived, len.saturating_sub(arrived)))
    }

    /// Makes room for the rest of a value, once the budget has that.
    pub(crate) fn reserve(&mut self) {
        if let (Some((_, missing)), State::Value(_, data)) = (self.upload(), &mut self.state) {
            data.end().reserve_exact(missing);
        }
    }

    /// Refuses the request that is arriving, for which there is no room.
    pub(crate) fn give_up(&mut self, pipeline: &mut Pipeline) {
        pipeline.count(Counter::RequestNoMemory);
        let (_, missing) = self.upload().unwrap_or_default();
        if let State::Value(upload, _) = std::mem::replace(&mut self.state, START) {
            self.state = State::Skip(missing);
            return self.refuse(*upload, Excess::NoRoom, pipeline);
        }
        if self.protocol != Protocol::Binary {
            pipeline.line("SERVER_ERROR out of memory reading request");
        }
        pipeline.push(Reply::Close);
    }

    /// Parses until `input` runs out or `pipeline` is full. After an error, neither may be used.
    pub(crate) fn parse(
        &mut self,
        input: &mut Buffer,
        now: Time,
        pipeline: &mut Pipeline,
    ) -> Result<(), Altered> {
        let mut used = 0;
        while !pipeline.is_full()
            && let Some(more) = self.step(&input.rest()[used..], now, pipeline)
        {
            used += more;
        }
        // The next byte counts too, since a change there may be why a request seems unfinished.
        input.check(used + std::mem::take(&mut self.looked_ahead) + 1)?;
        input.advance(used);
        Ok(())
    }

    /// The last words of a connection that cannot tell any more which request a reply belongs to.
    pub(crate) fn last_words(&self) -> Vec<u8> {
        let message = Failure::Integrity.message();
        match self.protocol {
            Protocol::Binary => binary::Echo::NOOP.fault((binary::INTERNAL_ERROR, message)),
            _ => format!("SERVER_ERROR {message}\r\n").into(),
        }
    }

    fn step(&mut self, input: &[u8], now: Time, pipeline: &mut Pipeline) -> Progress {
        match std::mem::replace(&mut self.state, START) {
            State::Start { searched } => {
                if self.protocol == Protocol::Auto {
                    self.protocol = match *input.first()? {
                        binary::REQUEST_MAGIC => Protocol::Binary,
                        _ => Protocol::Text,
                    };
                }
                match self.protocol {
                    Protocol::Binary => self.binary_request(input, now, pipeline),
                    _ => self.text_request(input, searched, now, pipeline),
                }
            }
            State::Keys(list) => Some(self.next_key(list, input, pipeline)),
            State::Value(upload, data) => self.receive(upload, data, input, pipeline),
            State::Skip(left) => {
                let used = left.min(input.len());
                if used < left {
                    self.state = State::Skip(left - used);
                }
                (used > 0 || left == 0).then_some(used)
            }
        }
    }

    /// What must follow a value.
    fn terminator(&self) -> &'static [u8] {
        match self.protocol {
            Protocol::Binary => b"",
            _ => b"\r\n",
        }
    }

    fn skip_value(&mut self, len: usize) {
        self.state = State::Skip(len + self.terminator().len());
    }

    /// Goes on to a storage command's data.
    fn expect_value(&mut self, upload: Upload, pipeline: &mut Pipeline) {
        let size = nominal_size(upload.key.len(), upload.store.item.flags, upload.len);
        if size <= self.max_item_size {
            self.state = State::Value(Box::new(upload), Buffer::default());
            return;
        }
        self.skip_value(upload.len);
        pipeline.count(Counter::StoreTooLarge);
        self.refuse(upload, Excess::TooLarge, pipeline);
    }

    /// If the client meant the value to replace the key's old one, a plain cache drops that as out of date.
    fn refuse(&self, upload: Upload, excess: Excess, pipeline: &mut Pipeline) {
        if upload.replaces && self.retention == Retention::Cache {
            let removal = Command::Item(upload.key, Op::Delete(Delete::default()));
            pipeline.command(removal, Style::Refused(Box::new(upload.style), excess));
        } else {
            pipeline.say(writer::refusal(&upload.style, excess));
        }
    }

    fn receive(
        &mut self,
        mut upload: Box<Upload>,
        mut data: Buffer,
        input: &[u8],
        pipeline: &mut Pipeline,
    ) -> Progress {
        let terminator = self.terminator();
        let missing = (upload.len + terminator.len()).saturating_sub(data.rest().len());
        let used = input.len().min(missing);
        data.end().extend_from_slice(&input[..used]);
        if used < missing {
            self.state = State::Value(upload, data);
            return (used > 0).then_some(used);
        }
        let Ok(mut data) = data.into_rest() else {
            pipeline.push(Reply::Altered(upload.style));
            return Some(used);
        };
        if data.ends_with(terminator) {
            data.truncate(upload.len);
            upload.store.item.data = data;
            let command = Command::Item(upload.key, upload.store.with(upload.extras));
            pipeline.command(command, upload.style);
        } else {
            pipeline.count(Counter::CmdSet);
            if !upload.style.is_silent() {
                pipeline.line("CLIENT_ERROR bad data chunk");
            }
        }
        Some(used)
    }
}
