//! What a store's Auth VM is worth.

use std::fmt;

use snp_attach::Attached;
use snp_mailbox::Platform;

/// Where a store's root is kept, and so which attacks it notices.
///
/// On every platform, a store notices any garbling or replay of its pairs, its tree and its root.
/// `Display` says what it notices beyond that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    pub(crate) platform: Platform,
    pub(crate) separate_host: bool,
    pub(crate) cpu_challenges: bool,
    pub(crate) why_no_kvm: Option<String>,
    pub(crate) why_no_snp: Option<String>,
}

impl Protection {
    pub(crate) fn new(platform: Platform, attached: &Attached) -> Self {
        Self {
            platform,
            separate_host: attached.daemon().is_some(),
            cpu_challenges: crate::entropy::from_cpu(),
            why_no_kvm: attached.why_no_kvm().map(Into::into),
            why_no_snp: attached.why_no_snp().map(Into::into),
        }
    }

    /// Where the Auth VMs run. [`Platform::Snp`] is proved by AMD's signature. The other two are
    /// the host's word, since no hardware vouches for them.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// Whether the Auth VMs live in a host daemon, out of reach of a replay of this whole process.
    pub fn has_separate_host(&self) -> bool {
        self.separate_host
    }

    /// Whether challenges come from the CPU's generator. If not, they come from the operating
    /// system's, and a replay of the kernel's memory could repeat them.
    pub fn has_cpu_challenges(&self) -> bool {
        self.cpu_challenges
    }

    /// Why [`Store::new`](crate::Store::new) could not use KVM, and what would let it.
    pub fn why_no_kvm(&self) -> Option<&str> {
        self.why_no_kvm.as_deref()
    }

    /// Why [`Store::new`](crate::Store::new) could not use SEV-SNP on a processor that has it, and
    /// what would let it.
    pub fn why_no_snp(&self) -> Option<&str> {
        self.why_no_snp.as_deref()
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (place, vouched) = match self.platform {
            Platform::Snp => ("an SEV-SNP guest", "AMD's signature vouches for it"),
            Platform::Kvm => ("a KVM guest", "no hardware vouches for it"),
            _ => ("a library, with no VM", "no hardware vouches for it"),
        };
        let (host, replay) = match (self.separate_host, self.platform) {
            (true, _) => ("a host daemon", "and a replay of this whole process"),
            (false, Platform::Snp) => ("an untrusted host", "and a replay of this whole process"),
            (false, _) => ("this process", "but not a replay of this whole process"),
        };
        write!(
            f,
            "{}: the root is in {place}, run by {host}; {vouched}. \
             Damage to the store's data is caught, {replay}.",
            self.platform
        )?;
        if !self.cpu_challenges {
            f.write_str(
                " Challenges come from the operating system, as the CPU has no generator.",
            )?;
        }
        if let Some(reason) = &self.why_no_snp {
            write!(f, " SEV-SNP is not used: {reason}.")?;
        }
        match &self.why_no_kvm {
            Some(reason) => write!(f, " KVM is not used: {reason}."),
            None => Ok(()),
        }
    }
}
