//! Where TCP connections wait until they have shown a certificate.
//!
//! They have a quota of their own, so strangers take nothing from those who have shown one.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use snp_host_client::Credentials;
use snp_mailbox::wire::Limit;
use snp_transport::{Deadline, Stream, TlsStream};
use socket2::Socket;

use super::{
    Limits, Peer,
    quota::{Permit, Quota},
};

#[derive(Debug)]
pub(super) struct Porch {
    credentials: Mutex<Option<Credentials>>,
    places: Quota<IpAddr>,
    patience: Duration,
}

impl Porch {
    pub(super) fn new(credentials: Option<Credentials>, limits: &Limits) -> Self {
        Self {
            credentials: Mutex::new(credentials),
            places: Quota::shared(
                (Limit::AddressHandshakes, limits.address_handshakes),
                (Limit::Handshakes, limits.handshakes),
            ),
            patience: limits.message_deadline,
        }
    }

    /// Handshakes that have begun finish with the old ones.
    pub(super) fn replace_credentials(&self, credentials: Credentials) {
        *self.credentials.lock() = Some(credentials);
    }

    pub(super) fn enter(&self, socket: &Socket, from: IpAddr) -> io::Result<Permit<IpAddr>> {
        let place = self.places.acquire(network_of(from));
        snp_transport::tune_tcp(socket)?;
        place.map_err(io::Error::other)
    }

    pub(super) fn shake_hands(
        &self,
        socket: Arc<dyn Stream>,
        _place: Permit<IpAddr>,
    ) -> io::Result<(Arc<dyn Stream>, Peer)> {
        let credentials = self.credentials.lock().clone();
        let credentials = credentials.ok_or(io::ErrorKind::PermissionDenied)?;
        let (stream, key) =
            TlsStream::accept(socket, &credentials, Deadline::after(self.patience))?;
        Ok((Arc::new(stream), Peer::with_key(&key)))
    }
}

/// One machine usually has a whole /64 of IPv6 addresses to choose from.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}
