//! `kvsev doctor`: what this machine offers, what that is worth, and how to get more.

mod self_test;
mod stand_in;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use kvsev::Store;
use snp_abi::policy::GuestPolicy;
use snp_host::{CpuFeatures, Machine, SnpLimits};
use snp_verify::Policy;

use self::stand_in::StandIn;
use crate::rows::{protection_row, row};

/// Say what this machine offers a store, and how to get more
///
/// It starts a store, and makes a write and a read. The exit status is 0 if they work, on any
/// platform, and 1 if they do not. In an SEV-SNP guest, that store has a stand-in for a witness.
#[derive(clap::Args)]
#[command(after_long_help = help!("environment"))]
pub(crate) struct Args {
    /// Launch, attest, renew and decommission Auth VMs, under SEV-SNP if possible, and report
    ///
    /// It compares the measurement with that of `kvsev measure`, launches and decommissions more
    /// guests than the machine has ASIDs, verifies a report under AMD's root, and renews 20 times.
    /// It prints each step and its time, and exits with 1 at the first failure. The output has the
    /// kernel's and the firmware's versions, and not the chip's id. Without SEV-SNP it runs on KVM
    /// or as a library, and says so.
    #[arg(long)]
    self_test: bool,

    /// Under SEV-SNP, fetch the chip's VCEK from AMD into $KVSEV_VCEK_DIR or /var/lib/kvsev/vcek
    ///
    /// A firmware update changes the VCEK. On a machine with no route to AMD, copy in a DER or PEM
    /// file.
    #[arg(long, requires = "self_test")]
    fetch_vcek: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let machine = snp_host::probe();
    row("KVM", kvm(&machine))?;
    row("SEV-SNP", snp(&machine))?;
    for (label, text) in machine.snp_limits.into_iter().flat_map(limits) {
        row(label, text)?;
    }
    row("processor", processor(machine.cpu))?;
    row("cores", cores(machine.cores))?;
    if let Some(warning) = crate::tamperable::warning() {
        row("WARNING", warning.replace(". ", ".\n"))?;
    }
    if args.self_test {
        return self_test::run(args.fetch_vcek);
    }

    let store = match try_store(&machine) {
        Ok(store) => store,
        Err(error) => {
            row("store", format_args!("DOES NOT WORK: {error}"))?;
            return Ok(ExitCode::FAILURE);
        }
    };
    if machine.inside_snp_guest {
        // The store's own account of its protection would take the stand-in for a witness.
        row(
            "store",
            "works with a stand-in for a witness: a write was sealed, and its read confirmed.\n\
             A real store starts here only with a witness on other machines, such as etcd,\n\
             or with `kvsev host` outside this guest. Neither was tried.",
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let platform = store.protection().platform();
    let worked = format!("works on {platform}: a write was sealed, and its read confirmed");
    row("store", worked)?;
    protection_row(&store)?;
    row(
        "for more",
        "To catch a replay of the whole process too, keep the root in another one:\n\
         run `kvsev host --listen unix:PATH`, and use `Store::builder().connect(\"unix:PATH\")`.\n\
         Or give the store a witness on other machines, such as etcd.",
    )?;
    Ok(ExitCode::SUCCESS)
}

fn try_store(machine: &Machine) -> anyhow::Result<Store> {
    let store = match machine.inside_snp_guest {
        true => (Store::builder().witness(Arc::new(StandIn::default()))).build()?,
        false => Store::new()?,
    };
    store.insert("doctor", "well")?;
    let found = store.get("doctor")?;
    let right = found.as_deref() == Some(b"well");
    ensure!(right, "a read did not return what was written");
    Ok(store)
}

fn kvm(machine: &Machine) -> String {
    match &machine.kvm {
        Ok(()) => "yes: this user can create VMs".into(),
        Err(why) => format!("no: {why}"),
    }
}

fn snp(machine: &Machine) -> String {
    match &machine.snp {
        _ if machine.inside_snp_guest => {
            "this is an SEV-SNP guest, so its stores need a witness, or `kvsev host` outside it"
                .into()
        }
        Ok(()) => "yes: this user can launch SEV-SNP guests".into(),
        Err(why) => format!("no: {why}"),
    }
}

fn limits(limits: SnpLimits) -> [(&'static str, String); 3] {
    let strict = Policy::strict().launch_policy(GuestPolicy::MUST_BE_ONE);
    let strict = match limits.why_refused(strict.bits()) {
        Some(why) => format!("cannot launch:\n{}", why.replace("; ", "\n")),
        None => "the kernel and the firmware take its guest policy".into(),
    };
    let launches = limits.why_capped().unwrap_or_else(|| "not capped".into());
    [
        ("ASIDs", format!("{} for SEV-SNP guests", limits.asids)),
        ("launches", launches),
        ("strict", strict),
    ]
}

fn processor(cpu: CpuFeatures) -> String {
    let features = [
        (cpu.sse4_1, "SSE4.1", "KVM guests need it"),
        (cpu.sha_ni, "SHA-NI", "KVM guests need it"),
        (cpu.rdrand, "RDRAND", "the OS supplies challenges instead"),
        (cpu.avx512, "AVX-512", "it only makes hashing faster"),
    ];
    let (mut present, mut lines) = (Vec::new(), Vec::new());
    for (has, name, consequence) in features {
        match has {
            true => present.push(name),
            false => lines.push(format!("no {name}: {consequence}")),
        }
    }
    if !present.is_empty() {
        lines.insert(0, format!("has {}", present.join(", ")));
    }
    lines.join("\n")
}

fn cores(count: usize) -> String {
    match count {
        1 => "1: with a second, single reads on KVM would poll the Auth VM, which is faster".into(),
        _ => count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_snp_lacks_comes_with_its_remedy() {
        let mut machine = snp_host::probe();
        machine.inside_snp_guest = false;
        machine.snp = Err(snp_host::SnpUnavailable::PermissionDenied);
        assert!(snp(&machine).starts_with("no: this user may not open /dev/sev; give"));
        machine.inside_snp_guest = true;
        assert!(snp(&machine).contains("`kvsev host` outside"));
    }

    #[test]
    fn an_old_kernel_is_told_why_launches_are_capped_and_strict_cannot_launch() {
        let mut machine = SnpLimits::default();
        (machine.max_launch_rate, machine.policy_bits) = (5.try_into().ok(), 0x1b_ffff);
        let [_, (_, launches), (_, strict)] = limits(machine);
        assert!(launches.starts_with("at most 5 a second, since before Linux 6.17"));
        assert!(strict.contains("\nCIPHERTEXT_HIDING needs") && strict.contains("\nPAGE_SWAP"));
        (machine.max_launch_rate, machine.policy_bits) = (None, 0x31b_ffff);
        let [_, (_, launches), (_, strict)] = limits(machine);
        assert!(launches == "not capped" && strict.ends_with("take its guest policy"));
    }

    #[test]
    fn a_missing_feature_comes_with_its_consequence() {
        let mut skylake = CpuFeatures::default();
        (skylake.sse4_1, skylake.rdrand, skylake.avx512) = (true, true, true);
        let expected = "has SSE4.1, RDRAND, AVX-512\nno SHA-NI: KVM guests need it";
        assert_eq!(processor(skylake), expected);
    }
}
