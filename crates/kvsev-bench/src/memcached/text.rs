//! The text protocol's `get` and `set`.

use std::io::Write;

use super::reply::{Reply, unexpected};
use crate::error::Error;
use crate::ledger::{Ledger, Operation};

const MAX_LINE: usize = 1024;
const AFTER_VALUE: &[u8] = b"\r\nEND\r\n";

pub(super) fn request(operation: &Operation, ledger: &Ledger, out: &mut Vec<u8>) {
    out.extend_from_slice(if operation.is_write { b"set " } else { b"get " });
    out.extend_from_slice(&operation.key());
    if operation.is_write {
        write!(out, " 0 0 {}\r\n", ledger.value_len()).expect("a vector takes any write");
        ledger.append_value(operation, out);
    }
    out.extend_from_slice(b"\r\n");
}

/// Gives `None` until `input` holds the whole reply.
pub(super) fn reply<'a>(
    operation: &Operation,
    value_len: usize,
    input: &'a [u8],
) -> Result<Option<Reply<'a>>, Error> {
    let Some(end) = input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
        return match input.len() < MAX_LINE {
            true => Ok(None),
            false => Err(unexpected(input)),
        };
    };
    let (line, len) = (input[..end].trim_ascii_end(), end + 1);
    match (line, operation.is_write) {
        (b"STORED", true) | (b"END", false) => return Ok(Some(Reply { len, value: None })),
        (_, false) if announced_len(line, &operation.key()) == Some(value_len) => {}
        _ => return Err(unexpected(line)),
    }
    let Some(block) = input[len..].get(..value_len + AFTER_VALUE.len()) else {
        return Ok(None);
    };
    let value = block.strip_suffix(AFTER_VALUE);
    Ok(Some(Reply {
        len: len + block.len(),
        value: Some(value.ok_or_else(|| unexpected(&block[value_len..]))?),
    }))
}

fn announced_len(line: &[u8], key: &[u8]) -> Option<usize> {
    let after_key = line.strip_prefix(b"VALUE ")?.strip_prefix(key)?;
    let digits = after_key.strip_prefix(b" 0 ")?;
    str::from_utf8(digits).ok()?.parse().ok()
}
