//! The text protocol's lines, and its commands on items.

use memchr::memchr;
use smallvec::SmallVec;

use super::line::{BAD_FORMAT, ERROR, Line, Refusal, value_len};
use super::{Parser, Pipeline, Progress, Reply, START, State, Style, Upload, admin};
use crate::clock::{Time, expiry};
use crate::command::{Command, Count, Delete, Extras, Fetch, Mode, Op, Store};
use crate::item::{Item, Key, MAX_KEY_LEN};
use crate::number;
use crate::stats::Counter;

/// A connection is closed once this much of a line has come without its end.
const LONGEST_UNFINISHED_LINE: usize = 2048;
/// The limit of a line that arrives whole.
const LONGEST_LINE: usize = 16 << 10;
/// Both limits, for a line that lists keys.
const LONGEST_KEY_LIST: usize = 8 << 20;
/// memcached looks at no more words than this, except in a list of keys.
const MOST_WORDS: usize = 23;

const BAD_EXPTIME: &str = "CLIENT_ERROR invalid exptime argument";

/// The rest of a `get` line, which is taken a key at a time.
#[derive(Hash)]
pub(super) struct KeyList {
    keys_len: usize,
    /// What follows the keys, up to and with the line's end.
    tail_len: usize,
    with_cas: bool,
    touch: Option<Time>,
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ')
        .filter(|word| !word.is_empty())
}

/// The first word, and how much of `text` it ends.
fn first_word(text: &[u8]) -> (&[u8], usize) {
    let start = text.iter().take_while(|&&byte| byte == b' ').count();
    let end = memchr(b' ', &text[start..]).map_or(text.len(), |len| start + len);
    (&text[start..end], end)
}

fn lists_keys(name: &[u8]) -> bool {
    matches!(name, b"get" | b"gets" | b"gat" | b"gats" | b"bget")
}

impl Parser {
    pub(super) fn text_request(
        &mut self,
        input: &[u8],
        searched: usize,
        now: Time,
        pipeline: &mut Pipeline,
    ) -> Progress {
        const NAME_WITHIN: usize = 106;
        let end = memchr(b'\n', &input[searched..]).map(|len| searched + len);
        let (len, limit) = match end {
            Some(end) => (end, LONGEST_LINE),
            None => (input.len(), LONGEST_UNFINISHED_LINE),
        };
        if len > limit
            && (len > LONGEST_KEY_LIST || !lists_keys(first_word(&input[..NAME_WITHIN]).0))
        {
            pipeline.push(Reply::Close);
            return None;
        }
        let Some(end) = end else {
            self.state = State::Start { searched: len };
            return None;
        };

        let text = input[..end].strip_suffix(b"\r").unwrap_or(&input[..end]);
        let text = &text[..memchr(0, text).unwrap_or(text.len())];
        let words: SmallVec<[_; MOST_WORDS]> = words(text).take(MOST_WORDS).collect();
        let mut line = Line {
            words: &words,
            now,
            noreply: false,
        };
        let parsed = match words.first() {
            Some(name) if lists_keys(name) => self.begin_keys(&line, text, end + 1),
            Some(name) => self.dispatch(name, &mut line, pipeline).map(|()| end + 1),
            None if text.is_empty() => Err(ERROR),
            None => Err(BAD_FORMAT),
        };
        Some(parsed.unwrap_or_else(|refusal| {
            line.say(refusal, pipeline);
            end + 1
        }))
    }

    fn dispatch(
        &mut self,
        name: &[u8],
        line: &mut Line<'_>,
        pipeline: &mut Pipeline,
    ) -> Result<(), Refusal> {
        let (op, done) = match name {
            b"set" => return self.store(Mode::Set, line, pipeline),
            b"add" => return self.store(Mode::Add, line, pipeline),
            b"replace" => return self.store(Mode::Replace, line, pipeline),
            b"append" => return self.store(Mode::Append, line, pipeline),
            b"prepend" => return self.store(Mode::Prepend, line, pipeline),
            b"cas" => return self.store(Mode::Swap, line, pipeline),
            b"flush_all" => return self.flush(line, pipeline),
            &[b'm', letter] => return self.meta_request(letter, line, pipeline),
            b"delete" => (delete(line)?, Some("DELETED")),
            b"touch" => (touch(line)?, Some("TOUCHED")),
            b"incr" | b"decr" => (count(name == b"decr", line)?, None),
            _ => return admin::parse(line, pipeline),
        };
        pipeline.command(Command::Item(line.key()?, op), line.style(done));
        Ok(())
    }

