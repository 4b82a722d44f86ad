//! Evidence as people and tools save it. The decoders take bytes; only [`read`] and the folders touch the disk.
//!
//! Text may have any line ends, stray spaces and a byte-order mark, in UTF-8 or UTF-16.
//!
//! Binary data and JSON may be saved as hex or base64, below up to 100 lines of notes. Notes may stand
//! around PEM blocks too, and a block that is cut off or damaged is an error. A file's kind is told
//! from its contents:
//!
//! | Kind | Written by |
//! |---|---|
//! | A report: raw, padded with zeros, or in the firmware's response | snpguest, configfs-tsm's `outblob` |
//! | A report and then a GUID table | go-sev-guest's `attest -extended` |
//! | An `Attestation` or a bare `Report` in protobuf, binary or text | go-sev-guest's `-outform proto` and `textproto` |
//! | JSON with `attestation_report` | Confidential Containers' SNP attester, for Trustee |
//! | JSON with an HCL report and a quote, in versions 0 to 2 | Its Azure attester |
//! | JSON with `outblob` | Veraison's ratsd |
//! | An HCL report alone. Only its report is read | Azure's vTPM |
//! | Certificates and lists in PEM or DER, in any order; a GUID table, which may be empty; JSON with `vcekCert` | AMD's key server; configfs-tsm's `auxblob`; Azure's certificate service |
//!
//! Protobuf and Trustee's JSON hold a report field by field, so the signed bytes are rebuilt. A field
//! that they lack is zero, and if it was not, the signature fails. A GUID table has at most 32 entries.

mod contents;
mod detect;
mod disk;
#[cfg(feature = "formats")]
mod json;
mod keys;
mod pkix;
#[cfg(feature = "formats")]
mod protobuf;
mod report;
mod table;
mod text;
mod vceks;

use snp_abi::report::Report;

pub use contents::Contents;
pub use disk::{FileError, Folder, MAX_FILE_LEN, read};
pub use keys::{pem, read_pem};
pub use table::{TableEntry, table};
#[cfg(any(feature = "formats", feature = "toml"))]
pub(crate) use text::guid;
pub use text::{hex, pcr, report_data};
pub use vceks::LocalVceks;

use crate::{Crl, InputError};

/// Reads a report and whatever came with it, from any kind of file that holds one.
///
/// The report may be raw, padded, followed by a certificate table, in Azure's HCL wrapper or in the
/// firmware's response, and saved as binary, hex or base64. With the feature `formats` it may also be
/// in go-sev-guest's protobuf, binary or text, or in the JSON of Trustee or of configfs-tsm.
pub fn evidence(bytes: &[u8]) -> Result<(Report, Contents), InputError> {
    let (mut contents, kind) = Contents::of(bytes)?;
    let report = contents.report.take();
    let report = report.ok_or_else(|| wrong("an SEV-SNP attestation report", kind))?;
    Ok((report, contents))
}

/// Reads just the report of [`evidence`].
pub fn report(bytes: &[u8]) -> Result<Report, InputError> {
    Ok(evidence(bytes)?.0)
}

/// Reads what a host gave with a report. That may be nothing: an empty file, or an empty table.
pub fn supplied(bytes: &[u8]) -> Result<Contents, InputError> {
    let (contents, kind) = Contents::of(bytes)?;
    match contents.certificates.len() + contents.crls.len() + contents.table.len() {
        0 if !detect::BLANK.contains(&kind) => Err(wrong("a certificate", kind)),
        _ => Ok(contents),
    }
}

/// Reads certificates from a GUID table or DER, each in binary, hex or base64, or from PEM. With the
/// feature `formats`, also from the JSON of Azure's certificate service. Returns each as DER.
pub fn certificates(bytes: &[u8]) -> Result<Vec<Vec<u8>>, InputError> {
    match Contents::of(bytes)? {
        (found, kind) if found.certificates.is_empty() => Err(wrong("a certificate", kind)),
        (found, _) => Ok(found.certificates),
    }
}

/// Reads revocation lists from PEM, or DER that is binary, hex or base64.
pub fn crls(bytes: &[u8]) -> Result<Vec<Crl>, InputError> {
    match Contents::of(bytes)? {
        (found, kind) if found.crls.is_empty() => Err(wrong("a revocation list", kind)),
        (found, _) => Ok(found.crls),
    }
}

/// Reads a file that may hold [`certificates`], [`crls`] or both, as a GUID table can. Damage to either is an error.
pub fn certificates_and_crls(bytes: &[u8]) -> Result<(Vec<Vec<u8>>, Vec<Crl>), InputError> {
    let (found, kind) = Contents::of(bytes)?;
    match found.certificates.len() + found.crls.len() {
        0 => Err(wrong("a certificate", kind)),
        _ => Ok((found.certificates, found.crls)),
    }
}

/// Names what `bytes` seem to be, for someone who passed the wrong file.
pub(crate) fn wrong_kind(expected: &'static str, bytes: &[u8]) -> InputError {
    let kind = Contents::of(bytes).map_or("binary data", |(_, kind)| kind);
    wrong(expected, kind)
}

fn wrong(expected: &'static str, found: impl Into<String>) -> InputError {
    let found = found.into();
    InputError::WrongKind { expected, found }
}
