//! Reading from the disk, within limits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use snp_abi::report::Report;
use zeroize::Zeroizing;

use crate::{Crl, FixedCertificates, InputError, SourceError, VcekSource};

/// The most bytes that [`read`] takes from a file.
pub const MAX_FILE_LEN: usize = 1 << 20;

const MAX_FOLDER_ENTRIES: usize = 10_000;
const EXTENSIONS: [&str; 6] = ["pem", "der", "crt", "cer", "cert", "crl"];

/// A file or a folder that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// It cannot be read.
    #[error("cannot read {0:?}")]
    Io(PathBuf, #[source] io::Error),
    /// It holds the wrong thing.
    #[error("cannot use {0:?}")]
    Contents(PathBuf, #[source] InputError),
    /// It holds a private key, and is open to other users.
    #[error("cannot use {0:?}")]
    Exposed(PathBuf, #[source] io::Error),
}

/// Reads a file of up to [`MAX_FILE_LEN`] bytes and decodes it, as in `read(path, files::report)`.
pub fn read<T>(
    path: impl AsRef<Path>,
    decode: impl FnOnce(&[u8]) -> Result<T, InputError>,
) -> Result<T, FileError> {
    let path = path.as_ref();
    let bytes = start_of(path).map_err(|error| FileError::Io(path.into(), error))?;
    InputError::limit("the file's size in bytes", bytes.len(), MAX_FILE_LEN)
        .and_then(|()| decode(&bytes))
        .map_err(|error| FileError::Contents(path.into(), error))
}

/// The file may hold a key. So the buffer is wiped, and is large enough not to move.
fn start_of(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    const SPARE: usize = 4096;
    let file = File::open(path)?;
    let len = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    let mut bytes = Zeroizing::new(Vec::with_capacity(len.min(MAX_FILE_LEN) + SPARE));
    file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A folder of certificates and revocation lists, as snpguest writes it, for any number of chips.
///
/// Its `.pem`, `.der`, `.crt`, `.cer`, `.cert` and `.crl` files count, and one named `crl`. It is read
/// again for each report, so a certificate or a list can be added at any time.
///
/// With no list, none is demanded unless the policy [says so](crate::Policy::require_crl). With any,
/// each report needs a current one from its own root: keep one for each product, and replace it before
/// its next update.
///
/// A missing folder, more than 10,000 files, a dangling link or a file that cannot be read or parsed
/// is an error, even if the host supplied the chip's certificate.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// Names the folder, and reads nothing yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    fn load(&self) -> Result<(Vec<Vec<u8>>, Vec<Crl>), FileError> {
        let unreadable = |error| FileError::Io(self.0.clone(), error);
        let (mut certificates, mut crls) = (Vec::new(), Vec::new());
        for (count, entry) in (1..).zip(fs::read_dir(&self.0).map_err(unreadable)?) {
            InputError::limit("the number of files", count, MAX_FOLDER_ENTRIES)
                .map_err(|error| FileError::Contents(self.0.clone(), error))?;
            let path = entry.map_err(unreadable)?.path();
            // Opening a named pipe would hang. A dangling link may have been a list, and is an error.
            if counts(&path) && fs::metadata(&path).map_or(true, |found| found.is_file()) {
                let found = read(&path, super::certificates_and_crls)?;
                certificates.extend(found.0);
                crls.extend(found.1);
            }
        }
        Ok((certificates, crls))
    }
}

impl VcekSource for Folder {
    fn certificates(&self, report: &Report) -> Result<Vec<Vec<u8>>, SourceError> {
        FixedCertificates::new(self.load()?.0)?.certificates(report)
    }

    fn revocation_lists(&self, _: &Report) -> Result<Vec<Crl>, SourceError> {
        Ok(self.load()?.1)
    }
}

/// A Mac leaves hidden `._vcek.pem` files, and `curl -O` saves AMD's list as `crl`.
fn counts(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let extension = path.extension().unwrap_or_default();
    let is_known = |known| extension.eq_ignore_ascii_case(known);
    name == "crl" || !name.as_encoded_bytes().starts_with(b".") && EXTENSIONS.iter().any(is_known)
}
