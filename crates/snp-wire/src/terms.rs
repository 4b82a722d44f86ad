//! What hosts and clients speak of, whether or not a wire lies between them.

use alloc::{borrow::Cow, string::String, vec::Vec};
use core::fmt;

use snp_abi::policy::GuestPolicy;

/// Where a host runs its guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// The payload runs as a library in the host's process, with a software Secure Processor.
    Simulated,
    /// The payload runs in a KVM guest, with a software Secure Processor.
    Kvm,
    /// The payload runs in an SEV-SNP guest, with AMD's Secure Processor.
    Snp,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Simulated => "Simulated",
            Self::Kvm => "KVM",
            Self::Snp => "SEV-SNP",
        })
    }
}

/// What a host says of itself. None of it is proved until a report has been verified.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostInfo {
    /// Where the guests run. It must be [`Platform::Snp`] if AMD signs the reports, and only then.
    pub platform: Platform,
    /// Whether the Secure Processor tells a guest, with authentication, that another is gone.
    pub proves_decommission: bool,
    /// Whether the Secure Processor's root, and the keys that guests derive from it, outlive the
    /// host's process. If not, whatever a guest seals is lost when the host restarts.
    pub has_lasting_keys: bool,
    /// Whether it launches a guest whose policy has PAGE_SWAP_DISABLE, which forbids the Secure
    /// Processor to move or swap that guest's pages. A host that says so is held to it.
    pub can_disable_page_swap: bool,
    /// The boot id of the Linux kernel that runs the guests and their software Secure Processor, if
    /// the host tells it. A client under the same kernel shares its clock with them.
    ///
    /// It is `/proc/sys/kernel/random/boot_id`. Leave it out if a guest can run while that kernel is paused.
    pub boot_id: Option<[u8; 16]>,
    /// The DER certificates behind the guests' reports, from the signing key to the root. A software
    /// Secure Processor is pinned by the SHA-256 of the last.
    pub certificates: Vec<Vec<u8>>,
}

impl HostInfo {
    /// A host whose Secure Processor, like AMD's, does not prove that a guest is gone.
    ///
    /// Its keys are taken to last only under SEV-SNP, where they come from the chip.
    pub fn new(platform: Platform, certificates: Vec<Vec<u8>>) -> Self {
        Self {
            platform,
            proves_decommission: false,
            has_lasting_keys: platform == Platform::Snp,
            can_disable_page_swap: false,
            boot_id: None,
            certificates,
        }
    }

    /// Sets [`proves_decommission`](Self::proves_decommission).
    #[must_use]
    pub fn with_decommission_proof(mut self, proves: bool) -> Self {
        self.proves_decommission = proves;
        self
    }

    /// Sets [`has_lasting_keys`](Self::has_lasting_keys).
    #[must_use]
    pub fn with_lasting_keys(mut self, last: bool) -> Self {
        self.has_lasting_keys = last;
        self
    }

    /// Sets [`can_disable_page_swap`](Self::can_disable_page_swap).
    #[must_use]
    pub fn with_page_swap_disable(mut self, can: bool) -> Self {
        self.can_disable_page_swap = can;
        self
    }

    /// Sets [`boot_id`](Self::boot_id).
    #[must_use]
    pub fn with_boot_id(mut self, id: Option<[u8; 16]>) -> Self {
        self.boot_id = id;
        self
    }
}

/// Everything that decides what a new guest is.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchSpec {
    /// The payload's image, which is measured.
    pub image: Cow<'static, [u8]>,
    /// The SEV-SNP guest policy.
    pub policy: u64,
    /// The HOST_DATA of the guest's reports, which also enters its derived keys.
    pub host_data: [u8; 32],
    /// At most [`MAX_PARAMETERS`](snp_payload::MAX_PARAMETERS) unmeasured bytes for the payload.
    pub parameters: Vec<u8>,
}

impl LaunchSpec {
    /// A guest with no parameters and a HOST_DATA of zeros, which can be neither debugged nor
    /// migrated. Its policy allows SMT, since KVM launches no guest that forbids it.
    pub fn new(image: impl Into<Cow<'static, [u8]>>) -> Self {
        Self {
            image: image.into(),
            policy: GuestPolicy::MUST_BE_ONE.with(GuestPolicy::SMT).bits(),
            host_data: [0; 32],
            parameters: Vec::new(),
        }
    }

    /// Sets the [`policy`](Self::policy).
    #[must_use]
    pub fn with_policy(mut self, policy: u64) -> Self {
        self.policy = policy;
        self
    }

    /// Sets the [`host_data`](Self::host_data).
    #[must_use]
    pub fn with_host_data(mut self, host_data: [u8; 32]) -> Self {
        self.host_data = host_data;
        self
    }

    /// Sets the [`parameters`](Self::parameters).
    #[must_use]
    pub fn with_parameters(mut self, parameters: impl Into<Vec<u8>>) -> Self {
        self.parameters = parameters.into();
        self
    }
}

impl fmt::Debug for LaunchSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaunchSpec")
            .field("image_len", &self.image.len())
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

/// Why a host could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// No answer came. The request may or may not have run, and asking again may succeed.
    #[error("the host did not answer: {0}")]
    Unreachable(String),
    /// The host has no such guest. It was retired, or the host has restarted.
    #[error("the guest no longer exists")]
    Gone,
    /// The guest ran past its deadline, and was ended.
    #[error("the guest did not answer in time, and was ended")]
    Hung,
    /// The guest crashed or broke the mailbox's rules, and was ended.
    #[error("the guest faulted, and was ended: {0}")]
    Faulted(String),
    /// The host could not start a guest. There is no such guest, and a later launch may work.
    #[error("cannot launch a guest: {0}")]
    Launch(String),
    /// The request is malformed or past a limit. Nothing ran, and a reply that was due is still there.
    #[error("the host refused the request: {0}")]
    Refused(String),
}
