//! The files that each version of the format gave, which every later release must open.
//!
//! `KVSEV_WRITE_FIXTURE=DIR` makes the last test write a new fixture there.

use std::fs;
use std::path::{Path, PathBuf};

use kvsev::{Batch, Builder, Head, OwnerKey, Store};

use super::{Pairs, pairs};
use crate::support::simulated;

const VERSIONS: [&str; 3] = ["v1", "v2", "v3"];

fn builder(directory: &Path) -> Builder {
    let builder = Store::builder().simulated().directory(directory);
    builder.owner_key(OwnerKey::from_bytes(&[7; 32]))
}

/// Free slots, and values of each kind: empty, inline, behind a digest, in a cell of their own.
fn early_writes(store: &Store) {
    let sized = [0, 3, 256, 257, 5000].map(|len| (format!("{len} bytes"), vec![b'v'; len]));
    store.insert("cleared", "").unwrap();
    store.clear().unwrap();
    store.load(sized).unwrap();
    store
        .load((0..30).map(|n| (format!("key {n}"), "old")))
        .unwrap();
    store.remove("key 12").unwrap();
    store.remove("key 3").unwrap();
}

/// Their root depends on which slots they take from the free list, and on the order in which they
/// give others back.
fn late_writes(store: &Store) {
    let mut batch = Batch::new();
    batch.insert("", "the empty key");
    batch.insert("key 5", "new");
    batch.remove("3 bytes");
    for n in (0..40).map(|n| n * 7 % 36) {
        match n % 3 {
            0 => batch.insert(format!("key {n}"), "from one batch"),
            1 => batch.remove(format!("key {n}")),
            _ => batch.insert(format!("added {n}"), ""),
        }
    }
    batch.remove("added 2");
    store.commit(batch).unwrap();
    store.load([("z", ""), ("y", ""), ("x", "")]).unwrap();
    store.insert(b"\xff\x00", "last").unwrap();
}

/// Two patches that leave the value as it was, since the fixtures before version 3 have none.
fn patches(store: &Store) {
    for len in [5001, 5000] {
        store.insert("5000 bytes", vec![b'v'; len]).unwrap();
    }
}

/// A snapshot, a log with a new line in it, and a backup. Returns the heads of the last two.
fn write_fixture(place: &Path) -> [Head; 2] {
    let builder = builder(&place.join("data"));
    let store = builder.clone().create().unwrap();
    early_writes(&store);
    let backup = store.backup(place.join("backup")).unwrap();
    store.snapshot().unwrap();
    drop(store);
    let store = builder.expect_head(backup).build().unwrap();
    patches(&store);
    late_writes(&store);
    [store.close().unwrap(), backup]
}

fn expected() -> [Pairs; 2] {
    let store = simulated();
    early_writes(&store);
    let early = pairs(&store);
    late_writes(&store);
    [pairs(&store), early]
}

fn copy_of_data(fixture: &Path) -> tempfile::TempDir {
    let place = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture.join("data"))
        .unwrap()
        .map(Result::unwrap)
    {
        fs::copy(file.path(), place.path().join(file.file_name())).unwrap();
    }
    place
}

fn check_fixture(fixture: &Path, [last, backup]: [Head; 2]) {
    let place = copy_of_data(fixture);
    let store = builder(place.path()).expect_head(last).build().unwrap();
    let builder = builder(&place.path().join("restored"));
    assert_eq!(builder.restore(fixture.join("backup")).unwrap(), backup);
    let restored = builder.expect_head(backup).build().unwrap();
    assert_eq!([pairs(&store), pairs(&restored)], expected());
    assert!(store.scrub().unwrap().is_clean());

    // This release's records then follow the fixture's in one log.
    store.insert("later", "").unwrap();
    let builder = self::builder(place.path()).expect_head(store.close().unwrap());
    assert_eq!(
        builder.build().unwrap().len().unwrap(),
        expected()[0].len() as u64 + 1
    );
}

#[test]
fn the_fixture_of_each_version_opens() {
    for version in VERSIONS {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fixtures")
            .join(version);
        let heads = fs::read_to_string(fixture.join("heads")).unwrap();
        let heads = Vec::from_iter(heads.lines().map(|line| line.parse().unwrap()));
        check_fixture(&fixture, heads.try_into().unwrap());
    }
}

#[test]
fn a_log_of_version_2_gets_no_patch() {
    let place = copy_of_data(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v2"));
    let store = (builder(place.path()).danger_skip_rollback_check().build()).unwrap();
    let growth = |log| {
        let size = || fs::metadata(place.path().join(log)).unwrap().len();
        let before = size();
        patches(&store);
        size() - before
    };
    assert!(growth("log-0000000001") > 10_000);
    store.snapshot().unwrap();
    assert!(growth("log-0000000002") < 3000);
}

#[test]
fn the_version_that_is_written_has_a_fixture() {
    let temporary = tempfile::tempdir().unwrap();
    let place =
        std::env::var_os("KVSEV_WRITE_FIXTURE").map_or(temporary.path().into(), PathBuf::from);
    let heads = write_fixture(&place);
    fs::write(place.join("heads"), format!("{}\n{}\n", heads[0], heads[1])).unwrap();
    fs::remove_file(place.join("data/reserve")).unwrap();
    check_fixture(&place, heads);
    let version = fs::read(place.join("backup")).unwrap()[12];
    assert_eq!(VERSIONS.last().unwrap(), &format!("v{version}"));
}
