//! Load on a memcached server: one thread's connections, under one event loop.

mod binary;
mod reply;
mod session;
mod text;

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use self::session::Session;
use crate::error::Error;
use crate::ledger::{Ledger, Operation};
use crate::load::Protocol;
use crate::outcome::Recorder;

/// How long the server may leave every connection unanswered.
const PATIENCE: Duration = Duration::from_secs(30);
/// A fill keeps many writes in flight, so that they share the server's commits.
const FILL_CONNECTIONS: usize = 64;
const FILL_DEPTH: usize = 256;
const FILL_BYTES: usize = 8 << 20;

pub(crate) fn fill(
    address: SocketAddr,
    protocol: Protocol,
    ledger: &Ledger,
    mut writes: impl Iterator<Item = Operation>,
) -> Result<(), Error> {
    let in_flight = (FILL_BYTES / ledger.value_len()).max(1);
    let connections = in_flight.min(FILL_CONNECTIONS);
    let depth = (in_flight / connections).min(FILL_DEPTH);
    Client::connect(address, protocol, connections, depth)?.run(ledger, || writes.next(), None)
}

pub(crate) struct Client {
    poll: Poll,
    connections: Vec<(TcpStream, Session)>,
}

impl Client {
    pub(crate) fn connect(
        address: SocketAddr,
        protocol: Protocol,
        connections: usize,
        depth: usize,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let connect = |number| {
            let stream = std::net::TcpStream::connect_timeout(&address, PATIENCE)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            let both = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(&mut stream, Token(number), both)?;
            Ok((stream, Session::new(protocol, depth)))
        };
        let connections = (0..connections).map(connect).collect::<io::Result<_>>()?;
        Ok(Self { poll, connections })
    }

    /// Keeps every connection full until `next` or the recorder's window ends, then awaits the
    /// last replies.
    pub(crate) fn run(
        mut self,
        ledger: &Ledger,
        mut next: impl FnMut() -> Option<Operation>,
        mut recorder: Option<&mut Recorder>,
    ) -> Result<(), Error> {
        let mut events = Events::with_capacity(self.connections.len());
        let mut buffer = vec![0; 64 << 10];
        let (mut in_flight, mut last_reply) = (0, Instant::now());
        for (stream, session) in &mut self.connections {
            in_flight += session.refill(ledger, &mut next, Instant::now());
            send(stream, session)?;
        }
        while in_flight > 0 {
            let patience = PATIENCE.checked_sub(last_reply.elapsed());
            let patience = patience.ok_or(io::Error::from(ErrorKind::TimedOut))?;
            match self.poll.poll(&mut events, Some(patience)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            for event in &events {
                let (stream, session) = &mut self.connections[event.token().0];
                let mut readable = event.is_readable() || event.is_error();
                while readable {
                    let len = receive(stream, &mut buffer)?;
                    // A short read has emptied the socket, and new bytes will raise a new event.
                    readable = len == buffer.len() || (len > 0 && event.is_read_closed());
                    let now = Instant::now();
                    session.receive(&buffer[..len], ledger, |operation, sent| {
                        (in_flight, last_reply) = (in_flight - 1, now);
                        if let Some(recorder) = &mut recorder {
                            recorder.record(operation.is_write, 1, sent..now);
                        }
                    })?;
                    if !recorder.as_ref().is_some_and(|it| it.is_over(now)) {
                        in_flight += session.refill(ledger, &mut next, now);
                    }
                }
                send(stream, session)?;
            }
        }
        Ok(())
    }
}

/// Gives 0 if nothing has arrived.
fn receive(stream: &mut TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    match stream.read(buffer) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => other,
    }
}

fn send(stream: &mut TcpStream, session: &mut Session) -> io::Result<()> {
    while !session.unsent().is_empty() {
        match stream.write(session.unsent()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            written => session.sent(written?),
        }
    }
    Ok(())
}
