//! What a store's Auth VM is worth.

use std::fmt;
use std::time::Duration;

use kvsev_core::lease::Leases;
use snp_mailbox::Platform;

use crate::auth_vms::{Attested, Founder};

/// Where a store's root is kept, and so which attacks it notices.
///
/// On every platform, a store notices any garbling or replay of its pairs, its tree and its root.
/// `Display` says what it notices beyond that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protection {
    platform: Platform,
    is_page_swap_disabled: bool,
    warnings: Vec<String>,
    separate_host: bool,
    cpu_challenges: bool,
    has_leases: bool,
    has_witness: bool,
    witness_interval: Option<Duration>,
    why_no_kvm: Option<String>,
    why_no_snp: Option<String>,
}

impl Protection {
    pub(crate) fn new(attested: &Attested, founder: &Founder) -> Self {
        let attached = &founder.attached;
        Self {
            platform: attested.platform,
            is_page_swap_disabled: attested.is_page_swap_disabled(),
            warnings: attested.warnings.to_vec(),
            separate_host: attached.daemon().is_some(),
            cpu_challenges: crate::entropy::from_cpu(),
            has_leases: founder.leases != Leases::Off,
            has_witness: founder.witness.is_some(),
            witness_interval: founder.witness.as_ref().and_then(|watch| watch.interval()),
            why_no_kvm: attached.why_no_kvm().map(Into::into),
            why_no_snp: attached.why_no_snp().map(Into::into),
        }
    }

    /// Where the Auth VMs run. [`Platform::Snp`] is proved by AMD's signature. The other two are
    /// the host's word, since no hardware vouches for them.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// Whether the Auth VMs' reports show PAGE_SWAP_DISABLE. If not, a host that can also drop writes
    /// on the memory bus can copy one page of an Auth VM over another, and so take its keys.
    ///
    /// It is on wherever the host says that it can be, unless the store goes on with a line that began
    /// without. A host can deny that it can, unless the [policy](crate::Builder::policy) requires it.
    /// This is as of the opening. If it was on then, it stays on until the store is closed. It protects only under [`Platform::Snp`].
    pub fn is_page_swap_disabled(&self) -> bool {
        self.is_page_swap_disabled
    }

    /// What the verdict on the Auth VM's report warned of at the opening, in sentences, such as fixes
    /// that the firmware lacks, waivers, and a chip whose reports can be forged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the Auth VMs live in a host daemon, out of reach of a replay of this whole process.
    pub fn has_separate_host(&self) -> bool {
        self.separate_host
    }

    /// Whether the witness alone stands against a replay of this whole process: it has no interval,
    /// and the Auth VMs would be replayed with the store.
    ///
    /// Reads and writes keep their promise for as long as nobody can roll back or forge the witness.
    /// A receipt or a signed head is then this process's word. The store checks with the witness before it hands
    /// one out, but a checker cannot see that.
    pub fn rests_on_witness(&self) -> bool {
        let is_replayed_too = !self.separate_host && self.platform < Platform::Snp;
        is_replayed_too && self.has_witness && self.witness_interval.is_none()
    }

    /// Whether challenges come from the CPU's generator. If not, they come from the operating
    /// system's, and a replay of the kernel's memory could repeat them.
    pub fn has_cpu_challenges(&self) -> bool {
        self.cpu_challenges
    }

    /// Whether one confirmation serves further reads for a few milliseconds, which writers wait out.
    /// If not, each read has its own challenge. Either way no read is stale.
    ///
    /// Leases are on beside an embedded host or a daemon on this machine, and under a counter that no
    /// host can set. Beside a witness, only the last counts. A durable store on another machine
    /// than its daemon needs both that counter and a witness.
    ///
    /// A write waits longest after a quiet spell, since a lease grows with its epoch's age. In an SEV-SNP guest, the
    /// counter that no host can set is Secure TSC with migration forbidden. To see that, the store must open as root,
    /// with the `msr` and `sev-guest` modules loaded. A TDX guest has no such counter.
    pub fn has_leases(&self) -> bool {
        self.has_leases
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
            (false, _) if self.rests_on_witness() => (
                "this process",
                "and the witness alone stands against a replay of this whole process",
            ),
            (false, _) => ("this process", "but not a replay of this whole process"),
        };
        write!(
            f,
            "{}: the root is in {place}, run by {host}; {vouched}. \
             Damage to the store's data is caught, {replay}.",
            self.platform
        )?;
        f.write_str(match self.has_leases {
            true => " Reads run under leases.",
            false => " Each read has its own challenge.",
        })?;
        for warning in &self.warnings {
            write!(f, " {warning}")?;
        }
        if let Some(interval) = self.witness_interval {
            write!(
                f,
                " DANGER: the witness has an interval, so reads can be {interval:?} stale."
            )?;
        }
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
