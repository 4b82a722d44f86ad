//! The budget that connections' buffers share.

use std::thread;
use std::time::Duration;

use crate::support::*;

#[test]
fn writers_wait_while_the_budget_is_used_and_readers_go_on() {
    let fixture = start_with(|config| config.buffer_limit = Some(4 << 20));
    let request = set("k", &"x".repeat(1_000_000));
    let sent = request.len() as u64;
    thread::scope(|scope| {
        fixture.holding_seals(|| {
            for _ in 0..20 {
                scope.spawn(|| assert_eq!(fixture.connect().ask(&request), "STORED\r\n"));
            }
            eventually(|| fixture.stat("bytes_read") > 4 * sent);
            thread::sleep(Duration::from_millis(200));
            // Four fit, and one has the overdraft.
            assert!(fixture.stat("bytes_read") < 6 * sent);
            assert_eq!(fixture.connect().get("k"), "END\r\n");
        });
    });
}

#[test]
fn a_value_that_stalls_while_another_waits_is_refused_and_skipped() {
    let fixture = start_with(|config| {
        config.buffer_limit = Some(0);
    });
    let (mut hog, mut client) = (fixture.connect(), fixture.connect());
    let data = "x".repeat(100_000);
    // It has the overdraft, and sends no more.
    hog.send(&set("hog", &data)[..50_000]);
    eventually(|| fixture.stat("bytes_read") >= 50_000);
    client.set("k", &data);
    assert_eq!(hog.line(), "SERVER_ERROR out of memory storing object\r\n");
    assert_eq!(hog.ask(&set("hog", &data)[50_000..]), "");
    assert_eq!(hog.get("hog"), "END\r\n");
}

#[test]
fn a_value_that_has_its_room_needs_no_more_to_end() {
    // With a connection's own 16 KiB, that just holds it.
    let fixture = start_with(|config| config.buffer_limit = Some(185_000));
    let (mut first, request) = (fixture.connect(), set("k", &"x".repeat(200_000)));
    first.send(&request[..50_000]);
    eventually(|| fixture.stat("bytes_read") >= 50_000);
    thread::scope(|scope| {
        fixture.holding_seals(|| {
            // This one keeps the overdraft.
            scope.spawn(|| fixture.connect().ask(&set("other", &"x".repeat(500_000))));
            eventually(|| fixture.store.stats().queued_bytes > 0);
            assert!(first.is_silent());
            let queued = fixture.store.stats().queued_bytes;
            first.send(&request[50_000..200_000]);
            assert!(first.is_silent());
            first.send(&request[200_000..]);
            eventually(|| fixture.store.stats().queued_bytes > queued);
        });
    });
    assert_eq!(first.line(), "STORED\r\n");
}

#[test]
fn a_read_that_becomes_a_write_is_served_whatever_room_there_is() {
    let data = "x".repeat(100_000);
    for budget in (0..8).map(|halves| halves * 50_000) {
        let fixture = start_with(|config| config.buffer_limit = Some(budget));
        let mut client = fixture.connect();
        client.set("k", &data);
        let reply = client.ask("md k I\r\nmg k v\r\n");
        assert!(reply == format!("HD\r\nVA 100000 X W\r\n{data}\r\n"));
    }
}

#[test]
fn an_idle_connection_keeps_no_room() {
    let fixture = start();
    let mut client = fixture.connect();
    let request = set("k", &"x".repeat(2_000_000));
    client.send(&request);
    assert_eq!(client.line(), "SERVER_ERROR object too large for cache\r\n");
    eventually(|| fixture.stat("bytes_read") > request.len() as u64);
    eventually(|| {
        fixture
            .http("/metrics")
            .contains("\nkvsev_buffer_bytes 0\n")
    });
}
