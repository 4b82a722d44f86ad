//! The limits on open files and on threads.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use super::support::*;

const SET: &str = "set k 0 0 1\r\nx\r\n";

fn serve_under(limit: u64, flags: &str) -> Running {
    let script = format!("ulimit -n {limit} && exec \"$0\" serve -p -1 {flags}");
    let mut server = Running::spawn(Command::new("sh").args(["-c", &script, KVSEV]));
    let port = server.await_log("listening on tcp:127.0.0.1:");
    server.port = port.parse().unwrap();

    // Root could have raised it.
    let limits = fs::read_to_string(format!("/proc/{}/limits", server.child.id())).unwrap();
    let (_, in_force) = limits.split_once("Max open files").unwrap();
    assert_eq!(
        in_force.split_whitespace().next(),
        Some(&*limit.to_string())
    );
    server
}

/// What a server asks for besides its clients, as it says when even root cannot have enough.
fn spare_descriptors(flags: &str) -> u64 {
    let said = refusal(&format!("{flags} -c {}", u32::MAX));
    let (_, rest) = said.split_once(" needs ").expect(&said);
    let needed: u64 = rest.split(' ').next().unwrap().parse().unwrap();
    needed - u64::from(u32::MAX)
}

#[test]
fn one_connection_fits_in_256_open_files() {
    assert_eq!(serve_under(256, "-c 1").ask(SET), "STORED\r\n");
}

#[test]
fn at_the_lowest_limit_clients_take_nothing_that_an_auth_vm_needs() {
    // Many threads need more than all the rest.
    for threads in [1, 128] {
        let flags = format!("-t {threads} --metrics 0");
        let limit = spare_descriptors(&flags) + 50;
        let mut server = serve_under(limit, &format!("{flags} -c 50"));
        let metrics = server.await_log("metrics on http://");
        let metrics = metrics.strip_suffix("/metrics").unwrap();

        let writer = server.connect();
        assert_eq!(ask(&writer, SET).unwrap(), "STORED\r\n");
        let _crowd = [(); 100].map(|()| (server.connect(), TcpStream::connect(metrics).unwrap()));
        for _ in 0..100 {
            assert_eq!(ask(&writer, SET).unwrap(), "STORED\r\n");
        }
        let log = server.log();
        assert!(!log.contains("Too many open files"), "{log}");
    }
}

#[test]
#[ignore = "needs root and util-linux"]
fn as_root_too_few_threads_refuse_the_start_before_it_listens() {
    // The limit counts all of a user's threads, so this one is used by no other test.
    let mut outcomes = Vec::new();
    for limit in 1..=50 {
        let mut command = Command::new("prlimit");
        command.args([&format!("--nproc={limit}"), KVSEV]);
        let mut server = Running::spawn(command.args(["serve", "-p", "-1", "-u", "daemon"]));
        let status = eventually(|| match server.log().contains("listening on") {
            true => Some(None),
            false => server.child.try_wait().unwrap().map(Some),
        });
        if let Some(status) = status {
            assert_eq!(status.code(), Some(2), "{limit}: {}", server.log());
            assert!(!server.log().contains("listening on"), "{}", server.log());
        } else {
            let port = server.await_log("listening on tcp:127.0.0.1:");
            server.port = port.parse().unwrap();
            for _ in 0..20 {
                let replies = server.ask(&format!("{SET}mg k v\r\n"));
                assert_eq!(replies, "STORED\r\nVA 1\r\nx\r\n", "{limit}");
            }
        }
        assert!(!server.log().contains("panicked"), "{}", server.log());
        outcomes.push(status.is_none());
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
