//! Why there is no host, or none to believe.

use snp_mailbox::Platform;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a host or one of its guests was not taken.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host was to be in this process, but there is no [`Program`](crate::Program), or no VMM was built.
    #[error("this program was built without the `embedded-host` feature")]
    NotEmbedded,
    /// The host was to be in this process, which is itself in an SEV-SNP guest, and
    /// there is [no witness](crate::Settings::is_witnessed).
    #[error("an SEV-SNP guest cannot launch VMs")]
    InsideGuest,
    /// This process should be able to be the host, but failed. That is no reason to step down.
    #[error(transparent)]
    Embedding(Cause),
    /// The daemon's address is malformed, or no usable daemon is there.
    #[error(transparent)]
    Connect(Cause),
    /// A guest's report was refused.
    #[error(transparent)]
    Attestation(Cause),
    /// The host does not offer the [proof](crate::Settings::needs_decommission_proof) that is demanded.
    #[error("the host says that its Secure Processor cannot prove a guest's end")]
    NoDecommissionProof,
    /// The best platform at hand is weaker than the one required.
    #[error("{required} is required, but the guest would be {found}: {why}")]
    TooWeak {
        /// What is demanded.
        required: Platform,
        /// What is at hand.
        found: Platform,
        /// Why there is nothing better.
        why: String,
    },
}
