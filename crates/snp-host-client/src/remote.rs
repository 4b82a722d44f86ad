//! A host in another process, and how a client connects to it.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use snp_mailbox::{
    Guest, Host, HostError, HostInfo, LaunchSpec, Pool,
    wire::{
        Hello, Holder, Kept, LastingClient, LastingName, MAX_KEPT, Operation, Outcome, Refusal,
        Token,
    },
};
use snp_transport::Dialer;

use crate::{
    Address, ConnectError,
    client::{Client, RemoteGuest, RemotePool, done, failure, lasting},
    link::Link,
};

/// Bounds a listing, at 65,536 clients.
const MAX_PAGES: usize = 128;

/// A [`Host`] in another process.
///
/// Its guests and pools may outlive it, and any thread may use them. When the last of them all is
/// dropped, the connections close and the daemon forgets the client.
///
/// After [`Guest::receive`] has failed with [`HostError::Unreachable`], calling it again asks for
/// the same reply, and the guest still sees the request at most once.
#[derive(Clone, Debug)]
pub struct RemoteHost(Arc<Client>);

impl RemoteHost {
    /// Connects to a daemon as a new client, with the default [`options`](Self::options).
    pub fn connect(address: &Address) -> Result<Self, ConnectError> {
        Self::options().connect(address)
    }

    /// The default settings, to change and then connect with.
    pub fn options() -> Options {
        Options::new()
    }

    fn take_over(&self) -> Result<Vec<KeptGuest>, HostError> {
        let (last_id, guests) = match self.0.ask(Operation::TakeOver, self.0.link.deadline())? {
            Outcome::TakenOver { last_id, guests } => (last_id, guests),
            other => return Err(failure(other)),
        };
        self.0.link.continue_after(last_id);
        let handle = |kept: Kept| KeptGuest {
            id: kept.id.0,
            guest: RemoteGuest::kept(&self.0, kept),
        };
        Ok(guests.into_iter().map(handle).collect())
    }

    /// Puts `request` to each guest of the [lasting](Options::take_over) client that `token` names,
    /// between that guest's own calls, and returns the replies, oldest guest first.
    ///
    /// A retired guest gives its reply to its last call, and one that has failed is left out. The
    /// list is empty if the daemon does not know the token.
    ///
    /// That client is not taken over, and the daemon keeps no record. So after a cut connection a
    /// guest may see `request` twice: send only one that changes nothing.
    pub fn look(&self, token: [u8; 32], request: &[u8]) -> Result<Vec<Vec<u8>>, HostError> {
        let look = Operation::Look(Token(token), request.to_vec());
        match self.0.ask(look, self.0.link.deadline())? {
            Outcome::Messages(replies) => Ok(replies),
            other => Err(failure(other)),
        }
    }

    /// The [lasting](Options::take_over) clients that this peer took over last, by name. Root and
    /// the daemon's own user get every peer's, at a Unix socket.
    ///
    /// Nothing evicts one that holds a guest, so each takes one of its peer's places until it is
    /// [freed](Self::danger_free). One that holds none is forgotten like any other client.
    pub fn lasting_clients(&self) -> Result<Vec<LastingClient>, HostError> {
        let (mut all, deadline) = (Vec::<LastingClient>::new(), self.0.link.deadline());
        for _ in 0..MAX_PAGES {
            let after = all.last().map(|client| client.name);
            let page = lasting(self.0.ask(Operation::List(after), deadline)?)?;
            let is_last = page.len() < MAX_KEPT;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
        Err(HostError::Unreachable("its list does not end".into()))
    }

    /// Ends up to 512 of the [`lasting_clients`](Self::lasting_clients) with their guests, and
    /// returns what they were. If one is unknown or in use, it ends none.
    ///
    /// A closed store's guest is what shows that its files are the latest. Without a witness, the
    /// store then opens only at a head that its owner names.
    ///
    /// A client is in use while it is connected. Over vsock or TLS it stays so for the daemon's time to
    /// reap, since its link may be down.
    pub fn danger_free(&self, names: &[LastingName]) -> Result<Vec<LastingClient>, HostError> {
        let free = Operation::Free(names.to_vec());
        lasting(self.0.ask(free, self.0.link.deadline())?)
    }

    /// From now on, dropping one of this client's guests or pools leaves it in the daemon.
    ///
    /// A [lasting](Options::take_over) client's guests then wait for the next takeover. All else is
    /// reaped.
    pub fn detach(&self) {
        self.0.detached.store(true, SeqCst);
    }

    /// Where the daemon listens.
    pub fn address(&self) -> &Address {
        &self.0.link.address
    }
}

impl Host for RemoteHost {
    fn info(&self) -> Result<HostInfo, HostError> {
        let deadline = self.0.link.deadline();
        let info = match self.0.ask(Operation::Info, deadline)? {
            Outcome::Info(info) => info,
            other => return Err(failure(other)),
        };
        let info = match self.0.ask(Operation::KeysLast, deadline)? {
            Outcome::KeysLast(last) => info.with_lasting_keys(last),
            other => return Err(failure(other)),
        };
        // A daemon that does not know a question names no kernel, or lacks the feature.
        let info = match self.0.ask(Operation::BootId, deadline)? {
            Outcome::BootId(id) => info.with_boot_id(id),
            Outcome::Refused(Refusal::Malformed) => info,
            other => return Err(failure(other)),
        };
        match self.0.ask(Operation::CanDisablePageSwap, deadline)? {
            Outcome::CanDisablePageSwap(can) => Ok(info.with_page_swap_disable(can)),
            Outcome::Refused(Refusal::Malformed) => Ok(info),
            other => Err(failure(other)),
        }
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        RemoteGuest::create(&self.0, Operation::Launch(spec.clone()))
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        let (held, ()) = self.0.create(Operation::OpenPool(spec.clone()), done)?;
        Ok(Box::new(RemotePool(held)))
    }
}

/// A guest that an earlier process left in the daemon.
#[non_exhaustive]
pub struct KeptGuest {
    /// The same at every takeover, and larger for a guest that was asked for later.
    pub id: u64,
    /// Until its first `send`, `receive` gives its reply to the last call that it ran. A
    /// guest that was retired since has nothing else to give.
    pub guest: Box<dyn Guest>,
}

impl fmt::Debug for KeptGuest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeptGuest")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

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

    fn new() -> Self {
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
    ///
    /// The token alone names the client, so it keeps its guests under a new certificate or context id.
    /// A takeover forgets those that had failed, or were retired before any call.
    ///
    /// ```no_run
    /// use snp_host_client::{Address, RemoteHost};
    ///
    /// # let token = [7; 32];
    /// let address: Address = "unix:/run/kvsev/host.sock".parse()?;
    /// let before = RemoteHost::connect(&address)?.look(token, b"status")?;
    /// let (host, kept) = RemoteHost::options().take_over(&address, token)?;
    /// println!("{} guests answered, and {} are ours now", before.len(), kept.len());
    /// host.detach(); // They stay in the daemon for the next process.
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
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
        let client = Client::new(link, heartbeat).map_err(ConnectError::Thread)?;
        Ok(RemoteHost(Arc::new(client)))
    }
}

fn random<const N: usize>() -> Result<[u8; N], ConnectError> {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).map_err(|error| ConnectError::Random(error.into()))?;
    Ok(bytes)
}
