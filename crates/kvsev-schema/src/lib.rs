//! The bytes of a typed map's keys and values, which `docs/file-format.md` specifies. It knows no store.
//!
//! **This is a part of `kvsev::typed`, which is the module to use: any release may change the rest.**

#![forbid(unsafe_code)]

mod fingerprint;
mod key;
mod nesting;
mod sample;
mod undecodable;
mod value;

pub use key::{AsKey, Key, Prefix};
#[doc(hidden)]
pub use key::{decode as decode_key, namespace};
#[doc(hidden)]
pub use sample::Sample;
pub use undecodable::Undecodable;
#[doc(hidden)]
pub use value::{decode as decode_value, encode as encode_value};
