//! What the processor and the operating system say of this machine.

use std::io::{self, ErrorKind};
use std::path::Path;

pub(crate) use self::cpu::features;
use crate::unavailable::{CEILING, KvmUnavailable};

const MEMORY_ENCRYPTION: u32 = 0x8000_001f;

/// How far this machine is from launching SEV-SNP guests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SnpSupport {
    /// The processor has no SEV-SNP, or a hypervisor hides it.
    Absent,
    /// The processor has it, but the firmware or the kernel does not offer it to KVM.
    Disabled,
    /// KVM has it turned on, or there is a Secure Processor and KVM's settings cannot be seen.
    Expected,
    /// The environment says to do without it.
    Declined,
}

/// The processor features that bear on safety or speed. All are false off x86-64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuFeatures {
    /// SSE4.1, which guest images need.
    pub sse4_1: bool,
    /// The SHA extensions, which guest images need.
    pub sha_ni: bool,
    /// The AES instructions.
    pub aes_ni: bool,
    /// The processor's random number generator.
    pub rdrand: bool,
    /// The AVX-512 foundation.
    pub avx512: bool,
}

/// The CPUID leaves that say which instructions there are, each with its subleaf.
pub(crate) fn feature_leaves() -> impl Iterator<Item = ([u32; 2], [u32; 4])> {
    let leaves = [1, 7, 0x8000_0001].into_iter();
    leaves.map(|leaf| ([leaf, 0], cpu::leaf(leaf)))
}

pub(crate) fn c_bit_and_es_asids() -> (u32, usize) {
    // ASIDs from 1 up to the first for plain SEV are for SEV-ES and SEV-SNP.
    let [_, ebx, _, first_for_plain_sev] = cpu::leaf(MEMORY_ENCRYPTION);
    (ebx & 0x3f, first_for_plain_sev.saturating_sub(1) as usize)
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Refuses a machine on which no state of `/dev/kvm` would help.
pub(crate) fn check_for_guests() -> Result<(), KvmUnavailable> {
    check(inside_snp_guest(), features())?;
    match is_ceiling("simulated") {
        true => Err(KvmUnavailable::Declined),
        false => Ok(()),
    }
}

fn is_ceiling(platform: &str) -> bool {
    std::env::var_os(CEILING).is_some_and(|named| named.eq_ignore_ascii_case(platform))
}

fn check(inside_snp_guest: bool, cpu: CpuFeatures) -> Result<(), KvmUnavailable> {
    let needed = [("sse4_1", cpu.sse4_1), ("sha_ni", cpu.sha_ni)];
    let missing = needed.iter().filter(|(_, present)| !present);
    let missing: Vec<_> = missing.map(|(name, _)| *name).collect();
    if inside_snp_guest {
        Err(KvmUnavailable::InsideSnpGuest)
    } else if missing.is_empty() {
        Ok(())
    } else {
        Err(KvmUnavailable::MissingCpuFeatures(missing))
    }
}

pub(crate) fn inside_snp_guest() -> bool {
    // The kernel registers the platform device even without its driver, and containers see it.
    let signs = ["/dev/sev-guest", "/sys/devices/platform/sev-guest"];
    signs.iter().any(|sign| Path::new(sign).exists()) || cpu::hyper_v_isolates_with_snp()
}

pub(crate) fn snp_support() -> io::Result<SnpSupport> {
    if is_ceiling("kvm") || is_ceiling("simulated") {
        return Ok(SnpSupport::Declined);
    }
    let settings = Path::new("/sys/module/kvm_amd/parameters");
    let is_expected = match std::fs::read(settings.join("sev_snp")) {
        Ok(setting) => setting.starts_with(b"Y"),
        // Either the kernel is too old for the setting, or a sandbox hides them all.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            !settings.join("sev").exists() && Path::new("/dev/sev").exists()
        }
        Err(error) => return Err(error),
    };
    Ok(match is_expected {
        true => SnpSupport::Expected,
        false if cpu::has_snp() => SnpSupport::Disabled,
        false => SnpSupport::Absent,
    })
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::x86_64::{__cpuid, CpuidResult};

    use super::{CpuFeatures, MEMORY_ENCRYPTION};

    pub(super) fn leaf(leaf: u32) -> [u32; 4] {
        let CpuidResult { eax, ebx, ecx, edx } = cpuid(leaf);
        [eax, ebx, ecx, edx]
    }

    pub(crate) fn features() -> CpuFeatures {
        CpuFeatures {
            sse4_1: is_x86_feature_detected!("sse4.1"),
            sha_ni: is_x86_feature_detected!("sha"),
            aes_ni: is_x86_feature_detected!("aes"),
            rdrand: is_x86_feature_detected!("rdrand"),
            avx512: is_x86_feature_detected!("avx512f"),
        }
    }

    pub(super) fn has_snp() -> bool {
        const SNP: u32 = 1 << 4;
        cpuid(0x8000_0000).eax >= MEMORY_ENCRYPTION && cpuid(MEMORY_ENCRYPTION).eax & SNP != 0
    }

    /// Azure's confidential VMs run under a paravisor, and have no sev-guest device.
    pub(super) fn hyper_v_isolates_with_snp() -> bool {
        const ISOLATION_CONFIG: u32 = 0x4000_000c;
        const SNP: u32 = 2;
        let vendor = cpuid(0x4000_0000);
        let name = [vendor.ebx, vendor.ecx, vendor.edx].map(u32::to_le_bytes);
        name.as_flattened() == b"Microsoft Hv"
            && vendor.eax >= ISOLATION_CONFIG
            && cpuid(ISOLATION_CONFIG).ebx & 0xf == SNP
    }

    #[allow(unused_unsafe, reason = "older compilers call this intrinsic unsafe")]
    #[allow(unsafe_code)]
    fn cpuid(leaf: u32) -> CpuidResult {
        // SAFETY: every x86-64 processor has CPUID, and it accepts any leaf.
        unsafe { __cpuid(leaf) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod cpu {
    pub(super) fn leaf(_: u32) -> [u32; 4] {
        [0; 4]
    }

    pub(crate) fn features() -> super::CpuFeatures {
        super::CpuFeatures::default()
    }

    pub(super) fn has_snp() -> bool {
        false
    }

    pub(super) fn hyper_v_isolates_with_snp() -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_cannot_run_images_is_told_why() {
        let skylake = CpuFeatures {
            sse4_1: true,
            ..CpuFeatures::default()
        };
        let zen = CpuFeatures {
            sha_ni: true,
            ..skylake
        };
        assert_eq!(check(false, zen), Ok(()));
        assert_eq!(check(true, zen), Err(KvmUnavailable::InsideSnpGuest));
        let refusal = check(false, skylake).unwrap_err();
        assert_eq!(refusal, KvmUnavailable::MissingCpuFeatures(vec!["sha_ni"]));
        assert!(refusal.to_string().contains("features sha_ni;"));
    }
}
