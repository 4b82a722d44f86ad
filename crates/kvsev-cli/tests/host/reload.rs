//! SIGHUP, at which the daemon reads its credentials again.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use rustix::process::{Pid, Signal, kill_process};
use snp_host_client::ConnectError;
use tempfile::TempDir;

use crate::{
    Process, SIMULATED, launch_auth_vm,
    split::processes,
    tls::{certified, connect, credentials, start},
};

/// As a terminal does, which signals both processes.
fn hang_up(daemon: &Process) {
    for process in processes(daemon) {
        kill_process(Pid::from_raw(process.cast_signed()).unwrap(), Signal::HUP).unwrap();
    }
}

#[test]
fn sighup_brings_new_credentials_and_keeps_guests_and_connections() {
    let [old, new] = ["127.0.0.1"; 2].map(certified);
    let (daemon, address) = start(&old, "daemon.pem", &[]);
    let client = |authority| connect(&address, credentials(authority, "a.pem"));
    let is_refused = |authority| matches!(client(authority), Err(ConnectError::Tls(..)));
    let mut guest = launch_auth_vm(&client(&old).unwrap());

    let [from, to] = [&new, &old].map(|it| it.path().join("daemon.pem"));
    fs::rename(from, to).unwrap();
    assert!(is_refused(&new));
    hang_up(&daemon);
    let log = daemon.await_record("event=reloaded");
    assert!(!log.contains("forbidden"), "{log}");

    launch_auth_vm(&client(&new).unwrap());
    assert!(is_refused(&old));
    // So this goes over the connection that was open.
    guest.call(b"?").unwrap();
    assert!(daemon.end(Signal::TERM).success());
}

#[test]
fn sighup_keeps_the_old_credentials_if_the_new_are_unusable() {
    let folder = certified("127.0.0.1");
    let (daemon, address) = start(&folder, "daemon.pem", &[]);
    let client = || connect(&address, credentials(&folder, "a.pem")).unwrap();
    let mut guest = launch_auth_vm(&client());
    let mut assert_kept = |cause: &str| {
        hang_up(&daemon);
        daemon.await_record(cause);
        launch_auth_vm(&client());
        guest.call(b"?").unwrap();
    };
    let file = folder.path().join("daemon.pem");
    let pem = fs::read(&file).unwrap();
    let chmod = |mode| fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();

    fs::write(&file, &pem[..pem.len() / 2]).unwrap();
    assert_kept("the old credentials stay in use: cannot use the credentials");
    fs::write(&file, &pem).unwrap();
    chmod(0o644);
    assert_kept("all users can read it");
    fs::remove_file(&file).unwrap();
    assert_kept("No such file");

    fs::write(&file, &pem).unwrap();
    chmod(0o600);
    hang_up(&daemon);
    let log = daemon.await_record("event=reloaded");
    assert_eq!(log.matches("event=not-reloaded").count(), 3, "{log}");
}

#[test]
fn sighup_does_nothing_to_a_daemon_without_credentials() {
    let folder = TempDir::new().unwrap();
    let daemon = Process::spawn(folder.path(), &SIMULATED);
    let mut guest = launch_auth_vm(&daemon.client());
    hang_up(&daemon);
    // The front takes this one after SIGHUP, and the keeper answers it.
    daemon.signal(Signal::USR1);
    let log = daemon.await_record("event=pages");
    assert_eq!(log.lines().count(), 1, "{log}");
    guest.call(b"?").unwrap();
    assert!(daemon.end(Signal::TERM).success());
}
