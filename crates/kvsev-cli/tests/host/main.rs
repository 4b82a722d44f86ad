//! `kvsev host` as a process, with real Auth VMs behind it.

mod lasting;
#[cfg(target_os = "linux")]
mod netns;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod platforms;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod reload;
mod revocation;
mod shares;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod split;
mod tls;
#[cfg(target_os = "linux")]
mod units;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod vault;

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use auth_protocol::owner::{NewLine, OwnerKey};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use sha2::{Digest, Sha256};
use snp_host::LocalHost;
use snp_host_client::{Address, RemoteHost};
use snp_mailbox::wire::{
    Hello, Id, Limit, MAX_FRAME, Operation, Outcome, Refusal, Reply, Request, Token, Welcome, frame,
};
use snp_mailbox::{Guest, Host, HostError, LaunchSpec, Platform};
use snp_transport::{Channel, Deadline, connect_unix};
use tempfile::TempDir;

const KVSEV: &str = env!("CARGO_BIN_EXE_kvsev");
/// Long enough for anything that is going to happen, even on a busy machine.
const AGES: Duration = Duration::from_secs(60);
const EXERCISER: &[u8] = include_bytes!("../../../../snp-host/tests/host/exerciser.img");
const SIMULATED: [&str; 2] = ["--platform", "simulated"];
const KEYED: [&str; 4] = ["--platform", "simulated", "--sp-key", "sp.key"];

struct Process {
    child: Child,
    address: Address,
    /// Empty if the daemon did not start.
    banner: String,
    audit_log: PathBuf,
}

impl Process {
    fn spawn(folder: &Path, flags: &[&str]) -> Self {
        Self::spawn_with(Command::new(KVSEV), folder, flags)
    }

    fn spawn_with(mut kvsev: Command, folder: &Path, flags: &[&str]) -> Self {
        let mut child = kvsev
            .current_dir(folder)
            .args(["host", "--listen", "unix:host.sock"])
            .args(["--audit-log", "audit.log"])
            .args(flags)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut output, mut banner) =
            (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !banner.contains("\nkeeper ") && output.read_line(&mut banner).unwrap() > 0 {}
        Self {
            child,
            address: Address::Unix(folder.join("host.sock")),
            banner,
            audit_log: folder.join("audit.log"),
        }
    }

    /// The rest of the banner's line that begins in this way.
    fn fact(&self, start: &str) -> &str {
        let mut lines = self.banner.lines();
        let fact = lines.find_map(|line| line.strip_prefix(start));
        fact.expect(&self.banner)
    }

    fn pin(&self) -> [u8; 32] {
        hex::FromHex::from_hex(self.fact("SP root    sha256:")).unwrap()
    }

    /// The whole audit log, once it holds this.
    #[track_caller]
    fn await_record(&self, text: &str) -> String {
        let read = || fs::read_to_string(&self.audit_log).unwrap();
        eventually(|| read().contains(text));
        read()
    }

    /// What a daemon that must not start says.
    fn complaint(folder: &Path, flags: &[&str]) -> String {
        let mut process = Self::spawn(folder, flags);
        assert_eq!(process.banner, "");
        assert_eq!(process.child.wait().unwrap().code(), Some(2));
        std::io::read_to_string(process.child.stderr.take().unwrap()).unwrap()
    }

    fn client(&self) -> RemoteHost {
        RemoteHost::options()
            .deadline(AGES)
            .connect(&self.address)
            .unwrap()
    }

