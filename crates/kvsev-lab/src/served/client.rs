//! Requests in each protocol, and their replies as lines of text.

use std::fmt::Write;

use anyhow::{Context as _, Result};

pub(super) enum Request {
    Text(String),
    Meta(String),
    Binary(Vec<u8>),
    /// A key, and the value to set it to. Without one it is a `get`.
    Attested(&'static str, Option<&'static str>),
}

impl Request {
    pub(super) fn protocol(&self) -> &'static str {
        match self {
            Self::Text(_) => "text",
            Self::Meta(_) => "meta",
            Self::Binary(_) => "binary",
            Self::Attested(..) => "attested",
        }
    }

    /// What goes over a plain socket. It ends with a request to close that.
    pub(super) fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Text(lines) | Self::Meta(lines) => format!("{lines}\r\nquit\r\n").into(),
            Self::Binary(packets) => [&packets[..], &packet(0x17, 0, &[], "", "")].concat(),
            Self::Attested(..) => Vec::new(),
        }
    }

    pub(super) fn decode(&self, mut replies: &[u8]) -> Result<String> {
        let Self::Binary(_) = self else {
            return Ok(String::from_utf8_lossy(replies).into());
        };
        // CAS ids are left out, since they differ from run to run.
        let mut lines = String::new();
        while let Some(header) = replies.split_off(..24) {
            let len = header[8..].first_chunk().context("a header is short")?;
            let Some(body) = replies.split_off(..u32::from_be_bytes(*len) as usize) else {
                break;
            };
            let body = String::from_utf8_lossy(body).replace(['\r', '\n', '\0'], "");
            writeln!(lines, "status {}: {body};", header[7])?;
        }
        Ok(lines)
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the scripts' parts are short"
)]
pub(super) fn packet(opcode: u8, cas: u64, extras: &[u8], key: &str, value: &str) -> Vec<u8> {
    let body = [extras, key.as_bytes(), value.as_bytes()].concat();
    let start = [
        0x80,
        opcode,
        0,
        key.len() as u8,
        extras.len() as u8,
        0,
        0,
        0,
    ];
    let len = (body.len() as u32).to_be_bytes();
    [&start[..], &len, &[0; 4], &cas.to_be_bytes(), &body].concat()
}
