//! The indexes and the allocator only give hints, so damage to them loses no record.

use std::ops::Bound::Unbounded;

use kvsev_tree::RegionKind::{Allocator, HashIndex, OrderedIndex, Slots};
use rand::RngExt;

use crate::damage::garble;
use crate::support::*;

/// Too many for the last resort, a walk from the first key, to reach.
const MANY: u32 = 3000;

fn even_keys() -> Subject {
    Subject::with((0..MANY).map(|number| put((2 * number).to_be_bytes(), "value")))
}

#[test]
fn either_index_alone_finds_every_key() {
    for lost in [HashIndex, OrderedIndex] {
        let (mut subject, rng) = (even_keys(), &mut rng(1));
        subject
            .regions(lost)
            .into_iter()
            .for_each(|region| rng.fill(region));
        subject.read_all().unwrap();
        subject.commit((0..MANY).map(|number| put((2 * number).to_be_bytes(), "a longer value")));
        subject.read_all().unwrap();
        for reading in READINGS {
            let (version, all) = ((&subject.map).into(), (Unbounded, Unbounded));
            let scan = check_scan(
                version,
                &subject.root,
                &subject.model,
                &all,
                NO_LIMIT,
                reading,
            );
            assert_eq!(scan.is_err(), reading.reverse && lost == OrderedIndex);
        }
    }
}

#[test]
fn a_stale_ordered_index_neither_hides_keys_nor_breaks_links() {
    let mut subject = even_keys();
    let old = subject.snapshot();
    let odd = || (2 * MANY - 199..2 * MANY).step_by(2).map(u32::to_be_bytes);
    subject.commit(odd().map(|key| put(key, "new")));
    subject.replay(&old, OrderedIndex);
    subject
        .regions(HashIndex)
        .into_iter()
        .for_each(|region| region.fill(0));

    odd().for_each(|key| subject.read(&key).unwrap());
    subject.commit([remove((2 * MANY - 100).to_be_bytes())]);
    subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap();
}

#[test]
fn searches_go_around_a_damaged_record_that_guides_them() {
    // Loading in order leaves 31 slots in a chunk, and slot 31 * 31 * 2 first under an upper chunk.
    let (mut subject, victim) = (even_keys(), 31 * 31 * 2);
    subject.regions(Slots)[0][16 * victim..][..16].fill(0xaa);
    let victim = 2 * (u32::try_from(victim).unwrap() - 1);
    for absent in (victim - 301..victim + 2000)
        .step_by(46)
        .chain([victim - 3, victim + 3])
    {
        assert_eq!(
            subject.read(&absent.to_be_bytes()).is_ok(),
            absent.abs_diff(victim) > 1
        );
    }
}

#[test]
fn a_hint_at_another_keys_record_is_not_believed() {
    let mut subject = Subject::with([put("a", "1"), put("b", "2")]);
    for entry in subject.regions(HashIndex)[1]
        .chunks_mut(8)
        .filter(|entry| entry[4] != 0)
    {
        entry[4] ^= 3;
    }
    subject.read(b"a").unwrap();
    subject.read(b"b").unwrap();
}

#[test]
fn a_damaged_allocator_destroys_no_record() {
    for seed in 0..60 {
        let (mut subject, rng) = (Subject::new(), &mut rng(seed));
        let mut history = vec![];
        for _ in 0..12 {
            let removal_share = [0.0, 0.3, 0.9][rng.random_range(0..3)];
            subject.commit(
                (0..80)
                    .map(|_| {
                        let value = vec![rng.random(); 8 * rng.random_range(0..3)];
                        (
                            vec![rng.random_range(0..150)],
                            (!rng.random_bool(removal_share)).then_some(value),
                        )
                    })
                    .chain([put("kept", "")])
                    .collect::<Batch>(),
            );
            subject.read_all().unwrap();
            history.push(subject.snapshot());
            match rng.random_range(0..3) {
                0 => subject.replay(&history[rng.random_range(0..history.len())], Allocator),
                _ => garble(&mut subject, Allocator, rng),
            }
        }
    }
}

#[test]
fn an_entry_that_points_at_another_slots_cell_does_not_destroy_it() {
    for len in [10, 5000] {
        for write in [put("a", vec![3; len]), remove("a")] {
            let mut subject = Subject::with([put("a", vec![1; len]), put("b", vec![2; len])]);
            let batch = vec![write];
            let update = subject.map.prepare(&writes(&batch)).unwrap();
            subject.regions(Slots)[0].copy_within(32..48, 16);
            subject.root = update.new_root();
            subject.map.apply(update);
            subject.record(batch);
            subject.read_all().unwrap();
        }
    }
}
