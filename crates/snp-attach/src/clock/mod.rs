//! What this process's CPU counter is worth beside a host.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[allow(unsafe_code)]
pub(crate) mod cpu;
mod machine;
mod secure_tsc;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;

pub(crate) use machine::Machine;

/// What this process's CPU counter (`RDTSC`) is worth beside a host, to time a lease.
///
/// Each answer but `Untrusted` rests on positive evidence. Both need x86-64 Linux, and a kernel that
/// still offers `tsc` as a clocksource, which it does not once it has found the cores out of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Someone may stop, slow or rewind the counter while the guests go on.
    ///
    /// That includes any TDX guest. It would have to show that it cannot be migrated, and TDX
    /// reports are not read here.
    Untrusted,
    /// The host is trusted already, and what stops or rewinds the counter does the same to its guests.
    ///
    /// The host is one of these, and never one that the caller [gave](crate::Choice::Given):
    ///
    /// - this process;
    /// - a daemon at a Unix socket, whose software Secure Processor is believed, and whose guests run
    ///   under a kernel with this one's boot id. A socket alone can be forwarded. Two copies of one
    ///   VM's snapshot may have the same boot id, so forward no socket between those.
    ///
    /// And neither the kernel nor CPUID shows a confidential guest (SEV, SEV-SNP or TDX), whose
    /// counter its host sets.
    SharedWithHost,
    /// No host can stop or rewind the counter, and it runs at between 1 and 8 GHz.
    ///
    /// This process is in an SEV-SNP guest, and has read all of these:
    ///
    /// | From | What |
    /// |---|---|
    /// | `/sys/devices/system/cpu/sev/sev_status` | SEV-SNP and Secure TSC are on. |
    /// | `GUEST_TSC_FREQ`, through `/dev/cpu/0/msr` | The rate, which the host picked at the launch. Linux ends a guest whose host intercepts that register. |
    /// | The guest's own report, through configfs-tsm | It is at VMPL 0, can be neither debugged nor migrated, and has no migration agent. |
    ///
    /// The last two take root, and the `msr` and `sev-guest` modules. `/proc/cpuinfo` is no
    /// substitute, since its rate can be the host's word.
    Secure,
}

impl Clock {
    /// `shares_host` says whether the guests are a trusted host's, under this machine's kernel.
    pub(crate) fn on(machine: &Machine<'_>, shares_host: impl FnOnce() -> bool) -> Self {
        if !machine.offers_tsc() {
            Self::Untrusted
        } else if secure_tsc::is_shown(machine.root) {
            Self::Secure
        } else if !machine.may_be_confidential() && shares_host() {
            Self::SharedWithHost
        } else {
            Self::Untrusted
        }
    }
}
