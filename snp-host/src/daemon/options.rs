//! Where a daemon listens, and whom it lets in.

use std::sync::Arc;

use snp_mailbox::Host;

use super::{
    Address, AuditLog, Daemon, Keeper, Limits, ListenError, Peer, RevokedKeys,
    clients::{Hosts, Inquiry},
    fair::Fair,
    listener::Listener,
};
use crate::confinement;

/// The settings of a [`Daemon`], from [`Daemon::options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) addresses: Vec<Address>,
    pub(super) limits: Limits,
    pub(super) socket_mode: u32,
    /// `None` lets every VM in.
    pub(super) vms: Option<Vec<u32>>,
    #[cfg(feature = "tls")]
    pub(super) credentials: Option<snp_host_client::Credentials>,
    pub(super) revoked: Option<RevokedKeys>,
    pub(super) audit: AuditLog,
    pub(super) inquiry: Option<Inquiry>,
    /// Read early, since a confined process cannot ask.
    pub(super) user: u32,
}

/// A daemon's addresses, which are taken but not yet served. Dropping this frees them.
#[must_use]
pub struct Bound(Vec<Listener>);

impl std::fmt::Debug for Bound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|it| &it.address))
            .finish()
    }
}

impl Options {
    pub(super) fn new() -> Self {
        Self {
            addresses: Vec::new(),
            limits: Limits::default(),
            socket_mode: 0o600,
            vms: Some(Vec::new()),
            #[cfg(feature = "tls")]
            credentials: None,
            revoked: None,
            audit: AuditLog::default(),
            inquiry: None,
            user: rustix::process::geteuid().as_raw(),
        }
    }

    /// Adds an address to listen at.
    pub fn listen(mut self, address: Address) -> Self {
        self.addresses.push(address);
        self
    }

    /// Sets the quotas and deadlines.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the permissions of Unix sockets: by default `0o600`, for their owner alone.
    pub fn socket_mode(mut self, mode: u32) -> Self {
        self.socket_mode = mode & 0o777;
        self
    }

    /// Serves the VM with this vsock context id. By default none is served.
    pub fn allow_vm(mut self, cid: u32) -> Self {
        self.vms.iter_mut().for_each(|vms| vms.push(cid));
        self
    }

    /// Serves everyone who can reach a vsock port: every VM of this machine, and its own host.
    pub fn allow_any_vm(mut self) -> Self {
        self.vms = None;
        self
    }

    /// Sets what the daemon shows at its `tls:` addresses, and demands of each client there.
    #[cfg(feature = "tls")]
    pub fn credentials(mut self, credentials: snp_host_client::Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Shuts out the keys in this list, also on connections that are open.
    pub fn revoked_keys(mut self, list: RevokedKeys) -> Self {
        self.revoked = Some(list);
        self
    }

    /// Has a listing of lasting clients put `request` to the oldest guest of each that has launched
    /// nothing but `image`, and show the reply. It must change nothing, and reveal no secret.
    pub fn inquiry(mut self, image: &'static [u8], request: &[u8]) -> Self {
        let request = request.into();
        self.inquiry = Some(Inquiry { image, request });
        self
    }

    /// Records refusals, and the lasting clients that are freed, in this log.
    ///
    /// ```text
    /// time=1798228800.250 source=cid:4 event=refused detail="this peer is not among those that the daemon serves"
    /// ```
    ///
    /// | Event | Meaning |
    /// |---|---|
    /// | `refused` | A malformed or spent request, a bad image, a limit, or a VM that is not allowed |
    /// | `refused-tls` | A handshake failed, as without a certificate |
    /// | `revoked`, `unusable-list` | A revoked key was turned away or cut; the [`RevokedKeys`] cannot be used |
    /// | `freed` | A lasting client was freed, with its name and its owner |
    /// | `reloaded`, `not-reloaded`, `cannot-open` | The outcome of reading the credentials again |
    /// | `cut`, `reaped` | A client missed a deadline, or left guests behind |
    /// | `failed` | A guest hung, faulted, was gone or could not be launched |
    /// | `denied` | The keeper refused an order that an honest front never gives |
    /// | `forbidden` | A filter stopped a system call |
    /// | `cannot-accept` | The daemon has run out of descriptors or threads |
    /// | `omitted` | How many records were left out |
    ///
    /// Each process writes at most 20 records for one source in 10 s, and 500 in all, besides what the
    /// operator frees or reloads. A log that blocks holds up no client.
    pub fn audit(mut self, log: AuditLog) -> Self {
        self.audit = log;
        self
    }

    /// Serves `host` from this process, which is not restricted in any way. Clients can connect
    /// once this returns.
    pub fn start(self, host: Arc<dyn Host>) -> Result<Daemon, ListenError> {
        let bound = self.bind()?;
        let fair = Fair::new(host);
        let hosts = move |peer: Peer| Arc::new(fair.host_for(&peer.to_string())) as _;
        self.start_after(bound, Box::new(hosts), || Ok(()))
    }

    /// Serves the keeper's host, and **restricts this whole process for good** before the first
    /// client is let in. It can then open no file or socket, and start no program.
    pub fn start_confined(self, keeper: &Keeper) -> Result<Daemon, ListenError> {
        let bound = self.bind()?;
        self.start_confined_at(bound, keeper)
    }

    /// Takes the addresses now, so that a program learns that one is in use before it makes anything.
    pub fn bind(&self) -> Result<Bound, ListenError> {
        if self.addresses.is_empty() {
            return Err(ListenError::NoAddress);
        }
        let listeners = self.addresses.iter().map(|it| self.listener_at(it));
        listeners.collect::<Result<_, _>>().map(Bound)
    }

    /// Like [`start_confined`](Self::start_confined), at addresses that were [bound](Self::bind) before.
    pub fn start_confined_at(self, bound: Bound, keeper: &Keeper) -> Result<Daemon, ListenError> {
        let audit = self.audit.clone();
        self.start_after(bound, keeper.hosts(), || {
            confinement::confine_front(move |call| audit.record("front", "forbidden", call))
        })
    }

    /// Refuses an address at which nobody could be let in.
    fn listener_at(&self, address: &Address) -> Result<Listener, ListenError> {
        match address {
            Address::Vsock { .. } if self.vms.as_ref().is_some_and(Vec::is_empty) => {
                Err(ListenError::NoVms(address.clone()))
            }
            #[cfg(feature = "tls")]
            Address::Tls { .. } if self.credentials.is_none() => {
                Err(ListenError::NoCredentials(address.clone()))
            }
            _ => Listener::bind(address, self.socket_mode),
        }
    }

    fn start_after(
        self,
        Bound(listeners): Bound,
        hosts: Hosts,
        confine: impl FnOnce() -> std::io::Result<()>,
    ) -> Result<Daemon, ListenError> {
        let stop = std::io::pipe().map_err(ListenError::Start)?;
        confine().map_err(ListenError::Start)?;
        Daemon::spawn(self, hosts, listeners, stop).map_err(ListenError::Start)
    }
}
