//! The adapter for LDK, under LDK's own tests and as a node uses it.

mod channels;
mod failures;
mod listings;
mod support;
mod upstream;
mod writes;