    fn root(&self) -> Vec<u8> {
        self.client().info().unwrap().certificates.pop().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn end(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < AGES, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

fn launch_auth_vm(host: &RemoteHost) -> Box<dyn Guest> {
    try_auth_vm(host).unwrap()
}

fn try_auth_vm(host: &RemoteHost) -> Result<Box<dyn Guest>, HostError> {
    let line = OwnerKey::from_seed(&[1; 32]).new_line([2; 32]);
    let spec = LaunchSpec::new(auth_vm_kernel::IMAGE)
        .with_host_data(line.origin().host_data())
        .with_parameters(line.first_parameters());
    let guest = host.pool(&spec)?.take()?;
    assert_eq!(
        NewLine::report_in(guest.greeting()).unwrap().host_data,
        spec.host_data
    );
    Ok(guest)
}

fn assert_serves_until(signal: Signal, flags: &[&str], platform: Platform) {
    let folder = TempDir::new().unwrap();
    let daemon = Process::spawn(folder.path(), flags);
    let client = daemon.client();
    assert_eq!(client.info().unwrap().platform, platform);
    let this_kernel = snp_transport::boot_id("/".as_ref()).unwrap();
    assert_eq!(client.info().unwrap().boot_id, Some(this_kernel));
    for fact in [
        "listening  unix:host.sock\n",
        &format!("platform   {platform}"),
        "software; no hardware vouches for it",
        &format!("sha256:{}\n", hex::encode(Sha256::digest(daemon.root()))),
    ] {
        assert!(daemon.banner.contains(fact), "{}", daemon.banner);
    }
    let mut guest = launch_auth_vm(&client);
    guest.call(b"?").unwrap();

    assert!(daemon.end(signal).success());
    fs::remove_file(folder.path().join("audit.log")).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert!(matches!(guest.call(b"?"), Err(HostError::Unreachable(_))));
}

#[test]
fn serves_simulated_guests_until_sigint_or_sigterm() {
    assert_serves_until(Signal::INT, &SIMULATED, Platform::Simulated);
    assert_serves_until(Signal::TERM, &SIMULATED, Platform::Simulated);
}

#[test]
#[ignore = "needs /dev/kvm"]
fn serves_kvm_guests_until_sigterm() {
    assert_serves_until(Signal::TERM, &["--platform", "kvm"], Platform::Kvm);
}

#[test]
fn takes_the_best_platform_and_says_why_if_that_is_simulated() {
    let folder = TempDir::new().unwrap();
    let platform = match LocalHost::kvm() {
        Ok(_) => "platform   KVM\n".to_owned(),
        Err(why) => {
            let complaint = Process::complaint(folder.path(), &["--platform", "kvm"]);
            assert!(complaint.contains(&why.to_string()));
            format!("platform   Simulated ({why})\n")
        }
    };
    assert!(
        Process::spawn(folder.path(), &[])
            .banner
            .contains(&platform)
    );
}

#[test]
fn hostile_clients_get_typed_errors_and_are_recorded_while_others_go_on() {
    let folder = TempDir::new().unwrap();
    let daemon = Process::spawn(folder.path(), &[]);
    let mut bystander = launch_auth_vm(&daemon.client());
    let answer_to = |bytes: &[u8], is_attached| {
        let socket = connect_unix(&folder.path().join("host.sock"), Deadline::after(AGES));
        let socket = Arc::new(socket.unwrap());
        let mut channel = Channel::new(socket.clone());
        if is_attached {
            let (token, lasting) = (Token([1; 32]), None);
            let hello = Hello { token, lasting }.encode();
            channel.send(&hello, Deadline::after(AGES)).unwrap();
            channel.receive(MAX_FRAME, Deadline::after(AGES)).unwrap();
        }
        socket.send(bytes).unwrap();
        channel.receive(MAX_FRAME, Deadline::after(AGES)).unwrap()
    };
    let welcome = Welcome::decode(&answer_to(b"GET / HTTP/1.1\r\n\r\n", false));
    assert_eq!(welcome, Ok(Welcome::Refused(Refusal::Malformed)));

    let (limit, max) = (Limit::Frame, MAX_FRAME);
    let (id, operation) = (Id(1), Operation::Call(Id(2), Vec::new()));
    let anothers_guest = Request { id, operation }.encode().unwrap();
    for (bytes, expected) in [
        (frame(b"junk"), Outcome::Refused(Refusal::Malformed)),
        (
            vec![0xff; 4],
            Outcome::Refused(Refusal::Over { limit, max }),
        ),
        (frame(&anothers_guest), Outcome::Failed(HostError::Gone)),
    ] {
        let reply = Reply::decode(&answer_to(&bytes, true)).unwrap();
        assert_eq!(reply.outcome, expected);
        bystander.call(b"?").unwrap();
    }
    let log = daemon.await_record("event=failed");
    assert_eq!(log.matches(" event=refused ").count(), 3, "{log}");
}

#[test]
fn a_peer_gets_a_quarter_of_a_small_host_and_a_guest_only_so_much_shared_memory() {
    let folder = TempDir::new().unwrap();
    let flags = ["--max-vms", "20", "--limit", "shared-bytes=4096"];
    let daemon = Process::spawn(folder.path(), &[&SIMULATED[..], &flags].concat());
    let over = |limit, max| Some(HostError::from(Refusal::Over { limit, max }));
    let with_shared_memory = LaunchSpec::new(EXERCISER);
    let client = daemon.client();
    for error in [
        client.launch(&with_shared_memory).err(),
        client.pool(&with_shared_memory).err(),
    ] {
        assert_eq!(error, over(Limit::SharedBytes, 4096));
    }
    let _held = [(); 5].map(|()| launch_auth_vm(&daemon.client()));
    assert_eq!(try_auth_vm(&client).err(), over(Limit::PeerGuests, 5));
}

#[test]
#[ignore = "needs /dev/kvm"]
fn the_kvm_daemon_passes_the_conformance_suite_within_its_filters() {
    let folder = TempDir::new().unwrap();
    let daemon = Process::spawn(folder.path(), &["--platform", "kvm"]);
    let report = kvsev_conformance::Suite::new(Arc::new(daemon.client())).run();
    assert!(report.passed(), "{report}");
    assert!(daemon.end(Signal::TERM).success());
    let log = fs::read_to_string(folder.path().join("audit.log")).unwrap();
    assert!(
        !log.contains("source=keeper") && !log.contains("source=front"),
        "{log}"
    );
}

#[test]
fn a_stopped_daemon_times_out_and_loses_nothing() {
    let folder = TempDir::new().unwrap();
    let daemon = Process::spawn(folder.path(), &SIMULATED);
    let client = RemoteHost::options()
        .deadline(Duration::from_secs(2))
        .connect(&daemon.address)
        .unwrap();
    let mut guest = launch_auth_vm(&client);
    let answer = guest.call(b"?").unwrap().to_vec();

    daemon.signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&daemon.child)), WaitOptions::UNTRACED).unwrap();
    assert!(matches!(guest.call(b"?"), Err(HostError::Unreachable(_))));
    assert!(Process::complaint(folder.path(), &SIMULATED).contains("another process is listening"));
    daemon.signal(Signal::CONT);
    assert_eq!(guest.receive().unwrap(), answer);
}

