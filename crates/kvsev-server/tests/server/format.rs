//! What the first release's `kvsev serve` and `kvsev backup` wrote, which every later one must open.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use kvsev::{Builder, OwnerKey, Store};
use kvsev_server::annex_of;
use kvsev_shell::InspectionInsides;
use kvsev_tiered::OpenError;

use crate::full_disk::{ON_SMALL_DISK, run_on_small_disk};
use crate::support::*;

/// A copy of the fixture, which its `write.py` made.
fn first_release() -> Site {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    let site = Site::new();
    fs::create_dir(site.path("data")).unwrap();
    for folder in ["", "data"] {
        let files = fs::read_dir(fixture.join(folder))
            .unwrap()
            .map(Result::unwrap);
        for file in files.filter(|file| file.path().is_file()) {
            fs::copy(file.path(), site.path(folder).join(file.file_name())).unwrap();
        }
    }
    site
}

fn builder(site: &Site, data: &str) -> Builder {
    let key = OwnerKey::decode(&fs::read(site.path("owner.key")).unwrap()).unwrap();
    Store::builder()
        .simulated()
        .directory(site.path(data))
        .owner_key(key)
}

fn at(site: &Site, data: &str, head: &str) -> Builder {
    let head = fs::read_to_string(site.path(head)).unwrap();
    builder(site, data).expect_head(head.parse().unwrap())
}

fn serve_whole(site: &Site, builder: Builder, tier: &str) -> Fixture {
    let with_tier = |config: &mut kvsev_server::Config| config.tier = Some(site.tier(tier));
    config(with_tier)
        .admit(&builder.inspect().unwrap().contents())
        .unwrap();
    let fixture = start_on(builder.build().unwrap(), with_tier);
    let items = [
        value("small", "in the store"),
        value("large", &"L".repeat(600)),
        value("replaced", &"new".repeat(200)),
        "VALUE flagged 42 513\r\n".to_owned() + &"F".repeat(513) + "\r\nEND\r\n",
    ];
    let keys = "small large replaced deleted flagged";
    assert_eq!(fixture.connect().get(keys), items.concat());
    assert_eq!(fixture.stat("curr_items"), 4);
    assert!(fixture.store.scrub().unwrap().is_clean());
    fixture
}

#[test]
fn the_first_releases_directory_and_tier_open_whole_and_are_backed_up_whole() {
    let site = first_release();
    let fixture = serve_whole(&site, at(&site, "data", "head"), "tier");
    let head = fixture.store.backup(site.path("new backup")).unwrap();
    fixture.stop();

    let copy = builder(&site, "data 2").expect_head(head);
    site.tier("tier 2")
        .restore(&copy, &site.path("new backup"))
        .unwrap();
    let fixture = serve_whole(&site, copy, "tier 2");
    drop(fixture.server);
    let sharing = try_on(fixture.store, |config| {
        config.tier = Some(site.tier("tier"))
    });
    assert!(matches!(tier_refusal(sharing), OpenError::OtherStore));
}

#[test]
fn the_first_releases_missing_tier_is_not_made_anew() {
    let site = first_release();
    let store = at(&site, "data", "head").build().unwrap();
    let refused = try_on(store, |config| config.tier = Some(site.tier("tyre")));
    assert!(matches!(tier_refusal(refused), OpenError::Missing));
    assert!(!site.path("tyre").exists());
}

#[test]
fn a_new_store_with_the_same_key_does_not_take_the_first_releases_tier() {
    let site = first_release();
    let store = builder(&site, "new").create().unwrap();
    let refused = try_on(store, |config| config.tier = Some(site.tier("tier")));
    assert!(matches!(tier_refusal(refused), OpenError::OtherStore));
}

#[test]
fn the_first_releases_backup_opens_beside_a_copy_of_its_tier() {
    let site = first_release();
    let (copy, backup) = (at(&site, "data 2", "backup.head"), site.path("backup"));
    // It holds only the index, so it cannot fill a new tier.
    site.tier("tier 2").restore(&copy, &backup).unwrap_err();
    assert!(!site.path("tier 2").exists());

    copy.restore(&backup).unwrap();
    serve_whole(&site, copy, "tier");
}

fn reopened(site: &Site) -> Builder {
    builder(site, "data").danger_skip_rollback_check()
}

