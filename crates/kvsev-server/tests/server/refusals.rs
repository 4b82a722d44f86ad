//! Starts that are refused, which change nothing.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use kvsev::Store;
use kvsev_server::{Config, Endpoint, StartError, TlsFiles};
use kvsev_shell::InspectionInsides;
use kvsev_tiered::OpenError;

use crate::support::*;

/// A stopped store, with a value in its tier.
fn stopped() -> Site {
    let site = Site::new();
    let fixture = site.start();
    fixture.connect().set("k", &data(1));
    fixture.stop();
    site
}

fn admit(site: &Site, adjust: impl FnOnce(&mut Config)) -> Result<(), StartError> {
    config(adjust).admit(&site.builder("data").inspect().unwrap().contents())
}

#[test]
fn a_file_that_is_no_tier_is_left_as_it_is() {
    let site = Site::new();
    let (store, tier) = (site.create(), site.tier("image"));
    let ext4 = [&[0; 1080][..], b"\x53\xef", &[0; 3014]].concat();
    for bytes in [&ext4[..], &[0; 48], &[0], b"my thesis"] {
        fs::write(&tier.path, bytes).unwrap();
        let with_it = |config: &mut Config| config.tier = Some(tier.clone());
        for refused in [
            try_on(Store::simulated().unwrap(), with_it).map(drop),
            try_on(store.clone(), with_it).map(drop),
            config(with_it).rehearse(),
            tier.check_new(),
            tier.begin(&site.builder("new")).map(drop),
        ] {
            assert!(matches!(tier_refusal(refused), OpenError::NotATier));
        }
        assert_eq!(fs::read(&tier.path).unwrap(), bytes);
    }
}

#[test]
fn no_other_server_takes_a_durable_stores_tier() {
    let site = stopped();
    let (bytes, tier) = (fs::read(site.path("tier")).unwrap(), site.tier("tier"));
    let with_it = |config: &mut Config| config.tier = Some(tier.clone());
    // It has the same owner key, as a store has that is made anew after its directory was lost.
    let namesake = site.builder("new").create().unwrap();
    for refused in [
        try_on(Store::simulated().unwrap(), with_it).map(drop),
        try_on(namesake, with_it).map(drop),
        tier.check_new(),
    ] {
        assert!(matches!(tier_refusal(refused), OpenError::OtherStore));
    }
    assert_eq!(fs::read(&tier.path).unwrap(), bytes);
}

#[test]
fn a_tier_that_has_gone_missing_is_not_made_anew() {
    let (with_value, without) = (stopped(), Site::new());
    without.start().stop();
    for site in [with_value, without] {
        fs::rename(site.path("tier"), site.path("moved")).unwrap();
        let admitted = admit(&site, |config| config.tier = Some(site.tier("tier")));
        for refused in [admitted, site.serve("data", Some("tier")).map(drop)] {
            assert!(matches!(tier_refusal(refused), OpenError::Missing));
        }
        assert!(!site.path("tier").exists());
        site.serve("data", Some("moved")).unwrap();
    }
}

#[test]
fn a_lost_tier_is_replaced_by_name_and_its_values_are_errors() {
    let site = stopped();
    fs::remove_file(site.path("tier")).unwrap();
    let mut tier = site.tier("tier");
    tier.danger_format = true;
    let fixture = start_on(site.open(), |config| config.tier = Some(tier));
    fixture.connect().set("new", &data(2));
    fixture.stop();

    let fixture = site.serve("data", Some("tier")).unwrap();
    assert_eq!(fixture.connect().get("k"), DAMAGED);
    assert_eq!(fixture.connect().get("new"), hit("new", &data(2)));
}

#[test]
fn a_store_goes_on_without_its_tier_only_if_no_value_lies_there() {
    let site = stopped();
    for refused in [admit(&site, |_| {}), site.serve("data", None).map(drop)] {
        assert!(matches!(refused, Err(StartError::TierNotNamed)));
    }
    let fixture = site.serve("data", Some("tier")).unwrap();
    fixture.connect().set("k", "small");
    fixture.stop();

    let fixture = site.serve("data", None).unwrap();
    assert!(fixture.store.scrub().unwrap().is_clean());
    fixture.stop();

    // It takes that tier back, and still no other store's.
    let other = stopped();
    let refused = try_on(site.open(), |config| config.tier = Some(other.tier("tier")));
    assert!(matches!(tier_refusal(refused), OpenError::OtherStore));
    admit(&site, |config| config.tier = Some(site.tier("tier"))).unwrap();
    site.serve("data", Some("tier")).unwrap().stop();
    let refusal = tier_refusal(site.serve("data", Some("another")));
    assert!(matches!(refusal, OpenError::Missing));

    site.serve("data", None).unwrap().stop();
    site.serve("data", Some("another")).unwrap();
}

