//! Why a platform is not to be had, and whether a weaker one may take its place.

use snp_mailbox::layout;

use crate::snp_limits::ALLOW_OFFLINE_CPUS;

/// Names the strongest platform that this process tries: `kvm` or `simulated`.
pub(crate) const CEILING: &str = "KVSEV_DANGER_PLATFORM";

/// Why this process cannot run KVM guests. Each message ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KvmUnavailable {
    /// The VMM is built for x86-64 Linux alone.
    #[error("KVM guests need x86-64 Linux; use a host daemon on such a machine")]
    WrongPlatform,
    /// This is a confidential VM, which has no guests of its own.
    #[error("an SEV-SNP guest cannot launch VMs; use a host daemon outside this one")]
    InsideSnpGuest,
    /// The device is absent, or no driver stands behind it.
    #[error(
        "/dev/kvm is missing; turn on virtualisation in the firmware (in a VM, nested \
         virtualisation) and load kvm_amd or kvm_intel, or give the container `--device /dev/kvm`"
    )]
    MissingDevice,
    /// The device is closed to this user.
    #[error(
        "this user may not open /dev/kvm; join its group (`sudo usermod -aG kvm $USER`) and log \
         in again, or give the container `--device /dev/kvm`"
    )]
    PermissionDenied,
    /// The processor lacks instructions that guest images use.
    #[error(
        "guest images need the CPU features {}; use AMD Zen, Intel Ice Lake or later, and in a VM \
         pass the host's CPU model through",
        .0.join(", ")
    )]
    MissingCpuFeatures(Vec<&'static str>),
    /// The process or the machine has run out of descriptors, threads or memory.
    #[error("no room for KVM guests: {0}; raise the process's limits")]
    Exhausted(String),
    /// The device is there, but something else went wrong.
    #[error(
        "KVM does not work here: {0}; check the kernel's log, or set {CEILING}=simulated to do \
         without it"
    )]
    Failed(String),
    /// The environment says to do without KVM.
    #[error("{CEILING} rules out KVM; unset it")]
    Declined,
}

impl KvmUnavailable {
    /// Whether the simulated platform is the best that this machine has.
    ///
    /// A failure or a shortage must not weaken a host. Nor may a confidential VM simulate its
    /// guests, since they would lie in the very memory that is under attack.
    pub fn allows_simulation(&self) -> bool {
        match self {
            Self::WrongPlatform | Self::MissingDevice | Self::MissingCpuFeatures(_) => true,
            // Most systems close the device to ordinary users, and no hardware vouches for plain KVM.
            Self::PermissionDenied | Self::Declined => true,
            Self::InsideSnpGuest | Self::Exhausted(_) | Self::Failed(_) => false,
        }
    }
}

/// Why this process cannot launch SEV-SNP guests. Each message ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnpUnavailable {
    /// The processor has no SEV-SNP, or a hypervisor hides it.
    #[error("this machine does not offer SEV-SNP; use bare metal with AMD EPYC 7003 or later")]
    Absent,
    /// The processor has it, but the firmware or the kernel does not offer it to KVM.
    #[error(
        "SEV-SNP is turned off; enable SMEE, SEV-SNP, the IOMMU and some SEV-ES ASIDs in the \
         firmware, boot Linux 6.11 or later, and load kvm_amd with sev_snp=1"
    )]
    Disabled,
    /// No VM of any kind can be run.
    #[error("{0}; to do without SEV-SNP, set {CEILING}=kvm")]
    Kvm(KvmUnavailable),
    /// KVM lacks part of the interface.
    #[error("KVM does not offer {0}; use Linux 6.11 or later, built with CONFIG_KVM_AMD_SEV")]
    MissingKernelFeature(&'static str),
    /// The Secure Processor's device is absent.
    #[error(
        "/dev/sev is missing; load the ccp module and look for SEV firmware errors in the \
         kernel's log, or give the container `--device /dev/sev`; to do without SEV-SNP, set \
         {CEILING}=kvm"
    )]
    MissingDevice,
    /// The Secure Processor's device is closed to this user.
    #[error(
        "this user may not open /dev/sev; give a group of its own the right to read it, with the \
         udev rule `KERNEL==\"sev\", GROUP=\"NAME\", MODE=\"0640\"`; to do without SEV-SNP, set \
         {CEILING}=kvm"
    )]
    PermissionDenied,
    /// The processor marks private pages with another bit than the one that images are measured with.
    #[error(
        "this processor's C-bit is bit {0}, but guest images use bit {bit}; use Milan, Genoa or Turin",
        bit = layout::C_BIT
    )]
    WrongCBit(u32),
    /// A CPU is offline, so each launch would take an ASID from the whole machine for good.
    #[error(
        "of the CPUs {present}, only {online} are online, so the firmware frees no used ASID and \
         launches would use up the whole machine's; bring them all online, and turn SMT off only \
         in the firmware; to do without SEV-SNP, set {CEILING}=kvm"
    )]
    OfflineCpus {
        /// The kernel's list of the machine's CPUs.
        present: String,
        /// Its list of those that are online.
        online: String,
    },
    /// The kernel's lists of CPUs cannot be read, so one may be offline.
    #[error(
        "cannot see in /sys/devices/system/cpu that every CPU is online: {0}; show this process \
         that folder, or set {ALLOW_OFFLINE_CPUS}=1; to do without SEV-SNP, set {CEILING}=kvm"
    )]
    UnknownCpus(String),
    /// The environment says to do without SEV-SNP.
    #[error("{CEILING} rules out SEV-SNP; unset it")]
    Declined,
}

// Derived, it would also be the source, which a report would then print twice.
impl From<KvmUnavailable> for SnpUnavailable {
    fn from(why: KvmUnavailable) -> Self {
        Self::Kvm(why)
    }
}

impl SnpUnavailable {
    /// Whether plain KVM is the best that this machine has, or what the user chose.
    ///
    /// Where the machine has SEV-SNP and this process cannot reach it, a host must not step down.
    pub fn allows_fallback(&self) -> bool {
        match self {
            Self::Absent | Self::Disabled | Self::MissingKernelFeature(_) | Self::WrongCBit(_) => {
                true
            }
            Self::Declined => true,
            Self::Kvm(_) | Self::MissingDevice | Self::PermissionDenied => false,
            Self::OfflineCpus { .. } | Self::UnknownCpus(_) => false,
        }
    }
}
