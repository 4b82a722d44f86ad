//! Text and PEM as people save them, and who may read a file that holds a secret.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `snp-verify`.

#![forbid(unsafe_code)]

mod blocks;
mod private;
mod text;

pub use blocks::{Error, blocks, strict};
pub use private::check_private;
pub use text::{lines, text};
