//! What the benchmarks share, and the measurement of KVSEV's speed [`targets`].
//!
//! `docs/performance.md` has the commands and the figures, and each row's method is on the function
//! that measures it. A map that fails, or gives a wrong value, ends its measurement with a panic.

#![deny(unsafe_code)]

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod bare_vm;
pub mod line;
pub mod rounds;
pub mod servers;
pub mod subject;
pub mod targets;
pub mod timed;
pub mod workload;

pub use subject::Subject;
pub use workload::Workload;
