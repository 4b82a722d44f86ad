//! The kinds of stream over which a client may come.

use std::io::{self, Read};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;

use crate::listener::Socket;
use crate::shared::Shared;
use crate::stats::Counter;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// The TLS session, if there is one. It has the exporter and the client's certificates.
    fn tls(&self) -> Option<&rustls::ServerConnection> {
        None
    }

    /// Appends what has been decrypted and not read, so that it does not wait where nothing binds it.
    fn take_decrypted(&mut self, _input: &mut Vec<u8>) {}
}

impl Stream for TcpStream {}

impl Stream for UnixStream {}

impl Stream for TlsStream<TcpStream> {
    fn tls(&self) -> Option<&rustls::ServerConnection> {
        Some(self.get_ref().1)
    }

    fn take_decrypted(&mut self, input: &mut Vec<u8>) {
        // It ends with `WouldBlock`, or with what the next read reports again.
        let _ = self.get_mut().1.reader().read_to_end(input);
    }
}

/// Moves a socket to this thread's runtime, and finishes any handshake.
pub(super) async fn open(socket: Socket, shared: &Shared) -> io::Result<Box<dyn Stream>> {
    let tcp = |stream: std::net::TcpStream| {
        stream.set_nodelay(true)?;
        socket2::SockRef::from(&stream).set_keepalive(true)?;
        // Otherwise a socket shows no progress until its client has taken a megabyte or more.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10)?;
        TcpStream::from_std(stream)
    };
    Ok(match socket {
        Socket::Unix(stream) => Box::new(UnixStream::from_std(stream)?),
        Socket::Tcp(stream) => Box::new(tcp(stream)?),
        Socket::Tls(stream) => {
            let tls = shared.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?;
            let handshake = Box::pin(tls.acceptor().accept(tcp(stream)?));
            let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await;
            let stream = stream.unwrap_or_else(|elapsed| Err(elapsed.into()));
            Box::new(stream.inspect_err(|_| shared.stats.count(Counter::HandshakeErrors))?)
        }
    })
}
