//! The meta commands: `mg`, `ms`, `md`, `ma`, `me` and `mn`.

mod reply;

use base64::Engine;
use smallvec::SmallVec;

pub(crate) use self::reply::Shape;
use self::reply::{BASE64, MOST_WORDS, Verb};
use super::line::{BAD_FORMAT, ERROR, Line, Refusal, value_len};
use super::{Parser, Pipeline, Style, Upload};
use crate::clock::{NEVER, Time};
use crate::command::{Command, Count, Delete, Extras, Fetch, Mode, Op, Step, Steps, Store};
use crate::item::{Item, Key};
use crate::number;

const LONGEST_OPAQUE: usize = 31;
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";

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
    fn into_style(self) -> Result<Style, Refusal> {
        match self.opaque.len() {
            ..=LONGEST_OPAQUE => Ok(Style::Meta(Box::new(self))),
            _ => Err("CLIENT_ERROR opaque token too long"),
        }
    }
}
