//! Tells what kind a file is, and hands it to that kind's parser.

use super::contents::{Contents, Kind, is_padding};
use super::text::{spellings, spellings_below_notes};
use super::{MAX_FILE_LEN, pkix, report, table};
use crate::InputError;

pub(super) const BLANK: [Kind; 2] = ["an empty file", "only zeros or blank space"];
const UNKNOWN_BINARY: Kind = "binary data of an unknown kind, or UTF-16 without a byte-order mark";
const UNKNOWN_TEXT: Kind = "text that is not PEM or JSON, nor a known kind in hex or base64; \
    it may be cut off, or have other text in it or below it";

impl Contents {
    /// A file of no known kind holds nothing. One of a known kind that is damaged is an error.
    pub(super) fn of(bytes: &[u8]) -> Result<(Self, Kind), InputError> {
        InputError::limit("the file's size in bytes", bytes.len(), MAX_FILE_LEN)?;
        let mut contents = Self::default();
        let kind = match kvsev_pem::text(bytes) {
            _ if bytes.is_empty() => BLANK[0],
            Some(text) => contents.add_text(&text)?,
            None => contents.add_binary(bytes)?,
        };
        Ok((contents, kind))
    }

    fn add_text(&mut self, text: &str) -> Result<Kind, InputError> {
        if is_json(text.as_bytes()) {
            return self.add_json(text.as_bytes());
        }
        #[cfg(feature = "formats")]
        if super::protobuf::resembles_text(text) {
            return self.add_textproto(text);
        }
        if let Some(kind) = self.add_pem(text)? {
            return Ok(kind);
        }
        let blank = || spellings(text).find(|bytes| is_padding(bytes));
        match spellings_below_notes(text).find(|bytes| is_known(bytes)) {
            Some(bytes) => self.add_binary(&bytes),
            None => Ok(blank().map_or(UNKNOWN_TEXT, |_| BLANK[1])),
        }
    }

    fn add_binary(&mut self, bytes: &[u8]) -> Result<Kind, InputError> {
        match () {
            () if report::resembles_one(bytes) => self.add_report(bytes),
            () if table::resembles_one(bytes) => self.add_table(bytes),
            () if pkix::resembles_der(bytes) => self.add_der(bytes),
            () if is_json(bytes) => self.add_json(bytes),
            #[cfg(feature = "formats")]
            () if super::protobuf::resembles_binary(bytes) => self.add_protobuf(bytes),
            () if is_padding(bytes) => Ok(BLANK[1]),
            () => Ok(UNKNOWN_BINARY),
        }
    }

    #[cfg(not(feature = "formats"))]
    fn add_json(&mut self, _: &[u8]) -> Result<Kind, InputError> {
        Ok("JSON, which needs snp-verify's feature `formats`")
    }
}

fn is_known(bytes: &[u8]) -> bool {
    #[cfg(feature = "formats")]
    if super::protobuf::resembles_binary(bytes) {
        return true;
    }
    report::resembles_one(bytes)
        || table::resembles_one(bytes)
        || pkix::resembles_der(bytes)
        || is_json(bytes)
}

fn is_json(bytes: &[u8]) -> bool {
    let inside = bytes.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|inside| matches!(inside.trim_ascii_start(), [b'"' | b'}', ..]))
}
