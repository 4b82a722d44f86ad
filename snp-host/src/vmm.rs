//! Runs each guest in a KVM VM of its own.

mod admission;
mod guest;
mod kernel;
mod memory;
mod pacer;
mod plain;
mod pool;
mod reaper;
mod runner;
mod snp;
mod vcpu;
mod vm;
mod watchdog;
mod worker;

use std::ffi::CStr;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kvm_bindings::{CpuId, KVM_API_VERSION, KVM_MAX_CPUID_ENTRIES, KVM_X86_DEFAULT_VM};
use kvm_ioctls::Kvm;
use snp_mailbox::{Guest, HostError, Pool};
use soft_sp::SoftSp;

use self::admission::{Admission, Need};
use self::guest::KvmGuest;
use self::kernel::{Descriptor, KernelVcpu};
use self::pacer::Backoff;
use self::plain::Plain;
use self::pool::BootingPool;
use self::reaper::Reaper;
use self::snp::Snp;
use self::vm::Vm;
use self::watchdog::Watchdog;
use crate::launch::{Blueprint, SpContext};
use crate::settings::Settings;
use crate::stats::Counters;
use crate::{KvmUnavailable, SnpLimits, SnpUnavailable, machine};

/// The file with the kernel's version, from the root.
const RELEASE: &str = "proc/sys/kernel/osrelease";

/// What a host's guests and pools share. Whoever drops it last joins its threads.
pub(crate) struct Vmm {
    backend: Backend,
    admission: Arc<Admission>,
    settings: Settings,
    vcpu_threads: bool,
    backoff: Backoff,
    counters: Arc<Counters>,
    watchdog: Watchdog,
    reaper: Reaper,
}

enum Backend {
    Plain(Plain),
    Snp(Snp),
}

/// A guest that is ready for its first instruction.
struct Launched {
    vcpu: Box<dyn KernelVcpu>,
    context: Option<SpContext>,
    vm: Vm,
}

impl Vmm {
    pub(crate) fn plain(
        sp: SoftSp,
        settings: Settings,
        counters: Arc<Counters>,
    ) -> Result<Self, KvmUnavailable> {
        Self::new(Backend::Plain(Plain::open(sp)?), settings, counters)
    }

    pub(crate) fn snp(settings: Settings, counters: Arc<Counters>) -> Result<Self, SnpUnavailable> {
        Ok(Self::new(Backend::Snp(Snp::open()?), settings, counters)?)
    }

    fn new(
        backend: Backend,
        mut settings: Settings,
        counters: Arc<Counters>,
    ) -> Result<Self, KvmUnavailable> {
        settings.polling &= machine::cores() > 1;
        let max_guests = settings.max_guests.unwrap_or(match &backend {
            Backend::Plain(_) => usize::MAX,
            // Freed ASIDs return only after a flush of every cache, which KVM runs when none is
            // left. So a nearly full machine would flush at nearly every launch.
            Backend::Snp(snp) => (snp.limits.asids / 2).max(2),
        });
        let least_interval = match &backend {
            Backend::Plain(_) => None,
            Backend::Snp(snp) => snp.limits.max_launch_rate,
        }
        .map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get());
        let interval = settings.launch_interval.max(least_interval);
        Ok(Self {
            backend,
            admission: Admission::new(max_guests, interval, settings.deadline),
            vcpu_threads: settings.vcpu_threads.unwrap_or_else(|| {
                // Until then, KVM_RUN calls `synchronize_rcu` when another thread ran the vCPU last.
                let release = std::fs::read_to_string(Path::new("/").join(RELEASE));
                !is_at_least(&release.unwrap_or_default(), [6, 13])
            }),
            backoff: Backoff::default(),
            counters,
            watchdog: Watchdog::start(settings.deadline).map_err(unavailable("a new thread"))?,
            reaper: Reaper::start().map_err(unavailable("a new thread"))?,
            settings,
        })
    }

    pub(crate) fn snp_limits(&self) -> SnpLimits {
        match &self.backend {
            Backend::Plain(_) => SnpLimits::default(),
            Backend::Snp(snp) => snp.limits,
        }
    }

    pub(crate) fn launch(
        self: &Arc<Self>,
        blueprint: &Blueprint,
    ) -> Result<Box<dyn Guest>, HostError> {
        self.boot(blueprint, Need::Now)
    }

    pub(crate) fn pool(self: &Arc<Self>, blueprint: Blueprint) -> Result<Box<dyn Pool>, HostError> {
        let vmm = Arc::clone(self);
        let turns = crate::turns::accept();
        let boot = move |need| {
            let _turn = turns.as_ref().map(|wait| wait());
            // A guest's own thread would inherit the low priority.
            if !vmm.vcpu_threads {
                worker::give_way();
            }
            vmm.boot(&blueprint, need)
        };
        let pool = BootingPool::start(boot, self.settings.pool.clone(), Arc::clone(&self.counters));
        Ok(Box::new(pool.map_err(launch_failed("a new thread"))?))
    }

    fn boot(
        self: &Arc<Self>,
        blueprint: &Blueprint,
        need: Need,
    ) -> Result<Box<dyn Guest>, HostError> {
        self.reaper.wait_for_room();
        let permit = self.admission.admit(need)?;
        let launched = match &self.backend {
            Backend::Plain(plain) => plain.launch(blueprint, permit),
            Backend::Snp(snp) => snp.launch(blueprint, permit, self.admission.patience(need)),
        };
        Ok(Box::new(KvmGuest::boot(self, launched?)?))
    }
}

