//! Which platforms this machine offers.

use crate::{CpuFeatures, KvmUnavailable, SnpLimits, SnpUnavailable, machine, vmm};

/// Facts about this machine. The operating system supplies them, so they prove nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// Whether this process can create a KVM VM.
    pub kvm: Result<(), KvmUnavailable>,
    /// Whether this process has all that it needs to launch SEV-SNP guests.
    pub snp: Result<(), SnpUnavailable>,
    /// If it has, what the kernel and the firmware leave to it.
    pub snp_limits: Option<SnpLimits>,
    /// Whether this process itself runs in an SEV-SNP guest.
    pub inside_snp_guest: bool,
    /// What the processor can do.
    pub cpu: CpuFeatures,
    /// How many threads this process can run at once. Polling needs two.
    pub cores: usize,
}

/// Examines this machine. It creates one empty VM, if it can, and destroys it.
pub fn probe() -> Machine {
    let snp = vmm::try_snp();
    Machine {
        kvm: vmm::try_kvm(),
        snp_limits: snp.as_ref().ok().copied(),
        snp: snp.map(drop),
        inside_snp_guest: machine::inside_snp_guest(),
        cpu: machine::features(),
        cores: machine::cores(),
    }
}
