//! On Linux the socket has an abstract name, made of the directory's device and inode, or of the bucket.
//!
//! So it leaves nothing among the store's files, and works for a path of any length. Such a name has
//! no permissions, so each end asks the kernel who the other is.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{fs, io};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use super::Spot;

/// Also gives the directory's owner.
fn address(spot: &Spot) -> io::Result<(SocketAddr, Option<u32>)> {
    let (name, owner) = match spot {
        Spot::Directory(path) => {
            let found = fs::metadata(path)?;
            (
                format!("kvsev/{}/{}", found.dev(), found.ino()),
                Some(found.uid()),
            )
        }
        Spot::Bucket(digest) => (format!("kvsev/{digest}"), None),
    };
    Ok((SocketAddr::from_abstract_name(name)?, owner))
}

pub(super) fn bind(spot: &Spot) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&address(spot)?.0)
}

pub(super) fn connect(spot: &Spot) -> io::Result<UnixStream> {
    let (address, owner) = address(spot)?;
    let stream = UnixStream::connect_addr(&address)?;
    let user = socket_peercred(&stream)?.uid.as_raw();
    if Some(user) != owner && !is_own_user_or_root(&stream)? {
        let why = format!("user {user} answers for it, but does not own it or run this command");
        return Err(io::Error::other(why));
    }
    Ok(stream)
}

pub(super) fn is_own_user_or_root(peer: &UnixStream) -> io::Result<bool> {
    let user = socket_peercred(peer)?.uid;
    Ok(user.is_root() || user == geteuid())
}
