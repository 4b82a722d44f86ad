//! Snapshots, backups, scrubs and repairs, while the store serves.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use futures_lite::future::block_on;
use kvsev::Authority::NamedHead;
use kvsev::{BadInput, Batch, Error, FileProblem, OpenError, Repair, Store};
use kvsev_tree::RegionKind;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Site, pairs};
use crate::support::{damaged_key, garble, in_one_round, in_time, simulated, text, with_alarms};

fn filled(store: Store, count: u32) -> Store {
    let pair = |n| (format!("key {n}"), format!("value {n}."));
    store.load((0..count).map(pair)).unwrap();
    store
}

fn random_batch(rng: &mut StdRng) -> Batch {
    let mut batch = Batch::new();
    for _ in 0..rng.random_range(1..200) {
        let key = format!("key {}", rng.random_range(0..20_000));
        match [0, 30, 300, 5000].get(rng.random_range(0..6)) {
            Some(&len) => batch.insert(key, vec![rng.random(); len]),
            None => batch.remove(key),
        }
    }
    batch
}

/// Runs `work` until writes have been sealed while it ran.
fn under_load(store: &Store, mut work: impl FnMut() + Send) {
    let (done, sealed) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let rng = &mut StdRng::seed_from_u64(1);
            while !done.load(SeqCst) {
                store.commit(random_batch(rng)).unwrap();
                sealed.fetch_add(1, SeqCst);
            }
        });
        let working = scope.spawn(|| {
            while sealed.load(SeqCst) < 20 {
                work();
            }
        });
        let outcome = working.join();
        done.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn snapshots_in_the_background_trim_the_log_and_replay_to_the_same_root() {
    let (site, rng) = (Site::new(), &mut StdRng::seed_from_u64(2));
    let (twin, mut head) = (
        simulated(),
        site.builder().create().unwrap().close().unwrap(),
    );
    for _ in 0..3 {
        let (store, alarms) =
            with_alarms(site.under(NamedHead, Some(head)).snapshot_after(200_000));
        for round in 0..60 {
            let batches = [(); 3].map(|()| random_batch(rng));
            for store in [&store, &twin] {
                let commit = |batch| store.commit_async(batch);
                let writes = in_one_round(store, || batches.clone().map(commit));
                writes
                    .into_iter()
                    .for_each(|write| block_on(write).unwrap());
                if round == 40 {
                    store.clear().unwrap();
                }
            }
        }
        assert!(pairs(&store) == pairs(&twin));
        head = store.close().unwrap();
        assert_eq!(head.root(), twin.head().unwrap().root());
        assert_eq!((site.contents().len(), alarms.lock().len()), (2, 0));
    }
    assert!(!site.data().join("log-0000000000").exists());
}

#[test]
fn a_backup_of_a_busy_store_is_one_version_of_it() {
    let site = Site::new();
    let store = filled(site.builder().create().unwrap(), 20_000);
    let mut backups = Vec::new();
    under_load(&store, || {
        let path = site.path(&format!("backup {}", backups.len()));
        backups.push((store.backup(&path).unwrap(), path));
    });
    for (head, path) in &backups {
        let builder = site.builder().directory(path.with_extension("restored"));
        assert_eq!(builder.restore(path).unwrap(), *head);
        let restored = builder.expect_head(*head).build().unwrap();
        assert!(restored.scrub().unwrap().is_clean());
    }

    let path = &backups[0].1;
    assert!(matches!(store.backup(path), Err(Error::File(_))));
    let restore = |into| site.builder().directory(into).restore(path).unwrap_err();
    assert!(matches!(
        restore(site.data()),
        Error::Open(OpenError::Locked(_))
    ));
    drop(store);
    assert!(matches!(
        restore(site.data()),
        Error::Open(OpenError::NotEmpty(_))
    ));
    let mut bytes = std::fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
    assert!(matches!(restore(site.path("new")), Error::File(_)));
    assert!(!site.path("new").exists());
}

