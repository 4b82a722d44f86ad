//! Finds the certificates or the revocation lists in a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use kvsev_pem::{has_a_block, text};
use x509_cert::der::{Reader, SliceReader};

use super::text::unspell_below_notes;
use super::{is_padding, table, wrong_kind};
use crate::pki::Certificate;
use crate::{Crl, InputError};

/// Reads certificates from a GUID table, PEM, or DER that is binary, hex or base64. Returns each as DER.
pub fn certificates(bytes: &[u8]) -> Result<Vec<Vec<u8>>, InputError> {
    if !table::resembles_one(bytes) {
        return plain_certificates(bytes);
    }
    let mut all = Vec::new();
    for entry in table::table(bytes)?
        .iter()
        .filter(|entry| entry.is_certificate())
    {
        all.extend(plain_certificates(entry.contents)?);
    }
    Ok(all)
}

/// Reads revocation lists from PEM, or DER that is binary, hex or base64.
pub fn crls(bytes: &[u8]) -> Result<Vec<Crl>, InputError> {
    let objects = objects(bytes, "X509 CRL", InputError::Crl)?;
    if objects
        .first()
        .is_none_or(|der| Certificate::parse(der).is_ok())
    {
        return Err(wrong_kind("a revocation list", bytes));
    }
    objects.iter().map(|der| Crl::from_der(der)).collect()
}

/// Reads a file that may hold [`certificates`], [`crls`] or both, as a GUID table can. Damage to either is an error.
pub fn certificates_and_crls(bytes: &[u8]) -> Result<(Vec<Vec<u8>>, Vec<Crl>), InputError> {
    use InputError::WrongKind;
    if table::resembles_one(bytes) {
        let mut lists = Vec::new();
        for entry in table::table(bytes)?.iter().filter(|entry| entry.is_crl()) {
            lists.extend(crls(entry.contents)?);
        }
        return Ok((certificates(bytes)?, lists));
    }
    match (certificates(bytes), crls(bytes)) {
        (Ok(certificates), Ok(crls)) => Ok((certificates, crls)),
        (Ok(certificates), Err(WrongKind { .. })) => Ok((certificates, Vec::new())),
        (Err(WrongKind { .. }), Ok(crls)) => Ok((Vec::new(), crls)),
        (Err(WrongKind { .. }), Err(error @ InputError::Crl(_))) => Err(error),
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

fn plain_certificates(bytes: &[u8]) -> Result<Vec<Vec<u8>>, InputError> {
    let objects = objects(bytes, "CERTIFICATE", InputError::Certificate)?;
    if objects.first().is_none_or(|der| Crl::from_der(der).is_ok()) {
        return Err(wrong_kind("a certificate", bytes));
    }
    for der in &objects {
        Certificate::parse(der)?;
    }
    Ok(objects)
}

/// The DER objects in a file. None at all means that it is another kind of file.
fn objects(
    bytes: &[u8],
    label: &str,
    invalid: fn(String) -> InputError,
) -> Result<Vec<Vec<u8>>, InputError> {
    match text(bytes) {
        Some(text) if has_a_block(&text) => from_pem(&super::pem(bytes)?, label),
        Some(text) => split_der(&unspell_below_notes(&text, resembles_der)?.unwrap_or_default()),
        None => split_der(bytes),
    }
    .map_err(invalid)
}

/// Strict PEM has nothing but blocks, and only their markers begin with a dash.
fn from_pem(strict: &str, label: &str) -> Result<Vec<Vec<u8>>, String> {
    let (mut lines, mut objects) = (strict.lines(), Vec::new());
    while let Some(begin) = lines.next() {
        let body = String::from_iter(lines.by_ref().take_while(|line| !line.starts_with('-')));
        let der = BASE64_STANDARD.decode(body).ok();
        let der = der
            .filter(|_| begin != "-----BEGIN -----")
            .ok_or("a PEM block is damaged")?;
        if begin == format!("-----BEGIN {label}-----") {
            objects.push(der);
        }
    }
    Ok(objects)
}

fn split_der(mut rest: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let mut objects = Vec::new();
    while resembles_der(rest) {
        let object = SliceReader::new(rest).and_then(|mut reader| reader.tlv_bytes());
        let object = object.map_err(|error| format!("it is truncated or damaged: {error}"))?;
        objects.push(object.to_vec());
        rest = &rest[object.len()..];
    }
    match objects.is_empty() || is_padding(rest) {
        true => Ok(objects),
        false => Err(format!("{} stray bytes follow it", rest.len())),
    }
}

/// A SEQUENCE that is too long for a one-byte length, as anything that holds a signature is.
pub(super) fn resembles_der(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x81..=0x83, ..])
}
