//! One genuine Milan report, verified by us, by a bare P-384 check and by the `sev` crate.
//!
//! It reads ../shared. Every case starts from the report's bytes.

use std::hint::black_box;
use std::path::Path;

use criterion::Criterion;
use ring::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use sev::certs::snp::builtin::milan;
use sev::certs::snp::{Certificate, Chain, Verifiable, ca};
use sev::firmware::guest::AttestationReport;
use sev::parser::ByteParser;
use snp_verify::{Evidence, Policy, Report, Verifier};
use x509_cert::der::{DateTime, Decode};
use zerocopy::FromBytes;

fn read(name: &str) -> Vec<u8> {
    let case =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/snp-vectors/milan-v3-oak");
    std::fs::read(case.join(name)).expect("this benchmark needs ../shared")
}

fn compare(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("genuine");
    let input = std::sync::LazyLock::new(|| (read("report.bin"), read("vek.der")));
    let now = DateTime::new(2026, 1, 1, 0, 0, 0).unwrap().to_system_time();
    let ours = |verifier: &Verifier, policy: &Policy| {
        let (report, vcek) = black_box(&*input);
        verifier
            .verify(&Evidence::new(report, [vcek]).unwrap(), policy, now)
            .unwrap()
    };
    let policy = Policy::baseline().danger().allow_any_guest();

    group.bench_function("ring, one P-384 check", |bencher| {
        let (report, vcek) = &*input;
        let vcek = x509_cert::Certificate::from_der(vcek).unwrap();
        let point = vcek
            .tbs_certificate()
            .subject_public_key_info()
            .subject_public_key
            .raw_bytes();
        let key = UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, point);
        let report = Report::ref_from_bytes(report).unwrap();
        let signature = report.signature.to_p384();
        bencher.iter(|| {
            key.verify(black_box(report.signed_bytes()), &signature)
                .unwrap()
        });
    });
    group.bench_function("snp-verify, chain cached", |bencher| {
        let verifier = Verifier::new();
        ours(&verifier, &policy);
        bencher.iter(|| ours(&verifier, &policy));
    });
    group.bench_function("snp-verify, cold", |bencher| {
        bencher.iter(|| ours(&Verifier::new(), &policy))
    });

    let parsed = || AttestationReport::from_bytes(black_box(&input.0)).unwrap();
    let vcek = || Certificate::from_der(&input.1).unwrap();
    group.bench_function("sev, report signature only", |bencher| {
        let vcek = vcek();
        bencher.iter(|| (&vcek, &parsed()).verify().unwrap());
    });
    group.bench_function("sev, with its chain", |bencher| {
        let ca = ca::Chain {
            ark: milan::ark().unwrap(),
            ask: milan::ask().unwrap(),
        };
        let chain = Chain { ca, vek: vcek() };
        bencher.iter(|| (&chain, &parsed()).verify().unwrap());
    });
    group.finish();
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    compare(&mut criterion);
    criterion.final_summary();
}
