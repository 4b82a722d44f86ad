//! What this process's CPU counter is worth beside a host.

/// What this process's CPU counter (`RDTSC`) is worth beside a host, to time a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Nothing shows that the counter keeps running while the guests do.
    Untrusted,
    /// The host is trusted already, and what stops or rewinds the counter does the same to its guests.
    SharedWithHost,
    /// No host can stop or rewind the counter.
    Secure,
}
