//! With an honest server, everything verifies, and stock clients see the same cache.

use std::time::{Duration, SystemTime};

use kvsev::{Acknowledge, OwnerKey};
use kvsev_client::{Error, Identity, Item, Lookup};
use kvsev_server::ClientCertificates;
use kvsev_wire::attested::{Reply, Request};
use rustls::version::TLS13;
use tokio::task::JoinSet;

use crate::support::{PEM, Site, call, greeted, memcached, new_pem, run, stock};

#[test]
fn attested_and_stock_clients_share_one_cache() {
    for acknowledge in [Acknowledge::Sealed, Acknowledge::Queued] {
        let owner = OwnerKey::generate().unwrap();
        let site = Site::with(owner.clone(), |config| config.acknowledge = acknowledge);
        let stock = |commands| memcached(&site.address, &PEM, commands);
        run(async {
            let client = site.connect().await;
            assert_eq!(client.store_id(), owner.store_id());
            assert!(!client.server_report().is_hardware());
            assert_eq!(client.lookup("a").await.unwrap(), Lookup::ProvedMiss);

            let mut item = Item::new("ours");
            item.flags = 7;
            item.expires = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000));
            client.set_item("a", &item).await.unwrap();
            assert_eq!(client.get_item("a").await.unwrap(), Some(item));
            assert_eq!(stock("get a\r\n"), "VALUE a 7 4\r\nours\r\nEND\r\n");

            stock("set b 0 0 6\r\ntheirs\r\nset gone 0 -1 1\r\nx\r\n");
            assert_eq!(client.get("b").await.unwrap().unwrap(), b"theirs");
            assert_eq!(client.get("gone").await.unwrap(), None);
            assert_eq!(stock("kvsev\r\n"), "ERROR\r\n");
            client.verified().await.unwrap();
        });
    }
}

#[test]
fn a_delayed_flush_ends_items_when_its_time_comes() {
    let site = Site::new();
    run(async {
        let client = site.connect().await;
        client.set("k", "v").await.unwrap();
        memcached(&site.address, &PEM, "flush_all 1000\r\n");
        assert!(client.get("k").await.unwrap().is_some());
        memcached(&site.address, &PEM, "flush_all 2\r\n");
        tokio::time::sleep(Duration::from_millis(2100)).await;
        assert_eq!(client.get("k").await.unwrap(), None);
    });
}

#[test]
fn clients_that_share_a_key_and_a_folder_raise_no_alarm() {
    let site = Site::new();
    run(async {
        let mut clients = JoinSet::new();
        for number in 0..4 {
            let (mut builder, address) = (site.builder(), site.address.clone());
            if number % 2 == 0 {
                builder = builder.danger_check_in_background();
            }
            clients.spawn(async move {
                let client = builder.connect(&address).await?;
                for turn in 0..15 {
                    client.set("hot", [number, turn]).await?;
                    client.get("hot").await?;
                }
                client.verified().await
            });
        }
        let heads = clients.join_all().await.into_iter().map(Result::unwrap);
        assert!(heads.map(|head| head.epoch()).max() >= Some(60));
    });
    assert!(site.alarms.lock().unwrap().is_empty());
}

#[test]
fn bad_requests_are_named_and_the_connection_goes_on() {
    let site = Site::new();
    run(async {
        let client = site.connect().await;
        for key in [vec![], vec![b'k'; 251]] {
            assert!(matches!(client.get(key).await, Err(Error::BadInput(_))));
        }
        for len in [1 << 20, 2 << 20] {
            let error = client.set("k", vec![0; len]).await.unwrap_err();
            assert!(error.to_string().contains("too large"), "{error}");
        }
        let dropped = tokio::time::timeout(Duration::ZERO, client.set("k", vec![1; 500_000]));
        drop(dropped.await);
        assert_eq!(client.get("k").await.unwrap().unwrap(), [1; 500_000]);
        client.verified().await.unwrap();
    });
    let mut raw = greeted(stock(&site.address, &PEM, &TLS13));
    let over_the_flush_record = Request::Set {
        key: b"",
        value: b"",
        flags: 0,
        expires: 0,
    };
    for request in [vec![], vec![3, 0xff], over_the_flush_record.encode()] {
        let reply = call(&mut raw, &request);
        assert!(matches!(Reply::decode(&reply), Some(Reply::Failed(_))));
    }
}

