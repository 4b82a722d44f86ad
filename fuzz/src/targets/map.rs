//! The map, while a script writes to it, reads it and rewrites any of its stored bytes.
//!
//! Each answer must be right or an error, and a sound map may give no error.

use kvsev_tree::{Export, Import, PageLimit, RegionKind, Write};

use super::Target;
use crate::model::{self, Model, Range};
use crate::{Input, Seed};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (32 << 20, 0),
};

const MOST_STEPS: usize = 24;

const WRITE: u8 = 0;
const WRITE_RUN: u8 = 1;
const GET: u8 = 2;
const RANGE: u8 = 3;
const AUDIT: u8 = 4;
const SAVE: u8 = 5;
const OVERWRITE: u8 = 6;
const COPY: u8 = 7;
const ROLL_BACK: u8 = 8;
const FILL: u8 = 9;

fn check(bytes: &[u8]) {
    let (mut input, mut model) = (Input(bytes), Model::default());
    let (mut saved, mut is_damaged) = (Vec::new(), false);
    for _ in 0..MOST_STEPS {
        let Some(step) = input.step() else { break };
        let answered = match step % 10 {
            WRITE => write(&mut model, &mut input),
            WRITE_RUN => write_run(&mut model, &mut input),
            GET => get(&model, input.short()),
            RANGE => range(&model, model::range(&mut input), input.byte().into()),
            AUDIT => audit(&model),
            SAVE => {
                let regions = model.map.danger_regions().into_iter();
                saved = regions
                    .map(|(kind, bytes)| (kind, bytes.to_vec()))
                    .collect();
                true
            }
            damage => {
                tamper(&mut model, damage, &saved, &mut input);
                is_damaged = true;
                true
            }
        };
        assert!(answered || is_damaged, "a sound map gave an error");
    }
    let mut some_keys = model.pairs.keys().step_by(model.pairs.len() / 8 + 1);
    assert!(some_keys.all(|key| get(&model, key)) || is_damaged);
}

/// Lengths gather at the edges: the longest inline value, and the largest shared cell.
fn value(code: u8) -> Option<Vec<u8>> {
    let len = match usize::from(code) {
        0..32 => return None,
        code @ 32..224 => code % 32,
        code @ 224..240 => code + 24,
        code => 4040 + code % 16 * 2,
    };
    Some(vec![code; len])
}

fn commit(model: &mut Model, batch: &[(Vec<u8>, Option<Vec<u8>>)]) -> bool {
    let writes = batch.iter().map(|(key, value)| Write {
        key,
        value: value.as_deref(),
    });
    model.commit(&Vec::from_iter(writes))
}

fn write(model: &mut Model, input: &mut Input<'_>) -> bool {
    let batch = (0..input.byte() % 8).map(|_| (input.short().to_vec(), value(input.byte())));
    commit(model, &Vec::from_iter(batch))
}

/// Writes or removes many keys that differ in their last byte.
fn write_run(model: &mut Model, input: &mut Input<'_>) -> bool {
    let (prefix, count, stride) = (input.short(), input.byte() % 128, input.byte());
    let value = value(input.byte().min(239));
    let batch = (0..count).map(|n| ([prefix, &[n.wrapping_mul(stride)]].concat(), value.clone()));
    commit(model, &Vec::from_iter(batch))
}

/// Like the other reads, it panics at a wrong answer, and says whether there was an answer.
fn get(Model { map, root, pairs }: &Model, key: &[u8]) -> bool {
    let expected = pairs.get(key).cloned();
    let one = map.get(key).and_then(|read| read.confirm(root));
    let many = map
        .get_many(&[key, b"a"])
        .and_then(|read| read.confirm(root));
    let proof = map.prove(key).and_then(|read| read.confirm(root));
    one.map(|found| assert_eq!(found, expected)).is_ok()
        & (many.map(|found| assert_eq!(found, [expected.clone(), pairs.get(&b"a"[..]).cloned()])))
            .is_ok()
        & (proof.map(|proof| assert_eq!(proof.verify(root, key), Ok(expected.as_deref())))).is_ok()
}

