//! The binary protocol's replies.

use zerocopy::IntoBytes;

use super::header::{Header, Verb};
use crate::command::{Failure, Mode, Outcome, Status};
use crate::protocol::AdminReply;
use crate::protocol::out::Out;

const REPLY_MAGIC: u8 = 0x81;

/// A status, and the text that goes with it.
pub(crate) type Fault = (u16, &'static str);

pub(super) const NOT_FOUND: Fault = (0x01, "Not found");
const EXISTS: Fault = (0x02, "Data exists for key.");
pub(crate) const TOO_LARGE: Fault = (0x03, "Too large.");
pub(super) const INVALID_ARGUMENTS: Fault = (0x04, "Invalid arguments");
const NOT_STORED: Fault = (0x05, "Not stored.");
const NOT_A_NUMBER: Fault = (0x06, "Non-numeric server-side value for incr or decr");
pub(super) const AUTH_FAILURE: Fault = (0x20, "Auth failure.");
pub(super) const UNKNOWN_COMMAND: Fault = (0x81, "Unknown command");
pub(crate) const NO_MEMORY: Fault = (0x82, "Out of memory allocating item");
pub(crate) const INTERNAL_ERROR: u16 = 0x84;

/// What a reply needs of its request.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) struct Echo {
    pub(super) verb: Verb,
    quiet: bool,
    opcode: u8,
    opaque: u32,
}

#[derive(Default)]
struct Body<'a> {
    status: u16,
    cas: u64,
    extras: &'a [u8],
    key: &'a [u8],
    value: &'a [u8],
}

impl From<Fault> for Body<'_> {
    fn from((status, text): Fault) -> Self {
        Self {
            status,
            value: text.as_bytes(),
            ..Self::default()
        }
    }
}

impl Echo {
    pub(crate) const NOOP: Self = Self {
        verb: Verb::Noop,
        quiet: false,
        opcode: 0x0a,
        opaque: 0,
    };

    pub(super) fn of(header: &Header) -> Self {
        let (verb, quiet) = Verb::of(header.opcode);
        Self {
            verb,
            quiet,
            opcode: header.opcode,
            opaque: header.opaque.get(),
        }
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "extras have 4 bytes, a key 250 and a value 1 GiB"
    )]
    fn packet(self, body: &Body<'_>, out: &mut Out) {
        let header = Header {
            magic: REPLY_MAGIC,
            opcode: self.opcode,
            key_len: (body.key.len() as u16).into(),
            extras_len: body.extras.len() as u8,
            data_type: 0,
            status: body.status.into(),
            body_len: ((body.extras.len() + body.key.len() + body.value.len()) as u32).into(),
            opaque: self.opaque.into(),
            cas: body.cas.into(),
        };
        out.put(header.as_bytes()).put(body.extras);
        out.put(body.key).put(body.value);
    }

    pub(crate) fn fault(self, fault: Fault) -> Vec<u8> {
        let mut out = Out::default();
        self.packet(&fault.into(), &mut out);
        std::mem::take(out.0.end())
    }

    pub(super) fn success(self, text: &'static str) -> Vec<u8> {
        match self.quiet {
            true => Vec::new(),
            false => self.fault((0, text)),
        }
    }

    pub(crate) fn write_failure(self, failure: Failure, out: &mut Out) {
        self.packet(&(INTERNAL_ERROR, failure.message()).into(), out);
    }

    pub(crate) fn write(self, key: &[u8], outcome: &Outcome, out: &mut Out) {
        let (flags, number) = (
            outcome.item.flags.to_be_bytes(),
            outcome.number.to_be_bytes(),
        );
        let (gets, with_key) = match self.verb {
            Verb::Get { with_key } | Verb::GetAndTouch { with_key } => (true, with_key),
            _ => (false, false),
        };
        let mut body = Body {
            cas: outcome.item.cas,
            key: if with_key { key } else { &[] },
            ..Body::default()
        };
        match (outcome.status, self.verb) {
            (Status::Done, _) if gets => (body.extras, body.value) = (&flags, &outcome.item.data),
            (Status::Done, _) if self.quiet => return,
            (Status::Done, Verb::Touch) => body.extras = &flags,
            (Status::Done, Verb::Count { .. }) => body.value = &number,
            (Status::Done, _) => {}
            (Status::NotFound, _) if gets && self.quiet => return,
            (Status::NotFound, _) if with_key => body.status = NOT_FOUND.0,
            (Status::NotFound, _) | (Status::NotStored, Verb::Store(Mode::Replace)) => {
                body = NOT_FOUND.into();
            }
            (Status::Exists, _) | (Status::NotStored, Verb::Store(Mode::Add)) => {
                body = EXISTS.into();
            }
            (Status::NotStored, _) => body = NOT_STORED.into(),
            (Status::NotANumber, _) => body = NOT_A_NUMBER.into(),
            (Status::NoMemory, _) => body = NO_MEMORY.into(),
        }
        self.packet(&body, out);
    }

    /// Only STAT leads here: a packet for each statistic, and an empty one.
    pub(crate) fn write_admin(self, reply: &AdminReply, out: &mut Out) {
        let mut stat = |name: &str, value: &[u8]| {
            let body = Body {
                key: name.as_bytes(),
                value,
                ..Body::default()
            };
            self.packet(&body, out);
        };
        match reply {
            AdminReply::Stats(stats) => {
                for (name, value) in stats {
                    stat(name, value.as_bytes());
                }
            }
            AdminReply::Dump(lines) => stat("detailed", lines),
            AdminReply::Line(_) => {}
        }
        stat("", &[]);
    }
}
