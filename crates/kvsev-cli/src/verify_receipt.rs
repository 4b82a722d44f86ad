//! `kvsev verify-receipt`: checks a receipt offline.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Context;
use kvsev_receipt::{
    Checker, DecodeError, Head, MAX_RECEIPT_LEN, Receipt, Refusal, VerifiedReceipt,
};
use serde_json::json;
use snp_verify::{Bulletin, Check, Checklist, files};

use crate::stdout::print;
use crate::verify::{NO_HARDWARE, NOT_AMDS, PolicyArgs, REFUSED, as_of, bulletins, moment};

const ANY_TIME: &str = "No --nonce was demanded, so this receipt may be of any age.";
const ANY_KEY: &str = "No --key was demanded, so see that the key shown is the one that you want.";
const ANY_HISTORY: &str = "No --seen head was given, so a rollback or a fork would not show.";

/// A value's text is cut short here. `--json` has all of it.
const SHOWN: usize = 1024;

/// Check a receipt: what one key of a store held in one epoch
///
/// The Auth VM must be that of a KVSEV release, unless a measurement is named. Exits with 0 if the
/// receipt is accepted, 1 if it is refused, and 2 if an input is unusable.
#[derive(clap::Args)]
#[command(after_long_help = help!("verify-receipt"))]
pub(crate) struct Args {
    /// The receipt, as the store wrote it
    receipt: PathBuf,
    /// The id of the store, as its owner gave it to you
    ///
    /// It is required, since anyone can run a store.
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>)]
    store: [u8; 32],
    /// Demand that the receipt be about this key
    #[arg(long, required_unless_present = "danger_any_key")]
    key: Option<OsString>,
    /// Do without --key, and accept a receipt about any key
    #[arg(long, conflicts_with = "key")]
    danger_any_key: bool,
    /// Demand the nonce that you sent with the request
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>)]
    #[arg(required_unless_present = "danger_any_age")]
    nonce: Option<[u8; 32]>,
    /// Do without --nonce, and accept a receipt of any age
    #[arg(long, conflicts_with = "nonce")]
    danger_any_age: bool,
    /// A head seen earlier. Refuse a receipt that is not shown to continue it
    #[arg(long, value_name = "HEAD")]
    seen: Option<Head>,
    #[command(flatten)]
    policy: PolicyArgs,
    /// A revocation list, which must be current and from the report's root
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// Judge dates at this time, not now, and demand no later bulletin's floor
    #[arg(long, value_name = "RFC3339", value_parser = moment)]
    at: Option<SystemTime>,
    /// Print JSON
    ///
    /// It has the whole value, or the name of the check that failed.
    #[arg(long)]
    json: bool,
}

type Verdict<'a> = Result<VerifiedReceipt<'a>, Refusal>;

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut checker = Checker::new(args.store).policy(as_of(args.policy.load()?, args.at));
    checker = args.seen.into_iter().fold(checker, Checker::seen);
    for path in &args.crl {
        let crls = files::read(path, files::crls)?;
        checker = crls.into_iter().fold(checker, Checker::with_crl);
    }
    let path = &args.receipt;
    let receipt = read(path).with_context(|| format!("cannot use {path:?} as a receipt"))?;

    let key = (args.key.as_deref()).map_or(receipt.unverified_key(), OsStrExt::as_bytes);
    let nonce = args.nonce.as_ref().unwrap_or(receipt.unverified_nonce());
    let now = args.at.unwrap_or_else(SystemTime::now);
    let verdict = checker.check(&receipt, key, nonce, now);
    let warnings = warnings(&verdict, &args);
    print(&match args.json {
        true => json(&verdict, &args, &warnings),
        false => text(&verdict, &warnings),
    })?;
    Ok(verdict.map_or(REFUSED.into(), |_| ExitCode::SUCCESS))
}

