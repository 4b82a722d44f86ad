//! A witness: how strict it is, and one that fills up.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::support::*;

#[allow(clippy::duplicate_mod, dead_code)]
#[path = "../../../../kvsev-etcd/tests/etcd/cluster.rs"]
mod cluster;

const FULLNESS: &str = "kvsev_witness_fullness_ratio ";
const MEND: &str = "--auto-compaction-mode revision";

fn http(address: &str, request: &str, body: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    let length = body.len();
    let request = format!("{request} HTTP/1.0\r\ncontent-length: {length}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
#[ignore = "needs etcd"]
fn an_etcd_that_fills_is_announced_long_before_and_the_named_mend_works() {
    // etcd counts its size only when it writes a batch.
    let flags = ["--quota-backend-bytes=400000", "--backend-batch-limit=10"];
    let cluster = cluster::Cluster::start(1, &flags.map(String::from));
    let mut server = serve(&format!("--witness {} --metrics 0", cluster.address("a")));
    let metrics = server
        .await_log("metrics on http://")
        .replace("/metrics", "");
    let page = || http(&metrics, "GET /metrics", "");
    let fullness = || {
        let page = page();
        let share = page.lines().find_map(|line| line.strip_prefix(FULLNESS));
        share.map(|share| share.parse::<f64>().unwrap())
    };
    let stores = || server.ask("set k 0 0 1\r\nx\r\n") == "STORED\r\n";
    let warnings = || server.log().matches("% of its quota").count();

    assert!(eventually(fullness) < 0.5 && warnings() == 0);
    let is_help = |line: &str| line.contains(FULLNESS) && line.contains(MEND);
    assert!(page().lines().any(is_help));
    let mut before = 0;
    while warnings() == 0 {
        assert!(stores(), "it filled without a warning");
        before += 1;
    }
    assert!(server.log().contains(MEND) && fullness() >= Some(0.5));
    let after = (0..).take_while(|_| stores()).count();
    assert!(after > before / 4, "{before} writes, and {after} more");
    assert!(warnings() <= 6, "{}", server.log());
    let names_mend = |line: &str| line.contains("space exceeded") && line.contains(MEND);
    eventually(|| server.log().lines().any(names_mend).then_some(()));

    let etcd = format!("127.0.0.1:{}", cluster.ports[0]);
    let call = |path: &str, body: &str| {
        let reply = http(&etcd, &format!("POST /v3/{path}"), body);
        let reply = reply.split_once("\r\n\r\n").unwrap().1;
        serde_json::from_str::<serde_json::Value>(reply).unwrap()
    };
    let header = &call("maintenance/status", "{}")["header"];
    let (revision, member) = (&header["revision"], &header["member_id"]);
    let compact = format!(r#"{{"revision":{revision},"physical":true}}"#);
    call("kv/compaction", &compact);
    call("maintenance/defragment", "{}");
    let disarm = format!(r#"{{"action":"DEACTIVATE","memberID":{member},"alarm":"NOSPACE"}}"#);
    call("maintenance/alarm", &disarm);
    eventually(|| (stores() && fullness()? < 0.5).then_some(()));
}

#[test]
#[ignore = "needs etcd"]
fn no_read_is_answered_without_etcd_unless_a_flag_that_warns_allows_it() {
    let mut cluster = cluster::Cluster::start(1, &[]);
    let start = |name, flags| {
        let server = serve(&format!("--witness {}{flags}", cluster.address(name)));
        assert_eq!(server.ask("set k 0 0 1\r\nx\r\n"), "STORED\r\n");
        server
    };
    let strict = start("strict", "");
    let stale = start("stale", " --witness-interval 3600");
    let leased = start("leased", " --danger-trust-clock");
    for (server, banner, warning) in [
        (&strict, "Each read has its own challenge", None),
        (&stale, "DANGER", Some("--witness-interval: ")),
        (&leased, "under leases", Some("--danger-trust-clock: ")),
    ] {
        let log = server.log();
        assert!(log.contains(banner), "{log}");
        assert_eq!(log.contains("old values"), warning.is_some(), "{log}");
        assert!(warning.is_none_or(|flag| log.contains(flag)), "{log}");
    }

    cluster.kill(0);
    assert!(strict.ask("get k\r\n").starts_with("SERVER_ERROR"));
    assert!(stale.ask("get k\r\n").starts_with("VALUE k"));
}
