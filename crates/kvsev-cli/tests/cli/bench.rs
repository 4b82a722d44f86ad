//! `kvsev bench`.

use std::fs;
use std::process::{Command, Output};

fn bench(args: &str, more: &[&std::ffi::OsStr]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kvsev"));
    command.arg("bench").args(args.split(' ')).args(more);
    command.output().unwrap()
}

#[test]
fn every_combination_is_run_and_reported() {
    let out = tempfile::tempdir().unwrap();
    let args = "--pairs 100 --reads 100,50 --keys uniform,zipf --seconds 0.05 --out";
    let output = bench(args, &[out.path().as_os_str()]);
    assert!(output.status.success(), "{output:?}");
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(table.matches("| zipf ").count(), 2, "{table}");

    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();
    let report: serde_json::Value = serde_json::from_str(&read("results.json")).unwrap();
    let runs = report["runs"].as_array().unwrap().iter();
    let runs: Vec<_> = runs
        .map(|run| format!("{} {}", run["keys"], run["read_percent"]))
        .collect();
    assert_eq!(
        runs.join(" ").replace('"', ""),
        "uniform 100 uniform 50 zipf 100 zipf 50"
    );
    assert!(read("throughput.svg").contains("keys zipf"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_figures_say_whether_reads_had_leases() {
    for (flag, said) in [("--json", "SP, leases)"), ("--no-leases", "SP, no leases)")] {
        let output = bench("--pairs 10 --reads 100 --seconds 0.01", &[flag.as_ref()]);
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(said),
            "{output:?}"
        );
    }
}

#[test]
fn bad_settings_are_named_before_any_run() {
    for (args, complaint) in [
        (
            "--reads 90,101",
            "the read share must be from 0 to 100, not 101",
        ),
        ("--value-size 128,4", "the value size must be from 8 to"),
        ("--pairs 0", "pairs must be from 1 to"),
        ("--seconds nan", "--seconds"),
        ("--no-leases --danger-trust-clock", "cannot be used with"),
        ("--memcached no-port --no-leases", "cannot be used with"),
        ("--connections 5", "--memcached"),
        (
            "--memcached no-port",
            "cannot reach a server at \"no-port\"",
        ),
    ] {
        let output = bench(args, &[]);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert!(
            stderr.contains(complaint) && !stderr.contains("run 1"),
            "{stderr}"
        );
    }
}
