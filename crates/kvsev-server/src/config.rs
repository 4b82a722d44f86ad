//! A server's settings.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::time::Duration;

use kvsev::Acknowledge;

use crate::attested::Attester;
use crate::endpoint::Endpoint;
use crate::error::StartError;
use crate::tier_file::TierFile;
use crate::tls::TlsFiles;

/// A server's settings. The defaults are memcached's, except that it listens on loopback only.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where clients connect.
    pub listen: Vec<Endpoint>,
    /// Where `/metrics` and `/health` are served, over HTTP.
    pub metrics: Option<SocketAddr>,
    /// What [`Endpoint::Tls`] needs.
    pub tls: Option<TlsFiles>,
    /// What gives evidence to TLS clients that ask for it.
    pub attester: Option<Attester>,
    /// The bytes that items may take, with their share of the tree and the indexes.
    pub memory_limit: usize,
    /// Whether a full cache evicts items. If not, it refuses writes, as a durable store does anyway.
    pub evict: bool,
    /// Lets [`evict`](Self::evict) hold for a durable store too. **Acknowledged items are then
    /// deleted from its files** to make room for writes.
    pub danger_evict_durable: bool,
    /// The size of the largest item, as memcached counts it: from 1 KiB to 1 GiB.
    pub max_item_size: usize,
    /// Where large values go, so that they take little of the memory limit.
    pub tier: Option<TierFile>,
    /// The number of threads that serve connections.
    pub threads: NonZero<usize>,
    /// Connections beyond so many are refused.
    pub max_connections: NonZero<u32>,
    /// The length of each listener's queue.
    pub backlog: i32,
    /// A connection lets its worker's others go on after so many replies, and not only after a pipeline.
    pub replies_per_turn: Option<NonZero<u32>>,
    /// How long a connection may go without progress.
    pub idle_timeout: Option<Duration>,
    /// A request fails once it has waited this long for the store, or for room in the buffers. A
    /// second is added for each 16 MiB of [`max_item_size`](Self::max_item_size).
    pub deadline: Duration,
    /// The bytes that all connections' requests and replies share. By default that is 1/16 of
    /// the memory limit, from 4 to 256 MiB, or two of the largest items if that is more.
    pub buffer_limit: Option<usize>,
    /// Has the program's allocator return its free memory to the system. It is called after bursts.
    pub trim_memory: Option<fn()>,
    /// The protocols that clients may speak.
    pub protocol: Protocol,
    /// Exceptions to [`protocol`](Self::protocol), each under its place in [`listen`](Self::listen).
    pub listener_protocols: BTreeMap<usize, Protocol>,
    /// Whether items have CAS ids.
    pub cas: bool,
    /// Whether clients may use `flush_all`.
    pub allow_flush: bool,
    /// Whether clients may list keys with `stats cachedump` and `lru_crawler`.
    pub allow_dump: bool,
    /// Whether clients may use `shutdown`.
    pub allow_shutdown: bool,
    /// What ends a key's prefix in `stats detail`.
    pub prefix_delimiter: u8,
    /// Whether `stats detail` is on from the start.
    pub track_prefixes: bool,
    /// When an evicting cache in memory answers a plain `set`; any other waits for the seal. **With
    /// `Queued`, an answered `set` can be rolled back or lost.** Leave the store's own setting at
    /// its default.
    pub acknowledge: Acknowledge,
}

/// The protocols that clients may speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Whichever a connection's first byte shows.
    Auto,
    /// Text and meta commands.
    Text,
    /// The binary protocol.
    Binary,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: vec![Endpoint::Tcp((Ipv4Addr::LOCALHOST, 11211).into())],
            metrics: None,
            tls: None,
            attester: None,
            memory_limit: 64 << 20,
            evict: true,
            danger_evict_durable: false,
            max_item_size: 1 << 20,
            tier: None,
            threads: const { NonZero::new(4).unwrap() },
            max_connections: const { NonZero::new(1024).unwrap() },
            backlog: 1024,
            replies_per_turn: None,
            idle_timeout: None,
            deadline: Duration::from_secs(10),
            buffer_limit: None,
            trim_memory: None,
            protocol: Protocol::Auto,
            listener_protocols: BTreeMap::new(),
            cas: true,
            allow_flush: true,
            allow_dump: true,
            allow_shutdown: false,
            prefix_delimiter: b':',
            track_prefixes: false,
            acknowledge: Acknowledge::Sealed,
        }
    }
}

/// What a server may do with the items that it has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// As memcached: it evicts, and a refused `set` takes the old value with it.
    Cache,
    /// It evicts, and loses an item in no other way.
    Evicting,
    /// An item stays until a client removes it, or it expires.
    Keeping,
}

impl Retention {
    pub(crate) fn evicts(self) -> bool {
        self != Self::Keeping
    }
}

impl Config {
    pub(crate) fn protocol_of(&self, listener: usize) -> Protocol {
        *self
            .listener_protocols
            .get(&listener)
            .unwrap_or(&self.protocol)
    }

    /// Any request may have to wait for the commit of the largest item.
    pub(crate) fn whole_deadline(&self) -> Duration {
        let more = Duration::from_secs(self.max_item_size as u64 >> 24);
        self.deadline
            .saturating_add(more)
            .min(Duration::from_secs(u32::MAX.into()))
    }

    pub(crate) fn buffer_budget(&self) -> usize {
        let share = (self.memory_limit / 16).clamp(4 << 20, 256 << 20);
        (self.buffer_limit).unwrap_or(share.max(self.max_item_size.saturating_mul(2)))
    }

    pub(crate) fn retention(&self, is_durable: bool) -> Retention {
        match (self.evict, is_durable, self.danger_evict_durable) {
            (true, false, _) => Retention::Cache,
            (true, true, true) => Retention::Evicting,
            _ => Retention::Keeping,
        }
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        let wants_tls = |endpoint| matches!(endpoint, &Endpoint::Tls(_));
        let fault = if self.listen.is_empty() {
            "there is nowhere to listen"
        } else if self
            .listener_protocols
            .keys()
            .any(|&at| at >= self.listen.len())
        {
            "a protocol is given for a listener that does not exist"
        } else if !(1 << 10..=kvsev::MAX_VALUE_LEN).contains(&self.max_item_size) {
            "the item size limit must be from 1 KiB to 1 GiB"
        } else if self.max_item_size > self.memory_limit / 2 {
            "the item size limit cannot be more than half of the memory limit"
        } else if (self.tier.as_ref()).is_some_and(|it| self.max_item_size as u64 > it.capacity / 2)
        {
            "the item size limit cannot be more than half of the tier's size"
        } else if self.deadline.is_zero() || self.deadline > Duration::from_secs(86_400) {
            "the deadline must be above zero, and at most a day"
        } else if self.tls.is_none() && self.listen.iter().any(wants_tls) {
            "a TLS listener needs a certificate and a key"
        } else {
            return Ok(());
        };
        Err(StartError::Config(fault))
    }
}
