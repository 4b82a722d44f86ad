//! Eviction and expiry.

use crate::support::*;

#[test]
fn a_full_cache_evicts_the_unread_from_the_store_and_never_passes_its_limit() {
    let fixture = start_with(|config| config.memory_limit = 2 << 20);
    let (mut client, data) = (fixture.connect(), "x".repeat(50_000));
    client.set("read", "x");
    client.set("unread", "x");
    for key in 0..200 {
        client.set(&format!("key{key}"), &data);
        assert_eq!(client.get("read"), hit("read", "x"));
        assert!(fixture.stat("bytes") <= 2 << 20);
    }
    assert_eq!(fixture.store.get("unread").unwrap(), None);
    let items = fixture.stat("curr_items");
    assert!(items > 35);
    assert_eq!(fixture.store.len().unwrap(), items + 1);
    assert_eq!(fixture.stat("evictions"), 202 - items);
}

#[test]
fn without_eviction_a_full_cache_refuses_and_keeps_its_items() {
    let fixture = start_with(|config| (config.memory_limit, config.evict) = (2 << 20, false));
    let (mut client, data) = (fixture.connect(), "x".repeat(900_000));
    client.set("a", &data);
    client.set("b", &data);
    client.set("c", "old");
    let refusal = "SERVER_ERROR out of memory storing object\r\n";
    assert_eq!(client.ask(&set("c", &data)), refusal);
    assert_eq!(client.get("c"), hit("c", "old"));
    assert_eq!(client.ask("mg a\r\ndelete b\r\n"), "HD\r\nDELETED\r\n");
    client.set("c", &data);
}

#[test]
fn expired_items_leave_the_store_unasked() {
    let fixture = start();
    let mut client = fixture.connect();
    let stored = client.ask("set brief 0 1 1\r\nx\r\nset lasting 0 1000 1\r\nx\r\n");
    assert_eq!(stored, "STORED\r\nSTORED\r\n");
    eventually(|| fixture.store.get("brief").unwrap().is_none());
    assert_eq!(client.get("brief lasting"), hit("lasting", "x"));
}

#[test]
fn a_delayed_flush_takes_what_was_stored_before_its_time() {
    let fixture = start();
    let mut client = fixture.connect();
    let requests = set("before", "x") + "flush_all 2\r\n" + &set("during", "x");
    assert_eq!(client.ask(&requests), "STORED\r\nOK\r\nSTORED\r\n");
    // The reaper cannot run, so the cut-off alone hides them.
    fixture.holding_seals(|| eventually(|| client.get("before during") == "END\r\n"));
    client.set("after", "x");
    eventually(|| fixture.stat("curr_items") == 1);
    assert_eq!(client.get("after"), hit("after", "x"));
}

#[test]
fn a_lower_limit_takes_effect() {
    let fixture = start();
    let (mut client, data) = (fixture.connect(), "x".repeat(1_000_000));
    (0..12).for_each(|key| client.set(&key.to_string(), &data));
    assert_eq!(client.ask("cache_memlimit 8\r\n"), "OK\r\n");
    eventually(|| fixture.store.len().unwrap() == 8 + 1);
}

#[test]
fn a_second_server_takes_over_the_items_and_repeats_no_cas_id() {
    let first = start();
    let old_cas = first.connect().ask("ms k 1 c\r\nx\r\n");
    let store = kvsev::Store::simulated().unwrap();
    store.load(first.store.range(..).flatten()).unwrap();
    let second = start_on(store, |_| {});
    assert_eq!(second.stat("curr_items"), 1);
    assert_eq!(second.connect().ask("mg k c\r\n"), old_cas);
    let number = |reply: String| reply["HD c".len()..].trim().parse::<u64>().unwrap();
    assert!(number(second.connect().ask("ms k 1 c\r\nx\r\n")) > number(old_cas));
}