#[test]
fn a_scrub_lists_the_damaged_keys_of_a_store_in_memory() {
    let (store, alarms) = with_alarms(Store::builder().simulated());
    let store = filled(store, 5000);
    store.insert("long", "long value".repeat(1000)).unwrap();
    assert!(store.scrub().unwrap().is_clean());
    for text in ["value 4321.", "value 17.", "long valuelong"] {
        garble(&store, text);
    }
    let scrub = store.scrub().unwrap();
    assert_eq!(scrub.damaged_keys, [&b"key 17"[..], b"key 4321", b"long"]);
    assert_eq!((scrub.sound_pairs, scrub.other_damage), (4998, 0));
    assert_eq!(alarms.lock().len(), 1);

    // A key that is garbled itself is counted, and never listed under a wrong name.
    garble(&store, "key 2500value");
    let scrub = store.scrub().unwrap();
    assert!(scrub.damaged_keys.len() == 3 && scrub.other_damage > 0);
    assert!(matches!(
        store.repair(),
        Err(Error::BadInput(BadInput::NoDirectory))
    ));
}

#[test]
fn a_repair_rebuilds_each_kind_of_memory() {
    let site = Site::new();
    let store = filled(site.builder().create().unwrap(), 3000);
    store.snapshot().unwrap();
    store.remove("key 7").unwrap();
    let (expected, head) = (pairs(&store), store.head().unwrap());
    use RegionKind::{Header, Nodes, OrderedIndex, Records, Slots};
    for kind in [Header, Nodes, Slots, Records, OrderedIndex] {
        store.danger_tamper(|map, _| {
            let regions = map.danger_regions().into_iter();
            (regions.filter(|region| region.0 == kind)).for_each(|(_, bytes)| bytes.fill(0x33));
        });
        assert!(!store.scrub().unwrap().is_clean(), "{kind:?}");
        assert_eq!(store.repair().unwrap(), Repair::RebuiltMemory);
        assert!(store.scrub().unwrap().is_clean());
        assert!(pairs(&store) == expected && store.head().unwrap() == head);
    }
}

#[test]
fn scrubs_and_repairs_run_beside_writes_and_snapshots() {
    let site = Site::new();
    let store = filled(
        site.builder().snapshot_after(300_000).create().unwrap(),
        20_000,
    );
    under_load(&store, || {
        assert_eq!(store.repair().unwrap(), Repair::RebuiltMemory);
        assert!(store.scrub().unwrap().is_clean());
    });
    let (expected, head) = (pairs(&store), store.close().unwrap());
    assert!(pairs(&site.under(NamedHead, Some(head)).build().unwrap()) == expected);
}

#[test]
fn damaged_memory_never_replaces_good_files() {
    let site = Site::new();
    let first = site.builder().create().unwrap().close().unwrap();
    let (store, alarms) = with_alarms(site.under(NamedHead, Some(first)).snapshot_after(100_000));
    let store = filled(store, 1000);
    garble(&store, "value 500.");
    assert_eq!(damaged_key(store.snapshot()), None);
    assert_eq!(damaged_key(store.backup(site.path("backup"))), None);
    assert!(!site.path("backup").exists());
    store.insert("sets off a snapshot", [0; 100_000]).unwrap();
    let head = store.close().unwrap();
    assert_eq!(alarms.lock().len(), 3);

    assert!(
        site.contents()
            .keys()
            .all(|name| name.len() == "log-0000000000".len())
    );
    let store = site.under(NamedHead, Some(head)).build().unwrap();
    assert_eq!(text(&store, "key 500").unwrap(), "value 500.");
}

