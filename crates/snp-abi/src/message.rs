//! Messages between a guest and the Secure Processor, sealed with AES-256-GCM under a VMPCK.
//!
//! Requests are numbered 1, 3, 5 and so on, for each VMPCK. A response takes its request's number
//! plus one. The number is the GCM nonce: **never seal two different payloads with one number**, or
//! the host can forge requests. To retry, send the same bytes again.
//!
//! ```
//! use snp_abi::message::{HEADER_LEN, MessageType, ReportRequest, open, seal};
//! use zerocopy::IntoBytes;
//!
//! let vmpck = [7; 32];
//! let request = ReportRequest::new([1; 64]);
//! let mut page = [0; 4096];
//! let len = seal(&vmpck, 0, 1, MessageType::ReportRequest, request.as_bytes(), &mut page)?;
//! assert_eq!(len, HEADER_LEN + size_of::<ReportRequest>());
//! assert_eq!(open(&vmpck, 0, 1, MessageType::ReportRequest, &mut page)?, request.as_bytes());
//! # Ok::<(), snp_abi::message::MessageError>(())
//! ```

mod decommission;
mod key;
mod report;

use core::mem::offset_of;

#[cfg(feature = "seal")]
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
#[cfg(feature = "seal")]
use zerocopy::FromZeros;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use self::decommission::{DecommissionRequest, DecommissionResponse};
pub use self::key::{KeyRequest, KeyResponse};
pub use self::report::{ReportRequest, ReportResponse};
use crate::PAGE_SIZE;

/// The length of the header that precedes every payload.
pub const HEADER_LEN: usize = size_of::<Header>();

/// The longest payload. A message does not cross a page.
const MAX_PAYLOAD: usize = PAGE_SIZE - HEADER_LEN;

/// The version of every payload in this module.
pub const MESSAGE_VERSION: u8 = 1;

const AES_256_GCM: u8 = 1;
const HEADER_VERSION: u8 = 1;
const HEADER_SIZE_FIELD: u16 = 0x60;

/// Which payload a message carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum MessageType {
    /// A [`KeyRequest`].
    KeyRequest = 3,
    /// A [`KeyResponse`].
    KeyResponse = 4,
    /// A [`ReportRequest`].
    ReportRequest = 5,
    /// A [`ReportResponse`].
    ReportResponse = 6,
    /// A [`DecommissionRequest`]. Not AMD's: its firmware refuses this type.
    DecommissionRequest = 0xf1,
    /// A [`DecommissionResponse`]. Not AMD's.
    DecommissionResponse = 0xf2,
}

/// Why a message could not be sealed or opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MessageError {
    /// The payload is empty, too long, or not made of 16-byte blocks.
    #[error("a payload must be a multiple of 16 bytes, from 16 to 4000")]
    PayloadLength,
    /// The buffer ends before the message does.
    #[error("the buffer is shorter than the message")]
    Truncated,
    /// The header has an unknown version, size or algorithm.
    #[error("the message's header has an unknown version, size or algorithm")]
    UnknownHeader,
    /// The message was altered, or sealed under another key.
    #[error("the message was altered, or sealed under another key")]
    Forged,
    /// The message is genuine, but its number, type, version or key id is not the expected one.
    #[error("the message is not the expected one")]
    Unexpected,
}

/// The clear part of a message. Nothing in it can be believed before the message is opened.
#[derive(Clone, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Header {
    tag: [u8; 16],
    unused_tag: [u8; 16],
    /// The message's number.
    pub sequence: U64,
    reserved0: [u8; 8],
    algorithm: u8,
    header_version: u8,
    header_size: U16,
    /// The number of a [`MessageType`].
    pub kind: u8,
    /// The version of the payload.
    pub version: u8,
    payload_size: U16,
    reserved1: [u8; 4],
    /// Which of the four VMPCKs sealed the message.
    pub vmpck_id: u8,
    reserved2: [u8; 35],
}

const _: () = assert!(HEADER_LEN == HEADER_SIZE_FIELD as usize);
const _: () = assert!(offset_of!(Header, sequence) == 0x20);
const _: () = assert!(offset_of!(Header, algorithm) == 0x30);
const _: () = assert!(offset_of!(Header, kind) == 0x34);
const _: () = assert!(offset_of!(Header, vmpck_id) == 0x3c);

