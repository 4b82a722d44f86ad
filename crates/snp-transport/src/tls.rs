//! Either end of TLS, over another [`Stream`].

use std::{
    fmt,
    io::{self, ErrorKind, IoSlice, Read, Write},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustls::{ClientConnection, Connection, ServerConnection, server::ParsedCertificate};

use super::{Deadline, Stream, socket};
use crate::Credentials;

/// A stream whose peer has shown a certificate from the same authority.
///
/// Whatever TLS refuses, during the handshake or later, is [`ErrorKind::InvalidData`].
pub struct TlsStream {
    inner: Arc<dyn Stream>,
    state: Mutex<State>,
}

struct State {
    tls: Connection,
    /// The bytes of an unfinished write, which are already encrypted.
    accepted: usize,
}

impl TlsStream {
    /// Shakes hands as a client of the daemon that is called `name`.
    ///
    /// The daemon judges this end's certificate afterwards, so the first read reports its refusal.
    pub fn connect(
        inner: Arc<dyn Stream>,
        credentials: &Credentials,
        name: &str,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let name = name.to_owned().try_into().map_err(refused)?;
        let tls = ClientConnection::new(Arc::clone(&credentials.client), name);
        Self::shake_hands(inner, tls.map_err(refused)?.into(), deadline)
    }

    /// Shakes hands as the daemon. Also returns the client's public key, in DER.
    pub fn accept(
        inner: Arc<dyn Stream>,
        credentials: &Credentials,
        deadline: Deadline,
    ) -> io::Result<(Self, Vec<u8>)> {
        let tls = ServerConnection::new(Arc::clone(&credentials.server));
        let mut stream = Self::shake_hands(inner, tls.map_err(refused)?.into(), deadline)?;
        let chain = stream.state.get_mut().tls.peer_certificates();
        let leaf = chain.and_then(<[_]>::first);
        let leaf = leaf.ok_or_else(|| refused(rustls::Error::NoCertificatesPresented))?;
        let leaf = ParsedCertificate::try_from(leaf).map_err(refused)?;
        let key = leaf.subject_public_key_info().to_vec();
        Ok((stream, key))
    }

    fn shake_hands(
        inner: Arc<dyn Stream>,
        mut tls: Connection,
        deadline: Deadline,
    ) -> io::Result<Self> {
        while tls.is_handshaking() || tls.wants_write() {
            let timeout = Some(socket::timeout(deadline)?);
            let moved = if tls.wants_write() {
                inner.set_write_timeout(timeout)?;
                tls.write_tls(&mut Io(&*inner))
            } else {
                inner.set_read_timeout(timeout)?;
                receive(&mut tls, &*inner)
            };
            match moved {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(e) => return Err(e),
            }
        }
        inner.set_read_timeout(None)?;
        let state = Mutex::new(State { tls, accepted: 0 });
        Ok(Self { inner, state })
    }
}

/// Reads from the network once, and decrypts what came.
fn receive(tls: &mut Connection, inner: &dyn Stream) -> io::Result<usize> {
    let count = tls.read_tls(&mut Io(inner))?;
    if let Err(error) = tls.process_new_packets() {
        // The alert tells the peer why, if the peer still listens.
        let _ = inner.set_write_timeout(Some(Duration::from_millis(100)));
        let _ = tls.write_tls(&mut Io(inner));
        return Err(refused(error));
    }
    Ok(count)
}

fn refused(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

// Each call touches the network at most once, so a peer that trickles cannot stretch a deadline.
impl Stream for TlsStream {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let tls = &mut self.state.lock().tls;
        match tls.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            done => return done,
        }
        match receive(tls, &*self.inner)? {
            // Messages have lengths, so an end that TLS did not announce can pass for no other.
            0 => Ok(0),
            _ => tls.reader().read(buffer),
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let State { tls, accepted } = &mut *self.state.lock();
        if *accepted == 0 {
            // With a record's overhead, this still fits in one write to the socket.
            let len = bytes.len().min(socket::MAX_WRITE - 256);
            *accepted = tls.writer().write(&bytes[..len])?;
        }
        tls.write_tls(&mut Io(&*self.inner))?;
        match tls.wants_write() {
            true => Err(ErrorKind::WouldBlock.into()),
            false => Ok(std::mem::take(accepted)),
        }
    }

    fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.inner.set_read_timeout(timeout)
    }

    fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.inner.set_write_timeout(timeout)
    }

    fn shut_down(&self) {
        self.inner.shut_down();
    }
}

impl fmt::Debug for TlsStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TlsStream").field(&self.inner).finish()
    }
}

struct Io<'a>(&'a dyn Stream);

impl Read for Io<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Io<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    /// Keeps a flight of the handshake, or an alert and what precedes it, in one write.
    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        match records {
            [only] => self.write(only),
            _ => self.write(&records.iter().map(|it| &**it).collect::<Vec<_>>().concat()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
