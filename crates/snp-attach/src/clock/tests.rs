//! Real hosts and daemons, seen from machines that are made of files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use snp_abi::policy::GuestPolicy;
use snp_abi::report::{NO_MIGRATION_AGENT, Report};
use snp_host::LocalHost;
use snp_host::daemon::{Address, Daemon};
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Platform, Pool};
use snp_verify::Policy;
use tempfile::TempDir;
use zerocopy::{FromZeros, IntoBytes};

use super::Clock::{Secure, SharedWithHost, Untrusted};
use super::{Clock, Machine};
use crate::{Choice, Program, Settings};

const CLOCKS: &str = "sys/devices/system/clocksource/clocksource0/available_clocksource";
const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";
const STATUS: &str = "sys/devices/system/cpu/sev/sev_status";
const MSR: &str = "dev/cpu/0/msr";

const PROGRAM: Program<'_> = Program {
    image: auth_vm_kernel::IMAGE,
    other_images: &[],
    payload: || Box::new(auth_protocol::AuthVm::new()),
    sp_seed: None,
};

struct Mock {
    root: TempDir,
    cpuid: fn(u32) -> [u32; 4],
}

impl Mock {
    /// An ordinary machine, under the kernel that runs this test.
    fn plain() -> Self {
        let (root, cpuid) = (tempfile::tempdir().unwrap(), |_| [0; 4]);
        (Self { root, cpuid }.with(CLOCKS, "kvm-clock tsc acpi_pm \n"))
            .with(BOOT_ID, fs::read(format!("/{BOOT_ID}")).unwrap())
    }

