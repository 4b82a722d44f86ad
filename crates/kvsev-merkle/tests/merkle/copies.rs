//! Exports, imports and scrubs.

use std::collections::BTreeMap;
use std::ops::Bound::Unbounded;

use kvsev_tree::Pinning;
use kvsev_tree::{Export, ExportCheck, Import, Map, PageLimit, RegionKind, Root, Write};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::{Digest, Sha256};

type Batch = Vec<(Vec<u8>, Option<Vec<u8>>)>;
type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;

fn random_batch(rng: &mut StdRng, writes: usize, keys: u32) -> Batch {
    let write = |_| {
        let key = rng.random_range(0..keys).to_string();
        let key = key.repeat(if rng.random_ratio(1, 200) { 5000 } else { 1 });
        let len = [0, 9, 100, 256, 257, 5000][rng.random_range(0..6)];
        let value = rng.random_ratio(2, 3).then(|| vec![rng.random(); len]);
        (key.into_bytes(), value)
    };
    (0..writes).map(write).collect()
}

fn apply(map: &mut Map, batch: &Batch) -> Root {
    let writes = Vec::from_iter(batch.iter().map(|(key, value)| Write {
        key,
        value: value.as_deref(),
    }));
    let update = map.prepare(&writes).unwrap();
    let root = update.new_root();
    map.apply(update);
    root
}

fn pairs(map: &Map, root: &Root) -> Pairs {
    let (pairs, bytes) = (usize::MAX, usize::MAX);
    let page = map.range(Unbounded, Unbounded, PageLimit { pairs, bytes });
    Pairs::from_iter(page.unwrap().confirm(root).unwrap().pairs)
}

/// The sound pairs, the damaged keys, and the count of other damage.
fn scrub(map: &Map, root: &Root) -> (u64, Vec<Vec<u8>>, u64) {
    let (mut found, mut next) = ((0, Vec::new(), 0), Some(0));
    while let Some(first) = next {
        let step = kvsev_tree::scrub(map, root, first);
        found.0 += step.sound_pairs;
        found.1.extend(step.damaged_keys);
        found.2 += step.other_damage;
        next = step.next;
    }
    found
}

#[test]
fn an_import_is_the_version_that_the_export_began_at() {
    // The sizes straddle those at which the tree gains a level, and an import's groups.
    for (seed, writes) in (0..).zip([0, 1, 6, 7, 36, 40, 190, 1000, 3000]) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let history = [(); 3].map(|()| random_batch(rng, writes, 5000));
        let (mut map, mut twin) = (Map::new(), Map::new());
        let mut root = Map::empty_root();
        for batch in &history {
            root = apply(&mut map, batch);
            apply(&mut twin, batch);
        }

        let (pin, mut export) = (map.pin(false), Export::default());
        let (mut import, mut check, mut piece) = (Import::new(), ExportCheck::new(), Vec::new());
        let len = [1, 200_000, 3_000_000][writes.div_ceil(200) % 3];
        while export
            .next_piece(map.at(&pin).unwrap(), len, &mut piece)
            .unwrap()
        {
            import.feed(&piece).unwrap();
            check.feed(&piece).unwrap();
            let later = random_batch(rng, 1 + len.min(writes) / 4, 5000);
            apply(&mut map, &later);
        }
        check.finish(&root).unwrap();
        let mut copy = import.finish(&root).unwrap();
        let expected = pairs(&twin, &root);
        assert_eq!(pairs(&copy, &root), expected);
        assert_eq!(scrub(&copy, &root), (expected.len() as u64, Vec::new(), 0));

        // The same writes give the same root only if the slots and the free list are the same.
        let next = random_batch(rng, 2000, 6000);
        assert_eq!(apply(&mut copy, &next), apply(&mut twin, &next));
    }
}

