//! `kvsev completions`: a script with which a shell completes commands and flags.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Command;
use crate::stdout::print;

/// Print a script with which a shell completes this command
///
/// In bash, for example: source <(kvsev completions bash)
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, as it does when the reader of a pipe has left.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Command::command(), "kvsev", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
