//! YCSB-style load for a KVSEV store or any memcached server. `kvsev bench` is its command line.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `kvsev bench`.
//!
//! ```
//! use std::time::Duration;
//! use kvsev_bench::{Dataset, Load, Target};
//!
//! let target = Target::Store(kvsev::Store::simulated()?);
//! let dataset = Dataset::fill(target, 1000, 128, &|_pairs_done| ())?;
//! let outcome = dataset.run(&Load::new(90, Duration::from_millis(100)))?;
//! println!("{:.0} operations a second", outcome.per_second);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The load is closed: a client sends its next request when an earlier one is answered. So the
//! latencies are those of a server that is kept exactly that busy.

#![forbid(unsafe_code)]

mod dataset;
mod embedded;
mod error;
mod ledger;
mod load;
mod memcached;
mod outcome;
mod plot;
mod report;
mod table;

pub use dataset::{Dataset, Target};
pub use error::Error;
pub use load::{Keys, Load, Protocol};
pub use outcome::{Latency, Outcome};
pub use plot::Plot;
pub use report::{Report, Run};
pub use table::{figure, markdown};
