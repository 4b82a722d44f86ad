//! The adapter for LDK, under LDK's own tests and as a node uses it.
//!
//! It needs a C++ compiler, for the script checker that LDK's test nodes use.

mod channels;
mod failures;
mod listings;
mod support;
mod upstream;
mod writes;
