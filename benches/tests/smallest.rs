//! The benchmarks that need no server and no peer, at their smallest.

use std::collections::HashMap;
use std::process::{Command, ExitCode};

use clap::Parser;
use kvsev_benches::targets::{self, Options};

fn measure(rows: &str) -> ExitCode {
    let args = "targets --pairs 10000 --rounds 1 --turn-ms 5 --kvsev /nonexistent";
    let options = Options::parse_from(args.split(' ').chain(rows.split(' ')));
    targets::run(options, &[|| Box::new(HashMap::new())])
}

#[test]
#[ignore = "needs KVM"]
fn the_embedded_targets_are_measured_on_kvm() {
    let rows = "memory-churn idle get commit overwrite renewals threads large-read \
                tiered-get keys-colliding growth logged-commit open get-40x vault-64k vault-call \
                get-no-lease scan-reverse scan-keys all-beside all-reads --skip get-daemon,get-daemon-no-lease";
    assert_eq!(measure(rows), ExitCode::SUCCESS);
}

#[test]
#[ignore = "needs KVM and etcd"]
fn a_witness_in_etcd_is_measured_on_kvm() {
    assert_eq!(measure("all-witness"), ExitCode::SUCCESS);
}

#[test]
fn a_row_that_cannot_be_measured_fails_the_run() {
    assert_eq!(measure("server-90"), ExitCode::FAILURE);
    assert_eq!(measure("all-baseline"), ExitCode::FAILURE);
}

#[test]
#[ignore = "needs KVM"]
fn the_papers_embedded_experiments_run_on_kvm() {
    let out = tempfile::tempdir().unwrap();
    let args = "pool-size image-size group-commit receipts renewal-steps projected-renewal-steps \
                --pairs 1000 --rounds 1 --turn-ms 100 --out";
    let mut paper = Command::new(env!("CARGO_BIN_EXE_paper"));
    let output = paper
        .args(args.split(' '))
        .arg(out.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let plot = |name| std::fs::read_to_string(out.path().join(name)).unwrap();
    assert!(plot("projected-renewal-steps.svg").contains("PROJECTION"));
    assert!(plot("renewal-steps.svg").contains("KVM, software SP"));
}
