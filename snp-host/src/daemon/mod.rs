//! Serves any [`Host`] to other processes, which reach it with `snp-host-client`.
//!
//! ```
//! use std::sync::Arc;
//! use snp_host::daemon::{Address, Daemon};
//! use snp_host_client::RemoteHost;
//! use snp_mailbox::{Host, Platform};
//!
//! # let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
//! # let host = snp_host::LocalHost::simulated(auth_vm_kernel::IMAGE, payload)?;
//! # let folder = tempfile::tempdir()?;
//! let address = Address::Unix(folder.path().join("host.sock"));
//! let daemon = Daemon::start(Arc::new(host), &address)?;
//!
//! // In any process.
//! let remote = RemoteHost::connect(&address)?;
//! assert_eq!(remote.info()?.platform, Platform::Simulated);
//!
//! daemon.stop();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! That restricts nothing in the process. `kvsev host` instead runs its guests in a [`Keeper`].

mod accept;
mod audit;
mod clients;
mod connection;
mod fair;
mod keeper;
mod ledger;
mod limits;
mod listener;
mod options;
mod peer;
mod quota;
#[cfg(feature = "tls")]
mod reload;
mod revoked;
mod session;
mod shares;
mod socket;
mod tenure;
#[cfg(feature = "tls")]
mod tls;

use std::{
    io::{self, PipeReader, PipeWriter, Write},
    os::fd::OwnedFd,
    sync::Arc,
    thread::{self, JoinHandle},
};

pub use audit::AuditLog;
pub use keeper::{Backing, Keeper, KeeperError, keep};
pub use limits::Limits;
pub use options::{Bound, Options};
pub use peer::Peer;
pub use revoked::RevokedKeys;
pub use snp_host_client::Address;
#[cfg(feature = "tls")]
pub use snp_host_client::Credentials;
use snp_mailbox::Host;
pub use socket::ListenError;
use socket2::Socket;

use self::{
    accept::Gate,
    clients::{Clients, Hosts},
    listener::Listener,
};

/// A running daemon. Dropping it stops it.
#[derive(Debug)]
#[must_use = "a daemon stops when it is dropped"]
pub struct Daemon {
    addresses: Vec<Address>,
    gate: Arc<Gate>,
    stop: PipeWriter,
    threads: Vec<JoinHandle<()>>,
}

impl Daemon {
    /// Serves `host` at `address`, under the default [`Limits`]. Clients can connect once this
    /// returns.
    pub fn start(host: Arc<dyn Host>, address: &Address) -> Result<Self, ListenError> {
        Self::options().listen(address.clone()).start(host)
    }

    /// The default settings, to change and then start with.
    pub fn options() -> Options {
        Options::new()
    }

    fn spawn(
        options: Options,
        hosts: Hosts,
        listeners: Vec<Listener>,
        (stopped, stop): (PipeReader, PipeWriter),
    ) -> io::Result<Self> {
        let clients = Clients::new(
            hosts,
            options.limits,
            options.audit.clone(),
            options.revoked.clone(),
            options.inquiry.clone(),
            options.user,
        );
        let mut daemon = Self {
            addresses: listeners.iter().map(|it| it.address.clone()).collect(),
            gate: Arc::new(Gate::new(options, clients)),
            stop,
            threads: Vec::new(),
        };
        let gate = Arc::clone(&daemon.gate);
        let accept = move || gate.accept_until(&stopped, &listeners);
        daemon.threads.push(spawn("daemon-accept", accept)?);
        let gate = Arc::clone(&daemon.gate);
        let reap = move || gate.clients.reap_until_stopped();
        daemon.threads.push(spawn("daemon-reaper", reap)?);
        Ok(daemon)
    }

    /// The first of the [`addresses`](Self::addresses).
    pub fn address(&self) -> &Address {
        &self.addresses[0]
    }

    /// Where clients connect. A TCP port that was given as 0 shows as the one that was chosen.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// Serves a connection that came some other way, such as through a VMM's own vsock device.
    ///
    /// `socket` is a connected, blocking stream socket, such as one of a `UnixStream::pair`. The
    /// caller vouches for `peer`, which is admitted and charged like any other.
    pub fn serve(&self, socket: impl Into<OwnedFd>, peer: Peer) {
        self.gate.admit(Arc::new(Socket::from(socket.into())), peer);
    }

    /// Stops listening, cuts every connection, waits for the requests that are running, joins
    /// the daemon's threads and ends all guests.
    pub fn stop(self) {}
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Closing the pipe would go unnoticed while a forked child holds a copy.
        let _ = self.stop.write_all(&[0]);
        self.gate.clients.stop_reaping();
        for thread in self.threads.drain(..) {
            // A panic has been reported already.
            let _ = thread.join();
        }
        self.gate.close();
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(run)
}