/// A receipt may have a gibibyte, so its start must be right before the rest is read.
fn read(path: &Path) -> anyhow::Result<Receipt> {
    let mut file = File::open(path)?.take(MAX_RECEIPT_LEN as u64 + 1);
    let mut bytes = Vec::new();
    file.by_ref().take(1 << 20).read_to_end(&mut bytes)?;
    if let Ok(_) | Err(DecodeError::Truncated(_)) = Receipt::decode(&bytes) {
        file.read_to_end(&mut bytes)?;
    }
    Ok(Receipt::decode(&bytes)?)
}

fn checklist<'a>(verdict: &'a Verdict<'_>) -> Option<&'a Checklist> {
    match verdict {
        Ok(verified) => Some(verified.signed_head().report().checklist()),
        Err(Refusal::Attestation(error)) => Some(error.checklist()),
        Err(_) => None,
    }
}

fn warnings<'a>(verdict: &'a Verdict<'_>, args: &Args) -> Vec<&'a str> {
    let warnings = match verdict {
        Ok(verified) => vec![
            (!verified.signed_head().report().is_hardware()).then_some(NO_HARDWARE),
            args.key.is_none().then_some(ANY_KEY),
            args.nonce.is_none().then_some(ANY_TIME),
            args.seen.is_none().then_some(ANY_HISTORY),
        ],
        Err(Refusal::Attestation(error)) => vec![
            error.checklist().test_root().map(|_| NO_HARDWARE),
            (error.check() == Check::Chain).then_some(NOT_AMDS),
        ],
        Err(_) => Vec::new(),
    };
    let of_report = checklist(verdict).into_iter().flat_map(Checklist::warnings);
    (warnings.into_iter().flatten())
        .chain(of_report.map(String::as_str))
        .collect()
}

fn quoted(bytes: &[u8]) -> String {
    let (shown, rest) = bytes.split_at(bytes.len().min(SHOWN));
    match rest.len() {
        0 => format!("\"{}\"", shown.escape_ascii()),
        more => format!("\"{}\" and {more} more bytes", shown.escape_ascii()),
    }
}

fn text(verdict: &Verdict<'_>, warnings: &[&str]) -> String {
    let mut lines = match verdict {
        Ok(verified) => {
            let head = verified.head();
            let value = verified.value().map_or("absent".into(), quoted);
            let voucher = match verified.signed_head().report().is_hardware() {
                true => ": AMD vouches for the Auth VM that signed this",
                false => " under a test root",
            };
            vec![
                format!("key    {}", quoted(verified.key())),
                format!("value  {value}"),
                format!("epoch  {} (line {})", head.epoch(), head.line()),
                format!("head   {head}"),
                format!(
                    "floors by the table of bulletins of {}",
                    Bulletin::TABLE_DATE
                ),
                format!("ACCEPTED{voucher}."),
            ]
        }
        Err(refusal) => vec![format!("REFUSED: {refusal}")],
    };
    lines.extend(warnings.iter().map(ToString::to_string));
    lines.join("\n") + "\n"
}

fn json(verdict: &Verdict<'_>, args: &Args, warnings: &[&str]) -> String {
    let bytes = |bytes| json!({ "hex": hex::encode(bytes), "text": str::from_utf8(bytes).ok() });
    let document = match verdict {
        Ok(verified) => json!({
            "accepted": true,
            "hardware": verified.signed_head().report().is_hardware(),
            "age_checked": args.nonce.is_some(),
            "key": bytes(verified.key()),
            "value": verified.value().map(bytes),
            "epoch": verified.head().epoch(),
            "line": verified.head().line(),
            "head": verified.head().to_string(),
            "bulletins": checklist(verdict).map(bulletins),
            "warnings": warnings,
        }),
        Err(refusal) => json!({
            "accepted": false,
            "hardware": false,
            "failed": refusal.name(),
            "reason": refusal.to_string(),
            "bulletins": checklist(verdict).map(bulletins),
            "warnings": warnings,
        }),
    };
    format!("{document:#}\n")
}