impl Header {
    /// Reads the header of a message, and checks that it is well formed.
    pub fn parse(message: &[u8]) -> Result<&Self, MessageError> {
        let (header, _) = Self::ref_from_prefix(message).map_err(|_| MessageError::Truncated)?;
        if header.algorithm != AES_256_GCM
            || header.header_version != HEADER_VERSION
            || header.header_size != HEADER_SIZE_FIELD
        {
            return Err(MessageError::UnknownHeader);
        }
        checked_payload_size(header.payload_size.into())?;
        Ok(header)
    }

    #[cfg(feature = "seal")]
    fn nonce(&self) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(self.sequence.as_bytes());
        nonce
    }

    #[cfg(feature = "seal")]
    fn associated_data(&self) -> &[u8] {
        &self.as_bytes()[offset_of!(Self, algorithm)..]
    }
}

fn checked_payload_size(len: usize) -> Result<U16, MessageError> {
    match u16::try_from(len) {
        Ok(size) if len != 0 && len <= MAX_PAYLOAD && len.is_multiple_of(16) => Ok(size.into()),
        _ => Err(MessageError::PayloadLength),
    }
}

/// Writes a sealed message to the start of `out`, and returns its length.
///
/// `out` must be private memory: the payload is encrypted in place.
#[cfg(feature = "seal")]
pub fn seal(
    vmpck: &[u8; 32],
    vmpck_id: u8,
    sequence: u64,
    kind: MessageType,
    payload: &[u8],
    out: &mut [u8],
) -> Result<usize, MessageError> {
    let payload_size = checked_payload_size(payload.len())?;
    let (header, rest) = Header::mut_from_prefix(out).map_err(|_| MessageError::Truncated)?;
    let body = rest
        .get_mut(..payload.len())
        .ok_or(MessageError::Truncated)?;
    *header = Header {
        sequence: sequence.into(),
        algorithm: AES_256_GCM,
        header_version: HEADER_VERSION,
        header_size: HEADER_SIZE_FIELD.into(),
        kind: kind as u8,
        version: MESSAGE_VERSION,
        payload_size,
        vmpck_id,
        ..Header::new_zeroed()
    };
    body.copy_from_slice(payload);
    header.tag = Aes256Gcm::new(vmpck.into())
        .encrypt_inout_detached(
            &header.nonce().into(),
            header.associated_data(),
            body.into(),
        )
        .map_err(|_| MessageError::PayloadLength)?
        .into();
    Ok(HEADER_LEN + payload.len())
}

/// Decrypts the expected message in place, and returns its payload. Bytes after it are ignored.
///
/// `message` must be a private copy, since the host can rewrite a shared page at any time.
#[cfg(feature = "seal")]
pub fn open<'a>(
    vmpck: &[u8; 32],
    vmpck_id: u8,
    sequence: u64,
    kind: MessageType,
    message: &'a mut [u8],
) -> Result<&'a [u8], MessageError> {
    let (header, payload) = open_any(vmpck, message)?;
    let expected = header.sequence == sequence
        && header.kind == kind as u8
        && header.version == MESSAGE_VERSION
        && header.vmpck_id == vmpck_id;
    expected.then_some(payload).ok_or(MessageError::Unexpected)
}

/// Like [`open`], for the Secure Processor's side, which does not know what it will be asked.
///
/// The caller must check the header's sequence number, or it will accept a replay.
#[cfg(feature = "seal")]
pub fn open_any<'a>(
    vmpck: &[u8; 32],
    message: &'a mut [u8],
) -> Result<(&'a Header, &'a [u8]), MessageError> {
    let (header, rest) = message
        .split_at_mut_checked(HEADER_LEN)
        .ok_or(MessageError::Truncated)?;
    let header = Header::parse(header)?;
    let body = rest
        .get_mut(..header.payload_size.into())
        .ok_or(MessageError::Truncated)?;
    Aes256Gcm::new(vmpck.into())
        .decrypt_inout_detached(
            &header.nonce().into(),
            header.associated_data(),
            (&mut *body).into(),
            &header.tag.into(),
        )
        .map_err(|_| MessageError::Forged)?;
    Ok((header, body))
}

#[cfg(test)]
mod tests;
