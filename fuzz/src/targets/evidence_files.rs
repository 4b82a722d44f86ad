//! Files as people save them: reports, certificates, revocation lists, policies and owner keys.
//!
//! Each must mean the same as Windows saves it, and errors must be printable.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kvsev::OwnerKey;
use snp_verify::{Policy, files};
use zerocopy::IntoBytes;

use super::Target;
use crate::assert_printable;
use crate::evidence::{genuine, test_evidence};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (256 << 10, 1024),
};

/// What each reader makes of a file.
fn meanings(bytes: &[u8]) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        files::report(bytes).map_err(assert_printable),
        files::certificates(bytes).map_err(assert_printable),
        files::crls(bytes)
            .map(|lists| lists.len())
            .map_err(assert_printable),
        files::pem(bytes).map_err(assert_printable),
        Policy::from_toml(bytes).map(drop).map_err(assert_printable),
        OwnerKey::decode(bytes)
            .map(|key| key.encode().clone())
            .map_err(assert_printable),
    )
}

fn check(bytes: &[u8]) {
    let found = meanings(bytes);
    if bytes.iter().all(|byte| matches!(byte, b'\n' | b' '..=b'~')) {
        let windows = format!(
            "\u{feff}{}",
            str::from_utf8(bytes).unwrap().replace('\n', "\r\n")
        );
        assert_eq!(meanings(windows.as_bytes()), found, "as Windows saves it");
    }
}

const POLICY: &str = r#"profile = "standard"
products = ["Genoa", "Turin"]
cloud_providers = ["cloud"]
signing_key = "VCEK"
family_id = "000102030405060708090a0b0c0d0e0f"
min_abi = "1.51"
clock_skew_seconds = 60
[guest_policy]
forbid = ["CXL_ALLOW"]
[platform_info]
require = ["SMT_EN"]
[[floor]]
product = "Genoa"
model = 0x11
tcb = { snp = 27, microcode = 0x56 }
firmware = "1.55.21"
[[table_entry]]
guid = "63da758d-e664-4564-adc5-f4b93be8accd"
sha256 = "000102030405060708090a0b0c0d0e0f000102030405060708090a0b0c0d0e0f"
"#;

fn seeds() -> Vec<Vec<u8>> {
    _ = Policy::from_toml(POLICY).unwrap();
    let (report, [leaf, ..]) = test_evidence();
    let base64 = STANDARD.encode(leaf);
    let pem = format!("text\n-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n");
    let utf16 = Vec::from_iter([0xfeff].into_iter().chain(pem.encode_utf16()));
    let mut seeds = vec![
        POLICY.into(),
        // Errors quote names, and an escape can put any character in one.
        br#""pro\u0066ile" = "st\u0061ndard""#.into(),
        report.into(),
        [&b"HCLA"[..], &[0; 28], report].concat(),
        hex::encode(report).into(),
        STANDARD.encode(report).into(),
        leaf.into(),
        base64.into(),
        utf16.as_bytes().into(),
        pem.into(),
        OwnerKey::from_bytes(&[1; 32]).encode().as_bytes().into(),
    ];
    seeds.extend(genuine("chain.pem").into_iter().flatten().take(1));
    seeds.extend(genuine("milan-2026-06-22.der").into_iter().flatten());
    seeds
}
