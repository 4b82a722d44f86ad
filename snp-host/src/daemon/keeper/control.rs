//! The control socket: a byte from the front, and a byte back that may bring a descriptor.
//!
//! Descriptors travel only to the front, so the keeper holds none that the front chose.

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    cmsg_space,
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};

pub(super) const LAUNCH_CHANNEL: u8 = b'l';
pub(super) const RUN_CHANNEL: u8 = b'r';
pub(super) const LOG_PAGES: u8 = b'p';
#[cfg(feature = "tls")]
pub(super) const OPEN_CREDENTIALS: u8 = b'c';

pub(super) fn answer(control: &UnixStream, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        rights.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let byte = [IoSlice::new(&[0])];
    retry_on_intr(|| sendmsg(control, &byte, &mut rights, SendFlags::empty()))?;
    Ok(())
}

/// Brings no descriptor if the keeper has none to give, or the front has no room for one.
pub(super) fn read_answer(control: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut bytes = [IoSliceMut::new(&mut byte)];
    let read = retry_on_intr(|| recvmsg(control, &mut bytes, &mut rights, RecvFlags::empty()))?;
    if read.bytes == 0 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }))
}
