//! Unix, vsock and TCP sockets as a [`Stream`].

use std::{
    io::{self, ErrorKind, Read},
    net::Shutdown,
    path::Path,
    time::Duration,
};

use socket2::{Domain, SockAddr, Socket, Type};

use super::{Deadline, Stream};

/// Linux restarts a write's timeout for each buffer that it allocates. This much fits in one.
pub(crate) const MAX_WRITE: usize = 16 << 10;

/// Connects, or fails with [`ErrorKind::TimedOut`] if the listener's backlog stays full.
pub fn connect_unix(path: &Path, deadline: Deadline) -> io::Result<Socket> {
    let address = SockAddr::unix(path)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    loop {
        socket.set_write_timeout(Some(timeout(deadline)?))?;
        match socket.connect(&address) {
            Ok(()) => return Ok(socket),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(e) => return Err(e),
        }
    }
}

pub(crate) fn connect(address: &SockAddr, deadline: Deadline) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect_timeout(address, deadline.left())?;
    Ok(socket)
}

/// Half of the time left, but never so little that it rounds to zero, which means no timeout.
pub(crate) fn timeout(deadline: Deadline) -> io::Result<Duration> {
    match deadline.left() {
        Duration::ZERO => Err(ErrorKind::TimedOut.into()),
        left => Ok((left / 2).max(Duration::from_millis(1))),
    }
}

/// A vsock port's address, on a system that has them.
pub fn vsock_address(cid: u32, port: u32) -> io::Result<SockAddr> {
    #[cfg(target_os = "linux")]
    return Ok(SockAddr::vsock(cid, port));
    #[cfg(not(target_os = "linux"))]
    return Err(io::Error::other(format!("vsock:{cid}:{port} needs Linux")));
}

impl Stream for Socket {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::read(&mut &*self, buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_WRITE)];
        // An application that has not ignored SIGPIPE must outlive its daemon. On a Mac, socket2
        // sets an option to that effect.
        #[cfg(target_os = "linux")]
        return self.send_with_flags(bytes, libc::MSG_NOSIGNAL);
        #[cfg(not(target_os = "linux"))]
        return self.send(bytes);
    }

    fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Socket::set_read_timeout(self, timeout)
    }

    fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Socket::set_write_timeout(self, timeout)
    }

    fn shut_down(&self) {
        // It fails only if the stream has ended already.
        let _ = self.shutdown(Shutdown::Both);
    }
}
