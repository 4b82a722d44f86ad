//! The groups of `stats`.

use crate::support::*;

#[track_caller]
fn assert_has(reply: &str, stats: &[&str]) {
    for stat in stats {
        assert!(
            reply.contains(&format!("STAT {stat}\r\n")),
            "{stat}: {reply}"
        );
    }
}

#[test]
fn every_item_is_in_class_one() {
    let fixture = start();
    let mut client = fixture.connect();
    assert_eq!(client.ask("stats items\r\n"), "END\r\n");
    client.ask(&(set("a", "1") + &set("b", "2") + "get a c\r\nincr b 1\r\n"));
    let bytes = format!("items:1:mem_requested {}", fixture.stat("bytes"));
    let items = client.ask("stats items\r\n");
    assert_has(&items, &["items:1:number 2", "items:1:evicted 0", &bytes]);
    assert_has(
        &client.ask("stats slabs\r\n"),
        &[
            "1:used_chunks 2",
            "1:cmd_set 2",
            "1:get_hits 1",
            "1:incr_hits 1",
            "active_slabs 1",
        ],
    );
    assert_has(&client.ask("stats settings\r\n"), &["lru_crawler yes"]);
}

#[test]
fn a_pipeline_gives_way_as_often_as_it_is_told_and_a_flush_reclaims() {
    let fixture = start_with(|config| config.replies_per_turn = 2.try_into().ok());
    let mut client = fixture.connect();
    client.ask(&set("k", "x").repeat(10));
    assert_eq!(fixture.stat("conn_yields"), 5);
    client.ask("flush_all\r\nflush_all\r\n");
    assert_eq!(fixture.stat("reclaimed"), 1);
}

#[test]
fn each_connection_is_shown_with_what_it_does() {
    let fixture = start();
    let (mut asker, mut other) = (fixture.connect(), fixture.connect());
    let (listener, peer) = (
        &fixture.server.endpoints()[0],
        other.0.get_ref().local_addr(),
    );
    let address = format!(":addr tcp:{}", peer.unwrap());
    other.ask("");
    let shown = asker.ask("stats conns\r\n");
    let id = shown
        .lines()
        .find_map(|it| it.strip_prefix("STAT ")?.strip_suffix(&address));
    let id = id.unwrap();
    let listen_addr = format!("{id}:listen_addr {listener}");
    assert_has(
        &shown,
        &[
            &format!("0:addr {listener}"),
            "0:state conn_listening",
            &listen_addr,
        ],
    );

    let mut await_stat = |stat: &str, is_shown: bool| {
        let stat = format!("STAT {id}:{stat}");
        eventually(|| asker.ask("stats conns\r\n").contains(&stat) == is_shown);
    };
    await_stat("state conn_waiting", true);
    await_stat("secs_since_last_cmd 0", false);
    other.send("set k 0 0 1\r\n");
    await_stat("state conn_nread", true);
    fixture.holding_seals(|| {
        other.send("x\r\n");
        await_stat("state conn_parse_cmd", true);
    });
    other.send(set("k", &"x".repeat(500_000)) + &"get k\r\n".repeat(100));
    await_stat("state conn_mwrite", true);
    drop(other);
    await_stat("", false);
}