#[test]
fn damaged_files_are_found_and_rewritten_from_sound_memory() {
    let site = Site::new();
    let store = filled(site.builder().create().unwrap(), 1000);
    let spoil = |nth: usize, remove: bool| {
        let (name, mut bytes) = site.contents().into_iter().nth(nth).unwrap();
        bytes[200] ^= 1;
        let path = site.data().join(name);
        match remove {
            true => std::fs::remove_file(&path).unwrap(),
            false => std::fs::write(&path, bytes).unwrap(),
        }
        path
    };
    store.snapshot().unwrap();
    for (round, (nth, remove)) in [(0, false), (1, false), (0, true), (1, true)]
        .iter()
        .enumerate()
    {
        store.insert("round", round.to_string()).unwrap();
        let path = spoil(*nth, *remove);
        let fault = store.scrub().unwrap().damaged_file.unwrap();
        assert_eq!(fault.path(), path);
        assert_eq!(*fault.problem() == FileProblem::Missing, *remove);
        assert_eq!(store.repair().unwrap(), Repair::RewroteFiles(fault));
        assert!(store.scrub().unwrap().is_clean());
    }

    // With both damaged, neither replaces the other.
    let good = site.contents();
    let path = spoil(1, false);
    garble(&store, "value 500.");
    assert!(matches!(store.repair(), Err(Error::File(fault)) if fault.path() == path));
    std::fs::write(&path, &good[path.file_name().unwrap()]).unwrap();
    assert_eq!(store.repair().unwrap(), Repair::RebuiltMemory);
    assert_eq!(text(&store, "key 500").unwrap(), "value 500.");
}

#[test]
fn a_long_value_that_is_garbled_after_its_hashing_is_not_acknowledged() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let write = in_one_round(&store, || {
        let write = store.insert_async("long", [7; 10_000]);
        store.danger_tamper_queue(|mut regions| regions.last_mut().unwrap()[5000] ^= 1);
        write
    });
    damaged_key(block_on(write));
    store.insert("key", "value").unwrap();
    let head = store.close().unwrap();
    let store = site.under(NamedHead, Some(head)).build().unwrap();
    assert_eq!(store.len().unwrap(), 1);
}

#[test]
fn a_job_that_fails_alone_is_left_out_of_its_rounds_record() {
    let site = Site::new();
    let store = filled(site.builder().create().unwrap(), 1000);
    garble(&store, "value 500.");
    let [meets_damage, garbled, sound] = in_one_round(&store, || {
        let writes = ["key 500", "garbled", "sound"].map(|key| store.insert_async(key, [7; 3000]));
        let flip = |mut batches: Vec<&mut [u8]>| *batches[1].last_mut().unwrap() ^= 1;
        store.danger_tamper_queue(flip);
        writes
    });
    damaged_key(block_on(meets_damage));
    damaged_key(block_on(garbled));
    block_on(sound).unwrap();

    // A large batch that changes nothing is begun, and never finished.
    for _ in 0..2 {
        store.insert("large", [7; 300_000]).unwrap();
    }
    store.insert("last", "").unwrap();
    let head = store.close().unwrap();
    let store = site.under(NamedHead, Some(head)).build().unwrap();
    assert_eq!(store.len().unwrap(), 1003);
}

#[test]
fn a_store_whose_head_is_rolled_back_writes_nothing_to_its_log() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let old = store.danger_tamper(|_, epoch| epoch.clone());
    store.insert("key", "value").unwrap();
    store.remove("key").unwrap();
    store.clear().unwrap();
    let before = site.contents();
    store.danger_tamper(|_, epoch| *epoch = old);
    damaged_key(store.insert("key", "on the old head"));
    assert!(site.contents() == before);
}

#[test]
fn upkeep_inside_a_transaction_is_refused_and_does_not_hang() {
    in_time(|| {
        let site = Site::new();
        let store = site.builder().create().unwrap();
        let inside =
            store.transaction(|_| Ok::<_, Error>([store.snapshot(), store.backup("unused")]));
        for outcome in inside.unwrap() {
            assert!(matches!(
                outcome,
                Err(Error::BadInput(BadInput::WouldDeadlock))
            ));
        }
    });
}