    fn secure() -> Self {
        (Self::plain().with(STATUS, "0x807\n").at(2_450))
            .with(&entry("provider"), "sev_guest\n")
            .reporting(|_| {})
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    fn without(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    fn at(self, megahertz: u64) -> Self {
        let registers = File::create(self.path(MSR)).unwrap();
        (registers.write_all_at(&megahertz.to_le_bytes(), 0xc001_0134)).unwrap();
        self
    }

    fn reporting(self, alter: fn(&mut Report)) -> Self {
        let mut report = Report::new_zeroed();
        report.policy = GuestPolicy::MUST_BE_ONE;
        report.report_id_ma = NO_MIGRATION_AGENT;
        alter(&mut report);
        self.with(&entry("outblob"), report.as_bytes())
    }

    fn beside(&self, settings: &Settings) -> Clock {
        let (root, cpuid) = (self.root.path(), self.cpuid);
        let attached = settings.attach(Some(PROGRAM)).unwrap();
        attached.clock_on(&Machine { root, cpuid })
    }

    fn embedded(&self) -> Clock {
        self.beside(&choosing(Choice::Simulated))
    }
}

fn entry(file: &str) -> String {
    let pid = std::process::id();
    format!("sys/kernel/config/tsm/report/snp-attach-{pid}/{file}")
}

fn choosing(host: Choice) -> Settings {
    Settings {
        host,
        ..Settings::default()
    }
}

fn local() -> LocalHost {
    LocalHost::simulated(PROGRAM.image, PROGRAM.payload).unwrap()
}

fn serving(host: impl Host + 'static) -> (Settings, (Daemon, TempDir)) {
    let folder = tempfile::tempdir().unwrap();
    let address = Address::Unix(folder.path().join("host.sock"));
    let settings = choosing(Choice::Daemon(address.to_string()));
    let daemon = Daemon::options().listen(address).start(Arc::new(host));
    (settings, (daemon.unwrap(), folder))
}

/// A host that says something else of itself.
struct Saying(LocalHost, fn(&mut HostInfo));

impl Host for Saying {
    fn info(&self) -> Result<HostInfo, HostError> {
        let mut info = self.0.info()?;
        self.1(&mut info);
        Ok(info)
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        self.0.launch(spec)
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        self.0.pool(spec)
    }
}

#[test]
fn a_counter_that_the_kernel_has_given_up_is_worth_nothing() {
    assert_eq!(Mock::plain().embedded(), SharedWithHost);
    for list in ["", "hpet \n", "tsc-early \n", "hpet jiffies tsc \n"] {
        for machine in [Mock::plain(), Mock::secure()] {
            assert_eq!(machine.with(CLOCKS, list).embedded(), Untrusted, "{list}");
        }
    }
    assert_eq!(Mock::plain().without(CLOCKS).embedded(), Untrusted);
}

#[test]
fn a_given_host_shares_no_clock_even_under_this_kernel() {
    let given = choosing(Choice::Given(Arc::new(local())));
    assert_eq!(Mock::plain().beside(&given), Untrusted);
    assert_eq!(Mock::secure().beside(&given), Secure);
}

#[test]
fn a_daemon_shares_the_clock_only_under_this_kernel() {
    let (daemon, _running) = serving(local());
    assert_eq!(Mock::plain().beside(&daemon), SharedWithHost);
    let elsewhere = Mock::plain().with(BOOT_ID, "00000000-0000-4000-8000-000000000001\n");
    assert_eq!(elsewhere.beside(&daemon), Untrusted);

    let (silent, _running) = serving(Saying(local(), |info| info.boot_id = None));
    assert_eq!(Mock::plain().beside(&silent), Untrusted);
    assert_eq!(Mock::plain().without(BOOT_ID).beside(&silent), Untrusted);
}

#[test]
fn a_daemon_that_is_not_trusted_shares_no_clock() {
    let (hardware, _running) = serving(Saying(local(), |info| info.platform = Platform::Snp));
    assert_eq!(Mock::plain().beside(&hardware), Untrusted);

    let (mut daemon, _running) = serving(local());
    daemon.policy = Some(Policy::default());
    assert_eq!(Mock::plain().beside(&daemon), Untrusted);
    daemon.pinned_sp = Some([1; 32]);
    assert_eq!(Mock::plain().beside(&daemon), SharedWithHost);
    daemon.required = Some(Platform::Snp);
    assert_eq!(Mock::plain().beside(&daemon), Untrusted);
}

#[test]
fn a_confidential_guest_shares_no_clock_that_it_can_trust() {
    for sign in [
        STATUS,
        "sys/devices/platform/sev-guest",
        "sys/class/misc/tdx_guest",
        "dev/sev-guest",
        "dev/tdx_guest",
    ] {
        assert_eq!(Mock::plain().with(sign, "").embedded(), Untrusted, "{sign}");
    }

    let under = |cpuid| {
        Mock {
            cpuid,
            ..Mock::plain()
        }
        .embedded()
    };
    fn amd<const ECX: u32>(leaf: u32) -> [u32; 4] {
        match leaf {
            0 => [0x10, 0, 0, 0],
            1 => [0, 0, ECX, 0],
            0x8000_0000 => [0x8000_0021, 0, 0, 0],
            0x8000_001f => [0b10, 0, 0, 0],
            _ => [0; 4],
        }
    }
    assert_eq!(under(amd::<{ 1 << 31 }>), Untrusted);
    assert_eq!(under(amd::<0>), SharedWithHost, "an SEV host is no guest");
    fn hyper_v<const ISOLATION: u32>(leaf: u32) -> [u32; 4] {
        match leaf {
            0x4000_0000 => [0x4000_000c, 0x7263_694d, 0x666f_736f, 0x7648_2074],
            0x4000_000c => [0, ISOLATION, 0, 0],
            _ => [0; 4],
        }
    }
    assert_eq!([under(hyper_v::<2>), under(hyper_v::<3>)], [Untrusted; 2]);
    assert_eq!(under(hyper_v::<0>), SharedWithHost);
    let tdx = |leaf| match leaf {
        0 => [0x23, 0, 0, 0],
        0x21 => [0, 0x6574_6e49, 0x2020_2020, 0x5844_546c],
        _ => [0; 4],
    };
    assert_eq!(under(tdx), Untrusted);
}

#[test]
fn secure_tsc_needs_every_piece_of_its_evidence() {
    let secure = Mock::secure;
    for machine in [secure(), secure().at(8_000), secure().at(1 << 18 | 1_010)] {
        assert_eq!(machine.embedded(), Secure);
    }
    for (flaw, machine) in [
        ("no Secure TSC", secure().with(STATUS, "0x7\n")),
        ("no SEV-SNP", secure().with(STATUS, "0x803\n")),
        ("no base", secure().with(STATUS, "2055\n")),
        ("no status", secure().without(STATUS)),
        ("slow", secure().at(1_000)),
        ("fast", secure().at(8_001)),
        ("no rate", secure().without(MSR)),
        ("no report", secure().without(&entry("outblob"))),
        ("short report", secure().with(&entry("outblob"), [0; 99])),
        ("TDX", secure().with(&entry("provider"), "tdx_guest\n")),
        ("VMPL", secure().reporting(|it| it.vmpl = 2.into())),
        ("agent", secure().reporting(|it| it.report_id_ma = [1; 32])),
        (
            "migration",
            secure().reporting(|it| it.policy = GuestPolicy::MIGRATE_MA),
        ),
        (
            "debug",
            secure().reporting(|it| it.policy = GuestPolicy::DEBUG),
        ),
    ] {
        assert_eq!(machine.embedded(), Untrusted, "{flaw}");
    }
}
