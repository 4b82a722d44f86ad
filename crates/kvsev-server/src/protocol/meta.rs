//! The meta commands: `mg`, `ms`, `md`, `ma`, `me` and `mn`.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use smallvec::SmallVec;

use super::text::{BAD_FORMAT, ERROR, Line, Refusal, value_len};
use super::writer::{NO_MEMORY, NOT_A_NUMBER, Out};
use super::{Parser, Pipeline, Style, Upload};
use crate::clock::{NEVER, Time};
use crate::command::{
    Command, Count, Delete, Extras, Fetch, Mode, Op, Outcome, Status, Step, Steps, Store,
};
use crate::item::{Item, Key, nominal_size};
use crate::number;

const MOST_WORDS: usize = 19;
const LONGEST_OPAQUE: usize = 31;
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
enum Verb {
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
    verb: Verb,
    /// The request's flags, in order.
    letters: SmallVec<[u8; MOST_WORDS]>,
    opaque: SmallVec<[u8; 32]>,
    /// The time from which a TTL counts.
    now: Time,
    /// The CAS id of a value that the client of an `mg` has already.
    known_cas: Option<u64>,
}

/// A request's key and the arguments of its flags.
#[derive(Default)]
struct Flags {
    shape: Shape,
    key: Key,
    steps: Steps,
    expires: Option<Time>,
    client_flags: u32,
    cas: Option<u64>,
    new_cas: Option<u64>,
    created_expiry: Option<Time>,
    mode: Option<u8>,
    delta: Option<u64>,
    initial: u64,
}

/// Like memcached, this passes over whatever is not base64.
fn decode_key(text: &[u8]) -> Option<Key> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let text: Vec<u8> = text.iter().copied().filter(is_base64).collect();
    let key = BASE64.decode(text).ok()?;
    (!key.is_empty()).then(|| Key::from_slice(&key))
}

impl Flags {
    /// Of several bad arguments, the last is reported.
    fn parse(verb: Verb, key: Key, words: &[&[u8]], line: &Line<'_>) -> Result<Self, Refusal> {
        let mut flags = Self {
            key,
            ..Self::default()
        };
        (flags.shape.verb, flags.shape.now) = (verb, line.now);
        let mut complaint = None;
        for (&letter, argument) in words.iter().filter_map(|word| word.split_first()) {
            if letter >= 0x7f || flags.shape.has(letter) {
                return Err("CLIENT_ERROR duplicate flag");
            }
            if !b"bNTRlOPLkstcfvhuqFCMJDIEx".contains(&letter) {
                return Err("CLIENT_ERROR invalid flag");
            }
            flags.shape.letters.push(letter);
            match flags.take(letter, argument, line) {
                Err(BAD_FORMAT) => complaint = complaint.or(Some(BAD_FORMAT)),
                Err(refusal) => complaint = Some(refusal),
                Ok(()) => {}
            }
        }
        complaint.map_or(Ok(flags), Err)
    }

    fn take(&mut self, letter: u8, argument: &[u8], line: &Line<'_>) -> Result<(), Refusal> {
        let time = || line.expiry(argument).ok_or(BAD_TOKEN);
        let number = |refusal| number::unsigned::<u64>(argument).ok_or(refusal);
        match (letter, argument) {
            (b'b', _) => {
                self.key = decode_key(&self.key).ok_or("CLIENT_ERROR error decoding key")?;
            }
            (b'N', _) => self
                .steps
                .push(Step::Create(*self.created_expiry.insert(time()?))),
            (b'R', _) => self.steps.push(Step::Recache(time()?)),
            (b'T', _) => self.steps.push(Step::Touch(*self.expires.insert(time()?))),
            (b't', _) => self.steps.push(Step::ShowExpiry),
            (b'O', _) => self.shape.opaque = SmallVec::from_slice(argument),
            (b'F', _) => self.client_flags = number::unsigned(argument).ok_or(BAD_FORMAT)?,
            (b'C', _) => self.cas = Some(number(BAD_TOKEN)?),
            (b'E', _) => self.new_cas = Some(number(BAD_TOKEN)?),
            (b'J', _) => self.initial = number("CLIENT_ERROR invalid numeric initial value")?,
            (b'D', _) => self.delta = Some(number("CLIENT_ERROR invalid numeric delta value")?),
            (b'M', &[mode]) => self.mode = Some(mode),
            (b'M', _) => return Err("CLIENT_ERROR incorrect length for M token"),
            _ => {}
        }
        Ok(())
    }

    fn into_request(self, op: Op) -> Result<(Command, Style), Refusal> {
        Ok((Command::Item(self.key, op), self.shape.into_style()?))
    }
}

impl Parser {
    pub(super) fn meta_request(
        &mut self,
        letter: u8,
        line: &Line<'_>,
        pipeline: &mut Pipeline,
    ) -> Result<(), Refusal> {
        let (command, style) = match letter {
            b'g' => get(line)?,
            b'd' => delete(line)?,
            b'a' => arithmetic(line)?,
            b'e' => debug(line)?,
            b's' => {
                let key = checked_key(line)?;
                let len = value_len(line.words.get(2).ok_or(BAD_FORMAT)?)?;
                let upload = set(key, len, line).inspect_err(|_| self.skip_value(len))?;
                self.expect_value(upload, pipeline);
                return Ok(());
            }
            b'n' => {
                pipeline.line("MN");
                return Ok(());
            }
            _ => return Err(ERROR),
        };
        pipeline.command(command, style);
        Ok(())
    }
}

