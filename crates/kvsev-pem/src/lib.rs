//! Text and PEM as people save them, made fit for a strict parser such as rustls's.
//!
//! It decodes no base64, and knows no kind of key. This crate is internal to KVSEV.

#![forbid(unsafe_code)]

mod private;
mod strict;
mod text;

pub use private::check_private;
pub use strict::{Error, has_a_block, strict};
pub use text::text;
