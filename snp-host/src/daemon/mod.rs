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
//!
//! # Who may connect
//!
//! | Address | Is open to | The [`Peer`] is |
//! |---|---|---|
//! | `unix:PATH` | The socket's owner, or whoever [its mode](Options::socket_mode) lets in | its user id |
//! | `vsock:any:PORT`, which a VM reaches as `vsock:host:PORT` | The VMs that are [allowed](Options::allow_vm) | its context id |
//! | `tls:HOST:PORT`, with the feature `tls` | Holders of a certificate from the daemon's authority | its certificate's key |
//!
//! There is no TCP without mutual TLS. A dead daemon's Unix socket is replaced, and a live one or any
//! other file is left alone. The vsock code has not run on a vsock device: the tests give
//! [`Daemon::serve`] ordinary streams under a VM's identity.
//!
//! A client sends its image with each launch or pool, so one daemon serves any number of payloads. Only
//! messages cross the socket, so clients get no [shared memory](snp_mailbox::Guest::shared_memory).
//! [`Limits`] has the quotas, and says when an absent client is reaped.
//!
//! # Shares of the Secure Processor
//!
//! The Secure Processor serves commands as they come, so the daemon limits how many each peer has under
//! way. A peer has one lane for launches, those of its pools included, and one for calls. Each runs up
//! to 16 things at once, and no peer waits for another's turn.
//!
//! A turn is slow if it takes 5 ms, which is less than a report takes on hardware. A lane is heavy while
//! its slow turns take over 250 ms in 10 s. While another peer has slow turns too, a heavy lane runs one
//! thing at a time. After a slow turn it also rests as long again for each such peer, up to 5 s.
//!
//! In a model of the queue, two stores get half of it each, however many connections and pools they
//! have. Beside a peer whose guests ask for reports without pause, a store keeps a fifth or more. A peer
//! that floods both lanes gets up to two shares. The daemon sees only durations, so a call that computes
//! for 5 ms counts as slow too. A lasting client that changes its certificate keeps the first one's
//! lanes until it is freed or the daemon restarts.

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
