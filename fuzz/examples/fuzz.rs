//! All the targets in one program, whose `main` is libFuzzer's. It is an example since Cargo gives
//! an example's dependencies the features that they have in tests, so `fuzz/run --quick` reuses them.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
use kvsev_fuzz as _;

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("This build has no targets. Use fuzz/run.");
    std::process::exit(2);
}
