//! The bank, over HTTP on a loopback port of its own choosing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const PATIENCE: Duration = Duration::from_secs(60);

struct Bank {
    child: Child,
    stdout: BufReader<ChildStdout>,
    address: SocketAddr,
}

impl Bank {
    fn with_accounts(accounts: &[(&str, u64)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bank"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let line = (&mut stdout).lines().nth(1).unwrap().unwrap();
        let address = line.strip_prefix("listening on http://").unwrap();
        let bank = Self {
            address: address.parse().unwrap(),
            child,
            stdout,
        };
        assert!(bank.address.ip().is_loopback());
        for (name, balance) in accounts {
            assert_eq!(bank.open(name, *balance), 201);
        }
        bank
    }

    /// Sends a request's head, and waits until the bank asks for its body.
    fn begin(&self, path: &str, body: &str) -> TcpStream {
        let mut stream = self.send_head("POST", path, body, "expect: 100-continue\r\n");
        let mut go_on = [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()];
        stream.read_exact(&mut go_on).unwrap();
        stream
    }

    fn send_head(&self, method: &str, path: &str, body: &str, extra: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nhost: bank\r\nconnection: close\r\n{extra}\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    fn post(&self, path: &str, body: &str) -> (u16, String) {
        finish(self.begin(path, body), body)
    }

    fn open(&self, name: &str, balance: u64) -> u16 {
        let body = format!(r#"{{"name": "{name}", "balance": {balance}}}"#);
        self.post("/accounts", &body).0
    }

    fn transfer(&self, from: &str, to: &str, amount: i128) -> u16 {
        let body = format!(r#"{{"from": "{from}", "to": "{to}", "amount": {amount}}}"#);
        self.post("/transfers", &body).0
    }

    fn balance(&self, name: &str) -> u64 {
        self.number(&format!("/accounts/{name}"))
    }

    fn number(&self, path: &str) -> u64 {
        let (status, body) = finish(self.send_head("GET", path, "", ""), "");
        assert_eq!(status, 200, "{body}");
        body.parse().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn final_epoch(mut self) -> u64 {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
        let mut rest = String::new();
        self.stdout.read_to_string(&mut rest).unwrap();
        crate::final_head(&rest).epoch()
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn finish(mut stream: TcpStream, body: &str) -> (u16, String) {
    stream.write_all(body.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    (status.parse().unwrap(), body.into())
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "the bank did not stop");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The statuses of 32 requests that start together, in ascending order.
fn at_once(request: impl Fn() -> u16 + Sync) -> [u16; 32] {
    let start = Barrier::new(32);
    let client = || {
        start.wait();
        request()
    };
    let mut statuses = thread::scope(|scope| {
        let clients = [(); 32].map(|()| scope.spawn(client));
        clients.map(|client| client.join().unwrap())
    });
    statuses.sort_unstable();
    statuses
}

#[test]
fn a_refused_request_moves_no_money() {
    let bank = Bank::with_accounts(&[("a", 100), ("b", 0), ("full", u64::MAX)]);
    assert_eq!(bank.transfer("a", "b", 30), 200);
    assert_eq!(bank.transfer("a", "a", 70), 200);
    assert_eq!(bank.transfer("a", "b", 71), 409);
    assert_eq!(bank.transfer("a", "full", 1), 409);
    assert_eq!(bank.transfer("a", "nobody", 1), 404);
    assert_eq!(bank.transfer("a", "b", -1), 422);
    assert_eq!(bank.transfer("a", &"x".repeat(70_000), 1), 400);
    assert_eq!(bank.open("a", 1000), 409);
    assert_eq!([bank.balance("a"), bank.balance("b")], [70, 30]);
}

#[test]
fn concurrent_transfers_never_overdraw() {
    let bank = Bank::with_accounts(&[("a", 100), ("b", 0)]);
    let statuses = at_once(|| bank.transfer("a", "b", 9));
    assert_eq!(statuses[..11], [200; 11]);
    assert_eq!(statuses[11..], [409; 21]);
    assert_eq!([bank.balance("a"), bank.balance("b")], [1, 99]);
}

#[test]
fn the_total_never_changes_while_money_moves() {
    let bank = Bank::with_accounts(&[("a", 100), ("b", 0)]);
    let statuses = at_once(|| {
        let (status, _) = bank.post("/tokens", r#"{"from": "a", "amount": 3}"#);
        assert_eq!(bank.number("/total"), 100);
        status
    });
    assert_eq!((statuses, bank.balance("a")), ([200; 32], 4));
}

#[test]
fn one_of_many_concurrent_redemptions_wins() {
    let bank = Bank::with_accounts(&[("a", 100), ("b", 0)]);
    let (status, token) = bank.post("/tokens", r#"{"from": "a", "amount": 5}"#);
    assert_eq!(status, 200);
    let redeem = |body| bank.post(&format!("/tokens/{token}"), body).0;
    assert_eq!(redeem(r#"{"to": "nobody"}"#), 404);

    let statuses = at_once(|| redeem(r#"{"to": "b"}"#));
    assert_eq!(statuses[0], 200);
    assert_eq!(statuses[1..], [404; 31]);
    assert_eq!([bank.balance("a"), bank.balance("b")], [95, 5]);
}

#[test]
fn a_stop_finishes_the_request_under_way_and_prints_the_head() {
    for signal in [Signal::TERM, Signal::INT] {
        let bank = Bank::with_accounts(&[("a", 1)]);
        let body = r#"{"name": "late", "balance": 1}"#;
        let under_way = bank.begin("/accounts", body);
        bank.signal(signal);
        // A bank that stopped at once would be gone by then.
        thread::sleep(Duration::from_millis(100));
        assert_eq!(finish(under_way, body).0, 201);
        assert_eq!(bank.final_epoch(), 2);
    }
}

#[test]
fn a_stalled_client_does_not_prevent_the_stop() {
    let bank = Bank::with_accounts(&[("a", 1)]);
    let _stalled = bank.begin("/accounts", "{}");
    bank.signal(Signal::TERM);
    assert_eq!(bank.final_epoch(), 1);
}
