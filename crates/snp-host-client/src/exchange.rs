//! One request, carried through to its reply over as many connections as that takes.

use std::{sync::Arc, thread, time::Duration};

use snp_mailbox::{
    HostError,
    wire::{Fingerprint, Id, MAX_FRAME, Operation, Outcome, Reply, Request, WireError},
};
use snp_transport::{Channel, ChannelError, Deadline};

use crate::{error::Fault, link::Link};

/// The milliseconds before each retry. A daemon that fails them all is not worth the whole deadline.
const PAUSES: [u64; 6] = [0, 1, 4, 16, 64, 256];

pub(crate) struct Exchange {
    link: Arc<Link>,
    pub(crate) id: Id,
    request: Vec<u8>,
    /// The connection on which the reply is due.
    channel: Option<Channel>,
    /// Whether the daemon may have seen the request.
    pub(crate) was_sent: bool,
}

impl Exchange {
    pub(crate) fn new(link: &Arc<Link>, operation: Operation) -> Result<Self, HostError> {
        let id = link.next_id();
        Ok(Self {
            link: Arc::clone(link),
            id,
            request: Request { id, operation }.encode()?,
            channel: None,
            was_sent: false,
        })
    }

    /// Whether the request is on its way, and nothing has gone wrong so far.
    pub(crate) fn is_in_flight(&self) -> bool {
        self.channel.is_some()
    }

    /// Writes the request.
    pub(crate) fn start(&mut self, deadline: Deadline) -> Result<(), HostError> {
        self.persist(deadline, |this, channel| {
            this.channel = Some(channel);
            Ok(())
        })
    }

    /// Reads the reply, and first writes the request unless it is in flight.
    pub(crate) fn finish(&mut self, deadline: Deadline) -> Result<Outcome, HostError> {
        let expected = Fingerprint::of(&self.request);
        self.persist(deadline, |this, mut channel| {
            match read_reply(&mut channel, expected, deadline) {
                Ok(outcome) => {
                    this.link.put_idle(channel);
                    Ok(outcome)
                }
                Err(error) => Err(this.give_up(channel, error)),
            }
        })
    }

    /// Runs `then` with a connection that has carried the request, and on new ones while it fails.
    fn persist<T>(
        &mut self,
        deadline: Deadline,
        mut then: impl FnMut(&mut Self, Channel) -> Result<T, Fault>,
    ) -> Result<T, HostError> {
        let mut pauses = PAUSES.into_iter().map(Duration::from_millis);
        let mut posted = match self.channel.take() {
            Some(channel) => Ok(channel),
            None => self.post(self.link.take_idle(), deadline),
        };
        loop {
            let fault = match posted.and_then(|channel| then(self, channel)) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            match pauses.next() {
                Some(pause) if fault.is_worth_retrying() && pause < deadline.left() => {
                    thread::sleep(pause);
                }
                _ => return Err(self.explain(fault)),
            }
            // Whatever broke that connection may have broken the idle ones too.
            posted = self.post(None, deadline);
        }
    }

    fn post(&mut self, idle: Option<Channel>, deadline: Deadline) -> Result<Channel, Fault> {
        let mut channel = idle.map_or_else(|| self.link.attach(deadline), Ok)?;
        match channel.send(&self.request, deadline) {
            Ok(()) => {
                self.was_sent = true;
                Ok(channel)
            }
            Err(error) => Err(self.give_up(channel, error)),
        }
    }

    fn give_up(&self, channel: Channel, error: ChannelError) -> Fault {
        if !matches!(error, ChannelError::Cut(_)) {
            self.link.abandon(channel);
        }
        error.into()
    }

    fn explain(&self, fault: Fault) -> HostError {
        match fault {
            // `Refused` promises that nothing ran.
            Fault::Refused(refusal) if !self.was_sent => refusal.into(),
            fault => HostError::Unreachable(format!("{}: {fault}", self.link.address)),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(channel) = self.channel.take() {
            self.link.abandon(channel);
        }
    }
}

fn read_reply(
    channel: &mut Channel,
    expected: Fingerprint,
    deadline: Deadline,
) -> Result<Outcome, ChannelError> {
    let reply = Reply::decode(&channel.receive(MAX_FRAME, deadline)?)?;
    if reply.request != expected {
        return Err(WireError::Malformed.into());
    }
    Ok(reply.outcome)
}