fn range(model: &Model, (start, end): Range<'_>, pairs: usize) -> bool {
    let (Model { map, root, .. }, expected) = (model, model.rows((start, end)));
    let page = map.range(
        start,
        end,
        PageLimit {
            pairs,
            bytes: pairs * 64,
        },
    );
    let page = page.and_then(|read| read.confirm(root)).map(|page| {
        let rows = Vec::from_iter(page.pairs.iter().map(|(key, value)| (&key[..], &value[..])));
        match page.complete {
            true => assert_eq!(rows, expected),
            false => assert!(!rows.is_empty() && expected.starts_with(&rows)),
        }
    });
    let proof = map
        .prove_range(start, end)
        .ok()
        .and_then(|read| read.confirm(root).ok());
    let proof = proof.map(|proof| assert_eq!(proof.verify(root, start, end), Ok(expected)));
    page.is_ok() && proof.is_some()
}

/// Counts the map, scrubs it, and copies it as a snapshot does.
fn audit(Model { map, root, pairs }: &Model) -> bool {
    let len = map.len().and_then(|read| read.confirm(root));
    let counted = len.map(|len| assert_eq!(len, pairs.len() as u64)).is_ok();

    let (mut next, mut sound) = (Some(0), 0);
    while let Some(step) = next.map(|first| kvsev_tree::scrub(map, root, first)) {
        assert!(step.next.is_none() || step.next > next);
        (next, sound) = (step.next, sound + step.sound_pairs);
    }
    assert!(sound <= pairs.len() as u64);

    let copy = || {
        let (mut export, mut import, mut piece) = (Export::default(), Import::new(), Vec::new());
        while export.next_piece(map, 512, &mut piece)? {
            import.feed(&piece)?;
        }
        import.finish(root)
    };
    let copy = copy().map(|copy| assert_eq!(model::contents(&copy, root).as_ref(), Some(pairs)));
    counted && sound == pairs.len() as u64 && copy.is_ok()
}

fn tamper(model: &mut Model, how: u8, saved: &[(RegionKind, Vec<u8>)], input: &mut Input<'_>) {
    let mut regions = model.map.danger_regions();
    if how == ROLL_BACK {
        let kinds = input.byte();
        for kind in (0..8).filter(|kind| kinds >> kind & 1 != 0) {
            let old = saved.iter().filter(|(it, _)| *it as u8 == kind);
            let new = regions.iter_mut().filter(|(it, _)| *it as u8 == kind);
            new.zip(old)
                .for_each(|((_, new), (_, old))| overwrite(new, old));
        }
        return;
    }
    let index = usize::from(input.byte()) % regions.len();
    let region = &mut *regions[index].1;
    let len = region.len().max(1);
    let at = input.number() % len;
    let bytes = match how {
        OVERWRITE => input.short().to_vec(),
        COPY => {
            let from = region[input.number() % len..].iter();
            from.take(input.byte().into()).copied().collect()
        }
        _ => {
            let pattern = input.short().iter().cycle();
            pattern.take(input.number().min(len)).copied().collect()
        }
    };
    overwrite(&mut region[at..], &bytes);
}

fn overwrite(region: &mut [u8], bytes: &[u8]) {
    let len = region.len().min(bytes.len());
    region[..len].copy_from_slice(&bytes[..len]);
}

fn seeds() -> Vec<Vec<u8>> {
    let before = Seed::of(&[WRITE_RUN, 1, b'a', 20, 7, 40, SAVE])
        .bytes(&[WRITE, 3, 1, b'a', 235, 1, b'b', 255, 2, b'a', 7, 0]);
    let after = Seed::of(&[GET, 2, b'a', 8, RANGE, 0, 1, b'a', 2, 0, 5, AUDIT])
        .bytes(&[WRITE_RUN, 1, b'a', 30, 14, 0, WRITE_RUN, 0, 9, 1, 50]);
    let mut damage = vec![vec![]];
    damage.extend((0..7).map(|kind| vec![ROLL_BACK, 1 << kind]));
    damage.extend((0..16).map(|region| vec![OVERWRITE, region, 4, 0, 4, 1, 0, 0, 0]));
    damage.extend((0..16).map(|region| vec![COPY, region, 16, 0, 32, 0, 16]));
    damage.extend((0..16).map(|region| vec![FILL, region, 0, 0, 4, 2, 0, 0, 0, 0, 9]));
    let script = |damage: &Vec<u8>| before.clone().bytes(damage).bytes(&after.0).0;
    damage.iter().map(script).collect()
}
