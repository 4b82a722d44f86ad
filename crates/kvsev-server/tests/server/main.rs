//! The server in this process, on a store that the tests can hold up and damage.

mod backup;
mod buffers;
mod commit;
mod damage;
mod dumps;
mod format;
#[cfg(target_os = "linux")]
mod full_disk;
mod keeping;
mod log;
mod memory;
mod meta;
mod one_key;
mod operations;
mod refusals;
mod reopening;
mod statistics;
mod support;
mod tier;
