//! The flags of `attack` and `demo`. kvsev-cli has a link to this file, so it may use only clap.

use std::path::PathBuf;

/// Attack the store and weaker designs on a software SEV-SNP machine, and print who is fooled
#[derive(clap::Args)]
pub(crate) struct Attack {
    /// Print JSON, with each victim's answer or error
    #[arg(long)]
    pub(crate) json: bool,
    /// Instead, damage the real store at random N times; exit with 1 if it ever answers wrongly
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) campaign: Option<u64>,
    /// The campaign's seed
    #[arg(long, value_name = "S", requires = "campaign", default_value_t = 1)]
    pub(crate) seed: u64,
}

/// Store a directory's files, read them back, and see a rollback refused
///
/// It never writes to the directory. The exit status is 0 if everything held, 1 if something did
/// not, and 2 if the demo could not run.
#[derive(clap::Args)]
pub(crate) struct Demo {
    /// The directory to store, less .git and what git ignores
    #[arg(default_value = ".")]
    pub(crate) dir: PathBuf,

    /// Store no more than this, with names and 512 bytes a file; allow four times as much memory
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_mib: u32,
}
