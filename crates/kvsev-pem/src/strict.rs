//! PEM in the one form on which all parsers agree.
//!
//! Parsers pass over a block that is indented, or that `cat` has joined to a byte-order mark or to
//! the block before. A chain would lose a certificate in silence.

use zeroize::Zeroizing;

use crate::text;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
const WIDTH: usize = 64;

const TRUNCATED: &str = "a PEM block is truncated: it has no END line";

/// Why a file is not PEM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The file is binary.
    #[error("expected PEM, found binary data, such as DER, or UTF-16 without a byte-order mark")]
    NotText,
    /// A block is incomplete or damaged.
    #[error("line {line}: {problem}")]
    Block {
        /// Where that shows, from 1.
        line: usize,
        /// What is wrong.
        problem: &'static str,
    },
}

/// Rewrites a file's PEM blocks in the strict form of RFC 7468, and drops the text around them.
///
/// It may hold a private key: no other copy is left on the heap.
///
/// ```
/// let saved = "A note\r\n  -----BEGIN X-----\r\n  AAAA \r\n  -----END X-----";
/// let strict = kvsev_pem::strict(saved.as_bytes())?;
/// assert_eq!(*strict, "-----BEGIN X-----\nAAAA\n-----END X-----\n");
/// # Ok::<(), kvsev_pem::Error>(())
/// ```
pub fn strict(bytes: &[u8]) -> Result<Zeroizing<String>, Error> {
    let text = text(bytes).ok_or(Error::NotText)?;
    // Growing would leave a copy behind.
    let mut strict = Zeroizing::new(String::with_capacity(2 * text.len()));
    let (mut block, mut line) = (None, 0);
    for mut rest in text.lines().flat_map(|line| line.split('\r')) {
        line += 1;
        while !rest.is_empty() {
            rest = step(rest, &mut block, &mut strict)
                .map_err(|problem| Error::Block { line, problem })?;
        }
    }
    let problem = TRUNCATED;
    block.map_or(Ok(strict), |_| Err(Error::Block { line, problem }))
}

/// Whether `text` holds the start of a PEM block, in any letter case.
pub fn has_a_block(text: &str) -> bool {
    let mut windows = text.as_bytes().windows(BEGIN.len());
    windows.any(|window| window.eq_ignore_ascii_case(BEGIN.as_bytes()))
}

/// The label of the marker that starts `line` in any letter case, and the rest of the line.
fn marker<'a>(word: &str, line: &'a str) -> Option<(&'a str, &'a str)> {
    let (start, rest) = line.split_at_checked(word.len())?;
    let (label, rest) = start
        .eq_ignore_ascii_case(word)
        .then_some(rest)?
        .split_once(DASHES)?;
    Some((label.trim(), rest))
}

/// A block that has begun and not ended.
struct Block<'a> {
    label: &'a str,
    symbols: usize,
}

/// Takes a marker or a run of base64 from the start of a line, and returns the rest.
fn step<'a>(
    line: &'a str,
    block: &mut Option<Block<'a>>,
    strict: &mut String,
) -> Result<&'a str, &'static str> {
    let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    match (&mut *block, marker(BEGIN, line), marker(END, line)) {
        (None, Some((label, rest)), _) => {
            strict.extend([BEGIN, &label.to_ascii_uppercase(), DASHES]);
            *block = Some(Block { label, symbols: 0 });
            Ok(rest)
        }
        (None, _, Some(_)) => Err("a PEM block has no BEGIN line"),
        (None, ..) => Ok(""),
        (Some(_), Some(_), _) => Err(TRUNCATED),
        (Some(open), _, Some((label, rest))) if label.eq_ignore_ascii_case(open.label) => {
            strict.extend(["\n", END, &label.to_ascii_uppercase(), DASHES, "\n"]);
            *block = None;
            Ok(rest)
        }
        (Some(_), ..) if line.starts_with("Proc-Type:") => Err("the key is encrypted"),
        (Some(open), ..) => {
            let rest = line.trim_start_matches(|c: char| {
                c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=')
            });
            if !line.is_empty() && rest.len() == line.len() {
                return Err("a PEM block holds something other than base64 and its own END line");
            }
            for symbol in line[..line.len() - rest.len()].chars() {
                if open.symbols.is_multiple_of(WIDTH) {
                    strict.push('\n');
                }
                strict.push(symbol);
                open.symbols += 1;
            }
            Ok(rest)
        }
    }
}
