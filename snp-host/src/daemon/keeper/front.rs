//! The keeper as the front sees it: a child process, and a [`Host`] for each client.

use std::{
    fmt,
    io::{self, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use snp_mailbox::{
    Guest, Host, HostError, HostInfo, LaunchSpec, Pool,
    wire::{Id, MAX_FRAME, Operation, Outcome, Reply, Request},
};
use snp_transport::{Channel, ChannelError, Deadline};
use socket2::Socket;

use super::{Duty, Order, control};
use crate::{confinement, daemon::clients::Hosts, rules};

/// The process that holds a daemon's guests and its Secure Processor.
///
/// Dropping this ends every guest, and waits for that process.
///
/// Start a second program with [`spawn`](Self::spawn), have it call [`keep`](super::keep), and serve
/// it with [`start_confined`](crate::daemon::Options::start_confined). Each process ends when the other
/// does. Neither can be dumped, and only CAP_SYS_PTRACE can attach a debugger.
///
/// | | The front | The keeper |
/// |---|---|---|
/// | Has | The listening sockets, the TLS key, tokens and quotas | KVM, the guests' memory and a software Secure Processor's secrets |
/// | Sees of a guest | Copies of its messages | All, unless SEV-SNP encrypts it |
/// | Parses | TLS, certificates and clients' bytes | Images, and the front's orders, which it treats as hostile |
/// | Under a seccomp filter | Every thread, before the first client | Every thread that enters a guest |
///
/// # The filters
///
/// Both list what is allowed, and any other call fails with EPERM and is logged. Neither lets a thread
/// open a file or a socket, start a program, make memory executable, map a file, map over existing
/// memory, or trace or signal another process. The front may accept connections, receive descriptors,
/// and `stat` and `unlink` files. A thread that runs guests has one ioctl, `KVM_RUN`, so it cannot set
/// registers, change memory slots or command the Secure Processor.
///
/// The keeper calls a host's `launch` and `pool` on unconfined threads, so a host of your own does all
/// its set-up there, or on threads that they start. Only this crate's hosts also move each boot to a
/// confined thread.
///
/// **A filter bounds a thread's system calls, and not its memory.** Code that has captured a thread of
/// the keeper shares an address space with the unconfined ones. On plain KVM it can also read guests'
/// memory there, and their registers through the vCPU's shared page. A captured front has neither. It
/// can end, call and misdirect its clients' guests, as any host can, and delete its user's files. It can
/// also ask for the credentials file again, so after a break-in give the daemon a new key by a restart.
///
/// # The paper
///
/// The division is that of Fidelius (Wu and others, *Comprehensive VM Protection Against Untrusted
/// Hypervisor Through Retrofitted AMD Memory Encryption*, HPCA 2018), which keeps serving guests apart
/// from managing their resources. Here it limits what a captured front can do, and is no defence against
/// the host's kernel. Two processes and their filters replace its gates and its removal of privileged
/// instructions. Its tables of pages and grants are [one table](Self::log_pages), and its policy for
/// exits is a short list. The host is not measured, since a store attests its Auth VM and not its host.
/// A public image that gets its secrets once it is attested replaces the encrypted one. Migration is
/// left out, since it could clone an Auth VM, and so are the rules that guard Xen's own pages.
pub struct Keeper {
    process: Child,
    link: Arc<Link>,
    description: String,
    capacity: usize,
}

/// Why a [`Keeper`] did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeeperError {
    /// The operating system refused.
    #[error("cannot start the process that holds the guests: {0}")]
    Io(#[from] io::Error),
    /// It ended before it was ready. Its standard error may say why.
    #[error("the process that holds the guests ended with {0}")]
    Ended(ExitStatus),
}

impl Keeper {
    /// Whether this system has the seccomp filters. Elsewhere the two processes are only separate.
    pub const FILTERS: bool = confinement::FILTERS;

    /// Starts `command`, which must call [`keep`](super::keep), and waits until it is ready.
    ///
    /// From now on this process cannot be dumped either.
    pub fn spawn(mut command: Command) -> Result<Self, KeeperError> {
        confinement::forbid_dumps()?;
        let (control, theirs) = UnixStream::pair()?;
        let mut greeting = Channel::new(Arc::new(Socket::from(control.try_clone()?)));
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        let process = command.spawn()?;
        // It holds the keeper's end, which would hide the keeper's exit.
        drop(command);
        let mut keeper = Self {
            process,
            link: Arc::new(Link {
                control: Mutex::new(control),
                idle: Default::default(),
                last_id: AtomicU64::new(0),
            }),
            description: String::new(),
            capacity: 0,
        };
        let greeting = receive(&mut greeting).unwrap_or_default();
        let Some((capacity, description)) = greeting.split_first_chunk() else {
            return Err(KeeperError::Ended(keeper.stop()?));
        };
        keeper.link.control.lock().set_read_timeout(None)?;
        keeper.description = String::from_utf8_lossy(description).into();
        keeper.capacity = usize::from_ne_bytes(*capacity);
        // With one channel of each kind in hand, a shortage later on only makes orders wait.
        for duty in [Duty::Launch, Duty::Run] {
            let channel = keeper.link.open(duty)?;
            let channel = channel.ok_or_else(|| io::Error::other("no descriptor or thread left"));
            keeper.link.idle[duty as usize].lock().push(channel?);
        }
        Ok(keeper)
    }

    /// What the keeper says of its host.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// How many guests its host can run at once, for [`Limits::for_capacity`](crate::daemon::Limits::for_capacity).
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The keeper's process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Has the keeper write its table of pages, owners and grants to its audit log.
    ///
    /// Only a page that the image declares shared can be granted, to one client, and the grant ends
    /// with the guest. The keeper runs, retires or frees a guest only for the client that holds the
    /// grant of its mailbox. Guests that wait in a pool cannot be named at all.
    pub fn log_pages(&self) -> io::Result<()> {
        self.link.control.lock().write_all(&[control::LOG_PAGES])
    }

    /// The file of [`Backing::credentials`](super::Backing::credentials), newly opened for reading.
    #[cfg(feature = "tls")]
    pub(in crate::daemon) fn open_credentials(&self) -> io::Result<std::fs::File> {
        let mut control = self.link.control.lock();
        control.write_all(&[control::OPEN_CREDENTIALS])?;
        let file = control::read_answer(&control)?.map(Into::into);
        file.ok_or_else(|| io::Error::other("no file came from the keeper"))
    }

    /// How the keeper ended, if it has.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    fn stop(&mut self) -> io::Result<ExitStatus> {
        // It fails only if the keeper has gone already.
        let _ = self.link.control.lock().shutdown(Shutdown::Both);
        self.process.wait()
    }

    pub(in crate::daemon) fn hosts(&self) -> Hosts {
        let link = Arc::clone(&self.link);
        Box::new(move |peer| {
            let name = format!("{peer}/{}", link.next_id().0).into();
            let link = Arc::clone(&link);
            Arc::new(Client { link, name })
        })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl fmt::Debug for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keeper").field(&self.id()).finish()
    }
}

struct Link {
    control: Mutex<UnixStream>,
    /// For each [`Duty`], as many as were ever busy at once.
    idle: [Mutex<Vec<Channel>>; 2],
    last_id: AtomicU64,
}

impl Link {
    fn next_id(&self) -> Id {
        Id(self.last_id.fetch_add(1, Relaxed) + 1)
    }

    fn open(&self, duty: Duty) -> io::Result<Option<Channel>> {
        let mut control = self.control.lock();
        control.write_all(&[match duty {
            Duty::Launch => control::LAUNCH_CHANNEL,
            Duty::Run => control::RUN_CHANNEL,
        }])?;
        let socket = control::read_answer(&control)?.map(Socket::from);
        Ok(socket.map(|socket| Channel::new(Arc::new(socket))))
    }

    /// Waits for as long as the keeper lives. Clients have their own deadlines, and giving up here
    /// would lose the outcome that their repeats ask for.
    fn exchange(&self, duty: Duty, order: &[u8]) -> Result<Outcome, ChannelError> {
        let idle = &self.idle[duty as usize];
        let mut channel = loop {
            if let Some(channel) = idle.lock().pop() {
                break channel;
            }
            match self.open(duty).map_err(ChannelError::Cut)? {
                Some(channel) => break channel,
                None => thread::sleep(Duration::from_millis(5)),
            }
        };
        channel.send(order, Deadline::after(Duration::MAX))?;
        let reply = Reply::decode(&receive(&mut channel)?)?;
        idle.lock().push(channel);
        Ok(reply.outcome)
    }
}

fn receive(channel: &mut Channel) -> Result<Vec<u8>, ChannelError> {
    channel.wait()?;
    channel.receive(MAX_FRAME, Deadline::after(Duration::MAX))
}

/// One client's view of the keeper's host.
#[derive(Clone)]
struct Client {
    link: Arc<Link>,
    name: Arc<str>,
}

impl Client {
    /// Also returns the order's id, which names whatever it made.
    fn order(&self, duty: Duty, operation: Operation) -> Result<(Id, Outcome), HostError> {
        let (id, client) = (self.link.next_id(), &*self.name);
        let request = Request { id, operation };
        match self
            .link
            .exchange(duty, &Order { client, request }.encode()?)
        {
            Ok(Outcome::Failed(error)) => Err(error),
            Ok(outcome) => Ok((id, outcome)),
            Err(error) => Err(HostError::Unreachable(format!(
                "its keeper failed: {error}"
            ))),
        }
    }

    fn hold(&self, id: Id) -> Held {
        let client = self.clone();
        let id = Some(id);
        Held { client, id }
    }

    fn new_guest(&self, duty: Duty, operation: Operation) -> Result<Box<dyn Guest>, HostError> {
        let (id, outcome) = self.order(duty, operation)?;
        Ok(Box::new(KeptGuest {
            held: self.hold(id),
            greeting: message(outcome)?,
            reply: Err(rules::nothing_was_sent()),
        }))
    }
}

fn message(outcome: Outcome) -> Result<Vec<u8>, HostError> {
    match outcome {
        Outcome::Message(message) => Ok(message),
        _ => Err(unsuitable()),
    }
}

fn unsuitable() -> HostError {
    HostError::Unreachable("its keeper's reply does not suit the order".into())
}

impl Host for Client {
    fn info(&self) -> Result<HostInfo, HostError> {
        let ask = |operation| self.order(Duty::Launch, operation);
        let (info, last) = (ask(Operation::Info)?.1, ask(Operation::KeysLast)?.1);
        let can = ask(Operation::CanDisablePageSwap)?.1;
        match (info, last, ask(Operation::BootId)?.1, can) {
            (
                Outcome::Info(info),
                Outcome::KeysLast(last),
                Outcome::BootId(id),
                Outcome::CanDisablePageSwap(can),
            ) => Ok((info.with_lasting_keys(last).with_boot_id(id)).with_page_swap_disable(can)),
            _ => Err(unsuitable()),
        }
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        self.new_guest(Duty::Launch, Operation::Launch(spec.clone()))
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        let (id, _) = self.order(Duty::Launch, Operation::OpenPool(spec.clone()))?;
        Ok(Box::new(self.hold(id)))
    }
}

/// A guest or a pool in the keeper.
struct Held {
    client: Client,
    /// `None` once the keeper has forgotten it.
    id: Option<Id>,
}

impl Pool for Held {
    fn take(&mut self) -> Result<Box<dyn Guest>, HostError> {
        let take = Operation::Take(self.id.ok_or(HostError::Gone)?);
        self.client.new_guest(Duty::Run, take)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // It fails only if the keeper has gone, and its guests with it.
            let _ = self.client.order(Duty::Run, Operation::Release(id));
        }
    }
}

/// The daemon only ever makes whole calls, so `send` waits for the reply.
struct KeptGuest {
    held: Held,
    greeting: Vec<u8>,
    reply: Result<Vec<u8>, HostError>,
}

impl Guest for KeptGuest {
    fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    fn send(&mut self, request: &[u8]) -> Result<(), HostError> {
        let call = Operation::Call(self.held.id.ok_or(HostError::Gone)?, request.into());
        let outcome = self.held.client.order(Duty::Run, call);
        self.reply = outcome.and_then(|(_, outcome)| message(outcome));
        Ok(())
    }

    fn receive(&mut self) -> Result<&[u8], HostError> {
        self.reply.as_deref().map_err(Clone::clone)
    }

    fn retire(&mut self) -> Result<(), HostError> {
        if let Some(id) = self.held.id {
            self.held.client.order(Duty::Run, Operation::Retire(id))?;
            (self.held.id, self.reply) = (None, Err(HostError::Gone));
        }
        Ok(())
    }
}
