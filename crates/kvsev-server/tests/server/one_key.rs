//! Many commands on one key.

use std::fs;

use crate::support::*;

#[test]
fn pipelined_appends_share_their_epochs() {
    let (fixture, piece) = (start(), "x".repeat(50));
    let mut client = fixture.connect();
    client.set("k", "");
    let before = fixture.store.stats();
    let appends = format!("append k 0 0 50 noreply\r\n{piece}\r\n").repeat(20_000);
    assert_eq!(client.ask(&appends), "");
    let after = fixture.store.stats();
    assert!(after.renewals - before.renewals < 200);
    assert!(after.writes - before.writes < 200);
    assert!(client.get("k") == hit("k", &piece.repeat(20_000)));
}

#[test]
fn appends_and_touches_do_not_write_the_value_again() {
    let (site, mut data) = (Site::new(), "x".repeat(900_000));
    let store = site.builder("data").snapshot_after(u64::MAX).create();
    let fixture = start_on(store.unwrap(), |_| {});
    let logged = || {
        fs::metadata(site.path("data/log-0000000000"))
            .unwrap()
            .len()
    };
    let mut client = fixture.connect();
    client.set("k", &data);
    let before = logged();
    for round in 0..50 {
        assert_eq!(client.ask("append k 0 0 1\r\ny\r\n"), "STORED\r\n");
        let touch = format!("touch k {}\r\n", 1000 + round);
        assert_eq!(client.ask(&touch), "TOUCHED\r\n");
        data.push('y');
    }
    assert!(logged() - before < 900_000);
    fixture.stop();
    assert!(site.serve("data", None).unwrap().connect().get("k") == hit("k", &data));
}

#[test]
fn no_cas_id_comes_back_whatever_id_a_client_has_chosen() {
    for chosen in [1_798_000_000_000_000_000, u64::MAX] {
        let (site, mut last) = (Site::new(), 0);
        let fixture = start_on(site.create(), |_| {});
        fixture.connect().ask(&format!("ms k 1 E{chosen}\r\nx\r\n"));
        fixture.stop();
        for _ in 0..2 {
            let fixture = site.serve("data", None).unwrap();
            let mut client = fixture.connect();
            assert_eq!(client.ask("mg k c\r\n"), format!("HD c{chosen}\r\n"));
            let reply = client.ask("ms lock 1 c\r\nx\r\nmd lock q\r\n");
            let id: u64 = reply["HD c".len()..].trim().parse().unwrap();
            assert!(id > std::mem::replace(&mut last, id));
            drop(client);
            fixture.stop();
        }
    }
}

/// Those pass no epoch, and the next run's ids begin from its epoch.
#[test]
fn commands_that_change_nothing_use_up_no_cas_id() {
    let requests = "ms k 1 c\r\nx\r\n".to_owned() + &"incr none 1 noreply\r\n".repeat(10);
    let replies = start().connect().ask(&requests.repeat(2));
    assert_eq!(replies, "HD c1\r\nHD c2\r\n");
}
