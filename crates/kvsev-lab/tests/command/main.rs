//! The `kvsev-lab` program, as a user runs it.

mod attack;
mod demo;
#[path = "../../../kvsev-cli/tests/cli/user.rs"]
mod user;

const PROGRAM: &str = env!("CARGO_BIN_EXE_kvsev-lab");
