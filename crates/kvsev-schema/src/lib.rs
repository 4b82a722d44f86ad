//! The bytes of a typed map's keys and values, which `docs/spec/files.md` specifies. It knows no store.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev::typed`.

#![forbid(unsafe_code)]

mod fingerprint;
mod key;
mod nesting;
mod sample;
mod undecodable;
mod value;

pub use key::{AsKey, Key, Prefix};
pub use key::{decode as decode_key, namespace};
pub use sample::Sample;
pub use undecodable::{Undecodable, undecodable, undecodable_key};
pub use value::{decode as decode_value, encode as encode_value};