#[test]
fn damage_is_an_error_and_never_a_miss() {
    let site = Site::new();
    run(async {
        let client = site.connect().await;
        client.set("k", "v").await.unwrap();
        site.store.danger_tamper(|map, _| *map = Default::default());
        let error = client.get("k").await.unwrap_err();
        assert_eq!(error.to_string(), "the server failed: integrity failure");
    });
}

#[test]
fn a_server_that_demands_a_certificate_demands_it_of_this_client_too() {
    let (pem, file) = (new_pem(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &pem).unwrap();
    let site = Site::with(OwnerKey::generate().unwrap(), |config| {
        let required = ClientCertificates::Required(file.path().into());
        config.tls.as_mut().unwrap().client_certificates = required;
    });
    run(async {
        let anonymous = site.builder().connect(&site.address).await;
        assert!(matches!(anonymous, Err(Error::Connection(_))));
        let pem = pem.replace('\n', "\t\r\n  ");
        let identity = Identity::from_pem(pem.as_bytes(), pem.as_bytes()).unwrap();
        let builder = site.builder().identity(identity);
        builder.connect(&site.address).await.unwrap();
    });
}

#[test]
fn a_value_in_the_tier_moves_into_the_store_to_be_proved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let site = Site::with(OwnerKey::generate().unwrap(), |config| {
        config.tier = Some(kvsev_server::TierFile::new(file.path(), 8 << 20));
    });
    let value = "v".repeat(900);
    let sets = format!("set a 0 0 900\r\n{value}\r\nset gone 0 -1 900\r\n{value}\r\n");
    memcached(&site.address, &PEM, &sets);
    assert!(site.store.get("a").unwrap().unwrap().len() < 100);
    run(async {
        let client = site.connect().await;
        assert_eq!(client.get("a").await.unwrap().unwrap(), value.as_bytes());
        assert_eq!(client.get("gone").await.unwrap(), None);
        client.set_item("b", &Item::new(&*value)).await.unwrap();
        assert_eq!(client.get("b").await.unwrap().unwrap(), value.as_bytes());
        client.verified().await.unwrap();
    });
}

#[test]
fn without_dumps_no_reply_shows_another_item_or_a_dead_one() {
    let site = Site::with(OwnerKey::generate().unwrap(), |config| {
        config.allow_dump = false;
    });
    let stock_client = |commands| memcached(&site.address, &PEM, commands);
    stock_client("set a-secret 0 0 6\r\nsecret\r\nset z-secret 0 0 6\r\nsecret\r\n");
    let mut raw = greeted(stock(&site.address, &PEM, &TLS13));
    let mut reveals_nothing = |request: Request<'_>| {
        let reply = call(&mut raw, &request.encode()).escape_ascii().to_string();
        assert!(!reply.contains("secret"), "{reply}");
    };
    run(async {
        let client = site.connect().await;
        client.set("live", "v").await.unwrap();
        assert_eq!(client.get("live").await.unwrap().unwrap(), b"v");
        let mut expired = Item::new("secret");
        expired.expires = Some(SystemTime::UNIX_EPOCH);
        client.set_item("expired", &expired).await.unwrap();
        for key in ["missing", "expired"] {
            assert_eq!(client.lookup(key).await.unwrap(), Lookup::UnprovedMiss);
            assert_eq!(client.get(key).await.unwrap(), None);
        }
        for key in [&b"missing"[..], b"expired", b"live", b""] {
            reveals_nothing(Request::Get { key });
        }

        client.set("flushed", "secret").await.unwrap();
        stock_client("flush_all 2\r\n");
        tokio::time::sleep(Duration::from_millis(2100)).await;
        reveals_nothing(Request::Get { key: b"flushed" });

        site.store.remove("").unwrap();
        site.store.insert("live", [0; 21]).unwrap();
        reveals_nothing(Request::Get { key: b"live" });
    });
}
