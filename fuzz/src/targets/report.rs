//! Attestation reports and their certificates. The verifier makes every check even after a
//! signature fails, so the fuzzer reaches them all.
//!
//! Only a signed report may be accepted, the verdict must fit the checklist, and the findings must
//! be printable.

use std::sync::LazyLock;

use snp_abi::report::REPORT_LEN;
use snp_verify::{Evidence, Policy, Verifier, files};

use super::Target;
use crate::evidence::{self, genuine, start_of_2027};
use crate::{Input, Seed, assert_printable};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (1 << 20, 64),
};

static VERIFIER: LazyLock<Verifier> = LazyLock::new(Verifier::new);
static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(seeds);

/// The input is a report and its certificates.
fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (report, mut certificates) = (input.take(REPORT_LEN), Vec::new());
    while !input.0.is_empty() {
        certificates.push(input.long());
    }
    let evidence = match Evidence::new(report, certificates) {
        Ok(evidence) => evidence,
        Err(error) => return assert_printable(error),
    };
    // The strict profile has the checks of firmware versions, and the other lets reports pass.
    let policy = match bytes.len().is_multiple_of(4) && bytes != SEEDS[0] {
        true => Policy::strict(),
        false => evidence::policy().danger().allow_any_guest(),
    };
    let verdict = VERIFIER.verify(&evidence, &policy, start_of_2027());
    let checklist = verdict
        .as_ref()
        .map_or_else(|error| error.checklist(), |it| it.checklist());
    for finding in checklist.findings() {
        let mut text = finding.expected.bytes().chain(finding.found.bytes());
        assert!(text.all(|byte| matches!(byte, b' '..=b'~')), "{finding:?}");
    }
    assert_eq!(verdict.is_ok(), checklist.failures().next().is_none());
    assert!(verdict.is_ok() || bytes != SEEDS[0]);
    if let Ok(verified) = verdict {
        // The bytes that no signature covers are fixed too.
        let origin = SEEDS.iter().position(|seed| seed.starts_with(report));
        let origin = origin.expect("a report that nobody signed was accepted");
        assert_eq!(verified.is_hardware(), origin > 0);
        snp_verify::verify(&evidence, &policy, start_of_2027())
            .expect("the cache changes no verdict");
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let (report, chain) = evidence::test_evidence();
    let mut seeds = vec![chain.into_iter().fold(Seed::of(report), Seed::long).0];
    for (report, leaf) in genuine("report.bin").into_iter().zip(genuine("vek.der")) {
        if let Some((report, leaf)) = report.zip(leaf) {
            let report = files::report(&report).unwrap();
            seeds.push(
                Seed::of(zerocopy::IntoBytes::as_bytes(&report))
                    .long(&leaf)
                    .0,
            );
        }
    }
    seeds
}
