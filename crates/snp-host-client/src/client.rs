//! What one client holds in a daemon: the pool and guest traits, in terms of requests.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use snp_mailbox::{
    Guest, HostError, Pool,
    wire::{Id, Kept, LastingClient, Operation, Outcome},
};
use snp_transport::Deadline;

use crate::{exchange::Exchange, heartbeat::Heartbeat, link::Link};

/// The longest that a drop waits for the daemon.
const DROP_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) link: Arc<Link>,
    _heartbeat: Option<Heartbeat>,
    /// What the daemon may still hold, though nobody here does.
    unreleased: Mutex<Vec<Id>>,
    pub(crate) detached: AtomicBool,
}

impl Client {
    pub(crate) fn new(link: Link, heartbeat: Option<Duration>) -> io::Result<Self> {
        let link = Arc::new(link);
        let heartbeat = heartbeat.map(|period| Heartbeat::start(&link, period));
        Ok(Self {
            link,
            _heartbeat: heartbeat.transpose()?,
            unreleased: Mutex::default(),
            detached: AtomicBool::new(false),
        })
    }

    pub(crate) fn ask(
        &self,
        operation: Operation,
        deadline: Deadline,
    ) -> Result<Outcome, HostError> {
        Exchange::new(&self.link, operation)?.finish(deadline)
    }

    /// Asks for a new guest or pool.
    pub(crate) fn create<T>(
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
pub(crate) struct Held {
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

pub(crate) struct RemotePool(pub(crate) Held);

impl Pool for RemotePool {
    fn take(&mut self) -> Result<Box<dyn Guest>, HostError> {
        RemoteGuest::create(&self.0.client, Operation::Take(self.0.id))
    }
}

pub(crate) struct RemoteGuest {
    /// The call whose reply has not been received.
    posted: Option<Exchange>,
    held: Held,
    greeting: Vec<u8>,
    /// How the last call ended, once it has.
    reply: Option<Result<Vec<u8>, HostError>>,
}

impl RemoteGuest {
    pub(crate) fn kept(client: &Arc<Client>, kept: Kept) -> Box<dyn Guest> {
        let (client, id) = (Arc::clone(client), kept.id);
        Box::new(Self {
            posted: None,
            held: Held { client, id },
            greeting: kept.greeting,
            reply: kept.reply.map(Ok),
        })
    }

    pub(crate) fn create(
        client: &Arc<Client>,
        operation: Operation,
    ) -> Result<Box<dyn Guest>, HostError> {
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

pub(crate) fn done(outcome: Outcome) -> Result<(), HostError> {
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

pub(crate) fn lasting(outcome: Outcome) -> Result<Vec<LastingClient>, HostError> {
    match outcome {
        Outcome::Lasting(clients) => Ok(clients),
        other => Err(failure(other)),
    }
}

/// The error for any outcome but the one that was hoped for.
pub(crate) fn failure(outcome: Outcome) -> HostError {
    match outcome {
        Outcome::Failed(error) => error,
        Outcome::Refused(refusal) => refusal.into(),
        _ => HostError::Unreachable("its reply does not suit the request".into()),
    }
}
