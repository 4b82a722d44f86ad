//! Damage is an error, never a miss, and stays with the keys that it touches.

use std::io::Read;

use crate::support::*;

fn damaged() -> (Fixture, Client) {
    let fixture = start();
    let mut client = fixture.connect();
    for key in ["a", "b", "m", "y", "z"] {
        client.set(key, &format!("value of {key}"));
    }
    fixture.garble("value of m", 0);
    (fixture, client)
}

#[test]
fn every_byte_of_an_item_is_covered() {
    let fixture = start();
    let mut client = fixture.connect();
    client.set("k", "marker!");
    // The last byte of the data; then the CAS id, flags, expiry, time of storing and marks.
    for offset in 6..7 + 21 {
        fixture.garble("marker", offset);
        assert_eq!(client.get("k"), DAMAGED, "at {offset}");
        fixture.garble("marker", offset);
    }
    assert_eq!(client.get("k"), hit("k", "marker!"));
    assert_eq!(fixture.stat("kvsev_integrity_failures"), 22);
    assert_eq!(fixture.stat("get_misses"), 0);
}

#[test]
fn every_command_on_a_damaged_item_fails_however_quiet() {
    let (_fixture, mut client) = damaged();
    let requests = "get m|gets m|gat 9 m|touch m 9|incr m 1|delete m|mg m v q|mg m N9|md m q|\
                    ma m N9|me m|set m 0 0 1\r\nx|add m 0 0 1\r\nx|append m 0 0 1\r\nx|\
                    cas m 0 0 1 1\r\nx|ms m 1 q\r\nx|stats cachedump 1 0";
    for request in requests.split('|') {
        assert_eq!(client.ask(&format!("{request}\r\n")), DAMAGED, "{request}");
    }
}

#[test]
fn a_quiet_binary_get_reports_damage() {
    let (fixture, _) = damaged();
    let (mut client, mut header) = (fixture.connect(), [0; 24]);
    client.send(b"\x80\x0d\0\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0\0m");
    client.0.read_exact(&mut header).unwrap();
    assert_eq!(header[6..8], [0, 0x84]);
}

#[test]
fn the_other_keys_of_a_batch_are_answered() {
    let (_fixture, mut client) = damaged();
    let reads = "get a\r\nget m\r\nget z\r\n";
    let replies = hit("a", "value of a") + DAMAGED + &hit("z", "value of z");
    assert_eq!(client.ask(reads), replies);
    let behind_a_write = client.ask(&(set("b", "new") + reads));
    assert_eq!(behind_a_write, format!("STORED\r\n{replies}"));
}

#[test]
fn a_write_that_meets_damage_fails_alone_among_those_of_its_pipeline() {
    let (_fixture, mut client) = damaged();
    let appends = "append a 0 0 1\r\n+\r\n".repeat(10);
    let stored = "STORED\r\n".repeat(10);
    let replies = client.ask(&format!("{appends}{}{appends}", set("m", "new")));
    assert_eq!(replies, format!("{stored}{DAMAGED}{stored}"));
    let data = "value of a".to_owned() + &"+".repeat(20);
    assert_eq!(client.get("a"), hit("a", &data));
}

#[test]
fn a_failed_multi_get_has_no_end_that_would_call_the_rest_absent() {
    let (_fixture, mut client) = damaged();
    assert_eq!(client.get("a m z"), value("a", "value of a") + DAMAGED);
    assert_eq!(client.get("z"), hit("z", "value of z"));
}

#[test]
fn a_failed_noreply_write_ends_the_connection() {
    let (_fixture, mut client) = damaged();
    client.send("set m 0 0 1 noreply\r\nx\r\nmn\r\n");
    assert_eq!([client.line(), client.line()], [DAMAGED, ""]);
}

#[test]
fn the_time_of_a_delayed_flush_is_covered() {
    let fixture = start();
    let mut client = fixture.connect();
    client.set("k", "x");
    let at = 0xf1e2_d3c4_u32;
    assert_eq!(client.ask(&format!("flush_all {at}\r\n")), "OK\r\n");
    fixture.garble(at.to_le_bytes(), 3);
    assert_eq!(client.get("k"), DAMAGED);
    assert!(fixture.http("/health").starts_with("HTTP/1.1 503"));
    assert_eq!(client.ask("flush_all\r\nget k\r\n"), "OK\r\nEND\r\n");
    assert!(fixture.http("/health").starts_with("HTTP/1.1 200"));
}

#[test]
fn a_reset_gets_rid_of_damage() {
    let (fixture, mut client) = damaged();
    fixture.server.handle().reset().unwrap();
    assert_eq!(client.get("a m"), "END\r\n");
    client.set("m", "new");
    assert_eq!(fixture.stat("curr_items"), 1);
}

#[test]
fn eviction_goes_on_around_a_damaged_item() {
    let fixture = start_with(|config| config.memory_limit = 2 << 20);
    let (mut client, data) = (fixture.connect(), "x".repeat(10_000));
    client.set("old~", "the oldest value");
    client.set(
        "old",
        "the key before it, which keeps new keys from the damage",
    );
    client.set("young", "the key after it");
    fixture.garble("the oldest", 0);
    for key in 0..600 {
        client.set(&format!("key{key:03}"), &data);
    }
    // Beside the items: the cut-off, the damaged item, and its two neighbours.
    eventually(|| fixture.store.len().unwrap() <= fixture.stat("curr_items") + 4);
    assert!(fixture.stat("bytes") <= 2 << 20);
    assert_eq!(client.get("key000"), "END\r\n");
    assert_eq!(client.get("old~"), DAMAGED);
    assert!(fixture.stat("kvsev_stranded_items") >= 1);
}

#[test]
fn reaping_goes_on_around_a_damaged_item() {
    let fixture = start();
    let mut client = fixture.connect();
    (0..20).for_each(|key| client.set(&format!("key{key}"), "x"));
    client.set("last", "the damaged value");
    fixture.garble("the damaged", 0);
    assert_eq!(client.ask("flush_all 2\r\n"), "OK\r\n");
    eventually(|| fixture.store.len().unwrap() <= 3);
}

#[test]
fn an_item_whose_removal_failed_is_still_accounted_for() {
    let (fixture, mut client) = damaged();
    // Removing a key relinks the one before it.
    assert_eq!(client.ask("delete y\r\n"), DAMAGED);
    assert_eq!(fixture.stat("curr_items"), 5);
}
