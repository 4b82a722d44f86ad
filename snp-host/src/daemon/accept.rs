//! Learns who each new connection is, gives it a thread, and ends them all when the daemon stops.

use std::{
    io::{ErrorKind, PipeReader},
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use snp_mailbox::wire::{Limit, Refusal};
use snp_transport::Stream;

use super::{
    Options, Peer,
    clients::Clients,
    connection,
    listener::{Arrival, Listener},
    quota::{Permit, Quota},
    spawn,
};

/// The rest after a failure that would recur at once, such as running out of descriptors.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Gate {
    pub(super) clients: Clients,
    vms: Option<Vec<u32>>,
    connections: Quota<Peer>,
    #[cfg(feature = "tls")]
    pub(super) tls: super::tls::Porch,
    workers: Mutex<Vec<Worker>>,
}

#[derive(Debug)]
struct Worker {
    thread: JoinHandle<()>,
    /// Weak, so that the stream closes as soon as its thread is done with it.
    stream: Weak<dyn Stream>,
}

impl Gate {
    pub(super) fn new(options: Options, clients: Clients) -> Self {
        let limits = options.limits;
        Self {
            clients,
            vms: options.vms,
            connections: Quota::shared(
                (Limit::PeerConnections, limits.peer_connections),
                (Limit::Connections, limits.connections),
            ),
            #[cfg(feature = "tls")]
            tls: super::tls::Porch::new(options.credentials, &limits),
            workers: Mutex::default(),
        }
    }

    pub(super) fn accept_until(self: &Arc<Self>, stopped: &PipeReader, listeners: &[Listener]) {
        let mut events = vec![PollFd::new(stopped, PollFlags::IN)];
        events.extend(listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        loop {
            if poll(&mut events, None).is_err() {
                thread::sleep(PAUSE);
            } else if !events[0].revents().is_empty() {
                return;
            }
            // One from each in turn, so that a flood at one address leaves room for the others.
            for (listener, event) in listeners.iter().zip(&events[1..]) {
                if !event.revents().is_empty() {
                    self.accept(listener);
                }
            }
        }
    }

    fn accept(self: &Arc<Self>, listener: &Listener) {
        use ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
        match listener.accept() {
            Ok((socket, Arrival::Known(peer))) => self.admit(Arc::new(socket), peer),
            #[cfg(feature = "tls")]
            Ok((socket, Arrival::Stranger(from))) => self.admit_stranger(socket, from),
            Err(e) if matches!(e.kind(), WouldBlock | Interrupted | ConnectionAborted) => {}
            Err(error) => {
                self.clients.audit.record("daemon", "cannot-accept", error);
                thread::sleep(PAUSE);
            }
        }
    }

    pub(super) fn admit(self: &Arc<Self>, stream: Arc<dyn Stream>, peer: Peer) {
        if let Some(permit) = self.permit(&stream, peer) {
            self.start(stream, move |gate, stream| {
                connection::serve(stream, peer, &gate.clients);
                drop(permit);
            });
        }
    }

    #[cfg(feature = "tls")]
    fn admit_stranger(self: &Arc<Self>, socket: socket2::Socket, from: std::net::IpAddr) {
        let source = format!("ip:{from}");
        let place = match self.tls.enter(&socket, from) {
            Ok(place) => place,
            Err(error) => return self.clients.audit.record(source, "refused", error),
        };
        self.start(Arc::new(socket), move |gate, socket| {
            match gate.tls.shake_hands(socket, place) {
                Ok((stream, peer)) => {
                    if let Some(_permit) = gate.permit(&stream, peer) {
                        connection::serve(stream, peer, &gate.clients);
                    }
                }
                Err(error) => gate.clients.audit.record(source, "refused-tls", error),
            }
        });
    }

    /// Charges the connection to its peer, or turns it away.
    fn permit(&self, stream: &Arc<dyn Stream>, peer: Peer) -> Option<Permit<Peer>> {
        let permit = match (peer, &self.vms) {
            (Peer::Vm(cid), Some(vms)) if !vms.contains(&cid) => Err(Refusal::Unwelcome),
            _ => self.connections.acquire(peer),
        };
        let turn_away = |refusal: &Refusal| {
            self.clients.audit.record(peer, "refused", refusal);
            connection::turn_away(Arc::clone(stream), *refusal);
        };
        permit.inspect_err(turn_away).ok()
    }

    fn start(
        self: &Arc<Self>,
        stream: Arc<dyn Stream>,
        serve: impl FnOnce(&Self, Arc<dyn Stream>) + Send + 'static,
    ) {
        let mut workers = self.workers.lock();
        join(workers.extract_if(.., |worker| worker.thread.is_finished()));
        let (weak, gate) = (Arc::downgrade(&stream), Arc::clone(self));
        match spawn("daemon-client", move || serve(&gate, stream)) {
            Ok(thread) => workers.push(Worker {
                thread,
                stream: weak,
            }),
            // The stream closes, and the client tries again.
            Err(error) => self.clients.audit.record("daemon", "cannot-accept", error),
        }
    }

    /// Cuts every connection, and waits for the requests that are running.
    pub(super) fn close(&self) {
        let workers = std::mem::take(&mut *self.workers.lock());
        for stream in workers.iter().filter_map(|worker| worker.stream.upgrade()) {
            stream.shut_down();
        }
        join(workers);
    }
}

fn join(workers: impl IntoIterator<Item = Worker>) {
    for worker in workers {
        // A panic in the host has been reported already, and cost only that connection.
        let _ = worker.thread.join();
    }
}
