//! Log records that keep the start of a key's old value.

use kvsev::{Batch, Repair, Store};
use kvsev_shell::InspectionInsides;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Pairs, Site, pairs};
use crate::support::garble;

/// An item of the server's: data, and a trailer that a touch changes.
pub(super) fn item(len: usize, touches: u8) -> Vec<u8> {
    [vec![b'd'; len], vec![touches; 21]].concat()
}

fn size(site: &Site) -> usize {
    site.contents().values().map(Vec::len).sum()
}

fn reopen(site: &Site, store: Store) -> Store {
    let head = store.close().unwrap();
    site.builder().expect_head(head).build().unwrap()
}

#[test]
fn a_new_trailer_does_not_write_the_value_again() {
    let site = Site::new();
    let store = site.builder().snapshot_after(u64::MAX).create().unwrap();
    store.insert("item", item(900_000, 0)).unwrap();
    let before = size(&site);
    (1..=200).for_each(|n| store.insert("item", item(900_000, n)).unwrap());
    let written = size(&site) - before;
    assert!(written < 200 * 4500, "{written}");
    assert!(reopen(&site, store).get("item").unwrap() == Some(item(900_000, 200)));
}

#[test]
fn what_patches_keep_makes_a_snapshot_due_across_reopenings() {
    let site = Site::new();
    let builder = site.builder().snapshot_after(200_000);
    let has_snapshot = || {
        !site
            .contents()
            .contains_key(std::ffi::OsStr::new("log-0000000000"))
    };
    let mut head = builder.clone().create().unwrap().close().unwrap();
    // The value and four patches count 150,000 bytes, and the next five 60,000.
    for (touches, is_due) in [(0..5, false), (5..10, true)] {
        let store = builder.clone().expect_head(head).build().unwrap();
        touches.for_each(|n| store.insert("item", item(98_304, n)).unwrap());
        head = store.close().unwrap();
        assert_eq!(has_snapshot(), is_due);
    }
}

#[test]
fn a_garbled_old_value_does_not_reach_the_log() {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    let value = |word: &str| [word.as_bytes(), &item(50_000, 0)].concat();
    store.insert("item", value("victim")).unwrap();
    // The stored bytes then look just like the start of the next value.
    garble(&store, "victim");
    let (before, next) = (size(&site), [value("wictim"), vec![1]].concat());
    store.insert("item", &next).unwrap();
    assert!(size(&site) - before > 50_000);
    assert!(reopen(&site, store).get("item").unwrap() == Some(next));
}

fn random_value(random: &mut StdRng, old: Option<&Vec<u8>>) -> Vec<u8> {
    let mut value = old.cloned().unwrap_or_default();
    let added = match random.random_range(0..8) {
        _ if value.len() < 4096 => random.random_range(0..30_000),
        0 => {
            value.truncate(random.random_range(0..value.len()));
            0
        }
        1 => {
            value.truncate(value.len() / 4096 * 4096);
            0
        }
        2 => {
            let at = random.random_range(0..value.len());
            value[at] ^= 1;
            0
        }
        _ => {
            value.truncate(value.len() - 21);
            random.random_range(21..200)
        }
    };
    value.extend((0..added).map(|_| random.random::<u8>()));
    value
}

/// A few batches that may share an epoch, with several writes to one key, removals and clears.
fn random_writes(random: &mut StdRng, store: &Store, model: &mut Pairs) {
    for _ in 0..random.random_range(1..4) {
        if random.random_ratio(1, 25) {
            // What follows may still begin as the cleared values did.
            let last = model.pop_last();
            *model = Pairs::from_iter(last.clone());
            drop(store.transaction_async(move |tx| {
                tx.clear();
                last.iter().for_each(|(key, value)| tx.insert(key, value));
                Ok::<_, kvsev::Error>(())
            }));
        }
        let mut batch = Batch::new();
        for _ in 0..random.random_range(1..4) {
            let key = vec![random.random_range(0..4)];
            let value = random_value(random, model.get(&key));
            if random.random_ratio(1, 8) {
                batch.remove(&key);
                model.remove(&key);
            }
            if random.random_ratio(7, 8) {
                batch.insert(&key, &value);
                model.insert(key, value);
            }
        }
        drop(store.commit_async(batch));
    }
    store.flush().unwrap();
}

#[test]
fn mixed_writes_replay_as_the_model_has_them() {
    for seed in 0..4 {
        let (site, mut random) = (Site::new(), StdRng::seed_from_u64(seed));
        // With odd seeds, snapshots are written beside the writes.
        let builder = site
            .builder()
            .snapshot_after([u64::MAX, 60_000][usize::from(seed % 2 == 1)]);
        let (mut store, mut model) = (builder.clone().create().unwrap(), Pairs::new());
        for _ in 0..5 {
            (0..15).for_each(|_| random_writes(&mut random, &store, &mut model));
            assert!(store.scrub().unwrap().is_clean(), "seed {seed}");
            assert_eq!(
                store.repair().unwrap(),
                Repair::RebuiltMemory,
                "seed {seed}"
            );
            let builder = builder.clone().expect_head(store.close().unwrap());
            let files = builder.clone().inspect().unwrap();
            let found: Pairs = files.contents().pairs().map(Result::unwrap).collect();
            drop(files);
            store = builder.build().unwrap();
            assert!(found == model && pairs(&store) == model, "seed {seed}");
        }
        let head = store.backup(site.path("backup")).unwrap();
        let restored = builder.directory(site.path("restored"));
        restored.restore(site.path("backup")).unwrap();
        assert!(pairs(&restored.expect_head(head).build().unwrap()) == model);
    }
}
