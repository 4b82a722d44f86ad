//! The socket's file: private from the start, and removed only if it is ours or dead.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use snp_host_client::Address;
use snp_transport::Deadline;
use socket2::{Domain, SockAddr, Socket, Type};

pub(super) const BACKLOG: i32 = 1024;
const OWNER_ONLY: u32 = 0o600;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const PROBE_PATIENCE: Duration = Duration::from_millis(100);

/// The longest path that a socket's address can hold.
const MAX_PATH: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

/// Why a daemon could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenError {
    /// No address was given.
    #[error("a daemon needs an address to listen at")]
    NoAddress,
    /// The path does not fit in a socket's address.
    #[error("{0:?} is too long: a socket's path has at most {MAX_PATH} bytes")]
    PathTooLong(PathBuf),
    /// The socket's folder, which this names, does not exist.
    #[error("the folder {0:?} does not exist")]
    NoFolder(PathBuf),
    /// Another process listens at the path.
    #[error("another process is listening at {0:?}")]
    InUse(PathBuf),
    /// The path names a file, folder or link, which was left alone.
    #[error("{0:?} exists and is not a socket")]
    NotASocket(PathBuf),
    /// A `tls:` address was given without credentials.
    #[error("{0} needs credentials, which `kvsev host-certs` makes")]
    NoCredentials(Address),
    /// A `vsock:` address was given, but no VM is allowed in.
    #[error("{0} would serve nobody, since no VM's context id is allowed")]
    NoVms(Address),
    /// This program was built without the feature for that kind of address.
    #[error("this program was built without support for addresses like {0}")]
    Unsupported(Address),
    /// The operating system refused.
    #[error("cannot listen at {0:?}: {1}")]
    Io(PathBuf, io::Error),
    /// The operating system refused a vsock or TCP port.
    #[error("cannot listen at {0}: {1}")]
    Port(Address, io::Error),
    /// The operating system refused a thread, a descriptor or a seccomp filter.
    #[error("cannot start the daemon: {0}")]
    Start(io::Error),
}

/// A listening socket's file, which is removed when this is dropped.
pub(super) struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    pub(super) fn bind(path: &Path, mode: u32) -> Result<(Socket, Self), ListenError> {
        if path.as_os_str().len() > MAX_PATH {
            return Err(ListenError::PathTooLong(path.into()));
        }
        let folder = match path.parent() {
            Some(folder) if folder != Path::new("") => folder,
            _ => Path::new("."),
        };
        let failed = |error| ListenError::Io(path.into(), error);
        if !folder.try_exists().map_err(failed)? || !folder.is_dir() {
            return Err(ListenError::NoFolder(folder.into()));
        }
        // Otherwise two daemons that start together could each take the other's socket for dead.
        let _turn = lock(folder).map_err(failed)?;
        remove_if_stale(path)?;
        Self::create(path, mode).map_err(failed)
    }

    fn create(path: &Path, mode: u32) -> io::Result<(Socket, Self)> {
        // The process may have changed its working directory by the time the file is removed.
        let absolute = std::path::absolute(path)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // Linux gives the file the socket's own mode, less the umask. Any other mode is set before
        // `listen`, until when nobody can connect.
        #[cfg(target_os = "linux")]
        rustix::fs::fchmod(&socket, OWNER_ONLY.into())?;
        socket.bind(&SockAddr::unix(path)?)?;
        if cfg!(not(target_os = "linux")) || mode != OWNER_ONLY {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        let file = Self {
            path: absolute,
            identity: identity(path)?,
        };
        Ok((socket, file))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            // A file that stays is replaced by the next daemon.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn lock(folder: &Path) -> io::Result<File> {
    let (folder, deadline) = (File::open(folder)?, Deadline::after(LOCK_PATIENCE));
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if deadline.left().is_zero() => {
                return Err(io::Error::other("another process keeps its folder locked"));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn remove_if_stale(path: &Path) -> Result<(), ListenError> {
    let removed = match fs::symlink_metadata(path) {
        Ok(file) if !file.file_type().is_socket() => {
            return Err(ListenError::NotASocket(path.into()));
        }
        Ok(_) => match snp_transport::connect_unix(path, Deadline::after(PROBE_PATIENCE)) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(error) if error.kind() != ErrorKind::TimedOut => Err(error),
            _ => return Err(ListenError::InUse(path.into())),
        },
        Err(error) => Err(error),
    };
    match removed {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(ListenError::Io(path.into(), error))
        }
        _ => Ok(()),
    }
}
