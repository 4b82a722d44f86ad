//! Requests and replies whose bytes are changed in the server's memory while they wait.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use memchr::memmem;
use rustix::process::Signal;

use super::super::support::{Running, eventually};
use super::{Site, set, stop};

const ERROR: &str = "integrity failure";
/// What the attack looks for, and what it puts there.
const SENT: &str = "-as-sent-by-them";
const FORGED: &str = "-forged-in-place";
/// The value of the items that exist beforehand. Their stored keys are left alone.
const OLD: &str = "7777777";
const LENGTHS: [usize; 4] = [64, 1000, 5000, 100_000];

/// The test's own server, which `-r` lets it look into.
struct Victim {
    server: Running,
    daemon: Running,
    site: Site,
}

impl Victim {
    fn start() -> Self {
        Self::with("")
    }

    fn with(flags: &str) -> Self {
        let site = Site::new();
        let daemon = site.daemon();
        site.init(&site.host_flag());
        let server = site.serve(&format!(
            "{} -r -t 1 --deadline 1000 {flags}",
            site.host_flag()
        ));
        Self {
            server,
            daemon,
            site,
        }
    }

    /// Returns once the only worker has nothing left to do for `request`.
    fn send(&self, request: impl AsRef<[u8]>) -> TcpStream {
        let mut client = self.server.connect();
        client.set_nodelay(true).unwrap();
        // Each part is there for the worker before the question that follows it.
        for part in request.as_ref().chunks(8 << 10) {
            client.write_all(part).unwrap();
            self.server.ask("");
            self.server.ask("");
        }
        client
    }

    /// Calls `visit` for each copy of `bytes` in the server's writable memory, and counts them.
    fn copies(&self, bytes: &[u8], mut visit: impl FnMut(&File, u64)) -> usize {
        let process = format!("/proc/{}", self.server.child.id());
        let (mut options, mut count) = (File::options(), 0);
        let memory = options.read(true).write(true);
        let memory = memory.open(format!("{process}/mem")).unwrap();
        let maps = fs::read_to_string(format!("{process}/maps")).unwrap();
        for line in maps.lines().filter(|line| line.contains(" rw-p ")) {
            let mut ends = (line.split([' ', '-'])).map(|hex| u64::from_str_radix(hex, 16));
            let [start, end] = [(); 2].map(|()| ends.next().unwrap().unwrap());
            let mut region = vec![0; usize::try_from(end - start).unwrap()];
            let len = memory.read_at(&mut region, start).unwrap_or(0);
            for at in memmem::find_iter(&region[..len], bytes) {
                if !region[at + bytes.len()..].starts_with(OLD.as_bytes()) {
                    visit(&memory, start + at as u64);
                    count += 1;
                }
            }
        }
        count
    }

    #[track_caller]
    fn alter(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) {
        let overwrite = |memory: &File, at| memory.write_all_at(to.as_ref(), at).unwrap();
        assert!(self.copies(from.as_ref(), overwrite) > 0, "it is not there");
    }

    /// Runs `attack` while a commit hangs.
    fn stalled<T>(&self, attack: impl FnOnce() -> T) -> T {
        self.daemon.signal(Signal::STOP);
        let hanging = self.send(set("hangs", "x") + "quit\r\n");
        let attacked = attack();
        self.daemon.signal(Signal::CONT);
        assert_eq!(replies(hanging), "STORED\r\n");
        attacked
    }

    fn failures(&self) -> usize {
        let stats = self.server.ask("stats\r\n");
        let count = stats.split_once("kvsev_integrity_failures ").unwrap().1;
        count.lines().next().unwrap().parse().unwrap()
    }

    /// Checks the answers to `reads`, now and after a restart.
    #[track_caller]
    fn answers(self, reads: &str, expected: &str) {
        assert_eq!(self.server.ask(reads), expected);
        stop(self.server);
        let restarted = self.site.serve(&self.site.host_flag());
        assert_eq!(restarted.ask(reads), expected);
    }
}

