//! The `kvsev` command, as a user runs it.

mod attested;
mod bench;
#[cfg(target_os = "linux")]
mod black_box;
mod completions;
mod doctor;
mod evidence;
mod lab;
mod man;
mod measure;
mod serve;
mod user;
mod verify;
mod verify_receipt;

const PROGRAM: &str = env!("CARGO_BIN_EXE_kvsev");
