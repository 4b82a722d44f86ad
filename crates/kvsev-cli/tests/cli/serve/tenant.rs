//! A server with no host daemon, in confidential VMs that a mount namespace makes up.

use std::fs;
use std::process::Command;

use snp_abi::policy::GuestPolicy;
use snp_abi::report::{NO_MIGRATION_AGENT, Report};
use tempfile::TempDir;
use zerocopy::{FromZeros, IntoBytes};

use super::support::*;

#[allow(clippy::duplicate_mod, dead_code)]
#[path = "../../../../kvsev-etcd/tests/etcd/cluster.rs"]
mod cluster;

/// A machine with a steady counter and no KVM.
const BARE: &str = "for it in /dev /sys/devices /sys/kernel; do mount -t tmpfs none $it; done
    mknod -m 666 /dev/null c 1 3
    put() { mkdir -p $(dirname $1); cat > $1; }
    echo tsc | put /sys/devices/system/clocksource/clocksource0/available_clocksource";
const SNP: &str = "mkdir -p /sys/devices/platform/sev-guest";
const TDX: &str = "touch /dev/tdx_guest";
/// At 2,560 MHz, with the report that lies in the working directory.
const SECURE_TSC: &str = r"mkdir -p /sys/devices/platform/sev-guest /dev/cpu/0
    echo 0x807 | put /sys/devices/system/cpu/sev/sev_status
    printf '\0\12\0\0\0\0\0\0' | dd of=/dev/cpu/0/msr bs=1 seek=$((0xc0010134)) status=none
    entry=/sys/kernel/config/tsm/report/snp-attach-$$
    echo sev_guest | put $entry/provider; put $entry/outblob < report";

const ALONE: &str = "the witness alone stands against a replay of this whole process";
const NO_LEASES: &str = "Each read has its own challenge";

struct Site {
    folder: TempDir,
    etcd: cluster::Cluster,
}

impl Site {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            etcd: cluster::Cluster::start(1, &[]),
        }
    }

    fn witness(&self, name: &str) -> String {
        format!("--witness {}", self.etcd.address(name))
    }

    fn spawn(&self, machine: &str, arguments: &str) -> Running {
        let script = format!("{BARE}\n{machine}\nexec \"$@\"");
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-ec", &script]);
        command.args(["sh", KVSEV]).args(arguments.split(' '));
        Running::spawn(command.current_dir(&self.folder))
    }

    /// The exit status, and all that it said. No server may start.
    fn run(&self, machine: &str, arguments: &str) -> (Option<i32>, String) {
        let mut process = self.spawn(machine, arguments);
        let status = eventually(|| {
            assert!(!process.log().contains("listening on"), "{arguments}");
            process.child.try_wait().unwrap()
        });
        (status.code(), process.log())
    }

    fn serve(&self, machine: &str, flags: &str) -> Running {
        let mut server = self.spawn(machine, &format!("serve -p -1 {flags}"));
        let endpoint = server.await_log("listening on ");
        server.port = endpoint.rsplit(':').next().unwrap().parse().unwrap();
        server
    }
}

#[test]
#[ignore = "needs etcd, and root for a mount namespace"]
fn as_root_a_guest_with_etcd_needs_no_daemon_and_refuses_old_files() {
    let site = Site::new();
    let store = format!("--data-dir data --owner-key key {}", site.witness("a"));
    for command in ["keygen key", &format!("init {store}")] {
        let (status, said) = site.run(SNP, command);
        assert_eq!(status, Some(0), "{said}");
    }

    let server = site.serve(&format!("{SNP}; cp -a data old"), &store);
    let log = server.log();
    assert!(log.contains(ALONE) && log.contains("Simulated"), "{log}");
    assert!(!log.contains("host daemon"), "{log}");
    assert_eq!(server.ask("set k 0 0 1\r\nx\r\n"), "STORED\r\n");
    drop(server);
    let server = site.serve(SNP, &store);
    assert_eq!(server.ask("get k\r\n"), "VALUE k 0 1\r\nx\r\nEND\r\n");
    drop(server);

    let rolled_back = format!("{SNP}; rm -r data; mv old data");
    let (status, said) = site.run(&rolled_back, &format!("serve -p -1 {store}"));
    assert!(status != Some(0) && said.contains("rollback"), "{said}");
}

#[test]
#[ignore = "needs etcd, and root for a mount namespace"]
fn as_root_a_guest_takes_neither_a_lax_etcd_nor_less_than_was_demanded() {
    let site = Site::new();
    let witness = site.witness("a");
    let both_ways = "give --witness without --witness-interval, or run `kvsev host` outside";
    let policy = "profile = \"standard\"\n";
    fs::write(site.folder.path().join("policy.toml"), policy).unwrap();
    for (flags, reason) in [
        ("-m 64".into(), both_ways),
        (format!("{witness} --witness-interval 1"), both_ways),
        (format!("{witness} --require kvm"), "would be Simulated"),
        (format!("{witness} --require snp"), "would be Simulated"),
        (format!("{witness} --policy policy.toml"), "was refused"),
        (format!("{witness} --host unix:absent"), "absent"),
    ] {
        let (status, said) = site.run(SNP, &format!("serve -p -1 {flags}"));
        assert!(
            status == Some(2) && said.contains(reason),
            "{flags}: {said}"
        );
    }

    let (status, said) = site.run(SNP, "doctor");
    let library = "give the store a `witness(..)` with no interval, or run `kvsev host`";
    assert!(status == Some(1) && said.contains(library), "{said}");
    // No refusal has taken the name.
    assert!(site.serve(SNP, &witness).log().contains(ALONE));
}

#[test]
#[ignore = "needs etcd, and root for a mount namespace"]
fn as_root_a_guest_with_etcd_has_leases_only_under_a_counter_that_its_host_cannot_set() {
    let site = Site::new();
    let (stays, migrates) = (GuestPolicy::MUST_BE_ONE, GuestPolicy::MIGRATE_MA);
    let cases = [
        (SNP, stays, NO_LEASES),
        (TDX, stays, NO_LEASES),
        (SECURE_TSC, stays | migrates, NO_LEASES),
        (SECURE_TSC, stays, "Reads run under leases"),
    ];
    for (nth, (machine, policy, reads)) in cases.into_iter().enumerate() {
        let mut report = Report::new_zeroed();
        (report.policy, report.report_id_ma) = (policy, NO_MIGRATION_AGENT);
        fs::write(site.folder.path().join("report"), report.as_bytes()).unwrap();

        let server = site.serve(machine, &site.witness(&nth.to_string()));
        let log = server.log();
        assert!(log.contains(ALONE) && log.contains(reads), "{nth}: {log}");
        let replies = server.ask("set k 0 0 1\r\nx\r\nget k\r\n");
        assert_eq!(replies, "STORED\r\nVALUE k 0 1\r\nx\r\nEND\r\n");
    }
}

#[test]
#[ignore = "needs etcd, and root for a mount namespace"]
fn as_root_a_tdx_guest_starts_without_a_strict_etcd_and_says_what_that_lacks() {
    let site = Site::new();
    let lax = format!("{} --witness-interval 1", site.witness("a"));
    for flags in ["-m 64", &lax] {
        let log = site.serve(TDX, flags).log();
        assert!(log.contains("but not a replay of this whole"), "{log}");
        assert!(log.contains(NO_LEASES), "{log}");
    }
}
