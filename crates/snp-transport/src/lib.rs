//! Messages with deadlines over a byte stream. The daemon shares this with its clients.
//!
//! **This crate is internal to KVSEV, and any release may change it.** Use `snp-host-client`.

#![forbid(unsafe_code)]

mod address;
mod boot_id;
mod channel;
#[cfg(feature = "tls")]
mod credentials;
mod socket;
#[cfg(feature = "tls")]
mod tcp;
#[cfg(feature = "tls")]
mod tls;

use std::time::Duration;
use std::{fmt::Debug, io, sync::Arc, time::Instant};

pub use address::{Address, AddressError};
pub use boot_id::boot_id;
pub use channel::{Channel, ChannelError};
#[cfg(feature = "tls")]
pub use credentials::{Credentials, CredentialsError, open_credentials};
pub use socket::{connect_unix, vsock_address};
#[cfg(feature = "tls")]
pub use {tcp::tune_tcp, tls::TlsStream};

/// A reliable byte stream, with blocking I/O that can time out.
pub trait Stream: Debug + Send + Sync {
    /// Reads some bytes, or none at the end of the stream.
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Writes some bytes. After a timeout or an interruption, the next write must bring the same.
    fn write(&self, bytes: &[u8]) -> io::Result<usize>;

    /// Bounds each later read, which then fails with [`io::ErrorKind::WouldBlock`].
    fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()>;

    /// Bounds each later write in the same way.
    fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()>;

    /// Ends the stream, and wakes any thread that is blocked on it.
    fn shut_down(&self);
}

/// The moment by which something must be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    /// This long from now, or a year if that is sooner.
    pub fn after(time: Duration) -> Self {
        Self(Instant::now() + time.min(Duration::from_secs(365 * 24 * 3600)))
    }

    /// The time that is left, which is zero once the deadline has passed.
    pub fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }
}

/// Opens streams to a daemon.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    #[cfg(feature = "tls")]
    /// For `tls:` addresses.
    pub credentials: Option<crate::Credentials>,
}

impl Dialer {
    /// [`io::ErrorKind::TimedOut`] means that something may listen, but did not answer in time.
    /// Connects to `address`.
    pub fn dial(&self, to: &Address, deadline: Deadline) -> io::Result<Arc<dyn Stream>> {
        let socket = match to {
            Address::Unix(path) => connect_unix(path, deadline),
            Address::Vsock { cid, port } => socket::connect(&vsock_address(*cid, *port)?, deadline),
            Address::Tls { host, port } => return self.dial_tls(host, *port, deadline),
        };
        Ok(Arc::new(socket?))
    }

    #[cfg(feature = "tls")]
    fn dial_tls(&self, host: &str, port: u16, deadline: Deadline) -> io::Result<Arc<dyn Stream>> {
        let Some(credentials) = &self.credentials else {
            let why = "a tls: address needs credentials, which `kvsev host-certs` makes";
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        };
        let socket = Arc::new(tcp::connect(host, port, deadline)?);
        let stream = TlsStream::connect(socket, credentials, host, deadline)?;
        Ok(Arc::new(stream))
    }

    #[cfg(not(feature = "tls"))]
    fn dial_tls(&self, _: &str, _: u16, _: Deadline) -> io::Result<Arc<dyn Stream>> {
        let why = "this program was built without the `tls` feature";
        Err(io::Error::new(io::ErrorKind::InvalidData, why))
    }
}
