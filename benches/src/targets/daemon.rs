//! What the daemon's hardening costs.

use std::sync::Arc;

use kvsev::{Platform, Store};
use kvsev_bench::figure;
use snp_host::LocalHost;
use snp_host::daemon::Daemon;
use tempfile::TempDir;

use super::Session;
use super::row::{Target, at_least};
use crate::rounds::race;
use crate::servers::HostDaemon;
use crate::{Workload, timed};

pub(super) const RENEWALS: Target = at_least(
    "daemon-renewals",
    "Renewals through `kvsev host`, times a daemon that is not hardened",
    0.75,
);

/// So few that the tree's work does not hide the daemon's.
const PAIRS: usize = 1000;

/// `daemon-renewals`: single inserts into two small stores, each with its daemon on a Unix socket.
/// One daemon is hardened, and the other is not.
pub(super) fn renewals(session: &mut Session) -> anyhow::Result<()> {
    let hardened = HostDaemon::start(&session.options.kvsev, &[])?;
    let folder = TempDir::new()?;
    let plain = format!("unix:{}", folder.path().join("host.sock").display());
    let _plain = Daemon::start(Arc::new(LocalHost::kvm()?), &plain.parse()?)?;

    let mut stores = Vec::new();
    for address in [&hardened.address, &plain] {
        let builder = Store::builder().connect(address).require(Platform::Kvm);
        let (store, workload) = (builder.build()?, Workload::new(PAIRS));
        store.load(workload.pairs())?;
        stores.push((store, workload));
    }
    // Long turns leave little weight to the successors that were booted between them.
    let writes = race(session.rounds, 3 * session.turn, 2, |contender, count| {
        let (store, workload) = &mut stores[contender];
        Ok(timed::commits(store, workload, 1, count))
    })?;
    let reads = race(session.rounds, session.turn, 2, |contender, count| {
        let (store, workload) = &mut stores[contender];
        Ok(timed::gets(store, workload, count))
    })?;

    let [ours, theirs] = [0, 1].map(|it| figure(1e9 / writes[it].median()));
    let [get, plain_get] = [0, 1].map(|it| figure(reads[it].median() / 1e3));
    let detail =
        format!("{ours} a second, against {theirs}; a lone get {get} µs, against {plain_get}");
    session.report(RENEWALS, writes[1].over(&writes[0]), detail);
    Ok(())
}
