//! Each example, run as a process.

mod bank;
#[allow(dead_code)]
#[path = "../../../crates/kvsev-etcd/tests/etcd/cluster.rs"]
mod cluster;
mod signer;

use std::process::Command;

#[test]
fn threads_does_every_job_once() {
    let run = Command::new(env!("CARGO_BIN_EXE_threads"))
        .output()
        .unwrap();
    assert!(run.status.success(), "{run:?}");
    let printed = String::from_utf8(run.stdout).unwrap();
    assert!(printed.contains("\n400 jobs done by 16 threads\n800 writes in "));
    assert!(final_head(&printed).epoch() >= 25);
}

fn final_head(printed: &str) -> kvsev::Head {
    let (_, head) = printed.split_once("final head ").expect(printed);
    head.parse().unwrap()
}
