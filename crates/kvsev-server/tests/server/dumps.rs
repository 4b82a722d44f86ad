//! `lru_crawler metadump` and `mgdump`.

use std::io::Read;

use crate::support::*;

const METADUMP: &str = "lru_crawler metadump all\r\n";

/// All that comes until the server closes.
fn last_words(fixture: &Fixture, requests: &str) -> String {
    let (mut client, mut said) = (fixture.connect(), String::new());
    client.send(requests);
    client.0.read_to_string(&mut said).unwrap();
    said
}

#[test]
fn the_live_items_are_listed_in_either_form() {
    let fixture = start();
    let mut client = fixture.connect();
    client
        .ask("ms a/%b 2 E7 F3 T2000000000\r\nhi\r\nms dead 1 T-1\r\nx\r\nms eAp5 1 b E8\r\nx\r\n");
    let listed = client.ask(METADUMP);
    let words = listed.split(' ').filter(|word| !word.starts_with("la="));
    assert_eq!(
        Vec::from_iter(words).join(" "),
        "OK\r\nkey=a%2F%25b exp=2000000000 cas=7 fetch=no cls=1 size=69 flags=3 \n\
         key=x%0Ay exp=-1 cas=8 fetch=no cls=1 size=63 flags=0 \nEND\r\n"
    );
    for (classes, reply) in [
        ("hash", "OK\r\nmg a/%b\r\nmg eAp5 b\r\nEN\r\n"),
        ("2,1", "OK\r\nmg a/%b\r\nmg eAp5 b\r\nEN\r\n"),
        ("2", "OK\r\nEN\r\n"),
        ("1,x", "BADCLASS invalid class id\r\n"),
    ] {
        assert_eq!(
            client.ask(&format!("lru_crawler mgdump {classes}\r\n")),
            reply
        );
    }
}

#[test]
fn a_refusal_or_a_failure_ends_the_connection() {
    let fixture = start_with(|config| config.allow_dump = false);
    assert_eq!(
        last_words(&fixture, METADUMP),
        "ERROR metadump not allowed\r\n"
    );
    let said = last_words(&fixture, "lru_crawler mgdump all\r\n");
    assert_eq!(said, "ERROR key dump not allowed\r\n");

    let fixture = start();
    fixture.connect().set("k", "marker");
    fixture.garble("marker", 0);
    assert_eq!(last_words(&fixture, METADUMP), format!("OK\r\n{DAMAGED}"));
    assert_eq!(fixture.stat("kvsev_integrity_failures"), 1);
}

/// Their metadump has 16 MB, which no socket holds.
const MANY: usize = 20_000;

fn with_many_items() -> Fixture {
    let fixture = start();
    let set = |number| format!("ms {number:/<250} 0 q\r\n\r\n");
    assert_eq!(
        fixture
            .connect()
            .ask(&String::from_iter((0..MANY).map(set))),
        ""
    );
    fixture
}

#[test]
fn a_dump_shows_one_version_while_writes_go_on() {
    let fixture = with_many_items();
    let (mut reader, mut writer) = (fixture.connect(), fixture.connect());
    reader.send(format!("{METADUMP}mn\r\n"));
    assert_eq!(reader.line(), "OK\r\n");
    let changes = format!("delete {:/<250}\r\n{}", 9999, set("z", "new"));
    assert_eq!(writer.ask(&changes), "DELETED\r\nSTORED\r\n");
    let listed = reader.replies();
    assert_eq!(listed.lines().count(), MANY + 1);
    assert!(listed.contains("key=9999%") && !listed.contains("key=z"));
    assert!(listed.ends_with("\nEND\r\n"));
}

#[test]
fn a_dump_takes_its_room_before_it_reads() {
    let mut fixture = with_many_items();
    drop(fixture.server);
    fixture = start_on(fixture.store, |config| config.buffer_limit = Some(0));
    let mut reader = fixture.connect();
    reader.send(format!("{METADUMP}mn\r\n"));
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(reader.replies().lines().count(), MANY + 2);
}

#[test]
fn a_client_that_stops_reading_loses_its_turn() {
    let fixture = with_many_items();
    let mut stalled = fixture.connect();
    stalled.send(METADUMP);
    assert_eq!(stalled.line(), "OK\r\n");
    let first_line = || {
        let mut client = fixture.connect();
        client.send(METADUMP);
        client.line()
    };
    assert!(first_line().starts_with("BUSY "));
    assert!((0..60).any(|_| first_line() == "OK\r\n"));
    let mut rest = Vec::new();
    // The end may come as a reset.
    let _ = stalled.0.read_to_end(&mut rest);
    assert!(!rest.ends_with(b"END\r\n"));
}
