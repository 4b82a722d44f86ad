//! PEM that may hold a private key.

use std::path::Path;

use zeroize::Zeroizing;

use super::{FileError, wrong, wrong_kind};
use crate::InputError;

/// Turns PEM as people save it into strict PEM. The error names what a file that is not text seems to be.
pub fn pem(bytes: &[u8]) -> Result<Zeroizing<String>, InputError> {
    kvsev_pem::strict(bytes).map_err(|error| match error {
        kvsev_pem::Error::NotText => wrong_kind("PEM", bytes),
        error => damaged(error),
    })
}

pub(super) fn damaged(error: kvsev_pem::Error) -> InputError {
    match error {
        kvsev_pem::Error::NotText => wrong("PEM", "binary data"),
        kvsev_pem::Error::Block { line, problem } => InputError::Pem { line, problem },
    }
}

/// Reads a file as strict [PEM](pem()), which must be private to its owner and group if it holds a key.
///
/// A key among certificates is as open as they are, even if the caller reads it from another file.
pub fn read_pem(path: &Path) -> Result<Zeroizing<String>, FileError> {
    let pem = super::read(path, pem)?;
    if pem.contains("PRIVATE KEY-----") {
        kvsev_pem::check_private(path).map_err(|error| FileError::Exposed(path.into(), error))?;
    }
    Ok(pem)
}
