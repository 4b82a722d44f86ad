//! `kvsev verify`: judges an attestation report.

mod inputs;
mod output;
mod policy;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use snp_verify::{Verifier, files, kds};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub(crate) use self::inputs::read_evidence;
pub(crate) use self::output::{NO_HARDWARE, NOT_AMDS, bulletins};
pub(crate) use self::policy::{GuestPolicyArgs, PolicyArgs, Waivers, as_of};
use crate::stdout::print;

pub(crate) const REFUSED: u8 = 1;

/// Verify an SEV-SNP attestation report
///
/// It needs a measurement, from --measurement or the policy. Exits with 0 if the report is accepted,
/// 1 if it is refused, and 2 if an input is unusable.
#[derive(clap::Args)]
#[command(after_long_help = help!("verify"))]
pub(crate) struct Args {
    /// A report, or the evidence of go-sev-guest, Trustee or configfs-tsm. `-` is standard input
    evidence: PathBuf,
    /// The VCEK or VLEK certificate, in DER or PEM
    #[arg(long, value_name = "FILE")]
    vek: Option<PathBuf>,
    /// More certificates, in any order. AMD's are built in, and none given here becomes a root
    #[arg(long, value_name = "FILE")]
    chain: Vec<PathBuf>,
    /// The host's certificate table, Azure's certificate JSON, or a folder as snpguest writes it
    ///
    /// Of several keys, the one that fits the report is used.
    #[arg(long, value_name = "PATH")]
    certs: Option<PathBuf>,
    /// A revocation list, which must be current and from the report's root
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    #[command(flatten)]
    policy: GuestPolicyArgs,
    /// Demand this REPORT_DATA, or this nonce in a TPM's quote: 64 bytes, or 32 or 48 that zeros follow. Only a nonce here shows the age
    #[arg(long, value_name = "HEX", value_parser = files::report_data)]
    report_data: Option<[u8; 64]>,
    /// Demand this HOST_DATA
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>)]
    host_data: Option<[u8; 32]>,
    /// Judge dates at this time, not now, and demand no later bulletin's floor
    #[arg(long, value_name = "RFC3339", value_parser = moment)]
    at: Option<SystemTime>,
    /// Fetch the VCEK and the revocation list from AMD, unless they are given
    ///
    /// Nothing else uses the network. It tells AMD which chip you are verifying. A VLEK, or the
    /// VCEK of a masked chip, cannot be fetched. A download makes up to four attempts within a
    /// minute.
    #[arg(long)]
    fetch: bool,
    /// The key server that --fetch asks
    #[arg(long, value_name = "URL", default_value = kds::AMD_URL, requires = "fetch")]
    kds: String,
    /// Where --fetch keeps its downloads [default: ~/.cache/kvsev/kds]
    ///
    /// A VCEK is kept until it expires, and a list for at most a day. An entry counts only if its
    /// signatures lead to a trusted root.
    #[arg(long, value_name = "DIR", requires = "fetch")]
    cache: Option<PathBuf>,
    /// Print JSON
    ///
    /// It is one object, with accepted, hardware, age_checked, product, warning (of a test root),
    /// warnings, bulletins, failed (the names of checks), checks and report.
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policy = args.load_policy()?;
    let (evidence, crls) = args.load_evidence(&policy)?;
    let verifier = crls.into_iter().fold(Verifier::new(), Verifier::with_crl);
    let verdict = verifier.verify(&evidence, &policy, args.at.unwrap_or_else(SystemTime::now));
    print(&match args.json {
        true => output::json(&verdict, &evidence),
        false => output::text(&verdict, &policy),
    })?;
    Ok(if verdict.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(REFUSED)
    })
}

pub(crate) fn moment(text: &str) -> Result<SystemTime, String> {
    OffsetDateTime::parse(text.trim(), &Rfc3339)
        .map(SystemTime::from)
        .map_err(|error| {
            format!("{error}; write a date, a time and a zone, as in 2026-07-20T12:00:00Z")
        })
}
