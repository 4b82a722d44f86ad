//! The targets, each in a file of its name. `fuzz/run` runs one for each file.

/// A target's seeds, its check, and the heap that the check may use: a fixed number of bytes, and
/// so many more for each byte of input.
pub struct Target {
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub check: fn(&[u8]),
    pub heap: (usize, usize),
}

mod attested;
mod auth_vm;
mod cert_table;
mod daemon;
mod evidence_files;
mod evidence_formats;
mod log;
mod map;
mod memcached_binary;
mod memcached_meta;
mod memcached_text;
mod proof;
mod receipt;
mod report;
mod snapshot;
mod sp_message;
mod vault;

pub fn named(name: &str) -> Target {
    match name {
        "attested" => attested::TARGET,
        "auth_vm" => auth_vm::TARGET,
        "cert_table" => cert_table::TARGET,
        "daemon" => daemon::TARGET,
        "evidence_files" => evidence_files::TARGET,
        "evidence_formats" => evidence_formats::TARGET,
        "log" => log::TARGET,
        "map" => map::TARGET,
        "memcached_binary" => memcached_binary::TARGET,
        "memcached_meta" => memcached_meta::TARGET,
        "memcached_text" => memcached_text::TARGET,
        "proof" => proof::TARGET,
        "receipt" => receipt::TARGET,
        "report" => report::TARGET,
        "snapshot" => snapshot::TARGET,
        "sp_message" => sp_message::TARGET,
        "vault" => vault::TARGET,
        _ => panic!("no target is named {name:?}"),
    }
}
