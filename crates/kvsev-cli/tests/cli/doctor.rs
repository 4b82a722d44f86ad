//! `kvsev doctor`.

use crate::user::{Run, User};

#[test]
fn tries_a_store_and_promises_no_hardware() {
    User::new().run(&["doctor"]).says(&[
        "a write was sealed",
        "no hardware vouches",
        "SEV-SNP     no: ",
        "kvsev host --listen",
    ]);
}

#[test]
#[ignore = "needs KVM"]
fn finds_kvm() {
    let run = User::new().run(&["doctor"]);
    run.says(&["KVM         yes", "works on KVM"]);
}

#[test]
#[ignore = "needs a /dev/kvm that is closed to unprivileged users"]
fn a_user_shut_out_of_kvm_gets_the_remedy() {
    let run = User::new().run_unprivileged(&["doctor"]);
    run.says(&["KVM         no", "usermod -aG kvm", "works on Simulated"]);
}

#[test]
fn the_self_test_says_that_it_met_no_hardware() {
    User::new().run(&["doctor", "--self-test"]).says(&[
        "with the software Secure Processor",
        &hex::encode(kvsev::auth_vm_measurement()),
        "launched and decommissioned",
        "attested Auth VM and read back",
        "That says nothing of SEV-SNP hardware.",
    ]);
}

#[test]
#[ignore = "needs KVM"]
fn the_self_test_runs_on_kvm() {
    let run = User::new().run(&["doctor", "--self-test"]);
    run.says(&["result      passed on KVM."]);
}

#[test]
fn a_reader_that_has_left_changes_no_status() {
    for name in ["doctor", "measure"] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = User::new().command(&[name]).stdout(closed).output();
        Run::from(output.unwrap()).says(&[]);
    }
}
