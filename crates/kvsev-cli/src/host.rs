//! `kvsev host`: runs Auth VMs for stores in other processes.

mod audit_file;
mod front;
mod readiness;
pub(crate) mod snp;
mod sp_key;

use std::{num::NonZero, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use kvsev::LocalVceks;
use rustix::process::{Resource, getrlimit, setrlimit};
use sha2::{Digest, Sha256};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1},
    iterator::Signals,
};
use snp_host::{
    Builder, LocalHost, SnpHost, SnpUnavailable,
    daemon::{Backing, keep},
};
use snp_mailbox::Host;
use snp_verify::Policy;
use soft_sp::SoftSp;

#[derive(clap::Args)]
#[command(after_long_help = help!("host", "secrets", "environment"))]
pub(crate) struct Args {
    #[command(flatten)]
    front: front::Args,

    /// Where guests must run [default: the first of these that this machine has]
    ///
    /// Without it, the reason for a step down is printed, and inside an SEV-SNP guest the daemon
    /// fails. The options of the software Secure Processor rule out `snp`.
    #[arg(long, ignore_case = true)]
    platform: Option<Platform>,

    /// The software Secure Processor's secret, so that pins and wrapped keys survive restarts; made at first use
    ///
    /// It is 64 hex digits, and whoever reads it can forge reports. It keeps no guest across a
    /// restart.
    ///
    /// A mark, FILE.used, is put beside it if the folder can be written. If the key is missing and
    /// the mark is there, the daemon refuses to start. If both are missing, a key is made and the
    /// banner says `made a NEW key`. A mistyped path or an emptied folder looks just like that:
    /// unless this is the first start, stop the daemon and name or restore the old file.
    #[arg(long, value_name = "FILE")]
    sp_key: Option<PathBuf>,

    /// For projections only: make the software Secure Processor as slow as AMD's is reported to be
    #[arg(long)]
    project_hardware_timing: bool,

    /// The folder with this chip's VCEK, and any revocation lists for it [default: $KVSEV_VCEK_DIR, or /var/lib/kvsev/vcek]
    ///
    /// It is read only at the start, so after a firmware update fetch the VCEK again and restart.
    /// Clients get the certificate, and no list. The daemon does not start if a list revokes its
    /// evidence, if there are lists but no current one from the chip's root, or if a file is
    /// damaged.
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,

    /// The most VMs at once, for all clients [default: half of the SEV-SNP ASIDs; no limit on KVM]
    ///
    /// It bounds the daemon's memory. A store needs two. Pools boot spares only while half of the
    /// places are free, and other launches wait for one.
    #[arg(long, value_name = "COUNT")]
    max_vms: Option<NonZero<usize>>,

    /// The most launches in a second, so that the machine's other guests get the Secure Processor
    ///
    /// Each renewal takes one. It cannot raise the cap that older kernels get.
    #[arg(long, value_name = "COUNT")]
    max_launch_rate: Option<NonZero<u32>>,

