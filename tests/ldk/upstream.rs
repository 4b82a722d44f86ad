//! LDK's own tests, which `build.rs` finds.
//!
//! They cover reads, writes, removals and lists, two nodes' monitors through payments and a forced
//! close, migration, and pages. LDK's other tests of its stores look at their files or private
//! state, and are not run.

use std::panic::AssertUnwindSafe;

use kvsev_ldk::LdkStore;
use lightning::io;
use lightning::util::persist::KVStoreSync;
use lightning_persister::fs_store::v1::FilesystemStore;
use lightning_persister::fs_store::v2::FilesystemStoreV2;

use crate::support::{cause, durable, simulated};

#[allow(clippy::all, reason = "it is LDK's code")]
mod utilities {
    include!(concat!(env!("OUT_DIR"), "/utilities.rs"));
}

#[allow(clippy::all, reason = "it is LDK's code")]
mod pages {
    use kvsev_ldk::{LdkStore, PAGE_KEYS as PAGE_SIZE};

    /// Stands in for the store that these tests were written for.
    struct FilesystemStoreV2;

    impl FilesystemStoreV2 {
        fn new(_: std::path::PathBuf) -> Result<LdkStore, kvsev::Error> {
            kvsev::Store::simulated().map(LdkStore::new)
        }
    }

    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}

/// LDK's test wants a write under a bad name to panic. The adapter returns an error.
struct PanicsOnBadNames(AssertUnwindSafe<LdkStore>);

impl KVStoreSync for PanicsOnBadNames {
    fn read(&self, primary: &str, secondary: &str, key: &str) -> io::Result<Vec<u8>> {
        self.0.read(primary, secondary, key)
    }

    fn write(&self, primary: &str, secondary: &str, key: &str, value: Vec<u8>) -> io::Result<()> {
        (self.0.write(primary, secondary, key, value))
            .inspect_err(|error| assert_ne!(cause::<kvsev_ldk::Error>(error), &BAD_NAME))
    }

    fn remove(&self, primary: &str, secondary: &str, key: &str, lazy: bool) -> io::Result<()> {
        self.0.remove(primary, secondary, key, lazy)
    }

    fn list(&self, primary: &str, secondary: &str) -> io::Result<Vec<String>> {
        self.0.list(primary, secondary)
    }
}

const BAD_NAME: kvsev_ldk::Error = kvsev_ldk::Error::BadName;

#[test]
fn reads_writes_removals_and_lists() {
    let ldk = PanicsOnBadNames(AssertUnwindSafe(simulated().1));
    utilities::do_read_write_remove_list_persist(&ldk);
}

#[test]
fn two_nodes_keep_their_monitors_in_one_durable_store() {
    let folder = tempfile::tempdir().unwrap();
    let store = durable(&folder.path().join("data")).create().unwrap();
    let node = |name| LdkStore::with_prefix(store.clone(), name).unwrap();
    utilities::do_test_store(&node("alice"), &node("bob"));
}

#[test]
fn data_migrates_from_and_to_ldks_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut old = FilesystemStore::new(folder.path().join("old"));
    utilities::do_test_data_migration(&mut old, &mut simulated().1);
    let mut new = FilesystemStoreV2::new(folder.path().join("new")).unwrap();
    utilities::do_test_data_migration(&mut simulated().1, &mut new);
}

#[test]
fn data_migrates_through_futures() {
    let (source, target) = (simulated().1, simulated().1);
    pollster::block_on(utilities::do_test_data_migration_async(&source, &target));
}
