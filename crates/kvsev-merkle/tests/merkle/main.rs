//! The map and its proofs, through the public interface.

mod bends;
mod copies;
mod damage;
mod format;
mod hints;
mod large;
mod model;
mod pins;
mod proofs;
mod question;
mod space;
mod support;
