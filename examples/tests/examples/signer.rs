//! The signer, killed, restored and cloned. Each test has a daemon or an etcd of its own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ed25519_dalek::{Signature, VerifyingKey};
use kvsev::OwnerKey;
use snp_host::{LocalHost, daemon::Daemon};
use tempfile::TempDir;

use crate::cluster::Cluster;

/// All that outlives a signer's process.
struct Site {
    place: TempDir,
    anchor: String,
    _daemon: Option<Daemon>,
    key: VerifyingKey,
    /// Every signature that any process has released.
    released: Mutex<BTreeMap<u64, Signature>>,
}

impl Site {
    /// Makes a store in "data", under this witness or else under a daemon.
    fn new(witness: Option<String>) -> Self {
        let place = tempfile::tempdir().unwrap();
        let owner_key = OwnerKey::generate().unwrap().encode();
        fs::write(place.path().join("owner.key"), &*owner_key).unwrap();
        let socket = format!("unix:{}", place.path().join("host.sock").display());
        let daemon = witness.is_none().then(|| {
            let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
            let host = LocalHost::simulated(auth_vm_kernel::IMAGE, payload).unwrap();
            Daemon::start(Arc::new(host), &socket.parse().unwrap()).unwrap()
        });
        let mut site = Self {
            place,
            anchor: witness.unwrap_or(socket),
            _daemon: daemon,
            key: VerifyingKey::default(),
            released: Mutex::default(),
        };
        let init = site.command("init", "data").output().unwrap();
        assert!(init.status.success(), "{init:?}");
        let key = hex::decode(init.stdout["key ".len()..].trim_ascii()).unwrap();
        site.key = key[..].try_into().unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.place.path().join(name)
    }

    fn command(&self, verb: &str, directory: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_signer"));
        command.current_dir(&self.place);
        command.args([verb, directory, "owner.key", &self.anchor]);
        command
    }

    fn run(&self, directory: &str) -> Process<'_> {
        let mut command = self.command("run", directory);
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Process {
            site: self,
            answers: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
        }
    }

    fn copy(&self, from: &str, to: &str) {
        let _ = fs::remove_dir_all(self.path(to));
        fs::create_dir(self.path(to)).unwrap();
        for file in fs::read_dir(self.path(from)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), self.path(to).join(file.file_name())).unwrap();
        }
    }

    /// Checks a signature against the key, and against every other for its slot.
    fn note(&self, slot: u64, message: &str, digits: &str) {
        let signature = Signature::from_slice(&hex::decode(digits).unwrap()).unwrap();
        let signed = [&slot.to_be_bytes(), message.as_bytes()].concat();
        self.key.verify_strict(&signed, &signature).unwrap();
        let first = *(self.released.lock().unwrap().entry(slot)).or_insert(signature);
        assert!(first == signature, "slot {slot} was signed twice");
    }
}

