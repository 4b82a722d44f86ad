//! The three kinds of listening socket, and what each knows of a new connection.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use socket2::{SockAddr, Socket, Type};

use super::{
    Address, ListenError, Peer,
    socket::{BACKLOG, SocketFile},
};

/// It never blocks.
pub(super) struct Listener {
    socket: Socket,
    /// With the port that the system chose, if it was asked to.
    pub(super) address: Address,
    _file: Option<SocketFile>,
}

pub(super) enum Arrival {
    /// The kernel says who it is.
    Known(Peer),
    /// It has yet to show a certificate.
    #[cfg(feature = "tls")]
    Stranger(std::net::IpAddr),
}

impl Listener {
    pub(super) fn bind(address: &Address, socket_mode: u32) -> Result<Self, ListenError> {
        let bound = match address {
            Address::Unix(path) => {
                let (socket, file) = SocketFile::bind(path, socket_mode)?;
                return Ok(Self {
                    socket,
                    address: address.clone(),
                    _file: Some(file),
                });
            }
            Address::Vsock { cid, port } => snp_transport::vsock_address(*cid, *port)
                .and_then(|local| listen(&local))
                .map(|socket| (socket, address.clone())),
            #[cfg(feature = "tls")]
            Address::Tls { host, port } => listen_tcp(host, *port),
            _ => return Err(ListenError::Unsupported(address.clone())),
        };
        let (socket, address) = bound.map_err(|e| ListenError::Port(address.clone(), e))?;
        Ok(Self {
            socket,
            address,
            _file: None,
        })
    }

    pub(super) fn accept(&self) -> io::Result<(Socket, Arrival)> {
        let (socket, remote) = self.socket.accept()?;
        if cfg!(not(target_os = "linux")) {
            // The BSDs hand down the listener's mode.
            socket.set_nonblocking(false)?;
        }
        let arrival = identify(&socket, &remote)?;
        Ok((socket, arrival))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn listen(local: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(local.domain(), Type::STREAM, None)?;
    if local.as_socket().is_some() {
        // A restart must not wait for the last daemon's connections to time out.
        socket.set_reuse_address(true)?;
    }
    socket.bind(local)?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

#[cfg(feature = "tls")]
fn listen_tcp(host: &str, port: u16) -> io::Result<(Socket, Address)> {
    let local = std::net::ToSocketAddrs::to_socket_addrs(&(host, port))?.next();
    let local = local.ok_or_else(|| io::Error::other("its name has no address"))?;
    let socket = listen(&local.into())?;
    let port = socket
        .local_addr()?
        .as_socket()
        .map_or(port, |it| it.port());
    let host = host.into();
    Ok((socket, Address::Tls { host, port }))
}

fn identify(socket: &Socket, remote: &SockAddr) -> io::Result<Arrival> {
    #[cfg(feature = "tls")]
    if let Some(remote) = remote.as_socket() {
        return Ok(Arrival::Stranger(remote.ip().to_canonical()));
    }
    #[cfg(target_os = "linux")]
    if let Some((cid, _)) = remote.as_vsock_address() {
        return Ok(Arrival::Known(Peer::Vm(cid)));
    }
    match remote.is_unix() {
        true => user_of(socket).map(|uid| Arrival::Known(Peer::User(uid))),
        false => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn user_of(socket: &Socket) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = libc::socklen_t::try_from(size_of_val(&peer)).map_err(io::Error::other)?;
    let (fd, level) = (std::os::fd::AsRawFd::as_raw_fd(socket), libc::SOL_SOCKET);
    // rustix's type cannot hold the pid 0, which a peer in another container has.
    // SAFETY: `peer` has the `len` bytes that the kernel may write, and any contents are valid.
    match unsafe {
        libc::getsockopt(
            fd,
            level,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut len,
        )
    } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code)]
fn user_of(socket: &Socket) -> io::Result<u32> {
    let (fd, mut uid, mut gid) = (std::os::fd::AsRawFd::as_raw_fd(socket), 0, 0);
    // SAFETY: both pointers are valid places for an id.
    match unsafe { libc::getpeereid(fd, &raw mut uid, &raw mut gid) } {
        0 => Ok(uid),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_named_by_its_vsock_address_or_by_its_user() {
        let (socket, _other) = Socket::pair(socket2::Domain::UNIX, Type::STREAM, None).unwrap();
        let peer = |remote: SockAddr| match identify(&socket, &remote) {
            Ok(Arrival::Known(peer)) => Some(peer),
            _ => None,
        };
        assert_eq!(peer(SockAddr::vsock(7, 1025)), Some(Peer::Vm(7)));
        let user = Peer::User(rustix::process::geteuid().as_raw());
        assert_eq!(peer(socket.peer_addr().unwrap()), Some(user));
    }
}