fn checked_key(line: &Line<'_>) -> Result<Key, Refusal> {
    let key = line.key()?;
    match line.words[0] {
        _ if line.words.len() <= MOST_WORDS => Ok(key),
        b"mg" => Err("CLIENT_ERROR options flags are too long"),
        _ => Err("CLIENT_ERROR options flags too long"),
    }
}

fn get(line: &Line<'_>) -> Result<(Command, Style), Refusal> {
    let mut flags = Flags::parse(Verb::Get, checked_key(line)?, &line.words[2..], line)?;
    let fetch = Fetch {
        steps: std::mem::take(&mut flags.steps),
        claims_stale: true,
        unnoticed: flags.shape.has(b'u'),
        is_bare: !flags.shape.has(b'v'),
        new_cas: flags.new_cas,
    };
    flags.shape.known_cas = flags.cas;
    flags.into_request(Op::Fetch(fetch))
}

fn set(key: Key, len: usize, line: &Line<'_>) -> Result<Upload, Refusal> {
    let flags = Flags::parse(Verb::Set, key, &line.words[3..], line)?;
    let mode = match (flags.mode.unwrap_or(b'S'), flags.cas) {
        (b'S' | b'R', Some(_)) if flags.shape.has(b'I') => Mode::SwapOrStale,
        (b'S' | b'R', Some(_)) => Mode::Swap,
        (b'S', None) => Mode::Set,
        (b'R', None) => Mode::Replace,
        (b'E', _) => Mode::Add,
        (b'A', _) => Mode::Append,
        (b'P', _) => Mode::Prepend,
        _ => return Err("CLIENT_ERROR invalid mode for ms M token"),
    };
    let item = Item {
        cas: flags.cas.unwrap_or(0),
        flags: flags.client_flags,
        expires: flags.expires.unwrap_or(NEVER),
        base64_key: flags.shape.has(b'b'),
        ..Item::default()
    };
    let extends = matches!(mode, Mode::Append | Mode::Prepend);
    let extras = Extras {
        new_cas: flags.new_cas,
        create: flags.created_expiry.filter(|_| extends),
    };
    Ok(Upload {
        key: flags.key,
        store: Store { mode, item },
        extras,
        len,
        replaces: true,
        style: flags.shape.into_style()?,
    })
}

/// `md` and `ma` have one message for every fault in their flags.
fn terse_flags(verb: Verb, line: &Line<'_>) -> Result<Flags, Refusal> {
    Flags::parse(verb, checked_key(line)?, &line.words[2..], line)
        .map_err(|_| "CLIENT_ERROR invalid or duplicate flag")
}

fn delete(line: &Line<'_>) -> Result<(Command, Style), Refusal> {
    let flags = terse_flags(Verb::Delete, line)?;
    let delete = Delete {
        cas: flags.cas,
        invalidate: flags.shape.has(b'I'),
        expires: flags.expires,
        tombstone: flags.shape.has(b'x').then_some(flags.client_flags),
        new_cas: flags.new_cas,
    };
    flags.into_request(Op::Delete(delete))
}

fn arithmetic(line: &Line<'_>) -> Result<(Command, Style), Refusal> {
    let mut flags = terse_flags(Verb::Arithmetic, line)?;
    let count = Count {
        down: match flags.mode {
            None | Some(b'I' | b'+') => false,
            Some(b'D' | b'-') => true,
            Some(_) => return Err("CLIENT_ERROR invalid mode for ma M token"),
        },
        delta: flags.delta.unwrap_or(1),
        initial: flags.initial,
        cas: flags.cas.unwrap_or(0),
        new_cas: flags.new_cas,
        steps: std::mem::take(&mut flags.steps),
    };
    flags.into_request(Op::Count(count))
}

fn debug(line: &Line<'_>) -> Result<(Command, Style), Refusal> {
    let key = line.key().map_err(|_| BAD_FORMAT)?;
    let base64 = line.words.get(2).filter(|word| **word == b"b").copied();
    let flags = Flags::parse(Verb::Debug, key, base64.as_slice(), line).map_err(|_| BAD_FORMAT)?;
    flags.into_request(Op::Fetch(Fetch {
        unnoticed: true,
        is_bare: true,
        ..Fetch::default()
    }))
}

impl Shape {
    fn has(&self, letter: u8) -> bool {
        self.letters.contains(&letter)
    }

    pub(super) fn is_debug(&self) -> bool {
        self.verb == Verb::Debug
    }

    fn into_style(self) -> Result<Style, Refusal> {
        match self.opaque.len() {
            ..=LONGEST_OPAQUE => Ok(Style::Meta(Box::new(self))),
            _ => Err("CLIENT_ERROR opaque token too long"),
        }
    }

    pub(super) fn write(&self, key: &[u8], outcome: &Outcome, out: &mut Out) {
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
