//! The meta commands' replies.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use smallvec::SmallVec;

use crate::clock::{NEVER, Time};
use crate::command::{Outcome, Status};
use crate::item::nominal_size;
use crate::protocol::out::{NO_MEMORY, NOT_A_NUMBER, Out};

pub(super) const MOST_WORDS: usize = 19;

pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) enum Verb {
    #[default]
    Get,
    Set,
    Delete,
    Arithmetic,
    Debug,
}

/// What a request asks to see in its reply.
#[derive(Debug, Default, PartialEq, Hash)]
pub(crate) struct Shape {
    pub(super) verb: Verb,
    /// The request's flags, in order.
    pub(super) letters: SmallVec<[u8; MOST_WORDS]>,
    pub(super) opaque: SmallVec<[u8; 32]>,
    /// The time from which a TTL counts.
    pub(super) now: Time,
    /// The CAS id of a value that the client of an `mg` has already.
    pub(super) known_cas: Option<u64>,
}

impl Shape {
    pub(super) fn has(&self, letter: u8) -> bool {
        self.letters.contains(&letter)
    }

    pub(crate) fn is_debug(&self) -> bool {
        self.verb == Verb::Debug
    }

    pub(crate) fn write(&self, key: &[u8], outcome: &Outcome, out: &mut Out) {
        let fetches = matches!(self.verb, Verb::Get | Verb::Debug);
        let (code, hushed) = match outcome.status {
            Status::NotANumber => return out.line(NOT_A_NUMBER),
            Status::NoMemory => return out.line(NO_MEMORY),
            Status::Done if self.is_debug() => return self.describe(key, outcome, out),
            Status::Done => ("HD", !fetches),
            Status::NotFound if fetches => ("EN", true),
            Status::NotFound => ("NF", false),
            Status::Exists => ("EX", false),
            Status::NotStored => ("NS", false),
        };
        if hushed && self.has(b'q') {
            return;
        }

        let done = outcome.status == Status::Done;
        let mut digits = itoa::Buffer::new();
        let value = match self.verb {
            _ if !done || !self.has(b'v') => None,
            // Without CAS ids, nothing tells that the value is the same.
            Verb::Get if self.known_cas == Some(outcome.item.cas) && outcome.item.cas != 0 => None,
            Verb::Get => Some(&outcome.item.data[..]),
            Verb::Arithmetic => Some(digits.format(outcome.number).as_bytes()),
            _ => None,
        };
        match value {
            Some(value) => out.put("VA ").number(value.len()),
            None => out.put(code),
        };
        for &letter in &self.letters {
            self.write_flag(letter, key, outcome, out);
        }
        if done && self.verb == Verb::Get {
            let claimed_before = outcome.item.refill_claimed && !outcome.claimed;
            out.put(if claimed_before { " Z" } else { "" });
            out.put(if outcome.item.stale { " X" } else { "" });
            out.put(if outcome.claimed { " W" } else { "" });
        }
        out.line("");
        if let Some(value) = value {
            out.line(value);
        }
    }

    fn write_flag(&self, letter: u8, key: &[u8], outcome: &Outcome, out: &mut Out) {
        let (item, recency) = (&outcome.item, outcome.recency);
        let done = outcome.status == Status::Done;
        match (letter, self.verb) {
            (b'O', _) => out.put(" O").put(&self.opaque),
            (b'k', _) => match self.encoded_key(key, outcome) {
                Some(encoded) => out.put(" k").put(encoded).put(" b"),
                None => out.put(" k").put(key),
            },
            (b'c', Verb::Set) => out.put(" c").number(item.cas),
            _ if !done => out,
            (b'c', Verb::Get | Verb::Arithmetic) => out.put(" c").number(item.cas),
            (b't', Verb::Get | Verb::Arithmetic) => {
                out.put(" t").number(self.ttl(outcome.shown_expiry))
            }
            (b's', Verb::Get | Verb::Set) => out.put(" s").number(outcome.len),
            (b'f', Verb::Get) => out.put(" f").number(item.flags),
            (b'l', Verb::Get) => out.put(" l").number(recency.idle_seconds),
            (b'h', Verb::Get) => out.put(" h").number(u8::from(recency.fetched)),
            _ => out,
        };
    }

    fn ttl(&self, expires: Time) -> i64 {
        match expires {
            NEVER => -1,
            _ => expires.saturating_sub(self.now).into(),
        }
    }

    /// A hit echoes its key in the form in which it was stored, unless that would break the line.
    fn encoded_key(&self, key: &[u8], outcome: &Outcome) -> Option<String> {
        let is_hit = outcome.status == Status::Done && matches!(self.verb, Verb::Get | Verb::Debug);
        let encode = match is_hit {
            true => outcome.item.base64_key || (self.has(b'b') && key.iter().any(|b| *b <= b' ')),
            false => self.has(b'b'),
        };
        encode.then(|| BASE64.encode(key))
    }

    fn describe(&self, key: &[u8], outcome: &Outcome, out: &mut Out) {
        let (item, encoded) = (&outcome.item, self.encoded_key(key, outcome));
        out.put("ME ");
        out.put(encoded.as_ref().map_or(key, String::as_bytes));
        out.line(format!(
            " exp={} la={} cas={} fetch={} cls=1 size={}",
            self.ttl(item.expires),
            outcome.recency.idle_seconds,
            item.cas,
            if outcome.recency.fetched { "yes" } else { "no" },
            nominal_size(key.len(), item.flags, outcome.len),
        ));
    }
}
