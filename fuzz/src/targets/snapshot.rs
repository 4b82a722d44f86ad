//! Snapshots. The target seals the fuzzer's slots under the root that they hash to, so that even
//! those which no store would write are loaded, and then used.
//!
//! What loads must have the sealed root, and may make up no pair.

use std::ops::Bound::{Included, Unbounded};

use auth_protocol::Head;
use kvsev_tree::{Export, Map, Root, Row, Write};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::Target;
use crate::files::{self, STORE_ID};
use crate::model::{Model, NO_LIMIT};
use crate::{Input, Seed};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (2 << 20, 256),
};

/// The root and the pairs of an export, by `docs/spec/files.md` and `docs/spec/proofs.md`.
fn read_export(mut bytes: &[u8]) -> Option<([u8; 32], Vec<Row<'_>>)> {
    let hash = |parts: &[&[u8]]| <[u8; 32]>::from(Sha256::digest(parts.concat()));
    let word = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let (counts, mut level, mut pairs) = (bytes.split_off(..12)?, Vec::new(), Vec::new());
    while !bytes.is_empty() {
        let (link, key_len) = (word(&mut bytes)?, word(&mut bytes)?);
        if key_len == u32::MAX {
            let domain = if level.is_empty() { 1 } else { 2 };
            level.push(hash(&[&[domain], &link.to_be_bytes()]));
            continue;
        }
        let value_len = word(&mut bytes)?;
        let key = bytes.split_off(..key_len as usize)?;
        let value = bytes.split_off(..value_len as usize)?;
        let (words, digest) = (
            [link, key_len, value_len].map(u32::to_be_bytes),
            hash(&[value]),
        );
        let committed = if value_len > 256 { &digest } else { value };
        level.push(hash(&[&[0], words.as_flattened(), key, committed]));
        pairs.push((key, value));
    }
    let [size, live] = [0, 1].map(|at| u32::from_be_bytes(counts.as_chunks().0[at]) as usize);
    if size != level.len() || live >= size {
        return None;
    }
    loop {
        level.resize(level.len().next_multiple_of(5), [0; 32]);
        level = level
            .chunks(5)
            .map(|five| hash(&[&[3], five.as_flattened()]))
            .collect();
        if let [top] = level[..] {
            return Some((hash(&[&[4, 1], counts, &top]), pairs));
        }
    }
}

fn export(map: &Map, piece_len: usize) -> Option<Vec<Vec<u8>>> {
    let (mut export, mut piece, mut pieces) = (Export::default(), Vec::new(), Vec::new());
    while export.next_piece(map, piece_len, &mut piece).ok()? {
        pieces.push(piece.clone());
    }
    Some(pieces)
}

/// The input alters the prologue and the sealed file, and gives where the export is cut, and its bytes.
fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (mut edits, cut, slots) = (Input(input.short()), input.number(), input.0);
    let expected = read_export(slots);
    let root = expected.as_ref().map_or([0; 32], |(root, _)| *root);

    let earlier = Head::first(*STORE_ID, [1; 32]);
    let head = earlier.renewed(root).unwrap();
    let prologue = [head.as_bytes(), &files::line_terms(), earlier.as_bytes()].concat();
    let altered = edits.alter(&prologue);
    let (_place, directory) = files::directory();
    let mut file = directory.snapshot(1).unwrap();
    let (first, second) = slots
        .split_at_checked(cut)
        .filter(|_| cut > 0)
        .unwrap_or((slots, &[]));
    for record in [&altered, first, second] {
        file.put_record(record).unwrap();
    }
    let is_sound = !files::alter(file.path(), &mut edits) && altered == prologue;
    directory.log(1).unwrap();

    let (loaded, checked) = (directory.replay(true), directory.replay(false));
    if is_sound && second.is_empty() {
        assert_eq!(checked.is_ok(), expected.is_some());
    }
    let Ok(loaded) = loaded else { return };
    assert_eq!(checked.unwrap().sealed, loaded.sealed);
    let sealed_root = loaded.sealed.unwrap().root();
    assert_eq!(loaded.map.len().unwrap().root(), sealed_root);
    // A file that is cut short between two records may still hold a whole export.
    if let Some((root, pairs)) = expected.filter(|_| is_sound) {
        assert_eq!(*sealed_root.as_bytes(), root);
        exercise(loaded.map, sealed_root, &pairs);
    }
}

/// Its links may be in any order, so a read may fail or miss. It may not make up a pair.
fn exercise(mut map: Map, root: Root, pairs: &[Row<'_>]) {
    for &(key, _) in pairs.iter().take(8).chain([&(&b"absent"[..], &[][..])]) {
        if let Ok(Some(value)) = map.get(key).and_then(|read| read.confirm(&root)) {
            assert!(pairs.contains(&(key, &value)));
        }
        _ = map.prove(key);
        _ = map.prove_range(Included(key), Unbounded);
    }
    if let Ok(page) = map
        .range(Unbounded, Unbounded, NO_LIMIT)
        .and_then(|read| read.confirm(&root))
    {
        assert!(
            page.pairs
                .iter()
                .all(|(key, value)| pairs.contains(&(key, value)))
        );
    }
    kvsev_tree::scrub(&map, &root, 0);
    let removals = pairs
        .iter()
        .step_by(2)
        .map(|&(key, _)| Write { key, value: None });
    let insert = Write {
        key: b"new",
        value: Some(b""),
    };
    for writes in [vec![insert], removals.collect()] {
        if let Ok(update) = map.prepare(&writes) {
            map.apply(update);
        }
    }
    export(&map, usize::MAX);
}

fn seeds() -> Vec<Vec<u8>> {
    let (mut model, mut seeds) = (Model::default(), Vec::new());
    for n in 0..32_u8 {
        if [0, 1, 4, 5, 9, 31].contains(&n) {
            let pieces = export(&model.map, 40).unwrap();
            assert_eq!(
                read_export(&pieces.concat()).unwrap().0,
                *model.root.as_bytes()
            );
            for (edits, cut) in [
                (&[][..], 0),
                (&[0, 0], pieces[0].len()),
                (&[1, 9, 0, 1, 1], 0),
            ] {
                seeds.push(
                    Seed::default()
                        .short(edits)
                        .number(cut)
                        .bytes(&pieces.concat())
                        .0,
                );
            }
        }
        let value = vec![n; if n == 6 { 257 } else { 2 }];
        let write = match n % 8 {
            7 => Write {
                key: &[(n - 2) * 5 % 32],
                value: None,
            },
            _ => Write {
                key: &[n * 5 % 32],
                value: Some(&value),
            },
        };
        assert!(model.commit(&[write]));
    }
    seeds
}
