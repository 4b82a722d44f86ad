//! Evidence as other tools save it: JSON, protobuf in binary and in text, and Azure's quote.
//!
//! Only what was signed may be accepted.

use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE, Engine};
use snp_verify::{Evidence, Verifier, Vtpm, files};
use zerocopy::IntoBytes;

use super::Target;
use crate::evidence::{self, start_of_2027};
use crate::{Input, Seed, assert_printable};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (1 << 20, 1024),
};

static VERIFIER: LazyLock<Verifier> = LazyLock::new(Verifier::new);
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(seeds);
static SIGNED: LazyLock<Vec<String>> =
    LazyLock::new(|| SEEDS.iter().filter_map(|seed| accepted(seed)).collect());

/// Starts an input that holds a vTPM's parts as they are, since base64 would hide their structure.
const PARTS: &[u8] = b"\xffTPM";

fn parse(bytes: &[u8]) -> Result<Evidence, snp_verify::InputError> {
    let Some(parts) = bytes.strip_prefix(PARTS) else {
        let (report, contents) = files::evidence(bytes)?;
        let evidence = Evidence::new(report.as_bytes(), contents.certificates)?;
        return Ok(contents
            .vtpm
            .into_iter()
            .fold(evidence, Evidence::with_vtpm));
    };
    let mut parts = Input(parts);
    let [hcl_report, quote, signature, pcrs, leaf] = [(); 5].map(|()| parts.long());
    let vtpm = Vtpm::new(hcl_report, quote, signature, pcrs.as_chunks().0)?;
    Ok(Evidence::new(vtpm.unverified_report().as_bytes(), [leaf])?.with_vtpm(vtpm))
}

/// All that an accepting verdict vouches for.
fn accepted(bytes: &[u8]) -> Option<String> {
    let evidence = parse(bytes).map_err(assert_printable).ok()?;
    let policy = evidence::policy().danger().allow_any_guest();
    let verdict = VERIFIER.verify(&evidence, &policy, start_of_2027());
    let verified = verdict.map_err(assert_printable).ok()?;
    let quoted = (evidence.unverified_vtpm())
        .map(|it| (it.unverified_nonce(), Vec::from_iter(it.unverified_pcrs())));
    let quoted = quoted.map(|it| format!("{it:?}")).unwrap_or_default();
    Some(hex::encode(verified.report().signed_bytes()) + &quoted)
}

fn check(bytes: &[u8]) {
    if let Some(found) = accepted(bytes) {
        // A report is as genuine without its quote.
        let is_signed = SIGNED.iter().any(|signed| signed.starts_with(&found));
        assert!(is_signed, "evidence that nobody signed was accepted");
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let (report, chain) = evidence::test_evidence();
    let outblob = BASE64_URL_SAFE.encode(report);
    let entries = chain.map(|der| format!(r#"{{"cert_type":"ASK","data":{der:?}}}"#));
    let entries = entries.join(",");
    let mut seeds = vec![
        format!(r#"{{"outblob":"{outblob}","cert_chain":[{entries}]}}"#).into(),
        br#"report:{version:5 report_id_ma:"\xff"} product:{name:SEV_PRODUCT_GENOA}"#.into(),
        br#"[a/Chain]{[a/Chain]{report_id_ma:"[""#.into(),
        b"\x08\x05\x18\x00".into(),
    ];
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/evidence-formats");
    let kinds = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let files = kinds.flat_map(|kind| std::fs::read_dir(kind.path()).into_iter().flatten());
    let mut paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
    paths.sort();
    for file in paths.iter().map(|path| std::fs::read(path).unwrap()) {
        seeds.extend(parts_of(&file));
        seeds.push(file);
    }
    seeds
}

fn parts_of(file: &[u8]) -> Option<Vec<u8>> {
    let json: serde_json::Value = serde_json::from_slice(file).ok()?;
    let (quote, text) = (json.get("tpm_quote")?, serde_json::Value::as_str);
    let pcrs = String::from_iter(quote["pcrs"].as_array()?.iter().filter_map(text));
    let parts = [
        BASE64_URL_SAFE.decode(text(&json["hcl_report"])?).ok()?,
        hex::decode(text(&quote["message"])?).ok()?,
        hex::decode(text(&quote["signature"])?).ok()?,
        hex::decode(pcrs).ok()?,
        BASE64_URL_SAFE.decode(text(&json["vcek"])?).ok()?,
    ];
    let parts = parts.iter().map(Vec::as_slice);
    Some(parts.fold(Seed::of(PARTS), Seed::long).0)
}
