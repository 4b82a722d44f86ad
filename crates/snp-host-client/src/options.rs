//! How a client connects.

use std::time::Duration;

use snp_mailbox::wire::{Hello, Holder, Token};
use snp_transport::Dialer;

use crate::{Address, ConnectError, KeptGuest, RemoteHost, link::Link};

/// The settings of a [`RemoteHost`], from [`RemoteHost::options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    deadline: Duration,
    heartbeat: Option<Duration>,
    dialer: Dialer,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    const DEADLINE: Duration = Duration::from_secs(10);
    const HEARTBEAT: Duration = Duration::from_secs(5);

    pub(crate) fn new() -> Self {
        Self {
            deadline: Self::DEADLINE,
            heartbeat: None,
            dialer: Dialer::default(),
        }
    }

    /// Bounds connecting, and each call to the host, its pools and its guests. The default is 10 s.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Sets what this client shows to a daemon at a `tls:` address, and demands of it.
    #[cfg(feature = "tls")]
    pub fn credentials(mut self, credentials: crate::Credentials) -> Self {
        self.dialer.credentials = Some(credentials);
        self
    }

    /// Has a thread ping the daemon this often, which replaces a cut connection before an idle
    /// client is reaped. The default is every 5 s, and no thread for a Unix socket.
    pub fn heartbeat(mut self, period: Duration) -> Self {
        self.heartbeat = Some(period.max(Duration::from_millis(10)));
        self
    }

    /// Connects as a new client, whose guests end with it.
    pub fn connect(&self, address: &Address) -> Result<RemoteHost, ConnectError> {
        self.open(address, random()?, None)
    }

    /// Connects as the lasting client that the secret `token` names, whose guests are never reaped.
    /// Returns those that it holds, oldest first: none, if the daemon does not know the token.
    ///
    /// Whoever used the token before is shut out. Their running requests finish first, no later one
    /// runs, and their pools are ended.
    ///
    /// Dropping a guest still ends it, until [`RemoteHost::detach`] is called.
    pub fn take_over(
        &self,
        address: &Address,
        token: [u8; 32],
    ) -> Result<(RemoteHost, Vec<KeptGuest>), ConnectError> {
        let host = self.open(address, token, Some(Holder(random()?)))?;
        match host.take_over() {
            Ok(guests) => Ok((host, guests)),
            Err(error) => Err(ConnectError::TakeOver(address.clone(), error)),
        }
    }

    fn open(
        &self,
        address: &Address,
        token: [u8; 32],
        lasting: Option<Holder>,
    ) -> Result<RemoteHost, ConnectError> {
        let token = Token(token);
        let hello = Hello { token, lasting };
        let link = Link::new(address.clone(), self.dialer.clone(), hello, self.deadline);
        let attached = link.attach(link.deadline());
        link.put_idle(attached.map_err(|fault| fault.at(address.clone()))?);
        let is_local = matches!(address, Address::Unix(_));
        let heartbeat = self.heartbeat.or((!is_local).then_some(Self::HEARTBEAT));
        RemoteHost::over(link, heartbeat).map_err(ConnectError::Thread)
    }
}

fn random<const N: usize>() -> Result<[u8; N], ConnectError> {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).map_err(|error| ConnectError::Random(error.into()))?;
    Ok(bytes)
}
