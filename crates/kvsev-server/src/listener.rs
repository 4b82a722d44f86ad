//! Listens, and hands each client to a worker.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, os};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use socket2::{Domain, SockAddr, Type};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::endpoint::Endpoint;
use crate::shared::Shared;
use crate::stats::Counter;

/// How long accepting pauses after an error, which is mostly a lack of descriptors.
pub(crate) const PAUSE: Duration = Duration::from_millis(50);

/// A socket that belongs to no runtime yet.
pub(crate) enum Socket {
    Tcp(std::net::TcpStream),
    Tls(std::net::TcpStream),
    Unix(os::unix::net::UnixStream),
}

pub(crate) struct Client {
    pub(crate) socket: Socket,
    pub(crate) peer: Option<SocketAddr>,
    /// Its listener's place in the settings.
    pub(crate) listener: usize,
    /// Its place under the connection limit.
    pub(crate) seat: OwnedSemaphorePermit,
}

pub(crate) enum Listener {
    Tcp(TcpListener),
    Tls(TcpListener),
    Unix(
        UnixListener,
        #[expect(dead_code, reason = "it is only dropped")] SocketFile,
    ),
}

pub(crate) struct SocketFile {
    path: PathBuf,
    /// By the end, the path may lead to a newer server's socket.
    identity: (u64, u64),
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            // A socket that is left behind is replaced at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn listen_tcp(address: SocketAddr, backlog: i32) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(socket)
}

pub(crate) fn bind_tcp(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = listen_tcp(address, backlog)?;
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket.into())
}

/// Whether `path` is a socket that its server has left behind.
fn is_stale(path: &Path) -> bool {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    is_socket && os::unix::net::UnixStream::connect(path).is_err_and(is_dead)
}

/// Fails as [`Listener::bind`] would, and touches no file. A TCP address is taken until the socket
/// is dropped.
pub(crate) fn try_binding(endpoint: &Endpoint) -> io::Result<Option<socket2::Socket>> {
    let path = match endpoint {
        Endpoint::Tcp(at) | Endpoint::Tls(at) => return listen_tcp(*at, 0).map(Some),
        Endpoint::Unix { path, .. } => path,
    };
    SockAddr::unix(path)?;
    match fs::symlink_metadata(path) {
        Ok(_) if !is_stale(path) => return Err(Errno::EADDRINUSE.into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let rights = AccessFlags::W_OK | AccessFlags::X_OK;
    // `bind` goes by the effective user, and plain `access` by the real one.
    faccessat(AT_FDCWD, folder, rights, AtFlags::AT_EACCESS)?;
    Ok(None)
}

/// Nobody can connect before `listen`, so the mode holds from the start.
fn bind_unix(path: &Path, permissions: u32, backlog: i32) -> io::Result<Listener> {
    if is_stale(path) {
        fs::remove_file(path)?;
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let file = SocketFile {
        path: std::path::absolute(path)?,
        identity: identity(path)?,
    };
    fs::set_permissions(path, fs::Permissions::from_mode(permissions))?;
    socket.listen(backlog)?;
    socket.set_nonblocking(true)?;
    let listener = UnixListener::from_std(os::fd::OwnedFd::from(socket).into())?;
    Ok(Listener::Unix(listener, file))
}

impl Listener {
    /// Also returns the endpoint with the port that it got.
    pub(crate) fn bind(endpoint: &Endpoint, backlog: i32) -> io::Result<(Self, Endpoint)> {
        let tcp = |address| {
            let listener = bind_tcp(address, backlog)?;
            io::Result::Ok((listener.local_addr()?, listener))
        };
        match endpoint {
            Endpoint::Tcp(at) => tcp(*at).map(|(at, new)| (Self::Tcp(new), Endpoint::Tcp(at))),
            Endpoint::Tls(at) => tcp(*at).map(|(at, new)| (Self::Tls(new), Endpoint::Tls(at))),
            Endpoint::Unix { path, permissions } => {
                Ok((bind_unix(path, *permissions, backlog)?, endpoint.clone()))
            }
        }
    }

    async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        let tcp = async |listener: &TcpListener, kind: fn(_) -> Socket| {
            let (stream, peer) = listener.accept().await?;
            Ok((kind(stream.into_std()?), Some(peer)))
        };
        match self {
            Self::Tcp(listener) => tcp(listener, Socket::Tcp).await,
            Self::Tls(listener) => tcp(listener, Socket::Tls).await,
            Self::Unix(listener, _) => {
                Ok((Socket::Unix(listener.accept().await?.0.into_std()?), None))
            }
        }
    }

    /// The connection limit bounds the workers' channels.
    pub(crate) async fn run(
        self,
        listener: usize,
        shared: Arc<Shared>,
        workers: Vec<mpsc::UnboundedSender<Client>>,
    ) {
        for worker in workers.iter().cycle() {
            let (socket, peer) = match self.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    shared.stats.count(Counter::ListenDisabled);
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
            };
            match Arc::clone(&shared.seats).try_acquire_owned() {
                Ok(seat) => {
                    shared.stats.count(Counter::TotalConnections);
                    // A worker ends only when the server stops.
                    let _ = worker.send(Client {
                        socket,
                        peer,
                        listener,
                        seat,
                    });
                }
                Err(_) => {
                    shared.stats.count(Counter::RejectedConnections);
                    turn_away(socket);
                }
            }
        }
    }
}

fn turn_away(socket: Socket) {
    const REFUSAL: &[u8] = b"ERROR Too many open connections\r\n";
    // A new socket takes so few bytes at once, and the client loses nothing if it does not.
    let _ = match socket {
        Socket::Tcp(mut stream) => stream.write(REFUSAL),
        Socket::Unix(mut stream) => stream.write(REFUSAL),
        Socket::Tls(_) => Ok(0),
    };
}
