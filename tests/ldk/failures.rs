//! What LDK hears when something is wrong.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use kvsev::{Acknowledge, Cause, Outcome, Store};
use kvsev_ldk::{Error, LdkStore};
use lightning::io::{self, ErrorKind};
use lightning::util::persist::{
    KVStoreSync, MigratableKVStoreSync, PageToken, PaginatedKVStoreSync,
};

use crate::support::{FileWitness, all_pages, cause, durable, fill, garble, simulated};

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: io::Result<T>) -> (ErrorKind, Error) {
    let error = outcome.unwrap_err();
    (error.kind(), *cause(&error))
}

#[test]
fn bad_names_and_tokens_are_refused() {
    let (store, ldk) = simulated();
    let (long, bad_name) = ("a".repeat(121), (ErrorKind::InvalidInput, Error::BadName));
    for bad in ["a/b", "a\nb", "é", "..", &long, ""] {
        for (primary, secondary, key) in [(bad, "b", "c"), ("a", bad, "c"), ("a", "b", bad)] {
            if secondary.is_empty() {
                continue;
            }
            let write = ldk.write(primary, secondary, key, vec![]);
            assert_eq!(refusal(write), bad_name);
            assert_eq!(refusal(ldk.read(primary, secondary, key)), bad_name);
            assert_eq!(refusal(ldk.remove(primary, secondary, key, true)), bad_name);
        }
        assert_eq!(refusal(ldk.list(bad, "b")), bad_name);
        assert_eq!(refusal(ldk.list_paginated(bad, "b", None)), bad_name);
        let prefixed = LdkStore::with_prefix(store.clone(), bad);
        assert_eq!(prefixed.unwrap_err(), Error::BadName);
    }
    for bad in ["", "ff", "+fffffffffffffff", "FFFFFFFFFFFFFFFF", &long] {
        let page = ldk.list_paginated("n", "", Some(PageToken::new(bad.into())));
        assert_eq!(refusal(page), (ErrorKind::InvalidInput, Error::BadToken));
    }
    assert!(store.is_empty().unwrap());
}

#[test]
fn only_an_absent_key_is_not_found() {
    let (store, ldk) = simulated();
    let read = |key| ldk.read("n", "", key).unwrap_err();
    fill(&ldk, 1, b"a monitor");
    assert_eq!(read("key").kind(), ErrorKind::NotFound);
    ldk.remove("n", "", "key", false).unwrap();

    garble(&store, "a monitor");
    assert_eq!(read("key0").kind(), ErrorKind::InvalidData);
    assert!(matches!(cause(&read("key0")), kvsev::Error::Damaged(_)));

    store.close().unwrap();
    for error in [
        read("key"),
        ldk.write("n", "", "key", vec![]).unwrap_err(),
        ldk.remove("n", "", "key", true).unwrap_err(),
        ldk.list("n", "").unwrap_err(),
        ldk.list_paginated("n", "", None).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Other);
        let as_std = std::io::Error::from(error).downcast();
        assert!(matches!(as_std, Ok(kvsev::Error::Closed)), "{as_std:?}");
    }
}

#[test]
fn foreign_pairs_under_the_prefix_are_errors() {
    let (store, ldk) = simulated();
    let keys = ["ldk/s", "ldk/i/n//key", "ldk/o/n//0"];
    store.load(keys.map(|key| (key, "mine"))).unwrap();
    let foreign = (ErrorKind::InvalidData, Error::ForeignPair);
    assert_eq!(refusal(ldk.write("n", "", "new", vec![])), foreign);
    assert_eq!(refusal(ldk.remove("n", "", "key", false)), foreign);
    assert_eq!(refusal(ldk.list("n", "")), foreign);
    assert_eq!(refusal(ldk.list_paginated("n", "", None)), foreign);
    assert_eq!(refusal(ldk.list_all_keys()), foreign);
    assert_eq!(store.len().unwrap(), 3);
}

#[test]
fn an_indeterminate_write_is_an_error_that_can_be_resolved() {
    for acknowledge in [Acknowledge::Sealed, Acknowledge::Queued] {
        let folder = tempfile::tempdir().unwrap();
        let witness = FileWitness::new(folder.path());
        let builder = Store::builder().simulated().acknowledge(acknowledge);
        let store = builder.witness(witness.clone()).build().unwrap();
        let ldk = LdkStore::new(store.clone());

        let calls: [&dyn Fn() -> _; 2] = [&|| ldk.write("n", "", "key", vec![]), &|| {
            ldk.remove("n", "", "key", false)
        }];
        for (call, keys_left) in calls.into_iter().zip([1, 0]) {
            witness.is_mute.store(true, Ordering::SeqCst);
            let error = call().unwrap_err();
            let kvsev::Error::Indeterminate(write) = cause(&error) else {
                panic!("{error}");
            };
            witness.is_mute.store(false, Ordering::SeqCst);
            assert_eq!(store.resolve(write).unwrap(), Outcome::Applied);
            assert_eq!(ldk.list("n", "").unwrap().len(), keys_left);
        }
    }
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn as_root_a_full_disk_takes_removals_in_their_turn() {
    use lightning::util::persist::KVStore;

    let folder = tempfile::tempdir().unwrap();
    // The disk lasts until the holder's input is closed.
    let script = r#"mount -t tmpfs -o size=8m none "$0"; cd "$0"; echo mounted; read -r _"#;
    let mut holder = Command::new("unshare")
        .args(["--mount", "--propagation", "private", "sh", "-ec", script])
        .arg(folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(holder.stdout.take().unwrap()).lines();
    assert_eq!(said.next().unwrap().unwrap(), "mounted");
    let disk = PathBuf::from(format!("/proc/{}/cwd", holder.id()));

    let store = durable(&disk.join("data")).create().unwrap();
    let ldk = LdkStore::new(store.clone());
    let write = |key: &str| KVStoreSync::write(&ldk, "n", "", key, vec![0; 50_000]);
    fill(&ldk, 2, b"old");
    let mut filler = File::create(disk.join("filler")).unwrap();
    std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
    let full = (0..200).find_map(|n| write(&n.to_string()).err()).unwrap();
    let is_disk = matches!(cause(&full), kvsev::Error::NotApplied(Cause::Disk(_)));
    assert!(is_disk, "{full}");

    KVStoreSync::remove(&ldk, "n", "", "key0", false).unwrap();
    assert!(!all_pages(&ldk, "n").unwrap().contains(&"key0".into()));

    let removal = KVStore::remove(&ldk, "n", "", "key1", false);
    store.flush().unwrap();
    drop(filler);
    fs::remove_file(disk.join("filler")).unwrap();
    write("key1").unwrap();
    pollster::block_on(removal).unwrap();
    let value = KVStoreSync::read(&ldk, "n", "", "key1").unwrap();
    assert_eq!(value.len(), 50_000);

    store.close().unwrap();
    holder.wait().unwrap();
}
