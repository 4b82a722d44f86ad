//! The program behind `kvsev attack` and `kvsev demo`. Its store can be tampered with, which is why
//! it is not part of `kvsev`.

#![forbid(unsafe_code)]

mod args;
mod attack;
mod demo;
mod output;

use std::process::ExitCode;

use clap::Parser;

/// The status for input that cannot be used, and for any failure that is not a verdict.
const UNUSABLE: u8 = 2;

/// Attacks on KVSEV. `kvsev attack` and `kvsev demo` run this program.
#[derive(Parser)]
#[command(name = "kvsev-lab", version)]
enum Command {
    Attack(args::Attack),
    Demo(args::Demo),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Attack(args) => attack::run(args),
        Command::Demo(args) => demo::run(args),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::from(UNUSABLE)
    })
}
