//! The binary protocol's Get and Set.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::reply::{Reply, unexpected};
use crate::error::Error;
use crate::ledger::{KEY_LEN, Ledger, Operation};

const REQUEST: u8 = 0x80;
const RESPONSE: u8 = 0x81;
const GET: u8 = 0;
const SET: u8 = 1;
const SUCCESS: u16 = 0;
const NOT_FOUND: u16 = 1;
/// No flags, and no expiry.
const SET_EXTRAS: [u8; 8] = [0; 8];
/// Room in a reply for its extras or for an error's text.
const MAX_BESIDES_VALUE: usize = 1024;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: u8,
    opcode: u8,
    key_len: U16,
    extras_len: u8,
    data_type: u8,
    status: U16,
    body_len: U32,
    opaque: U32,
    cas: U64,
}

const _: () = assert!(size_of::<Header>() == 24);

fn opcode(operation: &Operation) -> u8 {
    if operation.is_write { SET } else { GET }
}

#[expect(clippy::cast_possible_truncation, reason = "a value has at most 1 GiB")]
pub(super) fn request(operation: &Operation, ledger: &Ledger, out: &mut Vec<u8>) {
    let (extras, value_len) = match operation.is_write {
        true => (&SET_EXTRAS[..], ledger.value_len()),
        false => (&[][..], 0),
    };
    let header = Header {
        magic: REQUEST,
        opcode: opcode(operation),
        key_len: U16::new(KEY_LEN as u16),
        extras_len: extras.len() as u8,
        body_len: U32::new((extras.len() + KEY_LEN + value_len) as u32),
        ..Header::default()
    };
    out.extend_from_slice(header.as_bytes());
    out.extend_from_slice(extras);
    out.extend_from_slice(&operation.key());
    if operation.is_write {
        ledger.append_value(operation, out);
    }
}

/// Gives `None` until `input` holds the whole reply.
pub(super) fn reply<'a>(
    operation: &Operation,
    value_len: usize,
    input: &'a [u8],
) -> Result<Option<Reply<'a>>, Error> {
    if input.first() != Some(&RESPONSE) {
        return Err(unexpected(input));
    }
    let Ok((header, rest)) = Header::read_from_prefix(input) else {
        return Ok(None);
    };
    let body_len = header.body_len.get() as usize;
    if header.opcode != opcode(operation) || body_len > value_len + MAX_BESIDES_VALUE {
        return Err(unexpected(input));
    }
    let Some(body) = rest.get(..body_len) else {
        return Ok(None);
    };
    let value = match (header.status.get(), operation.is_write) {
        (SUCCESS, true) | (NOT_FOUND, false) => None,
        (SUCCESS, false) => {
            let start = usize::from(header.extras_len) + usize::from(header.key_len.get());
            Some(body.get(start..).ok_or_else(|| unexpected(input))?)
        }
        _ => return Err(unexpected(body)),
    };
    let len = size_of::<Header>() + body_len;
    Ok(Some(Reply { len, value }))
}
