//! The indexes alone. Through the public interface, the wary pass would hide a wrong hint.

use std::collections::BTreeSet;
use std::ops::Bound;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Map, Write};

fn commit(map: &mut Map, keys: &[Vec<u8>], value: Option<&[u8]>) {
    let writes: Vec<_> = keys.iter().map(|key| Write { key, value }).collect();
    map.apply(map.prepare(&writes).unwrap());
}

fn assert_exact_hints(map: &Map, model: &BTreeSet<Vec<u8>>, probes: &[Vec<u8>]) {
    let size = map.header().unwrap().counts.size;
    let key_in = |slot: Option<u32>| map.records.peek_key(slot.unwrap());
    let mut unhashed = 0;
    for key in probes {
        let last = |end| {
            model
                .range::<[u8], _>((Bound::Unbounded, end))
                .next_back()
                .map(Vec::as_slice)
        };
        let [floor] = map.order.floors(&map.records, &[key]);
        assert_eq!(key_in(floor), last(Bound::Included(key)), "{key:?}");
        if model.contains(key) {
            assert_eq!(
                key_in(map.order.before(floor.unwrap())),
                last(Bound::Excluded(key))
            );
            let mut candidates = map.hashes.candidates(map.hashes.hash(key), size);
            unhashed += usize::from(!candidates.any(|slot| Some(slot) == floor));
        }
    }
    // The hash index is seeded at random, and may drop an entry once in a long while.
    assert!(
        unhashed <= 2 + probes.len() / 500,
        "{unhashed} keys are not in the hash index"
    );
}

#[test]
fn hints_are_exact_while_the_map_grows_and_shrinks() {
    let shapes: [fn(&mut StdRng) -> Vec<u8>; 3] = [
        |rng| rng.random::<[u8; 3]>().into(),
        |rng| {
            (0..rng.random_range(0..12))
                .map(|_| [0, 1, 0xff][rng.random_range(0..3)])
                .collect()
        },
        |rng| {
            format!(
                "{}{}",
                "/".repeat(rng.random_range(30..40)),
                rng.random_range(0..9999)
            )
            .into()
        },
    ];
    for (seed, shape) in (0..).zip(shapes) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut map, mut model) = (Map::new(), BTreeSet::new());
        for round in 0..48 {
            let mut keys: Vec<_> = (0..600).map(|_| shape(rng)).collect();
            if round % 24 < 14 {
                commit(&mut map, &keys, Some(b""));
                model.extend(keys.iter().cloned());
            } else {
                // A whole stretch of keys, and a share of all the others.
                let stretch = model.range(keys[0].clone()..).take(400);
                let doomed: Vec<_> = stretch
                    .chain(model.iter().filter(|_| rng.random_ratio(1, 4)))
                    .cloned()
                    .collect();
                commit(&mut map, &doomed, None);
                model = &model - &doomed.into_iter().collect();
            }
            keys.extend(model.iter().step_by(7).cloned());
            assert_exact_hints(&map, &model, &keys);
        }
    }
}

#[test]
fn the_fast_path_answers_at_every_depth() {
    let mut map = Map::new();
    let mut keys = (0_u32..).map(|number| number.to_be_bytes().to_vec());
    for count in [1, 3, 1, 19, 1, 100, 500, 2500, 12_500] {
        let batch: Vec<_> = keys.by_ref().take(count).collect();
        commit(&mut map, &batch, Some(b"value"));
        let (value, root) = map.get_present(&batch[count - 1]).unwrap();
        assert_eq!(
            (value.unwrap(), root),
            (b"value".to_vec(), map.header().unwrap().root())
        );
    }
}