#[test]
fn no_altered_export_is_imported() {
    let (mut map, rng) = (Map::new(), &mut StdRng::seed_from_u64(1));
    let short = |(key, value): (Vec<u8>, Option<Vec<u8>>)| (key, value.map(|_| b"ab".to_vec()));
    let mut batch = || Batch::from_iter(random_batch(rng, 20, 12).into_iter().map(short));
    apply(&mut map, &batch());
    let root = apply(&mut map, &batch());
    let mut whole = Vec::new();
    let mut export = Export::default();
    export.next_piece(&map, usize::MAX, &mut whole).unwrap();
    let imports = |bytes: &[u8]| {
        let mut import = Import::new();
        import
            .feed(bytes)
            .and_then(|()| import.finish(&root))
            .is_ok()
    };

    assert!(imports(&whole));
    assert!(!imports(
        &[&whole[..], &[0, 0, 0, 0, 255, 255, 255, 255]].concat()
    ));
    for at in 0..whole.len().min(400) {
        assert!(!imports(&whole[..at]), "cut at {at}");
        for bit in [1, 0x80] {
            let mut flipped = whole.clone();
            flipped[at] ^= bit;
            assert!(!imports(&flipped), "flipped at {at}");
        }
    }
}

#[test]
fn an_import_follows_no_more_links_than_it_has_slots() {
    let hash = |parts: &[&[u8]]| <[u8; 32]>::from(Sha256::digest(parts.concat()));
    // Slot 1 links to slot 2, and that one back to slot 1.
    let slots = [[1, u32::MAX].as_slice(), &[2, 0, 0], &[1, 4, 0, 0]].concat();
    let slots = Vec::from_iter(slots.into_iter().flat_map(u32::to_le_bytes));
    let live_leaf = |words: &[u32]| {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        hash(&[&[0], &bytes])
    };
    let leaves = [
        hash(&[&[1, 0, 0, 0, 1]]),
        live_leaf(&[2, 0, 0]),
        live_leaf(&[1, 4, 0, 0]),
    ];
    let top = hash(&[&[3], leaves.as_flattened(), &[0; 64]]);

    for (live, is_possible) in [(2, true), (3, false), (1000, false)] {
        let counts = [3, live, 0].map(u32::to_be_bytes).concat();
        let root = Root::from_bytes(hash(&[&[4, 1], &counts, &top]));
        let (mut import, mut check) = (Import::new(), ExportCheck::new());
        let export = [&counts[..], &slots].concat();
        import.feed(&export).unwrap();
        check.feed(&export).unwrap();
        assert_eq!(import.finish(&root).is_ok(), is_possible, "{live} live");
        assert_eq!(check.finish(&root).is_ok(), is_possible, "{live} live");
    }
}

#[test]
fn a_scrub_lists_only_keys_that_fail_and_counts_the_rest() {
    let rng = &mut StdRng::seed_from_u64(2);
    let batch = random_batch(rng, 700, 900);
    let mut kinds_found = Vec::new();
    for _ in 0..60 {
        let mut map = Map::new();
        let root = apply(&mut map, &batch);
        let expected = pairs(&map, &root);
        let mut regions = map.danger_regions();
        let kind = [
            RegionKind::Header,
            RegionKind::Nodes,
            RegionKind::Slots,
            RegionKind::Records,
            RegionKind::OrderedIndex,
        ][rng.random_range(0..5)];
        regions.retain(|region| region.0 == kind);
        let (_, bytes) = regions.swap_remove(rng.random_range(0..regions.len()));
        bytes[rng.random_range(0..bytes.len())] ^= 1 << rng.random_range(0..8);

        let (sound, listed, other) = scrub(&map, &root);
        let fails = |key: &&Vec<u8>| map.get(key).and_then(|v| v.confirm(&root)).is_err();
        let failing = Vec::from_iter(expected.keys().filter(fails));
        assert!(listed.iter().all(|key| failing.contains(&key)), "{kind:?}");
        assert!(failing.len() == listed.len() || other > 0, "{kind:?}");
        assert_eq!(sound, (expected.len() - failing.len()) as u64, "{kind:?}");
        if !listed.is_empty() || other > 0 {
            kinds_found.push(kind);
        }
    }
    kinds_found.sort();
    kinds_found.dedup();
    assert_eq!(kinds_found.len(), 5);
}
