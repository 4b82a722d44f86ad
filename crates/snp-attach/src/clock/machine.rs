//! What the kernel and the processor say of the machine that this process runs on.

use std::fs;
use std::path::Path;

pub(crate) struct Machine<'a> {
    /// `/`, except in tests.
    pub(crate) root: &'a Path,
    /// EAX, EBX, ECX and EDX of a leaf.
    pub(super) cpuid: fn(u32) -> [u32; 4],
}

impl Machine<'_> {
    /// `None` unless this is x86-64 Linux.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub(crate) fn this() -> Option<Self> {
        let (root, cpuid) = (Path::new("/"), super::cpu::cpuid);
        Some(Self { root, cpuid })
    }

    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    pub(crate) fn this() -> Option<Self> {
        None
    }

    pub(super) fn offers_tsc(&self) -> bool {
        let list = "sys/devices/system/clocksource/clocksource0/available_clocksource";
        let list = fs::read_to_string(self.root.join(list)).unwrap_or_default();
        // A kernel with a periodic tick still lists a source that it has given up, but after jiffies.
        let best_first = list.split_whitespace();
        (best_first.take_while(|&name| name != "jiffies")).any(|name| name == "tsc")
    }

    pub(super) fn may_be_confidential(&self) -> bool {
        // An SEV-SNP guest's host has a say in its CPUID, but none in these.
        const SIGNS: [&str; 5] = [
            "sys/devices/system/cpu/sev",
            "sys/devices/platform/sev-guest",
            "sys/class/misc/tdx_guest",
            "dev/sev-guest",
            "dev/tdx_guest",
        ];
        let is_absent = |sign| matches!(self.root.join(sign).try_exists(), Ok(false));
        !SIGNS.into_iter().all(is_absent) || self.cpuid_shows_confidential_guest()
    }

    fn cpuid_shows_confidential_guest(&self) -> bool {
        const UNDER_HYPERVISOR: u32 = 1 << 31;
        const SEV: u32 = 1 << 1;
        // Past the last leaf of its range, a processor may answer with another.
        let leaf = |leaf: u32| match (self.cpuid)(leaf & 0xc000_0000)[0] >= leaf {
            true => (self.cpuid)(leaf),
            false => [0; 4],
        };
        let spells = |words: [u32; 3], name| words.map(u32::to_le_bytes).as_flattened() == name;

        let [_, b, c, d] = leaf(0x21);
        let is_tdx = spells([b, d, c], b"IntelTDX    ");
        let is_sev = leaf(1)[2] & UNDER_HYPERVISOR != 0 && leaf(0x8000_001f)[0] & SEV != 0;
        // Azure's paravisor hides the rest, and names a kind of isolation instead.
        let [_, b, c, d] = leaf(0x4000_0000);
        let is_isolated = spells([b, c, d], b"Microsoft Hv") && leaf(0x4000_000c)[1] & 0xf != 0;
        is_tdx || is_sev || is_isolated
    }
}