/// All that comes until the server closes.
fn replies(mut client: TcpStream) -> String {
    let mut bytes = Vec::new();
    // A reset is as good as a close.
    let _ = client.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn assert_all_fail(victim: &Victim, clients: Vec<TcpStream>) {
    let replies = Vec::from_iter(clients.into_iter().map(replies));
    let is_refusal = |reply: &String| reply.contains(ERROR) && !reply.contains(FORGED);
    assert!(replies.iter().all(is_refusal), "{replies:#?}");
    assert!(victim.failures() >= replies.len());
}

/// A request, and a quiet `quit`.
fn binary(opcode: u8, extras: &[u8], key: &str, value: &str) -> Vec<u8> {
    let body = [extras, key.as_bytes(), value.as_bytes()].concat();
    let [key_len, extras_len] = [key.len(), extras.len()].map(|len| u8::try_from(len).unwrap());
    let start = [0x80, opcode, 0, key_len, extras_len, 0, 0, 0];
    let len = u32::try_from(body.len()).unwrap().to_be_bytes();
    [&start[..], &len, &[0; 12], &body, &[0x80, 0x17], &[0; 22]].concat()
}

fn value(len: usize) -> String {
    ".".repeat(len - SENT.len()) + SENT
}

#[test]
fn a_value_that_is_changed_while_it_waits_is_not_stored() {
    let victim = Victim::start();
    victim.server.ask(&set("old", OLD));
    let cas = victim.server.ask("mg old c\r\n")["HD c".len()..].to_owned();
    let mut requests = Vec::new();
    for len in LENGTHS {
        let data = value(len);
        for line in [
            format!("set new 0 0 {len}\r\n"),
            format!("add new 0 0 {len}\r\n"),
            format!("replace old 0 0 {len}\r\n"),
            format!("append old 0 0 {len}\r\n"),
            format!("prepend old 0 0 {len}\r\n"),
            format!("cas old 0 0 {len} {cas}"),
            format!("ms new {len}\r\n"),
            format!("ms new {len} ME\r\n"),
            format!("ms old {len} MR\r\n"),
            format!("ms old {len} MA\r\n"),
            format!("ms old {len} MP\r\n"),
            format!("ms old {len} C{cas}"),
            // The rest is not even parsed before the first write is answered.
            format!("delete none\r\ncache_memlimit 64\r\nset new 0 0 {len}\r\n"),
        ] {
            // A connection that waits reads no more, so a long value would still be in the kernel.
            if !(line.starts_with("delete") && len > 4000) {
                requests.push(format!("{line}{data}\r\nquit\r\n").into_bytes());
            }
        }
        requests.extend([
            binary(0x01, &[0; 8], "new", &data),
            binary(0x02, &[0; 8], "new", &data),
            binary(0x03, &[0; 8], "old", &data),
            binary(0x0e, &[], "old", &data),
            binary(0x0f, &[], "old", &data),
        ]);
    }
    let clients = victim.stalled(|| {
        let clients = Vec::from_iter(requests.iter().map(|request| victim.send(request)));
        victim.alter(SENT, FORGED);
        clients
    });
    assert_all_fail(&victim, clients);
    victim.answers(
        "mg new v\r\nmg old v\r\n",
        &format!("EN\r\nVA 7\r\n{OLD}\r\n"),
    );
}

#[test]
fn a_key_that_is_changed_while_it_waits_reaches_no_other_item() {
    let (victim, key, other) = (Victim::start(), format!("k{SENT}"), format!("k{FORGED}"));
    victim.server.ask(&(set(&key, OLD) + &set(&other, OLD)));
    let text = "set @ 0 0 1\r\n1|add @ 0 0 1\r\n1|replace @ 0 0 1\r\n1|append @ 0 0 1\r\n1|\
                prepend @ 0 0 1\r\n1|cas @ 0 0 1 1\r\n1|delete @|incr @ 1|decr @ 1|touch @ -1|\
                gat -1 @|ms @ 1 k\r\n1|md @ k|ma @ k|mg @ k v T-1|\
                delete none\r\nget @|delete none\r\nmg @ k v|delete none\r\ngets @\r\ndelete none";
    let text = (text.split('|')).map(|line| format!("{}\r\nquit\r\n", line.replace('@', &key)));
    let mut requests = Vec::from_iter(text.map(String::into_bytes));
    requests.extend([
        binary(0x01, &[0; 8], &key, "1"),
        binary(0x04, &[], &key, ""),
        binary(0x05, &[1; 20], &key, ""),
        binary(0x23, &[1; 4], &key, ""),
    ]);
    let clients = victim.stalled(|| {
        let clients = Vec::from_iter(requests.iter().map(|request| victim.send(request)));
        victim.alter(SENT, FORGED);
        clients
    });
    assert_all_fail(&victim, clients);
    let reads = format!("mg {key} v\r\nmg {other} v\r\n");
    victim.answers(&reads, &format!("VA 7\r\n{OLD}\r\n").repeat(2));
}

/// The only worker takes each of these while those before it wait, so no read blocks it.
#[test]
fn a_key_that_is_changed_while_its_read_waits_shows_no_other_item() {
    let (victim, key) = (Victim::with("--no-leases"), format!("k{SENT}"));
    let items = set(&key, OLD) + &set(&format!("k{FORGED}"), OLD);
    victim.server.ask(&items);
    let text = ["get @", "gets none @", "mg @ k v", "me @"];
    let text = text.map(|line| (line.replace('@', &key) + "\r\nquit\r\n").into_bytes());
    let requests = text.into_iter().chain([binary(0x0c, &[], &key, "")]);
    let clients = victim.stalled(|| {
        let clients = Vec::from_iter(requests.map(|request| victim.send(request)));
        victim.alter(SENT, FORGED);
        clients
    });
    assert_all_fail(&victim, clients);
}

#[test]
fn a_number_that_is_changed_while_it_waits_has_no_effect() {
    const NUMBER: u64 = 0x5eed_1234_5678_9abc;
    const LATE: u32 = 0xf1e2_d3c4;
    let victim = Victim::start();
    victim.server.ask(&set("old", OLD));
    let cas = victim.server.ask("mg old c\r\n");
    let cas: u64 = cas["HD c".len()..].trim().parse().unwrap();
    let requests = [
        format!("incr old {NUMBER}"),
        format!("ma new N0 J{NUMBER}"),
        format!("cas old 0 0 1 {NUMBER}\r\n1"),
        format!("md old C{NUMBER}"),
        format!("flush_all {LATE}"),
        format!("touch old {LATE}"),
        format!("set old {LATE} 0 1\r\n1"),
    ];
    let clients = victim.stalled(|| {
        let clients = requests.map(|request| victim.send(request + "\r\nquit\r\n"));
        victim.alter(NUMBER.to_ne_bytes(), cas.to_ne_bytes());
        victim.alter(LATE.to_ne_bytes(), 9u32.to_ne_bytes());
        clients
    });
    assert_all_fail(&victim, clients.into());
    victim.answers(
        "mg new\r\nmg old f v\r\n",
        &format!("EN\r\nVA 7 f0\r\n{OLD}\r\n"),
    );
}

/// No commit is ahead of it, so it is the command's own look at the old item that hangs.
#[test]
fn a_value_that_is_changed_in_its_jobs_own_turn_is_not_read_back() {
    let victim = Victim::with("--no-leases");
    victim.server.ask(&set("old", OLD));
    for len in LENGTHS {
        victim.daemon.signal(Signal::STOP);
        let data = value(len);
        let client = victim.send(format!("append old 0 0 {len}\r\n{data}\r\nquit\r\n"));
        victim.alter(SENT, FORGED);
        victim.daemon.signal(Signal::CONT);
        assert_all_fail(&victim, vec![client]);
    }
    assert_eq!(
        victim.server.ask("mg old v\r\n"),
        format!("VA 7\r\n{OLD}\r\n")
    );
}

/// The value has become a write, and it is that write's own commit that hangs.
#[test]
fn a_value_that_is_changed_in_its_own_commit_is_not_read_back() {
    for len in LENGTHS {
        let (victim, data) = (Victim::start(), value(len));
        victim.server.ask(&set("old", OLD));
        victim.daemon.signal(Signal::STOP);
        let client = victim.send(set("new", &data) + "quit\r\n");
        victim.alter(SENT, FORGED);
        victim.daemon.signal(Signal::CONT);
        let said = replies(client) + &victim.server.ask("get new\r\n");
        let is_right = said.contains(ERROR) || said.contains(&data);
        assert!(is_right && !said.contains(FORGED), "{said}");
    }
}

#[test]
fn a_value_that_is_changed_while_its_rest_arrives_is_not_stored() {
    let victim = Victim::start();
    let request = set("new", &(value(50_000) + &".".repeat(50_000))) + "quit\r\n";
    let (first, rest) = request.split_at(60_000);
    let mut client = victim.send(first);
    victim.alter(SENT, FORGED);
    client.write_all(rest.as_bytes()).unwrap();
    assert_all_fail(&victim, vec![client]);
    victim.answers("get new\r\n", "END\r\n");
}

#[test]
fn a_reply_that_is_changed_while_it_waits_for_a_slow_client_is_not_sent() {
    let victim = Victim::start();
    victim.server.ask(&set("k", &".".repeat(1000)));
    // Far more than the kernel takes. Only the replies hold these words.
    let client = victim.send(format!("get{}\r\nquit\r\n", " k".repeat(30_000)));
    let written = || {
        let stats = victim.server.ask("stats\r\n");
        let count = stats.split_once("get_hits ").unwrap().1;
        count.lines().next().map(String::from)
    };
    eventually(|| {
        let before = written();
        // The count also stands still while a read waits for the daemon.
        let is_sending = victim.server.ask("stats conns\r\n").contains("conn_mwrite");
        let replies = victim.copies(b"VALUE k 0 1000", |_, _| {});
        thread::sleep(Duration::from_millis(300));
        (is_sending && replies > 0 && before == written()).then_some(())
    });
    victim.alter("VALUE k 0 1000", "VALUE x 0 1000");
    let replies = replies(client);
    assert!(!replies.contains("VALUE x") && !replies.ends_with("END\r\n"));
    assert_eq!(victim.failures(), 1);
}
