//! Launches a guest under SEV-SNP, in the order that Linux's `arch/x86/kvm/svm/sev.c` demands.
//!
//! The `sev` crate's launcher is not used. It has no seam for tests, and it pins each page with an
//! ioctl that SEV-SNP does not need.
//!
//! KVM pins the GHCB at each exit, and older kernels unpin it only on the way back in. So however a
//! guest ends, the host deletes its private slots and runs it once more: KVM unpins the page, and the
//! guest faults before its first instruction. Closing the vCPU, the private memory and the VM then
//! decommissions it.

mod device;
#[cfg(test)]
mod model;
mod system;
#[cfg(test)]
mod tests;

use std::fmt;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use kvm_bindings::{CpuId, KVM_CAP_EXIT_HYPERCALL, KVM_MEMORY_ATTRIBUTE_PRIVATE, kvm_enable_cap};
use kvm_bindings::{kvm_dtable, kvm_memory_attributes, kvm_regs, kvm_segment, kvm_sregs};
use kvm_bindings::{kvm_sev_cmd, kvm_sev_init, kvm_sev_snp_launch_finish};
use kvm_bindings::{kvm_sev_snp_launch_start, kvm_sev_snp_launch_update};
use snp_abi::PAGE_SIZE;
use snp_abi::launch::PageType;
use snp_abi::status::Status;
use snp_abi::vmsa::{EFER_SVME, Segment, Vmsa};
use snp_mailbox::{HostError, LaunchPage};

use self::system::System;
use super::admission::Permit;
use super::kernel::{Errno, Kernel, KernelVm};
use super::vcpu::{self, MAP_GPA_RANGE};
use super::vm::Vm;
use super::{Launched, launch_failed};
use crate::SnpLimits;
use crate::launch::Blueprint;
use crate::rules::refused;

const GHCB_VERSION: u16 = 2;

/// How many times in a row LAUNCH_UPDATE may add no page.
const MAX_STALLS: u32 = 100;

pub(super) struct Snp {
    system: System,
    kernel: Box<dyn Kernel>,
    /// `/dev/sev`. KVM keeps only its number, and uses that for each guest request, so it must stay
    /// open for as long as any guest runs.
    sev: OwnedFd,
    cpuid: CpuId,
    /// Whether the VM says which pages are private. If not, their guest_memfd does.
    has_vm_attributes: bool,
    pub(super) limits: SnpLimits,
}

impl Snp {
    /// If the machine has no free ASID, this waits up to `patience` for one.
    pub(super) fn launch(
        &self,
        blueprint: &Blueprint,
        permit: Permit,
        patience: Duration,
    ) -> Result<Launched, HostError> {
        let Some((vmsa, pages)) = blueprint.pages.split_last().filter(|_| blueprint.has_stub)
        else {
            return Err(refused(
                "the image has no stub, so it cannot start under SEV-SNP",
            ));
        };
        // A CPU can go offline at any time, as when SMT is turned off.
        let cpus = self.system.check_cpus();
        cpus.map_err(|why| HostError::Launch(why.to_string()))?;
        let kernel = self.kernel.create_snp_vm();
        let kernel = kernel.map_err(launch_failed("KVM_CREATE_VM"))?;
        self.take_asid(&*kernel, patience)?;
        let vm = with_private_memory(kernel, blueprint, permit)?;
        if self.has_vm_attributes {
            mark_private(&vm)?;
        }
        self.start(&vm, blueprint)?;
        let adjoin = |a: &LaunchPage, b: &LaunchPage| {
            a.page_type == b.page_type && a.address + PAGE_SIZE == b.address
        };
        for run in pages.chunk_by(adjoin) {
            self.update(&vm, run)?;
        }

        // KVM builds the save area from these registers, and measures it as it finishes.
        let vmsa: &Vmsa = zerocopy::transmute_ref!(&vmsa.contents);
        let registers = kvm_regs {
            rip: vmsa.rip.get(),
            rsp: vmsa.rsp.get(),
            rflags: vmsa.rflags.get(),
            ..Default::default()
        };
        let vcpu = vcpu::create(&vm, &self.cpuid, &registers, |reset| sregs(vmsa, reset))?;
        let mut finish = kvm_sev_snp_launch_finish {
            host_data: blueprint.host_data,
            ..Default::default()
        };
        // SAFETY: with no ID block, the structure points to nothing.
        unsafe { self.command(vm.kernel(), &mut finish) }?;
        Ok(Launched {
            vcpu,
            context: None,
            vm,
        })
    }

