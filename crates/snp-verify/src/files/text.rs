//! Bytes that were saved or typed as text.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use crate::{InputError, show};

/// How many lines of notes may stand above hex or base64.
const MOST_NOTES: usize = 100;
/// Enough hex or base64 to tell what it spells, and a whole number of bytes in either.
const TELLING_SYMBOLS: usize = 180;

/// The bytes that `text` spells from its first line that `begins` what is wanted. The lines above
/// are notes. With no such line, all of `text` is tried.
pub(super) fn unspell_below_notes(
    text: &str,
    begins: fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>, InputError> {
    let lines = text.split_inclusive(['\r', '\n']).scan(text, |rest, line| {
        Some((line, std::mem::replace(rest, &rest[line.len()..])))
    });
    let starts = lines.filter(|(line, _)| !line.trim().is_empty());
    let start = starts.take(MOST_NOTES + 1).find(|(_, rest)| {
        let symbols = rest.chars().filter(|&c| !c.is_whitespace() && c != ':');
        let bytes = unspell(&String::from_iter(symbols.take(TELLING_SYMBOLS)));
        matches!(bytes, Ok(Some(bytes)) if begins(&bytes))
    });
    let Some((_, rest)) = start else {
        return unspell(text);
    };
    unspell(rest)?.map(Some).ok_or(InputError::WrongKind {
        expected: "hex or base64 up to the end of the file",
        found: "other text in it or below it, or an end that is cut off".into(),
    })
}

/// The bytes that `text` spells in hex or base64, if it is one of those.
fn unspell(text: &str) -> Result<Option<Vec<u8>>, InputError> {
    let compact = compact(text);
    let digits = hex_digits(&compact);
    if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return decode_hex(&digits).map(Some);
    }
    let symbols = compact.trim_end_matches('=');
    Ok(STANDARD_NO_PAD
        .decode(symbols)
        .or_else(|_| URL_SAFE_NO_PAD.decode(symbols))
        .ok())
}

/// Reads exactly `N` bytes of hex, in either case, with any spaces or colons and an optional `0x`.
pub fn hex<const N: usize>(text: &str) -> Result<[u8; N], InputError> {
    decode_hex(&hex_digits(&compact(text)))?
        .try_into()
        .map_err(|bytes: Vec<u8>| InputError::HexLength {
            expected: 2 * N,
            found: 2 * bytes.len(),
        })
}

/// Reads a `REPORT_DATA` in hex: all 64 bytes, or a digest of 32 or 48 that zeros follow.
pub fn report_data(text: &str) -> Result<[u8; 64], InputError> {
    let padded = |digest: &[u8]| std::array::from_fn(|at| digest.get(at).copied().unwrap_or(0));
    hex::<32>(text)
        .map(|digest| padded(&digest))
        .or_else(|_| hex::<48>(text).map(|digest| padded(&digest)))
        .or_else(|_| hex(text))
}

fn compact(text: &str) -> String {
    text.trim_end_matches('\0').split_whitespace().collect()
}

fn hex_digits(compact: &str) -> String {
    let digits = compact.strip_prefix("0x").or(compact.strip_prefix("0X"));
    digits.unwrap_or(compact).replace(':', "")
}

fn decode_hex(digits: &str) -> Result<Vec<u8>, InputError> {
    ::hex::decode(digits).map_err(|_| InputError::WrongKind {
        expected: "pairs of hex digits",
        found: match digits.matches(|c: char| !c.is_ascii_hexdigit()).next() {
            Some(stray) => show::quoted(stray),
            None => format!("{} digits, so some are missing", digits.len()),
        },
    })
}
