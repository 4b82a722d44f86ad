//! Whose store this server holds, and how it shows that to clients.

use anyhow::Context;
use kvsev::{Head, Opened, Store};
use kvsev_server::{Attester, Config, Endpoint, Secrets, WaitingServer};
use snp_verify::files;
use tracing::{info, warn};

#[derive(clap::Args)]
#[command(next_help_heading = "Protection")]
pub(super) struct OwnerArgs {
    /// Start with no secrets, and wait for `kvsev provision` to bring this store's key and a TLS key
    ///
    /// Until then it listens on its first TLS address, under a throwaway certificate, and offers
    /// only evidence. It takes 64 visitors at once, for 30 seconds each, and asks them for no
    /// certificate. It takes no owner key but that store's, and keeps both keys in memory alone.
    #[arg(long, value_name = "STORE_ID", value_parser = files::hex::<32>)]
    #[arg(requires = "enable_ssl", conflicts_with_all = ["owner_key", "owner_key_command", "daemon"])]
    pub(super) await_owner: Option<[u8; 32]>,
}

impl OwnerArgs {
    /// Completes the settings of TLS, waiting for the owner if it must, and returns what that brought.
    pub(super) fn settle(&self, config: &mut Config) -> anyhow::Result<Option<Secrets>> {
        let Some(tls) = &mut config.tls else {
            return Ok(None);
        };
        let attester = config.attester.insert(attester()?).clone();
        let Some(store_id) = self.await_owner else {
            return Ok(None);
        };
        let address = config
            .listen
            .iter_mut()
            .find_map(|endpoint| match endpoint {
                Endpoint::Tls(address) => Some(address),
                _ => None,
            });
        let address = address.context("--await-owner needs an address that has TLS")?;
        let waiting = WaitingServer::bind(*address, store_id, attester)?;
        *address = waiting.address();
        info!("waiting for the owner on {address}");
        let secrets = waiting.wait();
        secrets.install(tls);
        Ok(Some(secrets))
    }
}

fn attester() -> anyhow::Result<Attester> {
    let attester = match snp_host::probe().inside_snp_guest {
        true => Attester::snp_guest(),
        false => Attester::software()?,
    };
    match attester.evidence([0; 64]) {
        Ok(evidence) if evidence.quote.is_some() => {
            info!("the server's evidence comes from a vTPM, so its clients need --pcr and --certs");
        }
        Ok(_) => info!("the server's evidence comes from {attester}"),
        Err(error) => warn!("clients cannot attest this server: {error}"),
    }
    if let Some(pin) = attester.software_sp_pin().map(hex::encode) {
        info!("its clients need --danger-test-root-sha256 {pin}");
    }
    Ok(attester)
}

/// Logs what an attested client must be told of the store, and returns its head.
pub(super) fn announce(store: &Store) -> anyhow::Result<Head> {
    let head = store.head()?;
    let id = hex::encode(head.store_id());
    match store.software_sp_pin().map(hex::encode) {
        Some(pin) => info!("the store is --store {id} --danger-auth-vm-root-sha256 {pin}"),
        None => info!("the store is --store {id}"),
    }
    match store.opened() {
        Some(opened @ Opened::RollbackUnchecked) => warn!("its files are {opened}"),
        Some(opened) => info!("it is in epoch {}, {opened}", head.epoch()),
        None => {}
    }
    Ok(head)
}
