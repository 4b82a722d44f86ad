//! The socket on which a server takes its owner's tasks. No memcached client comes near it.
//!
//! A request is one task, up to the end of the stream. A backup's comes with its open file, so that
//! the caller's rights and the caller's view of the file system count. Its reply is the exit status, the length of
//! the text as 8 bytes, and the text.

#[cfg_attr(not(target_os = "linux"), path = "control/in_directory.rs")]
mod place;

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use kvsev::Store;
use kvsev_server::Handle;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use sha2::{Digest, Sha256};
use tracing::info;

use super::task::{Report, Task};
use crate::store::{OwnerKeyArgs, PlaceArgs};

const LONGEST_REQUEST: u64 = 64 << 10;
/// A scrub lists up to 64 MiB of keys, each byte of which may take four.
const LONGEST_REPLY: u64 = 512 << 20;
/// For sending a request or taking a reply. The task itself takes as long as it takes.
const PATIENCE: Duration = Duration::from_secs(30);
/// A bucket's primary may be frozen, and have a successor.
const HEAD_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 500_000_000,
};

/// What names a server's socket.
#[derive(Clone, Debug)]
pub(crate) enum Spot {
    Directory(PathBuf),
    /// A digest of its URL and the store's id.
    Bucket(String),
}

impl Spot {
    pub(crate) fn of(
        place: &PlaceArgs,
        store_id: impl FnOnce() -> anyhow::Result<[u8; 32]>,
    ) -> anyhow::Result<Self> {
        if let Some(directory) = &place.data_dir {
            return Ok(Self::Directory(directory.clone()));
        }
        let url = place.data_url.as_deref().unwrap_or_default();
        let digest = Sha256::new_with_prefix(store_id()?).chain_update(url.trim_end_matches('/'));
        Ok(Self::Bucket(hex::encode(digest.finalize())))
    }

    pub(super) fn named(place: &PlaceArgs, key: &OwnerKeyArgs) -> anyhow::Result<Self> {
        const NO_KEY: &str = "--data-url needs --owner-key FILE or --owner-key-command";
        Self::of(place, || Ok(key.load(None)?.context(NO_KEY)?.store_id()))
    }
}

/// Takes tasks until the result is dropped.
pub(crate) fn listen(spot: Spot, store: Store, server: Handle) -> io::Result<impl Sized> {
    let mut listener = match (place::bind(&spot), &spot) {
        // An earlier primary on this machine may have yet to notice its successor.
        (Err(error), Spot::Bucket(_)) if error.kind() == ErrorKind::AddrInUse => None,
        (bound, _) => Some(bound?),
    };
    let guard = Arc::new(());
    let wanted = Arc::downgrade(&guard);
    let run = move || {
        while wanted.strong_count() > 0 {
            listener = listener.take().or_else(|| place::bind(&spot).ok());
            if (listener.as_ref()).is_none_or(|it| accept(it, &store, &server).is_err()) {
                thread::sleep(PAUSE_AFTER_ERROR);
            }
        }
    };
    let thread = thread::Builder::new().name("kvsev-control".into());
    thread.spawn(run).map(|_| guard)
}

/// Starts a task, if one comes soon.
fn accept(listener: &UnixListener, store: &Store, server: &Handle) -> io::Result<()> {
    if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&TICK))? == 0 {
        return Ok(());
    }
    let (mut stream, _) = listener.accept()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    // A stranger gets no thread, and nothing that it sends is read.
    if !place::is_own_user_or_root(&stream)? {
        let refusal = Report::failure("only the server's user and root may ask it");
        return send(&mut stream, &refusal).or(Ok(()));
    }
    let (store, server) = (store.clone(), server.clone());
    let task = thread::Builder::new().name("kvsev-upkeep".into());
    task.spawn(move || serve(stream, &store, &server)).map(drop)
}

fn serve(mut stream: UnixStream, store: &Store, server: &Handle) -> io::Result<()> {
    let (request, file) = receive_request(&stream)?;
    let Some(task) = Task::decode(&request) else {
        return send(
            &mut stream,
            &Report::failure("the server is of another release"),
        );
    };
    let report = task.perform(store, file);
    if task == Task::Repair {
        server.recount();
    }
    if task != Task::Head {
        let summary = report.text.lines().next_back().unwrap_or_default();
        info!("{task:?}: {}", summary.escape_debug());
    }
    send(&mut stream, &report)
}

/// Any file travels with the first byte.
fn send_request(mut stream: &UnixStream, request: &[u8], file: Option<&File>) -> io::Result<()> {
    let files = Vec::from_iter(file.map(File::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let (first, rest) = request.split_at(1);
    rustix::net::sendmsg(
        stream,
        &[IoSlice::new(first)],
        &mut control,
        SendFlags::empty(),
    )?;
    stream.write_all(rest)?;
    stream.shutdown(Shutdown::Write)
}

fn receive_request(stream: &UnixStream) -> io::Result<(Vec<u8>, Option<File>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut request) = (RecvAncillaryBuffer::new(&mut space), vec![0]);
    rustix::net::recvmsg(
        stream,
        &mut [IoSliceMut::new(&mut request)],
        &mut control,
        RecvFlags::empty(),
    )?;
    stream.take(LONGEST_REQUEST).read_to_end(&mut request)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((request, file.map(File::from)))
}

fn send(stream: &mut UnixStream, Report { status, text }: &Report) -> io::Result<()> {
    let length = (text.len() as u64).to_le_bytes();
    stream.write_all(&[&[*status], &length[..], text.as_bytes()].concat())
}

/// The first thing to ask. With `None`, no server on this machine will do a task.
pub(super) fn ask_head(spot: &Spot) -> anyhow::Result<Option<Report>> {
    match (ask(spot, &Task::Head, None), spot) {
        // A bucket can be read beside its primary.
        (Err(error), Spot::Bucket(_)) => say!("kvsev: {error:#}. The bucket is read instead"),
        (Ok(Some(Report { status: 1.., text })), Spot::Bucket(_)) => {
            say!("kvsev: {text}. The bucket is read instead");
        }
        (outcome, _) => return outcome,
    }
    Ok(None)
}

/// `None` if no server on this machine has the store open.
pub(super) fn ask(spot: &Spot, task: &Task, file: Option<&File>) -> anyhow::Result<Option<Report>> {
    let mut stream = match place::connect(spot) {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        stream => stream.context("cannot reach the store's server")?,
    };
    if let (Spot::Bucket(_), Task::Head) = (spot, task) {
        stream.set_read_timeout(Some(HEAD_PATIENCE))?;
    }
    // A server that refuses us closes first, and its reply says why.
    let _ = send_request(&stream, &task.encode(), file);

    const CUT_OFF: &str = "the server stopped before it had answered";
    let (mut header, mut text) = ([0; 9], String::new());
    stream.read_exact(&mut header).context(CUT_OFF)?;
    let [status, length @ ..] = header;
    let length = u64::from_le_bytes(length);
    stream
        .take(length.min(LONGEST_REPLY))
        .read_to_string(&mut text)?;
    ensure!(text.len() as u64 == length, CUT_OFF);
    Ok(Some(Report { status, text }))
}
