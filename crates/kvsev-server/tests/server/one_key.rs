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
fn a_clients_own_cas_id_does_not_use_up_the_servers() {
    let site = Site::new();
    let fixture = start_on(site.create(), |_| {});
    let chosen = format!("ms k 1 E{} c\r\nx\r\n", u64::MAX);
    let reply = format!("HD c{}\r\n", u64::MAX);
    assert_eq!(fixture.connect().ask(&chosen), reply);
    fixture.stop();
    let fixture = site.serve("data", None).unwrap();
    let mut client = fixture.connect();
    assert_eq!(client.ask("mg k c\r\n"), reply);
    let [first, second] = [(); 2].map(|()| {
        let reply = client.ask("ms other 1 c\r\nx\r\n");
        reply["HD c".len()..].trim().parse::<u64>().unwrap()
    });
    assert!(0 < first && first < second);
}
