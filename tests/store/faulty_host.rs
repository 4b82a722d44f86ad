//! A real simulated host behind a link that fails on cue.

use std::ops::Range;
use std::sync::Arc;

use kvsev::{Builder, Guest, Host, HostError, HostInfo, LaunchSpec, Pool, Store};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use snp_host::LocalHost;

use crate::support::simulated_host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    LoseRequest,
    LoseReply,
    Repeat,
    /// Flips the last byte of a reply or a greeting.
    Garble,
    /// Gives the last good reply of the same length again.
    Replay,
    /// Ends the guest, as a restart of the host would.
    Kill,
    Panic,
    /// Starts no guest, and carries all messages.
    NoLaunch,
}

#[derive(Default)]
struct Link {
    plan: Option<(Range<usize>, Fault)>,
    messages: usize,
    replies: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub(crate) struct FaultyHost {
    pub(crate) inner: LocalHost,
    link: Arc<Mutex<Link>>,
}

impl FaultyHost {
    pub(crate) fn new() -> Self {
        let (inner, link) = (simulated_host(), Arc::default());
        Self { inner, link }
    }

    pub(crate) fn builder(&self) -> Builder {
        let root = self.inner.info().unwrap().certificates.pop().unwrap();
        let builder = Store::builder().host(Arc::new(self.clone()));
        builder.pin_software_sp(Sha256::digest(root).into())
    }

    /// Counts messages from zero again, and applies `fault` to these.
    pub(crate) fn during(&self, messages: Range<usize>, fault: Fault) {
        let mut link = self.link.lock();
        (link.plan, link.messages) = (Some((messages, fault)), 0);
    }

    pub(crate) fn from(&self, message: usize, fault: Fault) {
        self.during(message..usize::MAX, fault);
    }

    /// Returns the number of messages since the last plan.
    pub(crate) fn heal(&self) -> usize {
        let mut link = self.link.lock();
        link.plan = None;
        std::mem::take(&mut link.messages)
    }

    fn next_fault(&self) -> Option<Fault> {
        let mut link = self.link.lock();
        link.messages += 1;
        let (messages, fault) = link.plan.as_ref()?;
        messages.contains(&(link.messages - 1)).then_some(*fault)
    }

    fn boot(&self, boot: impl FnMut() -> Answer<Box<dyn Guest>>) -> Answer<Box<dyn Guest>> {
        let fault = self.next_fault();
        let fault = fault.map(|it| {
            if it == Fault::NoLaunch {
                Fault::LoseRequest
            } else {
                it
            }
        });
        let guest = deliver(fault, boot)?;
        Ok(Box::new(FaultyGuest {
            host: self.clone(),
            greeting: garbled_by(fault, guest.greeting().to_vec()),
            guest,
            request: Vec::new(),
            reply: Vec::new(),
        }))
    }
}

type Answer<T> = Result<T, HostError>;

fn deliver<T>(fault: Option<Fault>, mut request: impl FnMut() -> Answer<T>) -> Answer<T> {
    let lost = HostError::Unreachable("lost on the way".into());
    match fault {
        Some(Fault::LoseRequest) => Err(lost),
        Some(Fault::LoseReply) => request().and(Err(lost)),
        Some(Fault::Repeat) => request().and_then(|_| request()),
        Some(Fault::Panic) => panic!("a bug in the host"),
        _ => request(),
    }
}

fn garbled_by(fault: Option<Fault>, mut bytes: Vec<u8>) -> Vec<u8> {
    if let (Some(Fault::Garble), Some(last)) = (fault, bytes.last_mut()) {
        *last ^= 1;
    }
    bytes
}

impl Host for FaultyHost {
    fn info(&self) -> Answer<HostInfo> {
        deliver(self.next_fault(), || self.inner.info())
    }

    fn launch(&self, spec: &LaunchSpec) -> Answer<Box<dyn Guest>> {
        self.boot(|| self.inner.launch(spec))
    }

    fn pool(&self, spec: &LaunchSpec) -> Answer<Box<dyn Pool>> {
        let pool = deliver(self.next_fault(), || self.inner.pool(spec))?;
        Ok(Box::new(FaultyPool(self.clone(), pool)))
    }
}

struct FaultyPool(FaultyHost, Box<dyn Pool>);

impl Pool for FaultyPool {
    fn take(&mut self) -> Answer<Box<dyn Guest>> {
        self.0.boot(|| self.1.take())
    }
}

struct FaultyGuest {
    host: FaultyHost,
    guest: Box<dyn Guest>,
    greeting: Vec<u8>,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Guest for FaultyGuest {
    fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    fn send(&mut self, request: &[u8]) -> Answer<()> {
        self.request = request.to_vec();
        Ok(())
    }

    fn receive(&mut self) -> Answer<&[u8]> {
        let fault = self.host.next_fault();
        if fault == Some(Fault::Kill) {
            self.guest.retire()?;
        }
        let reply = deliver(fault, || self.guest.call(&self.request).map(<[u8]>::to_vec))?;
        let replies = &mut self.host.link.lock().replies;
        let earlier = replies.iter().rfind(|earlier| earlier.len() == reply.len());
        self.reply = match (fault, earlier) {
            (Some(Fault::Replay), Some(earlier)) => earlier.clone(),
            _ => garbled_by(fault, reply),
        };
        if fault.is_none() {
            replies.push(self.reply.clone());
        }
        Ok(&self.reply)
    }

    fn retire(&mut self) -> Answer<()> {
        deliver(self.host.next_fault(), || self.guest.retire())
    }
}