fn assert_refused(site: &Site, builder: Builder, why: fn(&OpenError) -> bool) {
    let with_tier = |config: &mut kvsev_server::Config| config.tier = Some(site.tier("tier"));
    let bytes = fs::read(site.path("tier")).unwrap();
    let admitted = config(with_tier).admit(&builder.inspect().unwrap().contents());
    let started = try_on(builder.build().unwrap(), with_tier).map(drop);
    assert!([admitted, started].map(tier_refusal).iter().all(why));
    assert!(fs::read(site.path("tier")).unwrap() == bytes);
}

fn spoil(site: &Site, key: &str) {
    let contents = at(site, "data", "head").inspect().unwrap();
    let record = contents.contents().get(key.as_bytes()).unwrap().unwrap();
    // A locator's first offset follows its kind, its secret and its length.
    let offset = record[1 + 24 + 4..].first_chunk().unwrap();
    let tier = File::options().write(true).open(site.path("tier")).unwrap();
    (tier.write_all_at(&[0; 16], u64::from_le_bytes(*offset))).unwrap();
}

#[test]
fn no_restored_backup_takes_the_tier_that_the_original_has_adopted() {
    let site = first_release();
    let mut stopped = at(&site, "data", "head").inspect().unwrap();
    stopped.attach(annex_of(Some(&site.tier("tier")), &stopped.contents()).unwrap());
    let head = stopped.backup(site.path("new backup")).unwrap();
    drop(stopped);
    let new = builder(&site, "data 3").expect_head(head);
    (site.tier("tier 3").restore(&new, &site.path("new backup"))).unwrap();
    assert_refused(&site, new, |it| matches!(it, OpenError::OtherStore));

    serve_whole(&site, at(&site, "data", "head"), "tier").stop();
    let old = at(&site, "data 2", "backup.head");
    old.restore(site.path("backup")).unwrap();
    assert_refused(&site, old, |it| matches!(it, OpenError::OtherStore));
    serve_whole(&site, reopened(&site), "tier");
}

#[test]
fn an_adoption_goes_on_after_a_crash_before_the_new_header() {
    let site = first_release();
    let before = fs::read(site.path("tier")).unwrap();
    serve_whole(&site, at(&site, "data", "head"), "tier").stop();
    let after = fs::read(site.path("tier")).unwrap();
    fs::write(site.path("tier"), &before).unwrap();
    serve_whole(&site, reopened(&site), "tier").stop();
    assert!(before != after && fs::read(site.path("tier")).unwrap() == after);
}

#[test]
fn the_first_releases_tier_is_adopted_with_one_lost_value_and_with_more_only_by_name() {
    let damaged = |site: &Site, danger_format| {
        let fixture = start_on(reopened(site).build().unwrap(), |config| {
            config.tier.insert(site.tier("tier")).danger_format = danger_format;
        });
        fixture.store.scrub().unwrap().damaged_keys.len()
    };
    let (one, two) = (first_release(), first_release());
    spoil(&one, "large");
    assert_eq!(damaged(&one, false), 1);

    spoil(&two, "large");
    spoil(&two, "replaced");
    assert_refused(&two, reopened(&two), |it| matches!(it, OpenError::Outdated));
    assert_eq!([damaged(&two, true), damaged(&two, false)], [2, 2]);
}

#[test]
#[ignore = "mounts a tmpfs"]
fn as_root_on_a_full_disk_the_first_releases_tier_is_served_and_adopted_later() {
    if std::env::var_os(ON_SMALL_DISK).is_none() {
        return run_on_small_disk();
    }
    let site = first_release();
    let before = fs::read(site.path("tier")).unwrap();
    // It leaves a page for the opening's own record, and no room for a reserve or a snapshot.
    fs::write(site.path("page"), [1]).unwrap();
    fs::write(site.path("ballast"), vec![1; 16 << 20]).unwrap_err();
    fs::remove_file(site.path("page")).unwrap();
    let store = at(&site, "data", "head").build().unwrap();
    let fixture = start_on(store, |config| config.tier = Some(site.tier("tier")));
    assert_eq!(
        fixture.connect().get("large"),
        hit("large", &"L".repeat(600))
    );
    assert!(fixture.store.scrub().unwrap().is_clean());
    fixture.stop();
    assert!(fs::read(site.path("tier")).unwrap() == before);

    fs::remove_file(site.path("ballast")).unwrap();
    serve_whole(&site, reopened(&site), "tier").stop();
    assert!(fs::read(site.path("tier")).unwrap() != before);
}
