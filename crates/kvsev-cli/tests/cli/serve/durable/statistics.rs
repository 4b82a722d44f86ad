//! `stats` while the host is away.

use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Site;

#[test]
fn statistics_answer_while_the_daemon_is_frozen() {
    let site = Site::new();
    let daemon = site.daemon();
    site.init(&site.host_flag());
    let server = site.serve(&format!("{} -t 1 --no-leases", site.host_flag()));
    assert_eq!(server.ask("set k 0 0 1\r\nx\r\n"), "STORED\r\n");
    daemon.signal(Signal::STOP);
    let _waiting = ["get k\r\n", "set k 0 0 1\r\ny\r\n"].map(|request| {
        let mut client = server.connect();
        client.write_all(request.as_bytes()).unwrap();
        client
    });
    let began = Instant::now();
    let stats =
        server.ask("stats conns\r\nstats\r\nstats slabs\r\nstats items\r\nstats settings\r\n");
    assert!(began.elapsed() < Duration::from_secs(8));
    assert!(stats.contains("STAT kvsev_epoch "), "{stats}");
    assert_eq!(stats.matches("END\r\n").count(), 5);
}
