//! How many open files a server needs, so that clients cannot take those of the next Auth VM.

use std::fs;

use anyhow::ensure;
use kvsev_server::{Config, MOST_VMS};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Args;

/// The log, the pid file, a client that is turned away, and what is open only for a moment, such as
/// a certificate or a name's look-up.
const SUNDRIES: usize = 16;
/// A runtime's four, a connection to the daemon, and a client that has left its seat but is not yet
/// closed.
const EACH_THREAD: usize = 6;
/// The listener, and the most connections that it serves at once.
const METRICS: usize = 1 + 64;
/// The VM, its vCPU, and under SEV-SNP its private memory.
const EACH_VM: usize = 3;
/// The devices, and the VMs.
const EMBEDDED_HOST: usize = 4 + MOST_VMS * EACH_VM;
/// A connection for each of the store's own threads.
const DAEMON: usize = 16;
/// A host of its own, with a VM and the one that replaces it.
const VAULT: usize = 4 + 2 * EACH_VM;
/// The lock, logs and snapshots, and the control socket with a backup or a scrub.
const FILES: usize = 24;
/// A runtime, the 16 objects that are fetched at once, and as many being written.
const BUCKET: usize = 4 + 16 + 16;
/// Connections to etcd's members, whether busy or idle.
const WITNESS: usize = 32;
const TIER: usize = 4;

pub(super) fn reserve(args: &Args, config: &Config) -> anyhow::Result<()> {
    // Whatever more the hard limit allows is a margin that costs nothing.
    crate::host::raise_descriptor_limit();
    let connections = config.max_connections.get();
    let needed = u64::from(connections) + (already_open() + besides_clients(args, config)) as u64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        soft >= needed || setrlimit(Resource::RLIMIT_NOFILE, needed, hard.max(needed)).is_ok(),
        "-c {connections} needs {needed} open files, but the limit is {hard}"
    );
    Ok(())
}

/// A parent may have left any number open. Where they cannot be listed, few are assumed.
fn already_open() -> usize {
    fs::read_dir("/dev/fd").map_or(8, Iterator::count)
}

fn besides_clients(args: &Args, config: &Config) -> usize {
    let store = &args.store;
    let parts = [
        (config.metrics.is_some(), METRICS),
        (!store.has_daemon(), EMBEDDED_HOST),
        (store.has_daemon(), DAEMON),
        (args.vault, VAULT),
        (store.place.is_given(), FILES),
        (store.place.data_url.is_some(), BUCKET),
        (store.has_witness(), WITNESS),
        (config.tier.is_some(), TIER),
    ];
    let in_use = parts.iter().filter(|(is_used, _)| *is_used);
    // The listeners share one more thread.
    let threads = usize::from(args.threads.get()) + 1;
    SUNDRIES
        + config.listen.len()
        + threads * EACH_THREAD
        + in_use.map(|(_, count)| count).sum::<usize>()
}
