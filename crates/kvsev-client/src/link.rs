//! One TLS connection, on which replies come in the order of their requests.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use kvsev_wire::attested::{self as wire, GREETING, Reply, Stage};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::Error;

/// How long to wait before asking a busy server again.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_MESSAGE: usize = 8000;

pub(crate) struct Link {
    /// Absent after a failure, since the next bytes may be the rest of an earlier reply.
    stream: Option<TlsStream<TcpStream>>,
    patience: Duration,
}

pub(crate) fn unexpected_reply() -> Error {
    io::Error::new(ErrorKind::InvalidData, "the server's reply is malformed").into()
}

async fn before<T>(deadline: Instant, io: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, "the server did not answer in time");
    timeout_at(deadline, io).await.map_err(late)?
}

fn server_name(address: &str) -> Result<ServerName<'static>, Error> {
    let host = (address.rsplit_once(':')).filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = host.and_then(|(host, _)| ServerName::try_from(host.trim_matches(['[', ']'])).ok());
    name.map(|name| name.to_owned())
        .ok_or_else(|| Error::BadInput(format!("{address:?} is not HOST:PORT")))
}

impl Link {
    pub(crate) async fn open(
        address: &str,
        config: &Arc<ClientConfig>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let name = server_name(address)?;
        let explain =
            |error: io::Error, hint| io::Error::new(error.kind(), format!("{error}{hint}"));
        let open = async {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            let handshake = TlsConnector::from(Arc::clone(config)).connect(name, tcp);
            let mut stream =
                (handshake.await).map_err(|e| explain(e, "; does it serve TLS 1.3?"))?;
            stream.write_all(GREETING).await?;
            stream.flush().await?;
            for &expected in GREETING {
                if stream.read_u8().await? != expected {
                    let why = "the server does not speak KVSEV's attested protocol";
                    return Err(io::Error::new(ErrorKind::Unsupported, why));
                }
            }
            Ok(stream)
        };
        let stream = Some(before(Instant::now() + patience, open).await?);
        Ok(Self { stream, patience })
    }

    /// The REPORT_DATA of a server that is at the other end of this very connection.
    pub(crate) fn report_data(&self, stage: Stage, store_id: &[u8; 32]) -> io::Result<[u8; 64]> {
        let (_, tls) = self.stream.as_ref().ok_or_else(broken)?.get_ref();
        let leaf = tls.peer_certificates().and_then(<[_]>::first);
        wire::report_data(stage, store_id, leaf.ok_or_else(broken)?, tls)
    }

    /// Sends a request, and returns a reply of up to `limit` bytes that is no failure.
    pub(crate) async fn call(&mut self, request: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
        let deadline = Instant::now() + self.patience;
        loop {
            let [frame] = self.exchange(&[request], [limit], deadline).await?;
            match Reply::decode(&frame) {
                Some(Reply::Busy) if Instant::now() + 2 * PAUSE < deadline => sleep(PAUSE).await,
                _ => return unless_failed(frame),
            }
        }
    }

    /// Sends `requests` together, and returns the next replies, each of up to so many bytes.
    pub(crate) async fn pipeline<const N: usize>(
        &mut self,
        requests: &[&[u8]],
        limits: [usize; N],
    ) -> Result<[Vec<u8>; N], Error> {
        let deadline = Instant::now() + self.patience;
        self.exchange(requests, limits, deadline).await
    }

    async fn exchange<const N: usize>(
        &mut self,
        requests: &[&[u8]],
        limits: [usize; N],
        deadline: Instant,
    ) -> Result<[Vec<u8>; N], Error> {
        let mut stream = self.stream.take().ok_or_else(broken)?;
        for request in requests {
            before(deadline, wire::send(&mut stream, request)).await?;
        }
        let mut frames = [const { Vec::new() }; N];
        for (frame, limit) in frames.iter_mut().zip(limits) {
            let received = before(deadline, wire::receive(&mut stream, limit)).await?;
            *frame = received.map_err(|_| unexpected_reply())?;
        }
        self.stream = Some(stream);
        Ok(frames)
    }
}

pub(crate) fn unless_failed(frame: Vec<u8>) -> Result<Vec<u8>, Error> {
    match Reply::decode(&frame) {
        Some(Reply::Busy) => Err(Error::Server("it is too busy".into())),
        Some(Reply::Failed(why)) => Err(Error::Server(as_text(why))),
        _ => Ok(frame),
    }
}

fn broken() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "an earlier request broke it")
}

/// The server's words must not steer a terminal, or forge a line of a log. So later lines are indented.
fn as_text(message: &str) -> String {
    let is_safe = |c: char| matches!(c, ' '..='~' | '\n') || c.is_alphanumeric();
    let mut chars = message.chars().map(|c| if is_safe(c) { c } else { '?' });
    let mut text = String::from_iter(chars.by_ref().take(LONGEST_MESSAGE));
    text.extend(chars.next().map(|_| '…'));
    text.replace('\n', "\n    ")
}
