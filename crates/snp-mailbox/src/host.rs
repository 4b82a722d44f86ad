//! How a client reaches guests, whether their host is in its process or in another.

use alloc::{boxed::Box, sync::Arc};

use crate::{HostError, HostInfo, LaunchSpec, Shared};

/// Whoever launches guests and carries their messages. Every call returns within a deadline.
///
/// `kvsev-conformance` checks an implementation against what these traits promise.
pub trait Host: Send + Sync {
    /// Describes the host.
    fn info(&self) -> Result<HostInfo, HostError>;

    /// Starts a guest and runs it until it has published its greeting.
    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError>;

    /// Opens a supply of identical guests, which the host may boot ahead of need.
    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError>;
}

/// A supply of booted guests. Dropping it ends those that were not taken.
pub trait Pool: Send {
    /// Takes a guest that has published its greeting, and waits for one if it must.
    fn take(&mut self) -> Result<Box<dyn Guest>, HostError>;
}

/// A running guest. Dropping it ends the guest.
///
/// A call has two halves, so that the caller can work while the guest answers. The halves may run
/// on different threads.
pub trait Guest: Send {
    /// What the payload published when it booted.
    fn greeting(&self) -> &[u8];

    /// Posts a request of at most [`MAX_MESSAGE`](crate::MAX_MESSAGE) bytes, without waiting for
    /// its reply. The reply to an earlier request, if it was not received, is discarded.
    fn send(&mut self, request: &[u8]) -> Result<(), HostError>;

    /// Waits for the reply to the request posted last. The bytes are a copy, which the guest can
    /// no longer change.
    fn receive(&mut self) -> Result<&[u8], HostError>;

    /// Makes the guest unrunnable for good, and returns once the Secure Processor has forgotten
    /// it. Retiring a guest that is already gone succeeds.
    fn retire(&mut self) -> Result<(), HostError>;

    /// Sends a request and waits for its reply.
    fn call(&mut self, request: &[u8]) -> Result<&[u8], HostError> {
        self.send(request)?;
        self.receive()
    }

    /// The memory that the guest's image asked to share. It is `None` if the image asked for none,
    /// or if this host cannot bring it into the caller's process.
    ///
    /// Either side may rewrite it at any time. `snp-host` zeroes it once the guest and the last client
    /// have let go of it.
    fn shared_memory(&self) -> Option<Arc<dyn SharedMemory>> {
        None
    }
}

/// Keeps a guest's shared memory mapped, for any number of threads. It may outlive the guest.
pub trait SharedMemory: Send + Sync {
    /// The memory.
    fn get(&self) -> Shared<'_>;
}
