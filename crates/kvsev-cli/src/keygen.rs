//! `kvsev keygen`: makes an owner key.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use kvsev::OwnerKey;

use crate::secret_file;
use crate::stdout::print;

/// Make the secret key of a new store, and print that store's id
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write the key. It must not exist yet, and is made readable by you alone
    file: PathBuf,
}

pub(crate) fn run(Args { file }: Args) -> anyhow::Result<ExitCode> {
    let key = OwnerKey::generate()?;
    secret_file::create(&file, &key.encode()).with_context(|| format!("cannot create {file:?}"))?;
    print(&(hex::encode(key.store_id()) + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn load(path: &Path) -> anyhow::Result<OwnerKey> {
    ensure!(
        path.try_exists().unwrap_or(true),
        "there is no owner key {path:?}: make a new store's with `kvsev keygen FILE`. An existing \
         store opens only with its own"
    );
    let load = || anyhow::Ok(OwnerKey::decode(secret_file::read(path)?.as_bytes())?);
    load().with_context(|| format!("cannot use the owner key {path:?}"))
}
