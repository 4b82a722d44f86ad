//! A libFuzzer target for each parser that KVSEV has of its own. `fuzz/run` builds and runs them.
//!
//! Every target fails on a panic, an overflow, an input that takes a minute, or more heap than a
//! fixed amount and a multiple of the input. Its header in `targets/` says what else it demands.
//!
//! Seeds are made by code, and genuine evidence joins them if `../shared` is beside the checkout.
//! Where a MAC or a root would stop all of the fuzzer's bytes at the door, the target seals them
//! first. There is no address sanitizer: the parsers are safe Rust. A fault's regression test goes
//! with the tests of its crate.
//!
//! Without `--cfg fuzzing` this crate is empty, and costs the workspace's builds next to nothing.
//! To lint it: `cargo clippy --workspace --all-targets -- --cfg fuzzing`.

#![cfg(fuzzing)]

mod engine;
mod evidence;
mod files;
mod guest;
mod input;
mod memcached;
mod model;
mod targets;

use crate::input::{Input, Seed};

/// Errors end up on terminals, so no input may put a control character in one.
#[track_caller]
fn assert_printable(error: impl std::fmt::Display) {
    let text = error.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
}
