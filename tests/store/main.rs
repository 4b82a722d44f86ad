//! The store as an application sees it: on a sound machine, on damaged memory and on a bad host.

mod basics;
mod concurrency;
mod daemon;
mod damage;
mod durable;
mod faults;
mod faulty_host;
mod futures;
mod kit;
mod lazy;
#[cfg(target_os = "linux")]
mod leaks;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod leases;
mod long_values;
mod manual;
mod model;
mod page_swap;
mod proved_writes;
mod queued;
mod receipts;
mod repack;
mod scans;
mod support;
mod transactions;
mod trust;
mod typed;
mod watches;
mod witness;
