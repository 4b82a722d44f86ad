//! The keeper's own process.

use std::{
    fmt,
    io::{self, Read, Write},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::JoinHandle,
    time::Duration,
};

use snp_mailbox::{
    Host,
    wire::{Fingerprint, MAX_FRAME, Outcome, Reply, frame},
};
use snp_transport::{Channel, ChannelError, Deadline};
use socket2::Socket;

use super::{Duty, control, holdings::Holdings};
use crate::{
    confinement,
    daemon::{AuditLog, Limits, spawn},
    rules::faulted,
};

/// The keeper's end of a channel, and its thread.
type Served = (Arc<Socket>, JoinHandle<()>);

/// A keeper's host, and what the front is told of it.
#[must_use]
pub struct Backing {
    host: Arc<dyn Host>,
    description: String,
    capacity: usize,
    #[cfg(feature = "tls")]
    credentials: Option<std::path::PathBuf>,
}

impl Backing {
    /// The front gets the text as [`Keeper::description`](super::Keeper::description).
    pub fn new(host: Arc<dyn Host>, description: impl Into<String>) -> Self {
        Self {
            host,
            description: description.into(),
            capacity: usize::MAX,
            #[cfg(feature = "tls")]
            credentials: None,
        }
    }

    /// Says that the host can run only this many guests at once.
    pub fn capacity(mut self, guests: usize) -> Self {
        self.capacity = guests;
        self
    }

    /// Names the one file that the keeper opens for the front, at each
    /// [`Daemon::reload_credentials`](crate::daemon::Daemon::reload_credentials).
    #[cfg(feature = "tls")]
    pub fn credentials(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.credentials = Some(path.into());
        self
    }
}

impl fmt::Debug for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backing").field(&self.description).finish()
    }
}

/// Makes this process the keeper of the daemon that [spawned](super::Keeper::spawn) it, until that
/// daemon stops or dies. **The process is restricted for good.**
///
/// It can no longer be dumped by the time that `build` loads any secret.
pub fn keep<E: From<io::Error>>(
    limits: Limits,
    audit: AuditLog,
    build: impl FnOnce() -> Result<Backing, E>,
) -> Result<(), E> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let log = audit.clone();
    confinement::forbid_dumps()?;
    confinement::confine_runners(move |call| log.record("keeper", "forbidden", call))?;
    let Backing {
        host,
        description,
        capacity,
        #[cfg(feature = "tls")]
        credentials,
    } = build()?;
    let holdings = Arc::new(Holdings::new(host, &limits, audit.clone()));
    let greeting = [&capacity.to_ne_bytes(), description.as_bytes()].concat();
    (&control).write_all(&frame(&greeting))?;

    // Each of the front's connections may come to use one channel of each kind.
    let most = limits.connections.saturating_add(4).saturating_mul(2);
    let mut threads = Vec::<Served>::new();
    let mut wish = [0];
    while (&control).read_exact(&mut wish).is_ok() {
        let duty = match wish[0] {
            control::LAUNCH_CHANNEL => Duty::Launch,
            control::RUN_CHANNEL => Duty::Run,
            control::LOG_PAGES => {
                holdings.log_pages();
                continue;
            }
            #[cfg(feature = "tls")]
            control::OPEN_CREDENTIALS => {
                let file = (credentials.as_deref()).and_then(|it| open_credentials(it, &audit));
                match control::answer(&control, file.as_ref().map(AsFd::as_fd)) {
                    Ok(()) => continue,
                    Err(_) => break,
                }
            }
            _ => {
                holdings.deny("the control socket carried an unknown wish");
                break;
            }
        };
        threads.retain(|(_, thread)| !thread.is_finished());
        let opened = (threads.len() < most).then(|| open(duty, &holdings).ok());
        let (theirs, thread) = opened.flatten().unzip();
        threads.extend(thread);
        if control::answer(&control, theirs.as_ref().map(AsFd::as_fd)).is_err() {
            break;
        }
    }

    for (socket, thread) in threads {
        let _ = socket.shutdown(Shutdown::Both);
        // A panic has been reported already.
        let _ = thread.join();
    }
    drop(holdings);
    audit.close();
    Ok(())
}

/// Only the front reads the file, so the TLS key stays out of the process that runs guests.
#[cfg(feature = "tls")]
fn open_credentials(path: &std::path::Path, audit: &AuditLog) -> Option<std::fs::File> {
    snp_transport::open_credentials(path)
        .inspect_err(|why| audit.record("keeper", "cannot-open", why))
        .ok()
}

/// Returns the front's end of a new channel, and what serves the other.
fn open(duty: Duty, holdings: &Arc<Holdings>) -> io::Result<(UnixStream, Served)> {
    let (theirs, ours) = UnixStream::pair()?;
    let ours = Arc::new(Socket::from(ours));
    let (socket, holdings) = (Arc::clone(&ours), Arc::clone(holdings));
    let (name, confine) = match duty {
        Duty::Launch => ("keeper-launch", None),
        Duty::Run => ("keeper-run", Some(confinement::for_new_runner())),
    };
    let thread = spawn(name, move || {
        confine.into_iter().for_each(|confine| confine());
        // The front learns that the channel has ended, which is all that there is to tell.
        let _ = serve(Channel::new(socket.clone()), duty, &holdings);
        let _ = socket.shutdown(Shutdown::Both);
    })?;
    Ok((theirs, (ours, thread)))
}

fn serve(mut channel: Channel, duty: Duty, holdings: &Holdings) -> Result<(), ChannelError> {
    // A front that has been stopped for a while must lose nothing.
    let never = || Deadline::after(Duration::MAX);
    loop {
        channel.wait()?;
        let order = channel.receive(MAX_FRAME, never())?;
        let outcome = catch_unwind(AssertUnwindSafe(|| holdings.obey(duty, &order)));
        let reply = Reply {
            request: Fingerprint::UNREAD,
            outcome: outcome.unwrap_or_else(|_| Outcome::Failed(faulted("the host panicked"))),
        };
        channel.send(&reply.encode(), never())?;
    }
}
