//! Without abstract names, the socket lies in a private folder among the store's files.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use super::Spot;

const FOLDER: &str = "control";
const SOCKET: &str = "control/socket";

fn directory(spot: &Spot) -> io::Result<&Path> {
    match spot {
        Spot::Directory(path) => Ok(path),
        Spot::Bucket(_) => Err(io::Error::new(
            io::ErrorKind::NotFound,
            "for a bucket that takes Linux",
        )),
    }
}

/// The caller has locked the directory, so any socket that is there was left by a dead server.
pub(super) fn bind(spot: &Spot) -> io::Result<UnixListener> {
    let directory = directory(spot)?;
    let _ = fs::remove_file(directory.join(SOCKET));
    let _ = fs::remove_dir(directory.join(FOLDER));
    DirBuilder::new()
        .mode(0o700)
        .create(directory.join(FOLDER))?;
    UnixListener::bind(directory.join(SOCKET))
}

pub(super) fn connect(spot: &Spot) -> io::Result<UnixStream> {
    UnixStream::connect(directory(spot)?.join(SOCKET))
}

/// Nobody else can enter the folder.
pub(super) fn is_own_user_or_root(_: &UnixStream) -> io::Result<bool> {
    Ok(true)
}
