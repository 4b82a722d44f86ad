//! The host, pool and guest traits, in terms of requests.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use snp_mailbox::{
    Guest, Host, HostError, HostInfo, LaunchSpec, Pool,
    wire::{Id, Kept, LastingClient, LastingName, MAX_KEPT, Operation, Outcome, Refusal, Token},
};
use snp_transport::Deadline;

use crate::{Address, ConnectError, Options, exchange::Exchange, heartbeat::Heartbeat, link::Link};

/// The longest that a drop waits for the daemon.
const DROP_PATIENCE: Duration = Duration::from_secs(1);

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

    pub(crate) fn over(link: Link, heartbeat: Option<Duration>) -> io::Result<Self> {
        let link = Arc::new(link);
        let heartbeat = heartbeat.map(|period| Heartbeat::start(&link, period));
        Ok(Self(Arc::new(Client {
            link,
            _heartbeat: heartbeat.transpose()?,
            unreleased: Mutex::default(),
            detached: AtomicBool::new(false),
        })))
    }

    pub(crate) fn take_over(&self) -> Result<Vec<KeptGuest>, HostError> {
        let (last_id, guests) = match self.0.ask(Operation::TakeOver, self.0.link.deadline())? {
            Outcome::TakenOver { last_id, guests } => (last_id, guests),
            other => return Err(failure(other)),
        };
        self.0.link.continue_after(last_id);
        let handle = |Kept {
                          id,
                          greeting,
                          reply,
                      }| KeptGuest {
            id: id.0,
            guest: Box::new(RemoteGuest {
                posted: None,
                held: Held {
                    client: Arc::clone(&self.0),
                    id,
                },
                greeting,
                reply: Option::map(reply, Ok),
            }),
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

#[derive(Debug)]
struct Client {
    link: Arc<Link>,
    _heartbeat: Option<Heartbeat>,
    /// What the daemon may still hold, though nobody here does.
    unreleased: Mutex<Vec<Id>>,
    detached: AtomicBool,
}

impl Client {
    fn ask(&self, operation: Operation, deadline: Deadline) -> Result<Outcome, HostError> {
        Exchange::new(&self.link, operation)?.finish(deadline)
    }

    /// Asks for a new guest or pool.
    fn create<T>(
        self: &Arc<Self>,
        operation: Operation,
        accept: fn(Outcome) -> Result<T, HostError>,
    ) -> Result<(Held, T), HostError> {
        let deadline = self.link.deadline();
        self.release_all(deadline)?;
        let mut exchange = Exchange::new(&self.link, operation)?;
        let id = exchange.id;
        let outcome = exchange.finish(deadline).inspect_err(|_| {
            if exchange.was_sent {
                self.unreleased.lock().push(id);
            }
        })?;
        let value = accept(outcome)?;
        let client = Arc::clone(self);
        Ok((Held { client, id }, value))
    }

    fn release_all(&self, deadline: Deadline) -> Result<(), HostError> {
        let next = || self.unreleased.lock().pop();
        while let Some(id) = next() {
            self.release(id, deadline)?;
        }
        Ok(())
    }

    fn release(&self, id: Id, deadline: Deadline) -> Result<(), HostError> {
        let released = self.ask(Operation::Release(id), deadline).and_then(done);
        released.inspect_err(|_| self.unreleased.lock().push(id))
    }

    fn drop_deadline(&self) -> Deadline {
        Deadline::after(self.link.patience.min(DROP_PATIENCE))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // What the daemon misses here is reaped, or listed at the next takeover.
        if self.link.is_lasting() {
            let _ = self.release_all(self.drop_deadline());
        } else if !self.detached.load(SeqCst) {
            let _ = self.ask(Operation::Goodbye, self.drop_deadline());
        }
    }
}

/// A guest or a pool in the daemon.
struct Held {
    client: Arc<Client>,
    id: Id,
}

impl Drop for Held {
    fn drop(&mut self) {
        // The goodbye that follows the last holder releases everything.
        let goodbye_follows =
            Arc::strong_count(&self.client) == 1 && !self.client.link.is_lasting();
        if !goodbye_follows && !self.client.detached.load(SeqCst) {
            // If this fails, the next launch, take or new pool tries again.
            let _ = self.client.release(self.id, self.client.drop_deadline());
        }
    }
}

struct RemotePool(Held);

impl Pool for RemotePool {
    fn take(&mut self) -> Result<Box<dyn Guest>, HostError> {
        RemoteGuest::create(&self.0.client, Operation::Take(self.0.id))
    }
}

struct RemoteGuest {
    /// The call whose reply has not been received.
    posted: Option<Exchange>,
    held: Held,
    greeting: Vec<u8>,
    /// How the last call ended, once it has.
    reply: Option<Result<Vec<u8>, HostError>>,
}

impl RemoteGuest {
    fn create(client: &Arc<Client>, operation: Operation) -> Result<Box<dyn Guest>, HostError> {
        let (held, greeting) = client.create(operation, message)?;
        Ok(Box::new(Self {
            posted: None,
            held,
            greeting,
            reply: None,
        }))
    }

    fn deadline(&self) -> Deadline {
        self.held.client.link.deadline()
    }

    /// Waits out a call in flight, so that the next request cannot overtake it.
    fn discard_reply(&mut self, deadline: Deadline) -> Result<(), HostError> {
        self.reply = None;
        match self.posted.take() {
            Some(mut call) if call.is_in_flight() => call.finish(deadline).map(drop),
            _ => Ok(()),
        }
    }

    fn send_by(&mut self, request: &[u8], deadline: Deadline) -> Result<(), HostError> {
        // Encoded first, so that a request which is refused costs no reply.
        let operation = Operation::Call(self.held.id, request.to_vec());
        let mut call = Exchange::new(&self.held.client.link, operation)?;
        self.discard_reply(deadline)?;
        call.start(deadline)?;
        self.posted = Some(call);
        Ok(())
    }

    fn receive_by(&mut self, deadline: Deadline) -> Result<&[u8], HostError> {
        if let Some(call) = &mut self.posted {
            self.reply = Some(message(call.finish(deadline)?));
            self.posted = None;
        }
        match &self.reply {
            Some(reply) => reply.as_deref().map_err(Clone::clone),
            None => Err(HostError::Refused("no request was sent".into())),
        }
    }
}

impl Guest for RemoteGuest {
    fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    fn send(&mut self, request: &[u8]) -> Result<(), HostError> {
        self.send_by(request, self.deadline())
    }

    fn receive(&mut self) -> Result<&[u8], HostError> {
        self.receive_by(self.deadline())
    }

    fn call(&mut self, request: &[u8]) -> Result<&[u8], HostError> {
        let deadline = self.deadline();
        self.send_by(request, deadline)?;
        self.receive_by(deadline)
    }

    fn retire(&mut self) -> Result<(), HostError> {
        let deadline = self.deadline();
        self.discard_reply(deadline)?;
        done(
            self.held
                .client
                .ask(Operation::Retire(self.held.id), deadline)?,
        )
    }
}

fn done(outcome: Outcome) -> Result<(), HostError> {
    match outcome {
        Outcome::Done => Ok(()),
        other => Err(failure(other)),
    }
}

fn message(outcome: Outcome) -> Result<Vec<u8>, HostError> {
    match outcome {
        Outcome::Message(message) => Ok(message),
        other => Err(failure(other)),
    }
}

fn lasting(outcome: Outcome) -> Result<Vec<LastingClient>, HostError> {
    match outcome {
        Outcome::Lasting(clients) => Ok(clients),
        other => Err(failure(other)),
    }
}

/// The error for any outcome but the one that was hoped for.
fn failure(outcome: Outcome) -> HostError {
    match outcome {
        Outcome::Failed(error) => error,
        Outcome::Refused(refusal) => refusal.into(),
        _ => HostError::Unreachable("its reply does not suit the request".into()),
    }
}
