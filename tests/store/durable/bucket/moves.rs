//! Into a bucket and out of it, by a move or a backup.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use kvsev::{BadInput, Error, OpenError, OwnerKey, Store};

use super::{Cloud, assert_holds, fill, pairs};
use crate::durable::Site;

#[test]
fn a_store_moves_into_a_bucket_and_back_and_its_old_places_are_refused() {
    let (cloud, site) = (Cloud::new(), Site::new());
    let directory = |name| cloud.builder().directory(site.path(name));
    let store = directory("old").create().unwrap();
    fill(&store, 0..3);
    let running = cloud.builder().move_from(&directory("old"));
    assert!(matches!(running, Err(Error::Open(OpenError::Locked(_)))));
    let before = pairs(&store);
    store.close().unwrap();

    let store = cloud.builder().move_from(&directory("old")).unwrap();
    assert_holds(&store, &before);
    fill(&store, 3..6);
    let running = directory("new").move_from(&cloud.builder());
    assert!(matches!(running, Err(Error::Open(OpenError::Locked(_)))));
    let before = pairs(&store);
    store.close().unwrap();

    let occupied = directory("old").move_from(&cloud.builder());
    assert!(matches!(occupied, Err(Error::Open(OpenError::NotEmpty(_)))));
    assert_holds(
        &directory("new").move_from(&cloud.builder()).unwrap(),
        &before,
    );
    for old in [directory("old"), cloud.builder()] {
        assert!(matches!(
            old.build(),
            Err(Error::Open(OpenError::RolledBack { .. }))
        ));
    }
}

#[test]
fn a_move_that_is_refused_leaves_the_bucket_empty() {
    let site = Site::new();
    let cloud = Cloud {
        key: site.key.clone(),
        ..Cloud::new()
    };
    site.visit(kvsev::Authority::AuthVm, None, "old");
    let unwitnessed = site.builder().connect(site.address());
    let refusal = unwitnessed
        .bucket(cloud.bucket.clone())
        .move_from(&site.builder());
    assert!(matches!(
        refusal,
        Err(Error::BadInput(BadInput::BucketNeedsWitness))
    ));
    let without_its_daemon = cloud.builder().danger_skip_rollback_check();
    let refusal = without_its_daemon.move_from(&site.builder());
    assert!(matches!(
        refusal,
        Err(Error::Open(OpenError::OtherAnchor(_)))
    ));
    assert!(cloud.bucket.copy().is_empty());

    let with_it = cloud.builder().connect(site.address());
    let store = with_it.clone().move_from(&site.builder()).unwrap();
    let mut standby = with_it.standby().unwrap();
    store.insert("key", "new").unwrap();
    store.close().unwrap();
    assert_eq!(standby.wait().unwrap().get("key").unwrap().unwrap(), b"new");
}

#[test]
fn a_backup_comes_from_a_bucket_and_goes_into_an_empty_one() {
    let (cloud, site) = (Cloud::new(), Site::new());
    let store = cloud.begin();
    let files = cloud.builder().inspect().unwrap();
    let heads = [store.backup(site.path("0")), files.backup(site.path("1"))];
    let occupied = cloud.builder().restore(site.path("0"));
    assert!(matches!(occupied, Err(Error::Open(OpenError::NotEmpty(_)))));
    for (n, head) in heads.into_iter().map(Result::unwrap).enumerate() {
        let other = Cloud {
            key: cloud.key.clone(),
            ..Cloud::new()
        };
        assert_eq!(
            other.builder().restore(site.path(&n.to_string())).unwrap(),
            head
        );
        assert!(matches!(
            other.refusal(),
            Error::Open(OpenError::NoAnchor { .. })
        ));
        // A first opening that is cut short can be run again, either way.
        other.bucket.fail("landed");
        other.builder().expect_head(head).build().unwrap_err();
        other.bucket.mend();
        other
            .builder()
            .danger_skip_rollback_check()
            .standby()
            .unwrap();
        assert_holds(
            &other.builder().expect_head(head).build().unwrap(),
            &pairs(&store),
        );
    }
}

/// `KVSEV_WRITE_OBJECTS=1` makes this write the fixture, if there is none.
#[test]
fn version_1_of_the_objects_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/bucket-v1");
    let cloud = Cloud {
        key: OwnerKey::from_bytes(&[7; 32]),
        ..Cloud::new()
    };
    if std::env::var_os("KVSEV_WRITE_OBJECTS").is_some() {
        let store = cloud.begin();
        store.snapshot().unwrap();
        store.close().unwrap();
        let store = cloud.builder().build().unwrap();
        store.insert("other", "new").unwrap();
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("head"), store.close().unwrap().to_string()).unwrap();
        let objects = std::mem::take(&mut *cloud.bucket.objects.lock());
        (objects.iter()).for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    }
    for entry in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        (cloud.bucket.objects.lock()).insert(name, fs::read(entry.path()).unwrap());
    }
    let head = fs::read_to_string(folder.join("head"))
        .unwrap()
        .parse()
        .unwrap();
    *cloud.witness.register.record.lock() = Some(kvsev::WitnessRecord::new(head, [0; 16]));
    let builder = Store::builder().simulated().owner_key(cloud.key);
    let store = builder
        .bucket(cloud.bucket)
        .witness(Arc::new(cloud.witness))
        .build();
    let expected = [("key", "old"), ("other", "new")].map(|(k, v)| (k.into(), v.into()));
    assert_holds(&store.unwrap(), &expected.into());
}
