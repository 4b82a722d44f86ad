//! What a client's host, pools and guests share: a token, ids and connections.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use snp_mailbox::wire::{Hello, Id, MAX_HELLO, Welcome};
use snp_transport::{Channel, ChannelError, Deadline, Dialer};

use crate::{Address, error::Fault};

/// One client's way to a daemon. No lock is held during I/O.
///
/// A connection carries one request at a time, so there are as many as were ever busy at once.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) address: Address,
    pub(crate) patience: Duration,
    dialer: Dialer,
    hello: Hello,
    born: Instant,
    /// The last id of the processes that had this token before.
    inherited_id: AtomicU64,
    last_id: AtomicU64,
    idle: Mutex<Vec<Channel>>,
    /// Of no use for requests, but while it is open the daemon does not reap this client.
    tether: Mutex<Option<Channel>>,
}

impl Link {
    pub(crate) fn new(address: Address, dialer: Dialer, hello: Hello, patience: Duration) -> Self {
        Self {
            address,
            patience,
            dialer,
            hello,
            born: Instant::now(),
            inherited_id: AtomicU64::new(0),
            last_id: AtomicU64::new(0),
            idle: Mutex::default(),
            tether: Mutex::default(),
        }
    }

    /// The deadline of a call that starts now.
    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::after(self.patience)
    }

    pub(crate) fn is_lasting(&self) -> bool {
        self.hello.lasting.is_some()
    }

    pub(crate) fn continue_after(&self, id: Id) {
        self.inherited_id.store(id.0, Relaxed);
    }

    /// Ids keep up with the clock, so they go on rising even if this memory is rewound.
    pub(crate) fn next_id(&self) -> Id {
        let now = u64::try_from(self.born.elapsed().as_nanos()).unwrap_or(0);
        let now = now.saturating_add(self.inherited_id.load(Relaxed));
        self.last_id.fetch_max(now, Relaxed);
        Id(self.last_id.fetch_add(1, Relaxed).wrapping_add(1))
    }

    /// Opens a new connection, attached to whatever the daemon holds for this client.
    pub(crate) fn attach(&self, deadline: Deadline) -> Result<Channel, Fault> {
        let stream = self.dialer.dial(&self.address, deadline);
        let mut channel = Channel::new(stream.map_err(Fault::while_connecting)?);
        // A full daemon refuses and hangs up without reading, so its answer matters more.
        let sent = channel.send(&self.hello.encode(), deadline);
        let welcome = match channel.receive(MAX_HELLO, deadline) {
            Err(ChannelError::Cut(error)) => return Err(Fault::while_connecting(error)),
            other => other?,
        };
        match Welcome::decode(&welcome)? {
            Welcome::Accepted => sent?,
            Welcome::Refused(refusal) => return Err(Fault::Refused(refusal)),
        }
        *self.tether.lock() = None;
        Ok(channel)
    }

    pub(crate) fn take_idle(&self) -> Option<Channel> {
        self.idle.lock().pop()
    }

    pub(crate) fn put_idle(&self, channel: Channel) {
        self.idle.lock().push(channel);
    }

    /// Gives up on a connection that is out of step. It stays open until another is attached.
    pub(crate) fn abandon(&self, channel: Channel) {
        *self.tether.lock() = Some(channel);
    }
}

#[cfg(test)]
mod tests {
    use snp_mailbox::wire::Token;

    use super::*;

    #[test]
    fn ids_go_on_rising_after_a_rewind() {
        let link = Link::new(
            Address::Unix("unused".into()),
            Dialer::default(),
            Hello {
                token: Token([0; 32]),
                lasting: None,
            },
            Duration::ZERO,
        );
        let earlier = link.last_id.load(Relaxed);
        let spent = [link.next_id(), link.next_id()];
        std::thread::sleep(Duration::from_millis(1));
        link.last_id.store(earlier, Relaxed);
        assert!(spent[0] < spent[1] && spent[1] < link.next_id());
    }
}