    /// Returns where the keys begin.
    fn begin_keys(&mut self, line: &Line<'_>, text: &[u8], whole: usize) -> Result<usize, Refusal> {
        let [name, second, ..] = *line.words else {
            return Err(ERROR);
        };
        let (mut start, mut touch) = (first_word(text).1, None);
        if name.starts_with(b"gat") {
            touch = Some(line.expiry(second).ok_or(BAD_EXPTIME)?);
            start += first_word(&text[start..]).1;
        }
        let keys = &text[start..];
        if keys.len() > MAX_KEY_LEN && words(keys).any(|key| key.len() > MAX_KEY_LEN) {
            return Err(BAD_FORMAT);
        }
        self.looked_ahead = whole;
        self.state = State::Keys(KeyList {
            keys_len: keys.len(),
            tail_len: whole - text.len(),
            with_cas: name.ends_with(b"s"),
            touch,
        });
        Ok(start)
    }

    pub(super) fn next_key(
        &mut self,
        mut list: KeyList,
        input: &[u8],
        pipeline: &mut Pipeline,
    ) -> usize {
        let (key, used) = first_word(&input[..list.keys_len]);
        if key.is_empty() {
            pipeline.push(Reply::EndOfValues);
            self.state = START;
            return used + list.tail_len;
        }
        let with_cas = list.with_cas;
        let command = Command::Item(Key::from_slice(key), Op::Fetch(Fetch::touching(list.touch)));
        pipeline.command(command, Style::Value { with_cas });
        list.keys_len -= used;
        self.state = State::Keys(list);
        used
    }

    fn store(
        &mut self,
        mode: Mode,
        line: &mut Line<'_>,
        pipeline: &mut Pipeline,
    ) -> Result<(), Refusal> {
        if let (Mode::Swap, [_, _, _, _, len]) = (mode, line.words) {
            // It lacks only its CAS id, so its data follows.
            self.skip_value(value_len(len)?);
            return Err(BAD_FORMAT);
        }
        line.expect_words(if mode == Mode::Swap { 6 } else { 5 })?;
        let item = Item {
            flags: number::unsigned(line.words[2]).ok_or(BAD_FORMAT)?,
            expires: line.expiry(line.words[3]).ok_or(BAD_FORMAT)?,
            cas: match mode {
                Mode::Swap => number::unsigned(line.words[5]).ok_or(BAD_FORMAT)?,
                _ => 0,
            },
            ..Item::default()
        };
        let upload = Upload {
            key: line.key()?,
            store: Store { mode, item },
            extras: Extras::default(),
            len: value_len(line.words[4])?,
            replaces: mode == Mode::Set,
            style: line.style(Some("STORED")),
        };
        self.expect_value(upload, pipeline);
        Ok(())
    }

    fn flush(&self, line: &mut Line<'_>, pipeline: &mut Pipeline) -> Result<(), Refusal> {
        if line.words.len() > 3 {
            return Err(ERROR);
        }
        line.heed_noreply();
        let delay = match line.words.len() - usize::from(line.noreply) {
            _ if !self.allow_flush => Err("CLIENT_ERROR flush_all not allowed"),
            1 => Ok(0),
            _ => number::signed(line.words[1]).ok_or(BAD_EXPTIME),
        };
        let delay = delay.inspect_err(|_| pipeline.count(Counter::CmdFlush))?;
        let at = (delay > 0).then(|| expiry(delay, line.now));
        pipeline.command(Command::Flush(at), line.style(Some("OK")));
        Ok(())
    }
}

fn delete(line: &mut Line<'_>) -> Result<Op, Refusal> {
    match line.words {
        [_] | [_, _, _, _, _, ..] => return Err(ERROR),
        [_, _] => {}
        _ => line.heed_noreply(),
    }
    match line.words[2..] {
        [] | [b"0" | b"noreply"] | [b"0", b"noreply"] => Ok(Op::Delete(Delete::default())),
        _ => Err("CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]"),
    }
}

fn touch(line: &mut Line<'_>) -> Result<Op, Refusal> {
    line.expect_words(3)?;
    line.key()?;
    let expires = line.expiry(line.words[2]).ok_or(BAD_EXPTIME)?;
    Ok(Op::Fetch(Fetch::touching(Some(expires)).bare()))
}

fn count(down: bool, line: &mut Line<'_>) -> Result<Op, Refusal> {
    line.expect_words(3)?;
    line.key()?;
    let delta = number::unsigned(line.words[2]);
    Ok(Op::Count(Count {
        down,
        delta: delta.ok_or("CLIENT_ERROR invalid numeric delta argument")?,
        ..Count::default()
    }))
}
