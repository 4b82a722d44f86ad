//! The server's memory, seen and edited through `/proc`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use super::support::*;

pub(super) const MIB: usize = 1 << 20;

/// The bytes of a field of `/proc/PID/status`.
pub(super) fn resident(server: &Running, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let line = status.lines().find_map(|l| l.strip_prefix(field));
    let kibibytes = line.unwrap().trim_matches(|c: char| !c.is_ascii_digit());
    kibibytes.parse::<usize>().unwrap() << 10
}

/// The most that has ever been resident.
fn peak(server: &Running) -> usize {
    resident(server, "VmHWM")
}

/// Stores a value, edits every copy of it in the server's memory, and asks for it.
fn get_after_edit(server: &Running) -> String {
    let (old, new) = ("balance=0000100", "balance=9999999");
    let stored = server.ask(&format!("set account 0 0 15\r\n{old}\r\n"));
    assert_eq!(stored, "STORED\r\n");

    let process = format!("/proc/{}", server.child.id());
    let mut open = File::options();
    let memory = open.read(true).write(true).open(format!("{process}/mem"));
    let (memory, maps) = (memory.unwrap(), fs::read_to_string(process + "/maps"));
    let mut edits = 0;
    for mapping in maps.unwrap().lines().filter(|line| line.contains(" rw-p ")) {
        let mut numbers = mapping.split(['-', ' ']);
        let [start, end] = [(); 2].map(|()| u64::from_str_radix(numbers.next().unwrap(), 16));
        let (start, end) = (start.unwrap(), end.unwrap());
        let mut bytes = vec![0; (end - start).try_into().unwrap()];
        // A mapping may have gone since it was listed.
        if memory.read_exact_at(&mut bytes, start).is_ok() {
            for at in memchr::memmem::find_iter(&bytes, old) {
                edits += usize::from(memory.write_at(new.as_bytes(), start + at as u64).is_ok());
            }
        }
    }
    assert!(edits > 0);
    server.ask("get account\r\n")
}

#[test]
fn a_value_that_is_edited_from_outside_gives_an_error() {
    let mut server = serve("-r");
    assert_eq!(server.ask("ms other 1\r\nx\r\n"), "HD\r\n");
    let reply = get_after_edit(&server);
    assert_eq!(reply, "SERVER_ERROR integrity failure\r\n");
    server.await_log("integrity failure");
    assert!(!server.log().contains("account"));
    assert_eq!(server.ask("mg other v\r\n"), "VA 1\r\nx\r\n");

    server.ask(&"get account\r\n".repeat(1000));
    assert!(server.log().lines().count() < 500, "the log has no limit");
}

#[test]
#[ignore = "needs memcached"]
fn interop_memcached_returns_the_edited_value() {
    assert!(get_after_edit(&reference()).contains("balance=9999999"));
}

#[test]
fn writing_ten_times_the_limit_keeps_memory_within_bounds() {
    let (limit, server) = (32 * MIB, serve("-m 32"));
    let (mut client, mut written) = (server.connect(), 0);
    let data = vec![b'x'; 1_000_000];
    let sizes = [[100; 40], [3000; 40], [20_000; 40]].concat();
    for (key, &len) in sizes.iter().chain(&[900_000]).cycle().enumerate() {
        let line = format!("set key{key} 0 0 {len} noreply\r\n");
        let request = [line.as_bytes(), &data[..len], b"\r\n"].concat();
        client.write_all(&request).unwrap();
        written += len;
        if written > 10 * limit {
            assert_eq!(ask(client, &format!("mg key{key}\r\n")).unwrap(), "HD\r\n");
            break;
        }
    }
    let peak = peak(&server);
    assert!(
        (limit..limit * 13 / 10 + 32 * MIB).contains(&peak),
        "{peak}"
    );
}

#[test]
fn greedy_clients_take_little_memory_and_hold_up_nobody() {
    let server = serve("");
    let big = format!("ms big 1000000\r\n{}\r\n", "x".repeat(1_000_000));
    assert_eq!(server.ask(&big), "HD\r\n");
    let before = peak(&server);

    let never_read = [
        "get big\r\n".repeat(1000),
        format!("get{}\r\n", " big".repeat(1000)),
        "delete none noreply\r\nget big\r\n".repeat(500),
        "set huge 0 0 2000000000\r\n".to_owned() + &"x".repeat(64 * MIB),
    ];
    let _stalled = never_read.map(|requests| {
        let mut client = server.connect();
        client.write_all(requests.as_bytes()).unwrap();
        client.read_exact(&mut [0]).unwrap();
        client
    });
    for start in ["get ", "set "] {
        let (mut client, words) = (server.connect(), "k ".repeat(32 * MIB));
        // The server may close before it has had all of the line.
        let _ = client.write_all((start.to_owned() + &words).as_bytes());
        assert_eq!(client.read(&mut [0]).unwrap_or(0), 0);
    }

    assert_eq!(server.ask("ms k 1\r\nx\r\nmg huge\r\n"), "HD\r\nEN\r\n");
    let growth = peak(&server) - before;
    assert!(growth < 28 * MIB, "{growth}");
}
