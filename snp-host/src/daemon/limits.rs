//! How much clients may hold, and for how long.

use std::time::Duration;

/// A daemon's quotas and deadlines. Start from the default, and change fields.
///
/// A client is a token, and anyone who can connect can make more tokens. So the quotas that keep
/// clients apart are those of the [`Peer`](super::Peer), which stores under one user id, in one VM or
/// with one certificate share. A guest or a pool is charged to the peer that asked for it. A client is
/// charged to the peer that took it over last, if that has room, or else to the first that came.
///
/// | By default | One client | One peer | In all |
/// |---|---|---|---|
/// | Clients | | 128 | 512 |
/// | Lasting clients | | 64 | 256 |
/// | Connections | 128 | 256 | 1,024 |
/// | Guests | 128, or 8 if it is lasting | 256 | 1,024 |
/// | Pools | 64 | 128 | 512 |
/// | Handshakes | | 32 for an address | 256 |
///
/// The spares in pools are charged to no peer, so bound a daemon's memory with the host's
/// [`max_guests`](crate::Builder::max_guests). Spares take up to half of that. With
/// [a quarter](Self::for_capacity) of its own, one peer can then occupy three quarters, and two can fill
/// the host. A lower `peer_pools` narrows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Clients, whether connected or waiting to be reaped.
    pub clients: usize,
    /// Connections in all. Each has a thread.
    pub connections: usize,
    /// One client's connections, and so its requests in flight.
    pub client_connections: usize,
    /// Guests that clients hold, retired or not. Those waiting in a pool are not counted.
    pub guests: usize,
    /// One client's guests.
    pub client_guests: usize,
    /// Pools in all.
    pub pools: usize,
    /// One client's pools.
    pub client_pools: usize,
    /// Lasting clients, whose guests are not reaped. They also count among `clients`.
    pub lasting_clients: usize,
    /// One lasting client's guests. A value above 512 means 512.
    pub lasting_guests: usize,
    /// The clients that one [`Peer`](super::Peer) has begun.
    pub peer_clients: usize,
    /// The lasting ones among them.
    pub peer_lasting_clients: usize,
    /// One peer's connections.
    pub peer_connections: usize,
    /// The guests that one peer has asked for, under any token.
    pub peer_guests: usize,
    /// The pools that one peer has asked for.
    pub peer_pools: usize,
    /// TLS handshakes under way. They do not count among `connections`, so strangers at a port can
    /// delay new TLS connections and take nothing else.
    pub handshakes: usize,
    /// Those with one IPv4 address, or one IPv6 /64.
    pub address_handshakes: usize,
    /// The shared memory that one guest's image may ask for. Only a [`keep`](super::keep)er reads
    /// images, so only it checks this. The default is 1 MiB.
    pub shared_bytes: usize,
    /// How long a client may take to shake hands, to say hello, to finish a message or to accept a reply.
    /// The default is 10 s.
    pub message_deadline: Duration,
    /// How long a client may have no connection before its pools are ended, and its guests too
    /// unless it is lasting. The default is 60 s. A client that is connected is never reaped, however idle.
    ///
    /// Either end cuts a TCP connection whose peer has acknowledged nothing for 30 s. So by default
    /// guests outlast a dead link of up to about 60 s, and are reaped after about 90 s.
    pub reap_after: Duration,
}

impl Limits {
    /// The defaults for a host that can run only this many guests at once, of which one peer gets a
    /// quarter. It always gets four, which is enough for a store.
    pub fn for_capacity(guests: usize) -> Self {
        let mut limits = Self::default();
        limits.peer_guests = (guests / 4).clamp(4, limits.peer_guests);
        limits
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            clients: 512,
            connections: 1024,
            client_connections: 128,
            guests: 1024,
            client_guests: 128,
            pools: 512,
            client_pools: 64,
            lasting_clients: 256,
            lasting_guests: 8,
            peer_clients: 128,
            peer_lasting_clients: 64,
            peer_connections: 256,
            peer_guests: 256,
            peer_pools: 128,
            handshakes: 256,
            address_handshakes: 32,
            shared_bytes: 1 << 20,
            message_deadline: Duration::from_secs(10),
            reap_after: Duration::from_secs(60),
        }
    }
}