#[test]
fn a_killed_daemon_is_replaced_and_its_key_file_keeps_the_root() {
    let folder = TempDir::new().unwrap();
    let first = Process::spawn(folder.path(), &KEYED);
    let (client, root) = (first.client(), first.root());
    let mut old = launch_auth_vm(&client);
    first.end(Signal::KILL);
    assert!(matches!(old.call(b"?"), Err(HostError::Unreachable(_))));

    let key = folder.path().join("sp.key");
    assert_eq!(
        fs::metadata(&key).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let retyped = fs::read_to_string(&key)
        .unwrap()
        .to_uppercase()
        .replace('\n', " \r\n");
    let retyped = format!("\u{feff}{retyped}");
    let retyped = Vec::from_iter(retyped.encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(&key, retyped).unwrap();

    let second = Process::spawn(folder.path(), &KEYED);
    assert_eq!(second.root(), root);
    assert_eq!(old.call(b"?"), Err(HostError::Gone));
    launch_auth_vm(&client);
    second.end(Signal::TERM);
    assert_ne!(Process::spawn(folder.path(), &SIMULATED).root(), root);
}

#[test]
fn an_unusable_key_file_is_named_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let (key, digits) = (folder.path().join("sp.key"), "ab".repeat(32));
    for (text, mode, cause) in [
        (String::new(), 0o600, "64 hex digits"),
        (digits[2..].to_owned(), 0o600, "64 hex digits"),
        (format!("{digits:2000}junk"), 0o600, "64 hex digits"),
        (format!("{digits:4097}"), 0o600, "longer than 4096"),
        (digits, 0o644, "chmod 600"),
    ] {
        fs::write(&key, &text).unwrap();
        fs::set_permissions(&key, Permissions::from_mode(mode)).unwrap();
        let complaint = Process::complaint(folder.path(), &KEYED);
        assert!(
            complaint.contains("sp.key") && complaint.contains(cause),
            "{complaint}"
        );
        assert_eq!(fs::read_to_string(&key).unwrap(), text);
    }
    for (path, cause) in [
        (".", "not a regular file"),
        ("missing/sp.key", "does not exist"),
    ] {
        assert!(Process::complaint(folder.path(), &["--sp-key", path]).contains(cause));
    }
}

#[test]
fn a_key_file_that_has_gone_missing_is_not_made_anew() {
    let folder = TempDir::new().unwrap();
    let [key, away, mark] = ["sp.key", "away", "sp.key.used"].map(|it| folder.path().join(it));
    let root = Process::spawn(folder.path(), &KEYED).root();
    fs::rename(&key, &away).unwrap();
    let complaint = Process::complaint(folder.path(), &KEYED);
    assert!(
        complaint.contains("gone missing") && !key.exists(),
        "{complaint}"
    );

    // As an earlier release left it.
    fs::rename(&away, &key).unwrap();
    fs::remove_file(&mark).unwrap();
    assert_eq!(Process::spawn(folder.path(), &KEYED).root(), root);
    fs::remove_file(&key).unwrap();
    assert!(Process::complaint(folder.path(), &KEYED).contains("sp.key.used"));

    fs::remove_file(&mark).unwrap();
    assert_ne!(Process::spawn(folder.path(), &KEYED).root(), root);
}

#[test]
fn the_banner_says_when_a_key_is_new() {
    let folder = TempDir::new().unwrap();
    for is_new in [true, false] {
        let banner = &Process::spawn(folder.path(), &KEYED).banner;
        assert_eq!(banner.contains("NEW key in \"sp.key\""), is_new, "{banner}");
    }
}

#[test]
fn a_refused_daemon_makes_no_file() {
    let folder = TempDir::new().unwrap();
    let mut without_kvm = Command::new(KVSEV);
    without_kvm.env("KVSEV_DANGER_PLATFORM", "simulated");
    let flags = ["--platform", "kvm", "--sp-key", "sp.key"];
    let mut refused = Process::spawn_with(without_kvm, folder.path(), &flags);
    assert_eq!(
        (&*refused.banner, refused.child.wait().unwrap().code()),
        ("", Some(2))
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    fs::write(&refused.audit_log, "").unwrap();
    Process::complaint(folder.path(), &["--sp-key", "."]);
    assert!(refused.audit_log.exists(), "it was there before");

    let running = Process::spawn(folder.path(), &SIMULATED);
    fs::remove_file(&running.audit_log).unwrap();
    assert!(Process::complaint(folder.path(), &KEYED).contains("another process is listening"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "only the socket");
    running.root();
}

#[test]
fn the_audit_log_is_appended_to_nothing_but_an_audit_log() {
    let folder = TempDir::new().unwrap();
    let (log, key) = (folder.path().join("audit.log"), "ab".repeat(32));
    fs::write(&log, &key).unwrap();
    assert!(Process::complaint(folder.path(), &SIMULATED).contains("holds something else"));
    assert_eq!(fs::read_to_string(&log).unwrap(), key);

    fs::remove_file(&log).unwrap();
    for image in [&b"first"[..], b"second"] {
        let daemon = Process::spawn(folder.path(), &SIMULATED);
        assert!(daemon.client().launch(&LaunchSpec::new(image)).is_err());
        assert!(daemon.end(Signal::TERM).success());
    }
    assert_eq!(fs::read_to_string(&log).unwrap().lines().count(), 2);
}