pub(crate) fn try_kvm() -> Result<(), KvmUnavailable> {
    open().map(drop)
}

pub(crate) fn try_snp() -> Result<SnpLimits, SnpUnavailable> {
    Ok(Snp::open()?.limits)
}

fn supported_cpuid(kvm: &Kvm) -> Result<CpuId, KvmUnavailable> {
    let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
    cpuid.map_err(unavailable("KVM_GET_SUPPORTED_CPUID"))
}

fn open() -> Result<Arc<Kvm>, KvmUnavailable> {
    machine::check_for_guests()?;
    let kvm = open_device(c"/dev/kvm")?;
    // The device opens even while another hypervisor holds the processor's virtualisation.
    Descriptor::create(&kvm, KVM_X86_DEFAULT_VM).map_err(unavailable("KVM_CREATE_VM"))?;
    Ok(kvm)
}

fn open_device(path: &CStr) -> Result<Arc<Kvm>, KvmUnavailable> {
    let kvm = Kvm::new_with_path(path).map_err(|error| match error.errno() {
        libc::ENOENT | libc::ENODEV | libc::ENXIO => KvmUnavailable::MissingDevice,
        libc::EACCES | libc::EPERM => KvmUnavailable::PermissionDenied,
        _ => unavailable("opening /dev/kvm")(error),
    })?;
    if u32::try_from(kvm.get_api_version()) != Ok(KVM_API_VERSION) {
        return Err(KvmUnavailable::Failed(
            "/dev/kvm does not speak KVM's API".into(),
        ));
    }
    Ok(Arc::new(kvm))
}

/// A release that cannot be read counts as old.
fn is_at_least(kernel_release: &str, version: [u32; 2]) -> bool {
    let numbers = kernel_release.split(|c: char| !c.is_ascii_digit());
    numbers
        .map_while(|number| number.parse::<u32>().ok())
        .ge(version)
}

fn unavailable<E: Into<io::Error>>(step: &'static str) -> impl FnOnce(E) -> KvmUnavailable {
    move |error| {
        let error = error.into();
        let what = format!("{step} failed: {error}");
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN) => {
                KvmUnavailable::Exhausted(what)
            }
            _ => KvmUnavailable::Failed(what),
        }
    }
}

fn launch_failed<E: Display>(step: &'static str) -> impl FnOnce(E) -> HostError {
    move |error| HostError::Launch(format!("{step} failed: {error}"))
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    #[test]
    fn an_unknown_kernel_counts_as_old() {
        for new in ["6.13.0", "6.13-rc1", "6.14.0-15-generic\n", "7.0.1", "10.1"] {
            assert!(is_at_least(new, [6, 13]), "{new}");
        }
        for old in ["6.12.48+deb13-amd64", "6.8.0-45-generic", "5.15.0", "6", ""] {
            assert!(!is_at_least(old, [6, 13]), "{old}");
        }
    }

    #[test]
    fn a_missing_or_false_device_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("device");
        let open = || open_device(&CString::new(path.to_str().unwrap()).unwrap()).unwrap_err();
        assert_eq!(open(), KvmUnavailable::MissingDevice);
        std::fs::write(&path, "").unwrap();
        assert!(open().to_string().contains("does not speak"));
    }
}
