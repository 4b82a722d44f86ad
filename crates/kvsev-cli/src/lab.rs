//! `kvsev attack` and `kvsev demo` become the program `kvsev-lab`. They need a store that can be
//! tampered with, and Cargo would give that store to every other command too.

/// kvsev-lab reads the flags. Here they give help, completions and the errors of usage.
pub(crate) mod args;

use std::env;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, bail};

const PROGRAM: &str = "kvsev-lab";

/// Returns only if the program cannot be run.
pub(crate) fn run() -> anyhow::Result<ExitCode> {
    let mut lab = through_cargo().unwrap_or_else(installed);
    let error = lab.args(env::args_os().skip(1)).exec();
    if error.kind() == ErrorKind::NotFound && lab.get_program() == PROGRAM {
        bail!(
            "this command needs the program {PROGRAM}, beside kvsev or on the PATH. Install it with \
             `cargo install --locked --path crates/{PROGRAM}` in KVSEV's source, or with \
             `cargo install --locked --git URL {PROGRAM}`"
        );
    }
    Err(error).with_context(|| format!("cannot run {:?}", lab.get_program()))
}

fn installed() -> Command {
    let beside = env::current_exe().map(|own| own.with_file_name(PROGRAM));
    let beside = beside.ok().filter(|path| path.exists());
    Command::new(beside.unwrap_or(PROGRAM.into()))
}

/// `cargo run` has built this program alone, so any lab that can be found may be out of date.
fn through_cargo() -> Option<Command> {
    env::var_os("CARGO_PKG_NAME").filter(|name| name == env!("CARGO_PKG_NAME"))?;
    let manifest = Path::new(&env::var_os("CARGO_MANIFEST_DIR")?).with_file_name(PROGRAM);
    let manifest = Some(manifest.join("Cargo.toml")).filter(|path| path.exists())?;
    let mut cargo = Command::new(env::var_os("CARGO")?);
    cargo.arg("run").arg("--manifest-path").arg(manifest);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.arg("--");
    // Build scripts watch these, and would run again at each change from one Cargo to the other.
    for (name, _) in env::vars_os() {
        let begins = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if begins("CARGO_PKG_") || begins("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    Some(cargo)
}
