//! Backups and scrubs of a server that has a tier.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use kvsev_server::{StartError, annex_of};
use kvsev_shell::InspectionInsides;
use kvsev_tiered::OpenError;

use crate::support::*;

fn filled() -> (Site, Fixture) {
    let site = Site::new();
    let fixture = site.start();
    let mut client = fixture.connect();
    (0..20).for_each(|n| client.set(&format!("k{n}"), &data(n)));
    client.set("small", "in the store");
    (site, fixture)
}

fn restore(site: &Site) -> Result<kvsev::Head, StartError> {
    (site.tier("tier 2")).restore(&site.builder("data 2"), &site.path("backup"))
}

fn assert_copy_is_whole(site: &Site) {
    let copy = site.serve("data 2", Some("tier 2")).unwrap();
    let mut client = copy.connect();
    for (n, key) in (0..20).map(|n| (n, format!("k{n}"))) {
        assert!(client.get(&key) == hit(&key, &data(n)), "{key}");
    }
    assert_eq!(client.get("small"), hit("small", "in the store"));
    assert!(copy.store.scrub().unwrap().is_clean());
}

#[test]
fn a_backup_holds_the_tiers_values_and_its_copy_shares_no_tier() {
    let (site, fixture) = filled();
    let head = fixture.store.backup(site.path("backup")).unwrap();
    fixture.connect().ask("flush_all\r\n");
    fixture.stop();

    site.builder("data 2")
        .restore(site.path("backup"))
        .unwrap_err();
    assert_eq!(restore(&site).unwrap(), head);
    assert_copy_is_whole(&site);
    for (data, tier) in [("data", "tier 2"), ("data 2", "tier")] {
        let refusal = tier_refusal(site.serve(data, Some(tier)));
        assert!(matches!(refusal, OpenError::OtherStore));
    }
}

#[test]
fn a_refused_restore_leaves_no_tier_and_touches_none() {
    let (site, fixture) = filled();
    fixture.store.backup(site.path("backup")).unwrap();
    fixture.stop();
    let (backup, new) = (site.path("backup"), site.builder("data 2"));

    let bytes = fs::read(site.path("tier")).unwrap();
    site.tier("tier").restore(&new, &backup).unwrap_err();
    assert_eq!(fs::read(site.path("tier")).unwrap(), bytes);

    let mut tier = site.tier("tier 2");
    tier.restore(&site.builder("data"), &backup).unwrap_err();
    tier.capacity = 4096;
    let refusal = tier_refusal(tier.restore(&new, &backup));
    assert!(matches!(refusal, OpenError::TooSmall(end) if end == 48 + 20 * 4112));
    assert!(!tier.path.exists());
    restore(&site).unwrap();
}

#[test]
fn a_stopped_store_is_backed_up_with_its_tier_or_not_at_all() {
    let (site, fixture) = filled();
    fixture.stop();
    let mut stopped = site.builder("data").inspect().unwrap();
    let unnamed = annex_of(None, &stopped.contents()).map(drop).unwrap_err();
    assert!(unnamed.to_string().contains("-o ext_path"));
    let mistyped = annex_of(Some(&site.tier("tyre")), &stopped.contents());
    assert!(matches!(tier_refusal(mistyped), OpenError::Missing));

    stopped.attach(annex_of(Some(&site.tier("tier")), &stopped.contents()).unwrap());
    stopped.backup(site.path("backup")).unwrap();
    restore(&site).unwrap();
    assert_copy_is_whole(&site);
}

#[test]
fn a_damaged_value_in_the_tier_fails_a_backup_and_a_scrub_names_it() {
    let (site, fixture) = filled();
    let tier = File::options().write(true).open(site.path("tier")).unwrap();
    tier.write_all_at(&[0; 16], 48 + 3 * 4112).unwrap();
    assert_eq!(fixture.store.scrub().unwrap().damaged_keys, [b"k3"]);
    fixture.store.backup(site.path("backup")).unwrap_err();
    assert!(!site.path("backup").exists());
    fixture.stop();

    let mut stopped = site.builder("data").inspect().unwrap();
    stopped.attach(annex_of(Some(&site.tier("tier")), &stopped.contents()).unwrap());
    assert_eq!(stopped.scrub().unwrap().damaged_keys, [b"k3"]);
}
