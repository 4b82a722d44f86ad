//! Finds the report in a file.

use std::mem::offset_of;

use kvsev_pem::text;
use snp_abi::report::Report;
use zerocopy::FromBytes;

use super::text::unspell_below_notes;
use super::{is_padding, wrong_kind};
use crate::InputError;

const EXPECTED: &str = "an SEV-SNP attestation report";

/// Both wrappers put the report after a header of this size.
const HEADER_LEN: usize = 0x20;
const AZURE_HCL_MAGIC: &[u8] = b"HCLA";
/// `MSG_REPORT_RSP`, as the guest driver returns it: a status of zero, then the report's size.
const RESPONSE_MAGIC: &[u8] = &[0, 0, 0, 0, 0xa0, 0x04, 0, 0];

/// Reads a report that is raw, padded, in Azure's HCL wrapper or in the firmware's response, and
/// saved as binary, hex or base64. Notes above it and a wrapper's other contents are dropped unchecked.
pub fn report(bytes: &[u8]) -> Result<Report, InputError> {
    let Some(text) = text(bytes) else {
        return unwrap(bytes)?.ok_or_else(|| wrong_kind(EXPECTED, bytes));
    };
    let binary = unspell_below_notes(&text, |start| is_wrapped(start) || resembles_one(start))?;
    let binary = binary.filter(|binary| !binary.is_empty());
    let binary = binary.ok_or_else(|| wrong_kind(EXPECTED, bytes))?;
    unwrap(&binary)?.ok_or_else(|| InputError::WrongKind {
        expected: EXPECTED,
        found: "text that is not one in hex or base64".into(),
    })
}

fn is_wrapped(bytes: &[u8]) -> bool {
    bytes.starts_with(AZURE_HCL_MAGIC) || bytes.starts_with(RESPONSE_MAGIC)
}

fn unwrap(bytes: &[u8]) -> Result<Option<Report>, InputError> {
    let is_wrapped = is_wrapped(bytes);
    let inner = if is_wrapped {
        bytes.get(HEADER_LEN..).unwrap_or_default()
    } else {
        bytes
    };
    if !resembles_one(inner) {
        return Ok(None);
    }
    match Report::read_from_prefix(inner) {
        Ok((report, rest)) if is_wrapped || is_padding(rest) => Ok(Some(report)),
        _ => Err(InputError::ReportLength { found: inner.len() }),
    }
}

/// Either field is enough, so that a report with one damaged byte is judged, and refused.
pub(super) fn resembles_one(bytes: &[u8]) -> bool {
    let algorithm = bytes.get(offset_of!(Report, signature_algo)..);
    matches!(bytes, [2..=5, 0, 0, 0, ..]) || matches!(algorithm, Some([1, 0, 0, 0, ..]))
}
