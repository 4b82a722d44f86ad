//! `kvsev inspect`: a report's fields, unjudged.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value, json};
use snp_abi::tcb::RawTcb;
use snp_verify::{GuestPolicy, PlatformInfo, Product, Report, Vtpm};

use crate::stdout::print;
use crate::verify::read_evidence;

/// Print an SEV-SNP attestation report's fields, without judging them
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Any evidence that `kvsev verify` reads. `-` is standard input
    evidence: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (report, brought) = read_evidence(&args.evidence)?;
    let layout = report.possible_products().first().copied();
    let fields = fields(&report, layout, brought.vtpm.as_ref());
    let mut text = String::new();
    if args.json {
        writeln!(text, "{:#}", object(fields))?;
    } else {
        for (name, value) in fields {
            writeln!(text, "{name:<20} {}", plain(&value))?;
        }
        writeln!(
            text,
            "\nNothing was checked. `kvsev verify` tells whether to believe this."
        )?;
    }
    print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// The fields in the report's order, with TCBs in the layout of `layout`, and then those of a TPM's quote.
pub(crate) fn fields(
    report: &Report,
    layout: Option<Product>,
    vtpm: Option<&Vtpm>,
) -> Vec<(&'static str, Value)> {
    let bytes = |bytes: &[u8]| json!(hex::encode(bytes));
    let word = |word: u64| json!(format!("{word:#x}"));
    let tcb = |raw| tcb(raw, layout);
    let since = |version, value| {
        if report.version.get() >= version {
            value
        } else {
            Value::Null
        }
    };
    let (policy, platform) = (report.policy, report.platform_info);
    let policy_flags = GuestPolicy::NAMED
        .iter()
        .filter(|(_, flag)| policy.contains(*flag));
    let platform_flags = PlatformInfo::NAMED
        .iter()
        .filter(|(_, flag)| platform.contains(*flag));
    let cpuid = json!({ "family": report.cpuid_fam_id, "model": report.cpuid_mod_id, "stepping": report.cpuid_step });
    let mut fields = vec![
        ("version", json!(report.version.get())),
        ("guest_svn", json!(report.guest_svn.get())),
        ("policy", word(policy.bits())),
        (
            "policy_flags",
            policy_flags.map(|(name, _)| *name).collect(),
        ),
        (
            "policy_abi",
            json!(format!("{}.{}", policy.abi().0, policy.abi().1)),
        ),
        ("family_id", bytes(&report.family_id)),
        ("image_id", bytes(&report.image_id)),
        ("vmpl", json!(report.vmpl.get())),
        ("signature_algo", json!(report.signature_algo.get())),
        ("current_tcb", tcb(report.current_tcb)),
        ("platform_info", word(platform.bits())),
        (
            "platform_flags",
            platform_flags.map(|(name, _)| *name).collect(),
        ),
        ("author_key_en", json!(report.author_key_en())),
        ("mask_chip_key", json!(report.mask_chip_key())),
        (
            "signing_key",
            json!(report.signing_key().map(|kind| kind.to_string())),
        ),
        ("report_data", bytes(&report.report_data)),
        ("measurement", bytes(&report.measurement)),
        ("host_data", bytes(&report.host_data)),
        ("id_key_digest", bytes(&report.id_key_digest)),
        ("author_key_digest", bytes(&report.author_key_digest)),
        ("report_id", bytes(&report.report_id)),
        ("report_id_ma", bytes(&report.report_id_ma)),
        ("reported_tcb", tcb(report.reported_tcb)),
        ("cpuid", since(3, cpuid)),
        ("product", json!(report.product().map(Product::name))),
        ("chip_id", bytes(&report.chip_id)),
        ("committed_tcb", tcb(report.committed_tcb)),
        (
            "current_firmware",
            json!(report.current_firmware.to_string()),
        ),
        (
            "committed_firmware",
            json!(report.committed_firmware.to_string()),
        ),
        ("launch_tcb", tcb(report.launch_tcb)),
        (
            "launch_mit_vector",
            since(5, word(report.launch_mit_vector.get())),
        ),
        (
            "current_mit_vector",
            since(5, word(report.current_mit_vector.get())),
        ),
    ];
    let names = ["current_etcb", "launch_etcb", "committed_etcb"];
    let extended = names.into_iter().zip(report.extended_tcbs());
    fields.extend(extended.map(|(name, tcb)| (name, since(6, bytes(tcb)))));
    if let Some(vtpm) = vtpm {
        let pcrs = vtpm.unverified_pcrs();
        let pcrs = pcrs.map(|(index, value)| (format!("{index:02}"), bytes(value)));
        let nonce = vtpm.unverified_nonce().map(hex::encode);
        fields.extend([("quote_nonce", json!(nonce)), ("pcrs", pcrs.collect())]);
    }
    fields
}

pub(crate) fn object(fields: Vec<(&'static str, Value)>) -> Value {
    Value::Object(Map::from_iter(
        fields.into_iter().map(|(name, value)| (name.into(), value)),
    ))
}

fn tcb(raw: RawTcb, layout: Option<Product>) -> Value {
    let Some(product) = layout else {
        return json!({ "raw": hex::encode(raw.0) });
    };
    let tcb = raw.decode(product);
    let mut value = json!({ "bootloader": tcb.bootloader, "tee": tcb.tee, "snp": tcb.snp, "microcode": tcb.microcode });
    if product >= Product::Turin {
        value["fmc"] = json!(tcb.fmc);
    }
    value
}

fn plain(value: &Value) -> String {
    let words: Vec<_> = match value {
        Value::Null => return "-".into(),
        Value::String(text) => return text.clone(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Object(parts) => parts
            .iter()
            .map(|(name, part)| format!("{name}={}", plain(part)))
            .collect(),
        other => return other.to_string(),
    };
    words.join(" ")
}