#[test]
fn a_start_goes_on_after_a_crash_on_either_side_of_a_new_tiers_record() {
    let site = Site::new();
    let tier = site.tier("tier");
    let begun = tier.begin(&site.builder("data")).unwrap();
    let unrecorded = fs::read(&tier.path).unwrap();
    drop(begun);
    fs::write(&tier.path, &unrecorded).unwrap();
    site.start().stop();

    let recorded = fs::read(&tier.path).unwrap();
    fs::write(&tier.path, [&recorded[..40], &unrecorded[40..]].concat()).unwrap();
    site.serve("data", Some("tier")).unwrap().stop();
    assert_eq!(fs::read(&tier.path).unwrap(), recorded);
}

#[test]
fn a_start_that_cannot_listen_creates_no_tier() {
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let store = site.create();
    let head = store.head().unwrap();
    let refused = try_on(store.clone(), |config| {
        config.tier = Some(site.tier("tier"));
        config.metrics = taken.local_addr().ok();
    });
    assert!(matches!(refused, Err(StartError::Listen(..))));
    assert!(!site.path("tier").exists());
    assert_eq!(store.head().unwrap(), head);
}

#[test]
fn a_rehearsal_finds_what_needs_no_store_and_touches_nothing() {
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let rehearse = |adjust: &dyn Fn(&mut Config)| config(adjust).rehearse();
    let listen = |endpoint: Endpoint| rehearse(&|config| config.listen = vec![endpoint.clone()]);
    let unix = |name| {
        let (path, permissions) = (site.path(name), 0o700);
        listen(Endpoint::Unix { path, permissions })
    };
    let tier = |name| rehearse(&|config| config.tier = Some(site.tier(name)));

    let _live = UnixListener::bind(site.path("live")).unwrap();
    drop(UnixListener::bind(site.path("stale")).unwrap());
    for refused in [
        listen(Endpoint::Tcp(taken.local_addr().unwrap())),
        rehearse(&|config| config.metrics = taken.local_addr().ok()),
        unix("live"),
        unix("nowhere/socket"),
    ] {
        assert!(
            matches!(refused, Err(StartError::Listen(..))),
            "{refused:?}"
        );
    }
    let tls = rehearse(&|config| config.tls = Some(TlsFiles::new(site.path("a"), site.path("b"))));
    assert!(matches!(tls, Err(StartError::Tls(_))));
    let limit = rehearse(&|config| config.memory_limit = 1);
    assert!(matches!(limit, Err(StartError::Config(_))));
    assert!(matches!(
        tier_refusal(tier("nowhere/tier")),
        OpenError::Io(_)
    ));

    for passed in [unix("stale"), unix("new"), tier("new")] {
        passed.unwrap();
    }
    assert!(site.path("stale").exists() && !site.path("new").exists());
    let _running = site.start();
    assert!(matches!(tier_refusal(tier("tier")), OpenError::InUse));
}

#[test]
fn a_stopped_stores_pairs_are_judged_before_it_is_opened() {
    let site = Site::new();
    let fixture = site.start();
    (0..40).for_each(|n| fixture.connect().set(&format!("k{n}"), &data(n)));
    fixture.stop();
    let admit = |capacity, memory_limit, danger_evict_durable| {
        admit(&site, |config| {
            config.tier.insert(site.tier("tier")).capacity = capacity;
            (config.memory_limit, config.max_item_size) = (memory_limit, 1024);
            config.danger_evict_durable = danger_evict_durable;
        })
    };
    admit(1 << 20, 4096, false).unwrap();
    admit(1 << 20, 1 << 20, true).unwrap();
    let over_limit = admit(1 << 20, 4096, true);
    assert!(matches!(over_limit, Err(StartError::OverLimit { .. })));
    let too_small = tier_refusal(admit(1 << 16, 1 << 20, false));
    assert!(matches!(too_small, OpenError::TooSmall(_)));

    site.open().insert("no item", "").unwrap();
    let foreign = admit(1 << 20, 1 << 20, false);
    assert!(matches!(foreign, Err(StartError::ForeignStore)));
}
