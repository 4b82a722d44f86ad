//! Certificates, revocation lists, and the path from a chip's key to a trusted root.

mod authority;
mod cache;
mod certificate;
mod chain;
mod crl;
mod leaf;
mod pins;
mod signed;

pub(crate) use authority::{AMD, Authority};
pub(crate) use cache::SignatureCache;
pub(crate) use certificate::Certificate;
pub(crate) use chain::{Chain, ChainBuilder};
pub use crl::Crl;
pub(crate) use leaf::Leaf;
pub(crate) use pins::known_revocation;
pub(crate) use signed::{Fingerprint, Name, Period, PublicKey, sha256};
