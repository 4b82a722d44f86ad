//! Small files that hold a secret.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

pub(crate) const MAX_LEN: usize = 4096;

/// The file appears whole or not at all, is private from the start, and replaces nothing.
pub(crate) fn create(path: &Path, contents: &str) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("it has no folder")?;
    ensure!(folder.is_dir(), "the folder {folder:?} does not exist");
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)
        .map_err(|failure| failure.error)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Zeroizing<String>> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    kvsev_pem::check_private(path)?;
    let mut contents = Zeroizing::new(Vec::with_capacity(2 * MAX_LEN));
    File::open(path)?
        .take(MAX_LEN as u64 + 1)
        .read_to_end(&mut contents)?;
    ensure!(
        contents.len() <= MAX_LEN,
        "it is longer than {MAX_LEN} bytes, and so no key or password"
    );
    kvsev_pem::text(&contents)
        .context("it is not text in UTF-8, or in UTF-16 with a byte-order mark")
}
