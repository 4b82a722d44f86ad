//! Why an address or a setting is refused.

/// Settings that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The address is malformed.
    #[error("expected etcd://HOST:PORT[,HOST:PORT...]/NAME: {0}")]
    Address(&'static str),
    /// A certificate or a key is unusable.
    #[error("{0}")]
    Pem(String),
    /// This member is on another machine, and no authority was named to vouch for it.
    #[error("without TLS, anyone on the way to {0} could answer as the witness")]
    NeedsTls(String),
    /// A client certificate was given, but no authority for etcd's.
    #[error("a client certificate needs TLS, and so an authority to trust")]
    NeedsAuthority,
}