/// Dropping it sends SIGKILL.
struct Process<'a> {
    site: &'a Site,
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Process<'_> {
    fn ready(mut self) -> Self {
        assert!(self.answers.next().is_some(), "{}", self.complaint());
        self
    }

    fn send(&mut self, slot: u64, message: &str) {
        // One that has ended shows that by giving no answer.
        let line = format!("{slot} {message}\n");
        let _ = (self.child.stdin.as_mut().unwrap()).write_all(line.as_bytes());
    }

    /// The first word of the next answer, or "ended".
    fn hear(&mut self, slot: u64, message: &str) -> String {
        let mut answers = (&mut self.answers).map(Result::unwrap);
        let answer = answers.find(|line| !line.starts_with("key "));
        let answer = answer.unwrap_or("ended".into());
        if let Some(digits) = answer.strip_prefix("signed ") {
            self.site.note(slot, message, digits);
        }
        answer.split([' ', ':']).next().unwrap().into()
    }

    fn ask(&mut self, slot: u64, message: &str) -> String {
        self.send(slot, message);
        self.hear(slot, message)
    }

    /// What it said before it failed.
    fn complaint(&mut self) -> String {
        assert_eq!(self.child.wait().unwrap().code(), Some(1));
        let mut said = String::new();
        let stderr = self.child.stderr.as_mut().unwrap();
        stderr.read_to_string(&mut said).unwrap();
        said
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn kill_at_varied_moments(site: &Site) {
    for round in 0..24 {
        let slots = 10 * round..10 * round + 8;
        let mut signer = site.run("data");
        slots.clone().for_each(|slot| signer.send(slot, "yes"));
        // Some kills meet the opening, and the others come ever later in a write.
        let heard = round % 4;
        for slot in slots.clone().take(heard as _) {
            assert_eq!(signer.hear(slot, "yes"), "signed");
        }
        thread::sleep(Duration::from_micros(
            round * if heard == 0 { 2000 } else { 170 },
        ));
        signer.child.kill().unwrap();
        // What was already in the pipe is released too.
        for slot in slots.clone().skip(heard as _) {
            signer.hear(slot, "yes");
        }
        drop(signer);

        let mut signer = site.run("data").ready();
        for slot in slots {
            let mut answers = ["no", "yes"].map(|message| signer.ask(slot, message));
            answers.sort();
            assert_eq!(answers, ["refused", "signed"]);
        }
    }
}

fn restore_the_disk(site: &Site) {
    site.copy("data", "earlier");
    assert_eq!(site.run("data").ask(1001, "yes"), "signed");
    site.copy("data", "latest");

    site.copy("earlier", "data");
    let mut restored = site.run("data");
    assert_eq!(restored.ask(1001, "no"), "ended");
    assert!(restored.complaint().contains("rollback"));

    fs::remove_dir_all(site.path("data")).unwrap();
    assert_eq!(site.run("data").ask(1001, "no"), "ended");
    assert!(
        !site
            .command("init", "data")
            .output()
            .unwrap()
            .status
            .success()
    );

    site.copy("latest", "data");
    assert_eq!(site.run("data").ask(1001, "no"), "refused");
}

fn start_a_clone(site: &Site) {
    let mut original = site.run("data").ready();
    site.copy("data", "clone");
    assert_eq!(original.ask(2001, "yes"), "signed");
    // A clone that is behind is refused, and disturbs nobody.
    assert_eq!(site.run("clone").ask(2001, "no"), "ended");
    assert_eq!(original.ask(2002, "yes"), "signed");

    // One that is level takes over.
    site.copy("data", "clone");
    let mut clone = site.run("clone").ready();
    assert_ne!(original.ask(2003, "yes"), "signed");
    assert_eq!(clone.ask(2002, "no"), "refused");
    assert_eq!(clone.ask(2003, "no"), "signed");
    drop(original);
    assert_eq!(site.run("data").ask(2003, "yes"), "ended");
}

#[test]
fn a_slot_is_signed_for_its_first_message_only() {
    let site = Site::new(None);
    let mut signer = site.run("data");
    let answers = ["yes", "yes", "no", "yes"].map(|message| signer.ask(1, message));
    assert_eq!(answers, ["signed", "signed", "refused", "signed"]);

    for line in [&b"\n"[..], b"2\n", b"-2 no\n", b"2 \xff\n"] {
        let stdin = signer.child.stdin.as_mut().unwrap();
        stdin.write_all(line).unwrap();
        assert_eq!(signer.hear(2, ""), "invalid");
    }
    assert_eq!(signer.ask(2, "no"), "signed");
    assert!(signer.child.wait().unwrap().success());
}

#[test]
fn no_kill_frees_a_slot() {
    kill_at_varied_moments(&Site::new(None));
}

#[test]
fn a_restored_disk_signs_nothing() {
    restore_the_disk(&Site::new(None));
}

#[test]
fn of_two_copies_only_one_signs() {
    start_a_clone(&Site::new(None));
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_witness_stops_all_three_with_no_host_in_common() {
    let cluster = Cluster::start(1, &[]);
    let site = Site::new(Some(cluster.address("signer")));
    kill_at_varied_moments(&site);
    restore_the_disk(&site);
    start_a_clone(&site);
}
