//! Evidence as people save it. The decoders take bytes; only [`read`] and the folders touch the disk.
//!
//! Text may have any line ends, stray spaces and a byte-order mark, in UTF-8 or UTF-16.

mod disk;
mod keys;
mod pkix;
mod report;
mod table;
mod text;
mod vceks;

pub use disk::{FileError, Folder, MAX_FILE_LEN, read};
pub use pkix::{certificates, certificates_and_crls, crls};
pub use report::report;
pub use table::{TableEntry, table};
pub use text::{hex, report_data};
pub use vceks::LocalVceks;
#[doc(hidden)]
pub use {
    keys::{pem, read_pem},
    kvsev_pem::{check_private, text},
};

use crate::InputError;

/// Whether `bytes` are only what a fixed-size buffer or an editor appends.
fn is_padding(bytes: &[u8]) -> bool {
    bytes
        .iter()
        .all(|byte| *byte == 0 || byte.is_ascii_whitespace())
}

fn resembles_utf16(bytes: &[u8]) -> bool {
    let mut units = bytes.as_chunks::<2>().0.iter().take(32);
    units.all(|unit| matches!(unit, [0, b'\t'..=b'~'] | [b'\t'..=b'~', 0])) && bytes.len() > 1
}

/// Names what `bytes` seem to be, for someone who passed the wrong file.
pub(crate) fn wrong_kind(expected: &'static str, bytes: &[u8]) -> InputError {
    let found = match text(bytes) {
        _ if bytes.is_empty() => "an empty file",
        _ if is_padding(bytes) => "only zeros or blank space",
        Some(text) if text.contains("-----BEGIN CERTIFICATE-----") => "a PEM certificate",
        Some(text) if text.contains("-----BEGIN X509 CRL-----") => "a PEM revocation list",
        Some(text) if kvsev_pem::has_a_block(&text) => "PEM of another kind",
        Some(text) if text.trim_start().starts_with('{') => "JSON",
        Some(_) => "text that is not PEM, hex or base64",
        None if report::resembles_one(bytes) => "an attestation report",
        None if table::resembles_one(bytes) => "a certificate table",
        None if crate::Crl::from_der(bytes).is_ok() => "a DER revocation list",
        None if pkix::resembles_der(bytes) => "a DER certificate or key",
        None if resembles_utf16(bytes) => "UTF-16 without a byte-order mark; save it as UTF-8",
        None => "binary data of an unknown kind",
    };
    InputError::WrongKind {
        expected,
        found: found.into(),
    }
}
