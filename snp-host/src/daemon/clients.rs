//! Finds a client's session by its token, and reaps the sessions that were abandoned.

mod lasting;

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use snp_mailbox::{
    Host,
    wire::{Hello, Limit, MAX_KEPT, Operation, Outcome, Refusal, Reply, Token},
};
use snp_transport::Deadline;

use super::{
    AuditLog, Limits, Peer, RevokedKeys,
    quota::{Permit, Quota},
    session::{Allowance, Session},
    tenure::Caller,
};

/// Gives each new client its host.
pub(super) type Hosts = Box<dyn Fn(Peer) -> Arc<dyn Host> + Send + Sync>;

/// What a listing asks of the guests of one image.
#[derive(Clone)]
pub(super) struct Inquiry {
    pub(super) image: &'static [u8],
    pub(super) request: Vec<u8>,
}

impl fmt::Debug for Inquiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inquiry").field(&self.request).finish()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    token_digest: [u8; 32],
    lasting: bool,
}

pub(super) struct Clients {
    pub(super) limits: Limits,
    pub(super) audit: AuditLog,
    pub(super) revoked: Option<RevokedKeys>,
    inquiry: Option<Inquiry>,
    /// The daemon's own user id.
    user: u32,
    hosts: Hosts,
    places: Quota<Peer>,
    lasting_places: Quota<Peer>,
    guests: Quota<Peer>,
    pools: Quota<Peer>,
    state: Mutex<State>,
    wake_reaper: Condvar,
}

#[derive(Default)]
struct State {
    clients: HashMap<Key, Client>,
    hellos: u64,
    stopping: bool,
}

struct Client {
    session: Arc<Session>,
    connections: usize,
    /// Set from the end of its last connection until it has been reaped.
    reap_at: Option<Deadline>,
    /// When a connection last ended.
    left: Instant,
    /// The peer that took it over last, or else the first that came.
    owner: Peer,
    place: Permit<Peer>,
    lasting_place: Option<Permit<Peer>>,
}

impl Clients {
    pub(super) fn new(
        hosts: Hosts,
        limits: Limits,
        audit: AuditLog,
        revoked: Option<RevokedKeys>,
        inquiry: Option<Inquiry>,
        user: u32,
    ) -> Self {
        Self {
            limits,
            audit,
            revoked,
            inquiry,
            user,
            hosts,
            places: Quota::shared(
                (Limit::PeerClients, limits.peer_clients),
                (Limit::Clients, limits.clients),
            ),
            lasting_places: Quota::shared(
                (Limit::PeerLastingClients, limits.peer_lasting_clients),
                (Limit::LastingClients, limits.lasting_clients),
            ),
            guests: Quota::shared(
                (Limit::PeerGuests, limits.peer_guests),
                (Limit::Guests, limits.guests),
            ),
            pools: Quota::shared(
                (Limit::PeerPools, limits.peer_pools),
                (Limit::Pools, limits.pools),
            ),
            state: Mutex::default(),
            wake_reaper: Condvar::new(),
        }
    }

