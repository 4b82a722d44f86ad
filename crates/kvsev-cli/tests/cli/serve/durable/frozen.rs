//! The server while its host is away.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::super::support::{Running, ask, eventually};
use super::{Site, holds, set, store};

/// A server with one item, and its daemon, which has stopped.
fn frozen(site: &Site, flags: &str) -> (Running, Running) {
    let daemon = site.daemon();
    site.init(&site.host_flag());
    let server = site.serve(&format!("{} -t 1 --no-leases {flags}", site.host_flag()));
    store(&server, "old");
    daemon.signal(Signal::STOP);
    (server, daemon)
}

#[test]
fn statistics_and_metrics_answer_before_any_request_that_waits() {
    let site = Site::new();
    let (mut server, _daemon) = frozen(&site, "--deadline 1000 --metrics 0");
    let waiting = ["get key\r\n", &set("key", "new")].map(|request| {
        let mut client = server.connect();
        client.write_all(request.as_bytes()).unwrap();
        client.set_nonblocking(true).unwrap();
        client
    });
    let stats =
        server.ask("stats conns\r\nstats\r\nstats slabs\r\nstats items\r\nstats settings\r\n");
    assert!(stats.contains("STAT kvsev_epoch "), "{stats}");
    assert_eq!(stats.matches("END\r\n").count(), 5);

    let address = server.await_log("metrics on http://");
    let mut scraper = TcpStream::connect(address.strip_suffix("/metrics").unwrap()).unwrap();
    scraper.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    let page = std::io::read_to_string(scraper).unwrap();
    assert!(page.contains("\nkvsev_up 0\n"), "{page}");
    assert!(page.contains("\nkvsev_items 1\n"), "{page}");
    for mut client in waiting {
        client.read(&mut [0]).unwrap_err();
    }
}

#[test]
fn every_request_of_a_pipeline_fails_at_one_deadline() {
    const UNAVAILABLE: &str = "SERVER_ERROR the store is unavailable";
    const UNKNOWN: &str = "SERVER_ERROR the write may or may not be applied";
    let site = Site::new();
    let (server, daemon) = frozen(&site, "--deadline 2");
    let requests = ["get key\r\n", "touch key 0\r\n", "mg key v\r\nmd none\r\n"];
    thread::scope(|scope| {
        for requests in requests {
            let client = server.connect();
            scope.spawn(move || {
                // Nothing behind `stats` is parsed before its reply, so each has a batch of its own.
                let (began, round) = (Instant::now(), format!("{requests}stats reset\r\n"));
                let replies = ask(client, &round.repeat(40))
                    .unwrap()
                    .replace("RESET\r\n", "");
                assert!(
                    began.elapsed() < Duration::from_secs(60),
                    "each had a deadline"
                );
                assert_eq!(replies.lines().count(), 40 * requests.lines().count());
                let is_failure = |line| line == UNAVAILABLE || line == UNKNOWN;
                assert!(replies.lines().all(is_failure), "{replies}");
            });
        }
    });
    // The store's own wait for its host is longer, and has another message.
    assert!(server.log().contains("not answered by the deadline"));
    assert_eq!(server.ask(&set("key", "new")), format!("{UNKNOWN}\r\n"));
    daemon.signal(Signal::CONT);
    eventually(|| (holds(&server, "old") || holds(&server, "new")).then_some(()));
    eventually(|| (server.ask(&set("key", "last")) == "STORED\r\n").then_some(()));
}