    fn take_asid(&self, kernel: &dyn KernelVm, patience: Duration) -> Result<(), HostError> {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            let mut init = kvm_sev_init {
                ghcb_version: GHCB_VERSION,
                ..Default::default()
            };
            // SAFETY: the structure points to nothing.
            match unsafe { self.command(kernel, &mut init) } {
                Err(refusal) if refusal.errno.errno() == libc::EBUSY => {}
                outcome => return Ok(outcome?),
            }
            let Some(left) = patience.checked_sub(start.elapsed()) else {
                return Err(HostError::Launch(format!(
                    "no SEV-SNP ASID is free, of the machine's {}; stop other guests, or raise \
                     the SEV-ES ASID limit in the firmware and sev_es in the cgroup's misc.max",
                    self.limits.asids
                )));
            };
            std::thread::sleep(pause.min(left));
            pause = Duration::from_millis(100).min(pause * 2);
        }
    }

    fn start(&self, vm: &Vm, blueprint: &Blueprint) -> Result<(), HostError> {
        let policy = blueprint.policy.bits();
        let mut start = kvm_sev_snp_launch_start {
            policy,
            ..Default::default()
        };
        // SAFETY: the structure points to nothing.
        match unsafe { self.command(vm.kernel(), &mut start) } {
            Err(refusal)
                if refusal.errno.errno() == libc::EINVAL || refusal.is(Status::PolicyFailure) =>
            {
                let why = self.limits.why_refused(policy);
                Err(HostError::Launch(format!(
                    "{refusal}; this kernel or chip does not take the guest policy {policy:#x}: {}",
                    why.as_deref().unwrap_or("ask for less, or use a newer one")
                )))
            }
            outcome => Ok(outcome?),
        }
    }

    /// Adds pages of one type that follow one another.
    fn update(&self, vm: &Vm, pages: &[LaunchPage]) -> Result<(), HostError> {
        pages.iter().try_for_each(|page| vm.load(page))?;
        let first = &pages[0];
        let mut update = kvm_sev_snp_launch_update {
            gfn_start: (first.address / PAGE_SIZE) as u64,
            uaddr: vm.host_address(first.address),
            len: (pages.len() * PAGE_SIZE) as u64,
            type_: first.page_type as u8,
            ..Default::default()
        };
        let mut may_be_corrected = first.page_type == PageType::Cpuid;
        let mut stalls = 0;
        // The kernel moves the structure past the pages that it has added.
        while update.len > 0 {
            let len = update.len;
            // SAFETY: the structure points to pages of the VM's mapping, which were just loaded.
            match unsafe { self.command(vm.kernel(), &mut update) } {
                Ok(()) => {}
                Err(refusal) if refusal.may_pass() && stalls < MAX_STALLS => {}
                // The firmware has rewritten the table to what it would accept.
                Err(refusal) if refusal.is(Status::InvalidParam) && may_be_corrected => {
                    may_be_corrected = false;
                }
                Err(refusal) => return Err(refusal.into()),
            }
            stalls = if update.len < len { 0 } else { stalls + 1 };
            if stalls > MAX_STALLS {
                let cause = "KVM_SEV_SNP_LAUNCH_UPDATE makes no progress";
                return Err(HostError::Launch(cause.into()));
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The kernel may read and write whatever `data` points to.
    unsafe fn command<C: Command>(&self, vm: &dyn KernelVm, data: &mut C) -> Result<(), Refusal> {
        let mut command = kvm_sev_cmd {
            id: C::ID,
            data: std::ptr::from_mut(data).expose_provenance() as u64,
            sev_fd: self.sev.as_raw_fd().cast_unsigned(),
            ..Default::default()
        };
        // SAFETY: `Command` ties the id to the structure, and the caller vouches for the rest.
        unsafe { vm.sev(&mut command) }.map_err(|errno| Refusal {
            command: C::NAME,
            errno,
            firmware: command.error,
        })
    }
}

/// Gives a VM its memory. What is private and what is shared never changes afterwards.
fn with_private_memory(
    kernel: Box<dyn KernelVm>,
    blueprint: &Blueprint,
    permit: Permit,
) -> Result<Vm, HostError> {
    let page_state_exits = kvm_enable_cap {
        cap: KVM_CAP_EXIT_HYPERCALL,
        args: [1 << MAP_GPA_RANGE, 0, 0, 0],
        ..Default::default()
    };
    let enabled = kernel.enable_cap(&page_state_exits);
    enabled.map_err(launch_failed("KVM_CAP_EXIT_HYPERCALL"))?;
    let private = kernel.create_guest_memfd(blueprint.memory_len as u64);
    let private = private.map_err(launch_failed("KVM_CREATE_GUEST_MEMFD"))?;
    Vm::new(kernel, Some(private), blueprint, permit)
}

/// A VM's pages start as shared. Where a guest_memfd keeps the attributes, its own start as private.
fn mark_private(vm: &Vm) -> Result<(), HostError> {
    for range in vm.private_regions() {
        let set = vm.kernel().set_attributes(kvm_memory_attributes {
            address: range.start as u64,
            size: range.len() as u64,
            attributes: KVM_MEMORY_ATTRIBUTE_PRIVATE.into(),
            flags: 0,
        });
        set.map_err(launch_failed("KVM_SET_MEMORY_ATTRIBUTES"))?;
    }
    Ok(())
}

/// The system registers from which KVM builds `vmsa`.
fn sregs(vmsa: &Vmsa, reset: kvm_sregs) -> kvm_sregs {
    let segment = |segment: Segment| {
        let [low, high] = segment.attributes.get().to_le_bytes();
        kvm_segment {
            base: segment.base.get(),
            limit: segment.limit.get(),
            selector: segment.selector.get(),
            type_: low & 0xf,
            s: low >> 4 & 1,
            dpl: low >> 5 & 3,
            present: low >> 7,
            avl: high & 1,
            l: high >> 1 & 1,
            db: high >> 2 & 1,
            g: high >> 3 & 1,
            ..Default::default()
        }
    };
    kvm_sregs {
        cs: segment(vmsa.cs),
        ss: segment(vmsa.ss),
        ds: segment(vmsa.ds),
        es: segment(vmsa.es),
        fs: segment(vmsa.fs),
        gs: segment(vmsa.gs),
        tr: segment(vmsa.tr),
        ldt: segment(vmsa.ldtr),
        gdt: kvm_dtable::default(),
        idt: kvm_dtable::default(),
        cr0: vmsa.cr0.get(),
        cr3: vmsa.cr3.get(),
        cr4: vmsa.cr4.get(),
        // KVM sets this bit itself. From a VMM, it would ask for nested virtualisation.
        efer: vmsa.efer.get() & !EFER_SVME,
        ..reset
    }
}

/// The structure of a KVM_MEMORY_ENCRYPT_OP command.
trait Command {
    const ID: u32;
    const NAME: &str;
}

impl Command for kvm_sev_init {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_INIT2;
    const NAME: &str = "KVM_SEV_INIT2";
}

impl Command for kvm_sev_snp_launch_start {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_START;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_START";
}

impl Command for kvm_sev_snp_launch_update {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_UPDATE;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_UPDATE";
}

impl Command for kvm_sev_snp_launch_finish {
    const ID: u32 = kvm_bindings::sev_cmd_id_KVM_SEV_SNP_LAUNCH_FINISH;
    const NAME: &str = "KVM_SEV_SNP_LAUNCH_FINISH";
}

/// A command that failed, with the firmware's status if it got that far.
struct Refusal {
    command: &'static str,
    errno: Errno,
    firmware: u32,
}

impl Refusal {
    fn is(&self, status: Status) -> bool {
        self.firmware == status.code()
    }

    /// LAUNCH_UPDATE reports every failure to add a first page as EIO, even a pending signal.
    fn may_pass(&self) -> bool {
        self.firmware == 0 && matches!(self.errno.errno(), libc::EAGAIN | libc::EINTR | libc::EIO)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.command, self.errno)?;
        match self.firmware {
            0 => Ok(()),
            status => write!(f, ", with the firmware's status {status:#x}"),
        }
    }
}

impl From<Refusal> for HostError {
    fn from(refusal: Refusal) -> Self {
        Self::Launch(refusal.to_string())
    }
}
