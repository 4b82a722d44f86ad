//! Where a host on SEV-SNP hardware keeps its chip's certificate.

use std::path::{Path, PathBuf};

use snp_abi::report::Report;
use zerocopy::IntoBytes;

use super::Folder;
use crate::{Crl, Evidence, SourceError, VcekSource};

const USUAL_FOLDER: &str = "/var/lib/kvsev/vcek";

/// The folder with this machine's VCEK, which KVM does not supply. A store or a vault that launches
/// its own SEV-SNP guests uses the [default](Self::default), unless it is given another source.
///
/// It is read for each report, as a [`Folder`] is, and its revocation lists are used.
///
/// Nothing fetches the VCEK by itself: run `kvsev doctor --fetch-vcek`, or copy in a DER or PEM file.
/// A firmware update changes it. Where SEV-SNP works and the folder has none, starting is an error,
/// and never a step down to KVM.
#[derive(Clone, Debug)]
pub struct LocalVceks(PathBuf);

impl LocalVceks {
    /// Names a folder of certificates in DER or PEM.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    fn find(&self, report: &Report) -> Result<Vec<Vec<u8>>, SourceError> {
        let certificates = Folder::new(&self.0).certificates(report)?;
        Evidence::new(report.as_bytes(), &certificates)?;
        Ok(certificates)
    }
}

impl Default for LocalVceks {
    /// The folder that `KVSEV_VCEK_DIR` names, or else `/var/lib/kvsev/vcek`.
    fn default() -> Self {
        let named = std::env::var_os("KVSEV_VCEK_DIR").filter(|name| !name.is_empty());
        Self::new(named.unwrap_or_else(|| USUAL_FOLDER.into()))
    }
}

impl VcekSource for LocalVceks {
    fn certificates(&self, report: &Report) -> Result<Vec<Vec<u8>>, SourceError> {
        self.find(report).map_err(|why| {
            let message = format!(
                "found no VCEK for this chip in {} ({why}); fetch it from AMD with `kvsev doctor \
                 --self-test --fetch-vcek`, or name its folder in KVSEV_VCEK_DIR",
                self.0.display()
            );
            message.into()
        })
    }

    fn revocation_lists(&self, report: &Report) -> Result<Vec<Crl>, SourceError> {
        // A host that supplies its own certificate needs no folder, unless someone named one.
        if self.0 == Path::new(USUAL_FOLDER) && matches!(self.0.try_exists(), Ok(false)) {
            return Ok(Vec::new());
        }
        Folder::new(&self.0).revocation_lists(report)
    }
}