    /// Be the second process, which holds the guests
    #[arg(long, hide = true)]
    keeper: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Platform {
    Snp,
    Kvm,
    Simulated,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    raise_descriptor_limit();
    if !args.keeper {
        return front::run(&args.front);
    }
    // A terminal or a service manager signals both processes. The keeper ends when the front does.
    let _ignored =
        Signals::new([SIGTERM, SIGINT, SIGUSR1, SIGHUP]).context("cannot catch signals")?;
    keep(
        args.front.limits(usize::MAX),
        args.front.audit_log()?,
        || anyhow::Ok((args.front.credentials.iter()).fold(build(&args)?, Backing::credentials)),
    )?;
    Ok(ExitCode::SUCCESS)
}

/// The host, and its lines of the banner.
fn build(args: &Args) -> anyhow::Result<Backing> {
    let builder = LocalHost::builder();
    let builder = args.max_vms.into_iter().fold(builder, Builder::max_guests);
    let builder = (args.max_launch_rate.into_iter()).fold(builder, Builder::max_launch_rate);

    let wants_software_sp = args.sp_key.is_some() || args.project_hardware_timing;
    let demands_snp = args.platform == Some(Platform::Snp);
    ensure!(
        !(demands_snp && wants_software_sp),
        "--sp-key and --project-hardware-timing are for the software Secure Processor, and not for \
         --platform snp"
    );
    let mut no_snp = String::new();
    if demands_snp || (args.platform.is_none() && !wants_software_sp) {
        // A guest that polls could use the Secure Processor outside its peer's turns.
        match builder.clone().polling(false).snp() {
            Ok(host) => return on_hardware(host, args),
            Err(why) if demands_snp || !why.allows_fallback() => {
                return Err(why).context("cannot run SEV-SNP guests");
            }
            Err(SnpUnavailable::Absent) => {}
            Err(why) => no_snp = format!("SEV-SNP    not used: {why}\n"),
        }
    }
    let (host, banner) = with_software_sp(builder, args)?;
    let capacity = args.max_vms.map_or(usize::MAX, NonZero::get);
    Ok(Backing::new(host, banner + &no_snp).capacity(capacity))
}

fn on_hardware(host: SnpHost, args: &Args) -> anyhow::Result<Backing> {
    let vceks = (args.certs.as_ref()).map_or_else(LocalVceks::default, LocalVceks::new);
    let report = snp::report_of(&*snp::launch_unowned(&host)?)?;
    let certificates = snp::certificates(&report, &vceks, &Policy::baseline())?;
    let banner = format!(
        "platform   SEV-SNP\n\
         SP         AMD's, with the VCEK in {}\n",
        vceks.path().display()
    );
    let capped = host.limits().why_capped();
    let banner = banner + &capped.map_or_else(String::new, |why| format!("launches   {why}\n"));
    let capacity = args.max_vms.map_or(host.asids() / 2, NonZero::get);
    let host = Arc::new(host.with_certificates(certificates));
    Ok(Backing::new(host, banner).capacity(capacity))
}

fn with_software_sp(builder: Builder, args: &Args) -> anyhow::Result<(Arc<dyn Host>, String)> {
    let sp = SoftSp::builder().hardware_timing(args.project_hardware_timing);
    let on = |sp: soft_sp::Builder| software(builder.sp(sp.build()), args.platform);
    let ((host, why_simulated), key_notice) = match &args.sp_key {
        Some(path) => sp_key::with_seed(path, |seed| on(sp.seed(*seed)))?,
        None => (on(sp)?, String::new()),
    };
    let info = host.info()?;
    let root = info
        .certificates
        .last()
        .context("the host has no certificates")?;

    let mut banner = format!(
        "platform   {}{}\n\
         SP         software; no hardware vouches for it or for its guests\n\
         SP root    sha256:{}\n\
         pin        {}\n",
        info.platform,
        why_simulated.map_or_else(String::new, |why| format!(" ({why})")),
        hex::encode(Sha256::digest(root)),
        match args.sp_key {
            Some(_) => "clients can pin that root, which lasts as long as the --sp-key file",
            None => "clients can pin that root, which changes at each start without --sp-key",
        },
    );
    banner += &key_notice;
    if args.project_hardware_timing {
        banner += "timing     slowed to imitate hardware; every figure is a PROJECTION\n";
    }
    let host = host.also_simulating(kvsev_vault::images(), kvsev_vault::simulated_payload)?;
    Ok((Arc::new(host), banner))
}

/// A host with a software Secure Processor, and the reason if it is simulated.
pub(crate) fn software(
    builder: Builder,
    demand: Option<Platform>,
) -> anyhow::Result<(LocalHost, Option<String>)> {
    let why = match demand {
        Some(Platform::Simulated) => "as --platform asks".to_owned(),
        _ => match builder.clone().kvm() {
            Ok(host) => return Ok((host, None)),
            Err(why) if demand.is_some() || !why.allows_simulation() => {
                return Err(why).context("cannot run KVM guests");
            }
            Err(why) => why.to_string(),
        },
    };
    Ok((simulated(builder)?, Some(why)))
}

pub(crate) fn simulated(builder: Builder) -> anyhow::Result<LocalHost> {
    let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
    Ok(builder.simulated(auth_vm_kernel::IMAGE, payload)?)
}

/// Each connection and each VM holds descriptors, and the usual soft limit is below the quotas.
pub(crate) fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Under the old limit the daemon still works, for fewer clients.
    let _ = setrlimit(Resource::Nofile, limit);
}
