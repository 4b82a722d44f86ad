//! The evidence that an SEV-SNP guest's counter is out of its host's reach.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Mutex;

use snp_abi::policy::GuestPolicy;
use snp_abi::report::{NO_MIGRATION_AGENT, Report};
use zerocopy::FromBytes;

/// SEV-SNP and Secure TSC, in the register SEV_STATUS.
const WANTED: u64 = 1 << 2 | 1 << 11;

const GUEST_TSC_FREQ: u64 = 0xc001_0134;

/// The register gives the nominal rate. Spread-spectrum clocking keeps the mean a little below it.
const MEGAHERTZ: RangeInclusive<u64> = 1_010..=8_000;

/// Only a guest with Secure TSC is asked for the register or for a report.
pub(super) fn is_shown(root: &Path) -> bool {
    sev_status(root).is_some_and(|status| status & WANTED == WANTED)
        && megahertz(root).is_some_and(|rate| MEGAHERTZ.contains(&rate))
        && own_report(root).is_some_and(|report| stays_put(&report))
}

fn sev_status(root: &Path) -> Option<u64> {
    let text = fs::read_to_string(root.join("sys/devices/system/cpu/sev/sev_status")).ok()?;
    u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

fn megahertz(root: &Path) -> Option<u64> {
    let mut registers = File::open(root.join("dev/cpu/0/msr")).ok()?;
    registers.seek(SeekFrom::Start(GUEST_TSC_FREQ)).ok()?;
    let mut value = [0; 8];
    registers.read_exact(&mut value).ok()?;
    // The bits above these are reserved.
    Some(u64::from_le_bytes(value) & 0x3_ffff)
}

/// A debugger or a migration agent can move the counter, and so can whatever runs at a lower VMPL.
fn stays_put(report: &Report) -> bool {
    report.vmpl == 0
        && report.report_id_ma == NO_MIGRATION_AGENT
        && !report.policy.contains(GuestPolicy::MIGRATE_MA)
        && !report.policy.contains(GuestPolicy::DEBUG)
}

/// The kernel has it from the Secure Processor under a key that only this guest holds. So it needs
/// neither a nonce nor a check of its signature.
fn own_report(root: &Path) -> Option<Report> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let name = format!("snp-attach-{}", std::process::id());
    let entry = root.join("sys/kernel/config/tsm/report").join(name);
    // An entry that a crash has left is used again.
    let _ = fs::create_dir(&entry);
    let report = ask(&entry);
    let _ = fs::remove_dir(&entry);
    report
}

fn ask(entry: &Path) -> Option<Report> {
    let provider = fs::read_to_string(entry.join("provider")).ok()?;
    (provider.trim() == "sev_guest").then_some(())?;
    fs::write(entry.join("inblob"), [0; 64]).ok()?;
    Report::read_from_bytes(&fs::read(entry.join("outblob")).ok()?).ok()
}
