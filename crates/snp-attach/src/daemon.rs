//! A host in another process.

use std::path::Path;

use sha2::{Digest, Sha256};
use snp_host_client::{Address, KeptGuest, Options, RemoteHost};
use snp_mailbox::HostInfo;
use snp_verify::Report;

use crate::Error;

/// A host daemon that has been reached.
#[derive(Clone, Debug)]
pub struct Daemon {
    remote: RemoteHost,
    options: Options,
}

impl Daemon {
    pub(crate) fn visit(address: &str, options: &Options) -> Result<Self, Error> {
        let address = address.parse().map_err(unreachable)?;
        Ok(Self {
            remote: options.connect(&address).map_err(unreachable)?,
            options: options.clone(),
        })
    }

    pub(crate) fn take_over(&mut self, token: [u8; 32]) -> Result<Vec<KeptGuest>, Error> {
        let taken = self.options.take_over(self.remote.address(), token);
        let (remote, guests) = taken.map_err(unreachable)?;
        self.remote = remote;
        Ok(guests)
    }

    /// The socket's permissions then say who the daemon is.
    pub(crate) fn is_at_unix_socket(&self) -> bool {
        matches!(self.remote.address(), Address::Unix(_))
    }

    /// The connection.
    pub fn remote(&self) -> &RemoteHost {
        &self.remote
    }

    /// What tells this daemon from others, given a verified report of one of its guests: its address,
    /// and its chip unless that changes at each restart. A local one then has its machine's id.
    pub fn identity(&self, claims: &HostInfo, report: &Report) -> [u8; 32] {
        let address = match self.remote.address() {
            Address::Unix(path) => Address::Unix(Path::canonicalize(path).unwrap_or(path.clone())),
            Address::Tls { host, port } => Address::Tls {
                host: host.to_ascii_lowercase(),
                port: *port,
            },
            other => other.clone(),
        };
        let name = Sha256::new_with_prefix(match claims.has_lasting_keys {
            true => report.chip_id.to_vec(),
            false if self.is_at_unix_socket() => {
                std::fs::read("/etc/machine-id").unwrap_or_default()
            }
            false => Vec::new(),
        });
        name.chain_update(address.to_string()).finalize().into()
    }
}

fn unreachable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Connect(error.into())
}
