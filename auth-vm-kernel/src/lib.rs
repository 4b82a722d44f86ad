//! The Auth VM's image: the `auth-protocol` state machine on the `snp-guest` runtime.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev`.
//!
//! The image is checked in, so that a release has one measurement whatever compiler its user has.
//! `auth-vm-kernel/build-image` builds it again, and with `--check` compares the bytes.
//! Any release may have another image. KVSEV's crates pin this one, so that they agree on it.

#![no_std]
#![forbid(unsafe_code)]

/// The image that a host launches. `snp_mailbox::measure` gives its measurement.
pub const IMAGE: &[u8] = include_bytes!("../auth-vm.img");

/// What `rustc --version` printed when [`IMAGE`] was built.
pub const COMPILER: &str = include_str!("../auth-vm.img.rustc").trim_ascii_end();

// On hardware, each page adds about a millisecond to every renewal.
const _: () = assert!(IMAGE.len() <= 56 * 1024, "the image is past 56 KiB");