    /// Joins the token's session, which starts empty if the token is unknown.
    ///
    /// The token alone names it, so that a store keeps its guests under a new certificate.
    pub(super) fn attach(&self, hello: &Hello, peer: Peer) -> Result<Attachment<'_>, Refusal> {
        let key = Key {
            token_digest: hello.token.digest(),
            lasting: hello.lasting.is_some(),
        };
        let State {
            clients, hellos, ..
        } = &mut *self.state.lock();
        *hellos += 1;
        let caller = Caller {
            peer,
            holder: hello.lasting,
            arrival: *hellos,
        };
        let (limit, max) = (Limit::ClientConnections, self.limits.client_connections);
        if clients.get(&key).map_or(0, |client| client.connections) >= max {
            return Err(Refusal::Over { limit, max });
        }
        let client = match clients.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.new_client(caller)?),
        };
        client.connections += 1;
        client.reap_at = None;
        Ok(Attachment {
            clients: self,
            key,
            caller,
            session: Arc::clone(&client.session),
        })
    }

    /// Unlike [`attach`](Self::attach), this makes no client and keeps none from being reaped.
    fn lasting(&self, token: &Token) -> Option<Arc<Session>> {
        let key = Key {
            token_digest: token.digest(),
            lasting: true,
        };
        let state = self.state.lock();
        Some(Arc::clone(&state.clients.get(&key)?.session))
    }

    /// Answers an operation that is about other clients than the one who asks.
    fn answer(&self, peer: Peer, operation: Operation) -> Outcome {
        match operation {
            Operation::Look(token, message) => (self.lasting(&token))
                .map_or(Ok(Vec::new()), |session| session.look(&message))
                .map_or_else(Outcome::Failed, Outcome::Messages),
            Operation::List(after) => Outcome::Lasting(self.list(peer, after)),
            Operation::Free(names) => {
                (self.free(peer, &names)).map_or_else(Outcome::Failed, Outcome::Lasting)
            }
            _ => Outcome::Refused(Refusal::Malformed),
        }
    }

    /// A store that has a new certificate is no longer the old one's to see or to free.
    fn pass(&self, key: &Key, peer: Peer) {
        if let Some(client) = self.state.lock().clients.get_mut(key) {
            client.owner = peer;
            self.places.pass(&mut client.place, peer);
            (client.lasting_place.iter_mut()).for_each(|it| self.lasting_places.pass(it, peer));
        }
    }

    fn new_client(&self, first: Caller) -> Result<Client, Refusal> {
        let lasting_place = first
            .holder
            .map(|_| self.lasting_places.acquire(first.peer));
        let (place, lasting_place) = (self.places.acquire(first.peer)?, lasting_place.transpose()?);
        let guests = Allowance {
            own: match first.holder {
                Some(_) => Quota::new(
                    Limit::LastingGuests,
                    self.limits.lasting_guests.min(MAX_KEPT),
                ),
                None => Quota::new(Limit::ClientGuests, self.limits.client_guests),
            },
            shared: self.guests.clone(),
        };
        let pools = Allowance {
            own: Quota::new(Limit::ClientPools, self.limits.client_pools),
            shared: self.pools.clone(),
        };
        let host = (self.hosts)(first.peer);
        let askable = self.inquiry.as_ref().map(|it| it.image);
        Ok(Client {
            session: Arc::new(Session::new(host, guests, pools, first, askable)),
            connections: 0,
            reap_at: None,
            left: Instant::now(),
            owner: first.peer,
            place,
            lasting_place,
        })
    }

    fn detach(&self, key: &Key) {
        let clients = &mut self.state.lock().clients;
        let Some(client) = clients.get_mut(key) else {
            return;
        };
        client.connections -= 1;
        client.left = Instant::now();
        if client.connections > 0 {
            return;
        }
        if client.session.is_blank() {
            clients.remove(key);
        } else {
            client.reap_at = Some(Deadline::after(self.limits.reap_after));
            self.wake_reaper.notify_one();
        }
    }

    pub(super) fn reap_until_stopped(&self) {
        let time_left = |client: &Client| client.reap_at.map(Deadline::left);
        let mut state = self.state.lock();
        while !state.stopping {
            match state.clients.values().filter_map(time_left).min() {
                None => self.wake_reaper.wait(&mut state),
                Some(left) if !left.is_zero() => _ = self.wake_reaper.wait_for(&mut state, left),
                Some(_) => {
                    // Settled once, or a lasting client could fall due between the two passes.
                    let now = Deadline::after(Duration::ZERO);
                    let is_due = |client: &Client| client.reap_at.is_some_and(|at| at <= now);
                    let mut pools = Vec::new();
                    for (key, client) in &mut state.clients {
                        if is_due(client) && key.lasting && client.session.holds_guests() {
                            pools.push(client.session.release_pools());
                            client.reap_at = None;
                        }
                    }
                    let due: Vec<_> = state.clients.extract_if(|_, c| is_due(c)).collect();
                    for (_, client) in due.iter().filter(|(_, it)| it.session.holds_guests()) {
                        let why = "it left guests, and did not come back";
                        self.audit.record(client.owner, "reaped", why);
                    }
                    // Ending guests takes time, which other clients should not wait for.
                    MutexGuard::unlocked(&mut state, || drop((pools, due)));
                }
            }
        }
    }

    pub(super) fn stop_reaping(&self) {
        self.state.lock().stopping = true;
        self.wake_reaper.notify_one();
    }
}

impl fmt::Debug for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clients")
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// A connection's hold on its session, which keeps it from being reaped.
pub(super) struct Attachment<'a> {
    clients: &'a Clients,
    key: Key,
    caller: Caller,
    session: Arc<Session>,
}

impl Attachment<'_> {
    pub(super) fn answer(&self, request: &[u8]) -> Reply {
        let about_others = |operation| self.clients.answer(self.caller.peer, operation);
        let reply = self.session.answer(self.caller, request, about_others);
        if matches!(reply.outcome, Outcome::TakenOver { .. }) {
            self.clients.pass(&self.key, self.caller.peer);
        }
        reply
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        self.clients.detach(&self.key);
    }
}
