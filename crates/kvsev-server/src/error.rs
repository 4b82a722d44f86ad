//! Why a server cannot start.

use std::io;
use std::path::PathBuf;

use crate::endpoint::Endpoint;

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The settings contradict each other, or are out of range.
    #[error("{0}")]
    Config(&'static str),
    /// An endpoint is taken or forbidden.
    #[error("cannot listen on {0}")]
    Listen(Endpoint, #[source] io::Error),
    /// A certificate or a key is unusable.
    #[error(transparent)]
    Tls(#[from] TlsError),
    /// The server cannot be attested, so its owner would wait in vain.
    #[error("cannot get evidence of this server")]
    Evidence(#[source] io::Error),
    /// The store holds pairs that are not items, which eviction would destroy.
    #[error("the store holds pairs that no memcached server wrote")]
    ForeignStore,
    /// The store's items take far more than the memory limit, so the first write would evict them.
    #[error("the stored items need a memory limit of {} MiB, or many would be evicted", needed.div_ceil(1 << 20))]
    OverLimit {
        /// The bytes that they take.
        needed: usize,
    },
    /// The tier's file is unusable.
    #[error("cannot keep values in {0:?}")]
    Tier(PathBuf, #[source] Box<dyn std::error::Error + Send + Sync>),
    /// The data of some items lies in a tier, and the settings have none.
    #[error("the store has items whose data lies in a tier; name it with -o ext_path=FILE:SIZE")]
    TierNotNamed,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] kvsev::Error),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the server's threads")]
    Threads(#[source] io::Error),
}

/// A file that cannot be used for TLS.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {reason}")]
pub struct TlsError {
    pub(crate) path: PathBuf,
    pub(crate) reason: String,
}
