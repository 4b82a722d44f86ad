//! The flags that say where a store's key comes from.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use kvsev::OwnerKey;

use super::key_command::KeyCommand;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("key_source").args(["owner_key", "owner_key_command"]))]
pub(crate) struct OwnerKeyArgs {
    /// The store's key, from `kvsev keygen`
    #[arg(long, value_name = "FILE")]
    owner_key: Option<PathBuf>,

    /// Run this program once, and read the key from its output, as `kvsev keygen` writes it. Its words
    /// are quoted as in a shell, but there is none, and nothing is expanded
    ///
    /// It fails if the program exits with an error, prints over 4 KiB, or takes too long. Its
    /// standard error is dropped.
    #[arg(long, value_name = "COMMAND")]
    owner_key_command: Option<KeyCommand>,

    // The data hub of Confidential Containers gives its broker 50 seconds.
    /// End that program, and all that it started, after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(requires = "owner_key_command", value_parser = clap::value_parser!(u32).range(1..))]
    owner_key_timeout: u32,

    /// Let that program write to stderr. If it traces its work, the key goes there too
    #[arg(long, requires = "owner_key_command")]
    danger_owner_key_stderr: bool,

    #[arg(skip)]
    loaded: OnceLock<OwnerKey>,
}

impl OwnerKeyArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.owner_key.is_some() || self.owner_key_command.is_some()
    }

    /// The key, if a flag names one. Only the first call reads the file or runs the program.
    pub(crate) fn load(&self, directory: Option<&Path>) -> anyhow::Result<Option<OwnerKey>> {
        self.check_outside(directory)?;
        let key = match (self.loaded.get(), &self.owner_key, &self.owner_key_command) {
            (Some(key), ..) => key.clone(),
            (None, Some(path), _) => crate::keygen::load(path)?,
            (None, None, Some(command)) => {
                let patience = Duration::from_secs(self.owner_key_timeout.into());
                (command.run(patience, self.danger_owner_key_stderr))
                    .with_context(|| format!("no owner key came from {:?}", command.program()))?
            }
            (None, None, None) => return Ok(None),
        };
        Ok(Some(self.loaded.get_or_init(|| key).clone()))
    }

    /// Refuses a key that whoever has the store's directory would have too.
    pub(crate) fn check_outside(&self, directory: Option<&Path>) -> anyhow::Result<()> {
        let real = |path: Option<&Path>| path?.canonicalize().ok();
        if let Some((key, directory)) = real(self.owner_key.as_deref()).zip(real(directory)) {
            ensure!(
                !key.starts_with(&directory),
                "the owner key {key:?} lies in --data-dir, so whoever has that disk or a copy of it can \
                 read and forge the files; move the key out"
            );
        }
        Ok(())
    }
}
