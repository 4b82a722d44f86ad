//! A model of an SEV-SNP host's kernel, in front of the software Secure Processor.
//!
//! It demands the order, and gives the error numbers, of `arch/x86/kvm/svm/sev.c` in [three
//! kernels](Linux). Given `/dev/kvm`, it also [runs](processor) the guests that it has launched.

mod hypervisor;
mod launch;
mod plain;
mod processor;
mod registers;
mod slots;
mod state;
mod vcpu;
mod vm;

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

use kvm_bindings::CpuId;
use kvm_ioctls::Kvm;
use parking_lot::Mutex;
use snp_abi::PAGE_SIZE;
use snp_abi::policy::PlatformInfo;
use soft_sp::SoftSp;
use tempfile::TempDir;

use self::state::ModelVm;
use super::system::System;
use super::{Snp, device};
use crate::SnpUnavailable;
use crate::vmm::kernel::{Errno, Kernel, KernelVm};

type Page = [u8; PAGE_SIZE];

const ALL_CPUS: &str = "0-15";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Linux {
    /// It leaks a pinned GHCB, flushes every cache at each guest's end, and lists no policy bits.
    V6_12,
    /// Of those, only the leak is left.
    #[default]
    V6_19,
    /// It has no leak, and keeps memory attributes in the guest_memfd.
    InPlace,
}

/// How the machine departs from an idle, honest one.
#[derive(Default)]
pub(super) struct Script {
    pub(super) linux: Linux,
    /// The firmware is older than 1.58.
    pub(super) old_firmware: bool,
    pub(super) ciphertext_hiding_asids: usize,
    /// How many exits KVM still owes for a guest's last request, when the VMM has given up on it.
    pub(super) owed_exits: u32,
    /// How many calls of INIT2 find that other VMMs have every ASID.
    pub(super) busy_inits: u32,
    pub(super) pages_per_update: Option<u64>,
    /// The errors of the next calls of LAUNCH_UPDATE, with `None` for one that works.
    pub(super) update_errors: VecDeque<Option<i32>>,
    /// Bits of CPUID leaf 7's EBX that the firmware will not let a guest have.
    pub(super) forbidden_features: u32,
    pub(super) never_accepts_cpuid: bool,
    /// EXIT_INFO_1 and EXIT_INFO_2 for the next guest requests, which the firmware does not see.
    pub(super) request_errors: VecDeque<[u64; 2]>,
    /// The Secure Processor times out on guest requests, which ends KVM_RUN with an error.
    pub(super) breaks_guest_requests: bool,
    /// What to answer to one kind of request of the MSR protocol.
    pub(super) msr_lie: Option<(u64, u64)>,
    pub(super) snp_is_off: bool,
    /// An address, and the carry flag and EAX with which PVALIDATE fails there.
    pub(super) pvalidate_fails: Option<(u64, bool, u64)>,
    /// An address that the guest is made to ask for in place of its own.
    pub(super) page_state_of: Option<u64>,
}

impl Script {
    pub(super) fn on(linux: Linux) -> Self {
        Self {
            linux,
            ..Self::default()
        }
    }
}

/// What the machine has seen.
#[derive(Default)]
pub(super) struct Log {
    pub(super) inits: u32,
    pub(super) asids_in_use: usize,
    pub(super) most_asids_in_use: usize,
    /// ASIDs that no guest has, and that none can have until DF_FLUSH.
    pub(super) dirty_asids: usize,
    /// How many times every CPU ran WBINVD.
    pub(super) cache_flushes: usize,
    pub(super) leaked_pages: usize,
    /// How many times a vCPU was run by another thread than before.
    pub(super) thread_changes: usize,
    /// The names of the threads that deleted a slot.
    pub(super) revokers: BTreeSet<String>,
    /// Whether the descriptor of `/dev/sev` would also allow the platform's commands.
    pub(super) sev_is_writable: bool,
    /// The digest and HOST_DATA of the latest launch.
    pub(super) launched: Option<([u8; 48], [u8; 32])>,
    pub(super) validated: Vec<u64>,
    pub(super) guest_requests: Vec<Page>,
}

pub(super) struct Model {
    pub(super) sp: SoftSp,
    pub(super) script: Mutex<Script>,
    pub(super) log: Mutex<Log>,
    /// What the firmware gives to SEV-ES and SEV-SNP together.
    es_asids: usize,
    /// The machine's `/`.
    root: TempDir,
    kvm: Option<Arc<Kvm>>,
}

