//! The recipe for shards in docs/server.md, with the proxy's settings taken from that page.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use super::cluster::{Cluster, free_ports};
use super::{Site, set, witness_flags};
use crate::serve::support::{Running, eventually};

const RECIPE: &str = include_str!("../../../../../../docs/server.md");
const KEYS: usize = 90;

/// The proxy knows no meta commands, so the reply's end is found by its last line.
fn ask(port: u16, request: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    match lines.next().unwrap() {
        line if line.starts_with("VALUE") => lines.next().unwrap(),
        line => line,
    }
}

#[test]
#[ignore = "needs nutcracker and etcd"]
fn behind_nutcracker_with_heads_in_etcd_a_dead_shard_stops_only_its_own_keys() {
    let (cluster, sites) = (Cluster::start(3, &[]), [(); 3].map(|()| Site::new()));
    let [proxy, stats, ports @ ..]: [u16; 5] = free_ports(5).try_into().unwrap();
    let witness = |n: usize| witness_flags(&cluster, &format!("shard{}", n + 1));
    let start = |n: usize| sites[n].serve(&format!("-l 127.0.0.1:{} {}", ports[n], witness(n)));
    let mut shards = [0, 1, 2].map(|n| {
        sites[n].init(&witness(n));
        Some(start(n))
    });

    let settings = RECIPE
        .split("```")
        .find_map(|block| block.strip_prefix("yaml"))
        .unwrap();
    let mut settings = settings.replace(":11211", &format!(":{proxy}"));
    for (n, port) in (1..).zip(ports) {
        settings = settings.replace(&format!(":1130{n}:"), &format!(":{port}:"));
    }
    std::fs::write(sites[0].path("nutcracker.yml"), settings).unwrap();
    let flags = format!("-c nutcracker.yml -o log -p pid -a 127.0.0.1 -s {stats}");
    let mut command = Command::new("nutcracker");
    let _proxy = Running::spawn(
        command
            .args(flags.split(' '))
            .current_dir(sites[0].path("")),
    );
    eventually(|| TcpStream::connect(("127.0.0.1", proxy)).ok());

    let keys = Vec::from_iter((0..KEYS).map(|n| format!("user:{n}")));
    for key in &keys {
        assert_eq!(ask(proxy, &set(key, "old")), "STORED");
    }
    let home = |key: &String| {
        let has_it = |&port: &u16| ask(port, &format!("get {key}\r\n")) == "old";
        ports.iter().position(has_it).unwrap()
    };
    let homes = Vec::from_iter(keys.iter().map(home));
    assert!((0..3).all(|n| homes.contains(&n)), "{homes:?}");

    shards[1] = None;
    for (key, &home) in keys.iter().zip(&homes) {
        let replies = [set(key, "new"), format!("get {key}\r\n")].map(|line| ask(proxy, &line));
        match home {
            // A miss, or a write that went to another shard, would break the promise.
            1 => assert!(
                replies.iter().all(|r| r.starts_with("SERVER_ERROR")),
                "{replies:?}"
            ),
            _ => assert_eq!(replies, ["STORED", "new"]),
        }
    }

    shards[1] = Some(start(1));
    for (key, &home) in keys.iter().zip(&homes) {
        assert_eq!(
            ask(proxy, &format!("get {key}\r\n")),
            if home == 1 { "old" } else { "new" }
        );
    }
}