impl Model {
    /// The model, and the real launch code in front of it.
    pub(super) fn new(asids: usize, kvm: Option<Arc<Kvm>>, script: Script) -> (Arc<Self>, Snp) {
        let (linux, hiding) = (script.linux, script.ciphertext_hiding_asids);
        let mut sp = SoftSp::builder().proves_decommission(false);
        if hiding > 0 {
            sp = sp.platform_info(PlatformInfo::CIPHERTEXT_HIDING_EN);
        }
        let model = Arc::new(Self {
            sp: sp.page_swap_disable(!script.old_firmware).build(),
            script: Mutex::new(script),
            log: Mutex::default(),
            es_asids: asids,
            root: TempDir::new().unwrap(),
            kvm,
        });
        let release = match linux {
            Linux::V6_12 => "6.12.48+deb13-amd64",
            Linux::V6_19 => "6.19.3",
            Linux::InPlace => "7.4.0",
        };
        model.show("proc/sys/kernel/osrelease", release);
        if linux != Linux::V6_12 {
            let setting = "sys/module/kvm_amd/parameters/ciphertext_hiding_asids";
            model.show(setting, &hiding.to_string());
        }
        model.show("dev/sev", "");
        model.show("sys/devices/system/cpu/present", ALL_CPUS);
        model.set_smt(true);
        let snp = model.open(model.system()).unwrap();
        (model, snp)
    }

    /// As a process sees it that accepts no danger.
    pub(super) fn system(&self) -> System {
        System {
            root: self.root.path().into(),
            allows_cache_flushes: false,
            allows_offline_cpus: false,
        }
    }

    pub(super) fn open(self: &Arc<Self>, system: System) -> Result<Snp, SnpUnavailable> {
        let cpuid = self.kvm.as_deref().map(crate::vmm::supported_cpuid);
        let cpuid = cpuid.map_or_else(|| CpuId::new(0).unwrap(), Result::unwrap);
        let (kernel, sev) = (Box::new(Arc::clone(self)), device::open_sev(&system)?);
        Snp::on(system, kernel, sev, cpuid, (51, self.es_asids))
    }

    /// As `/sys/devices/system/cpu/smt/control` does, which the firmware does not notice.
    pub(super) fn set_smt(&self, is_on: bool) {
        let online = if is_on { ALL_CPUS } else { "0-7" };
        self.show("sys/devices/system/cpu/online", online);
    }

    fn show(&self, path: &str, line: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{line}\n")).unwrap();
    }

    fn linux(&self) -> Linux {
        self.script.lock().linux
    }

    /// After `sev_get_snp_policy_bits`, on a chip that can hide ciphertext.
    fn policy_bits(&self) -> u64 {
        0x11b_ffff | u64::from(!self.script.lock().old_firmware) << 25
    }

    fn is_sev(&self, fd: u32) -> bool {
        use std::os::unix::fs::MetadataExt;
        // Such a link has the mode with which its file was opened.
        let link = format!("/proc/self/fd/{fd}");
        let is_writable = fs::symlink_metadata(&link).is_ok_and(|it| it.mode() & 0o200 != 0);
        self.log.lock().sev_is_writable |= is_writable;
        fs::read_link(link).is_ok_and(|path| path.ends_with("dev/sev"))
    }

    /// After `sev_asid_new`.
    fn take_asid(&self) -> Result<(), Errno> {
        let (mut script, mut log) = (self.script.lock(), self.log.lock());
        log.inits += 1;
        let taken_by_others = script.busy_inits > 0;
        script.busy_inits -= u32::from(taken_by_others);
        require(!taken_by_others, libc::EBUSY)?;
        let asids = match script.ciphertext_hiding_asids {
            0 => self.es_asids,
            hiding => hiding,
        };
        if log.asids_in_use + log.dirty_asids == asids {
            require(log.dirty_asids > 0, libc::EBUSY)?;
            log.cache_flushes += 1;
            // DF_FLUSH fails if a thread has not run WBINVD.
            let online = fs::read_to_string(self.root.path().join("sys/devices/system/cpu/online"));
            require(online.unwrap().trim() == ALL_CPUS, libc::EBUSY)?;
            log.dirty_asids = 0;
        }
        log.asids_in_use += 1;
        log.most_asids_in_use = log.most_asids_in_use.max(log.asids_in_use);
        Ok(())
    }
}

impl Kernel for Arc<Model> {
    fn extension(&self, cap: u32) -> u32 {
        match cap {
            201 => 0x1000,
            233 if self.linux() != Linux::InPlace => 8,
            234 => 1,
            235 => 0b1_1101,
            _ => 0,
        }
    }

    fn sev_attribute(&self, attribute: u64) -> Result<u64, Errno> {
        require(attribute == 1 && self.linux() != Linux::V6_12, libc::ENXIO)?;
        Ok(self.policy_bits())
    }

    fn create_snp_vm(&self) -> Result<Box<dyn KernelVm>, Errno> {
        Ok(Box::new(Arc::new(ModelVm::new(Arc::clone(self)))))
    }
}

fn require(holds: bool, errno: i32) -> Result<(), Errno> {
    holds.then_some(()).ok_or(Errno::new(errno))
}

fn pages(start: u64, len: u64) -> impl Iterator<Item = u64> {
    (start..start + len).step_by(PAGE_SIZE)
}

fn aligned(numbers: &[u64]) -> bool {
    numbers.iter().all(|it| it.is_multiple_of(PAGE_SIZE as u64))
}

/// # Safety
///
/// A `T` lies at `address`, and nothing else uses it meanwhile.
unsafe fn user<'a, T>(address: u64) -> &'a mut T {
    // SAFETY: the caller vouches for it.
    unsafe { &mut *with_exposed_provenance_mut(address.try_into().unwrap()) }
}
