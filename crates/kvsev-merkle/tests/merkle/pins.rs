//! Pinned versions, beside copies of the model.

use std::collections::BTreeMap;

use kvsev_tree::Pinning;
use kvsev_tree::{Damage, Litter, Map, Pin, RegionKind, Root};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::support::*;

struct Pinned(Pin, Root, BTreeMap<Bytes, Bytes>);

impl Pinned {
    fn of(subject: &Subject) -> Self {
        Self(subject.map.pin(true), subject.root, subject.model.clone())
    }

    /// Panics on a wrong answer.
    fn check(&self, map: &Map, rng: &mut StdRng, longest: usize) -> Result<(), Damage> {
        let (Self(pin, root, model), key) = (self, random_key(rng, longest));
        let version = map.at(pin).unwrap();
        assert_eq!(version.len()?.confirm(root)?, model.len() as u64);
        assert_eq!(
            version.get(&key, false)?.confirm(root)?.as_ref(),
            model.get(&key)
        );
        assert_eq!(
            version.get(&key, true)?.confirm(root)?.is_some(),
            model.contains_key(&key)
        );
        let (range, limit) = (random_range(rng, longest), random_limit(rng));
        check_scan(
            version,
            root,
            model,
            &range,
            limit,
            READINGS[rng.random_range(0..4)],
        )
    }
}

/// Writes, clears, pins and lets go at random.
fn step(subject: &mut Subject, pins: &mut Vec<Pinned>, rng: &mut StdRng, longest: usize) {
    match rng.random_range(0..40) {
        0 => {
            subject.map.clear();
            (subject.root, subject.model) = (Map::empty_root(), BTreeMap::new());
        }
        1..8 => pins.push(Pinned::of(subject)),
        8..14 if !pins.is_empty() => _ = pins.swap_remove(rng.random_range(0..pins.len())),
        _ => subject.commit(random_batch(rng, [1, 4, 60][longest % 3], longest)),
    }
    subject.map.tidy(&mut Litter::default());
}

#[test]
fn each_pin_reads_its_own_version_and_the_last_to_go_frees_all() {
    for seed in 0..24_u8 {
        let (rng, longest) = (&mut rng(seed.into()), 1 + usize::from(seed) % 6);
        let (mut subject, mut pins) = (Subject::new(), Vec::new());
        for _ in 0..200 {
            step(&mut subject, &mut pins, rng, longest);
            pins.iter()
                .for_each(|it| it.check(&subject.map, rng, longest).unwrap());
        }
        pins.clear();
        subject.map.tidy(&mut Litter::default());
        assert_eq!(subject.map.pinned_memory(), 0);
    }
}

#[test]
fn a_garbled_history_gives_the_right_answer_or_damage() {
    let mut caught = 0;
    for seed in 0..60 {
        let (rng, mut subject, mut pins) = (&mut rng(seed), Subject::new(), Vec::new());
        (0..40).for_each(|_| step(&mut subject, &mut pins, rng, 2));
        for region in subject.regions(RegionKind::History) {
            region[rng.random_range(0..region.len())] ^= 1 << rng.random_range(0..8);
        }
        for pinned in pins.iter().cycle().take(40) {
            caught += usize::from(pinned.check(&subject.map, rng, 2).is_err());
        }
        // Neither the current version nor a merge of garbled layers minds.
        pins.truncate(1);
        (0..10).for_each(|_| step(&mut subject, &mut pins, rng, 2));
        subject.read_all().unwrap();
    }
    assert!(caught > 100, "{caught}");
}

#[test]
fn only_a_limited_pin_is_given_up_and_only_past_the_limit() {
    let round = |byte: u8| (0..100_u8).map(move |key| put([key], [byte; 1000]));
    let mut subject = Subject::with(round(0));
    subject.map.limit_pins(Some(300_000));
    let (unlimited, mut limited) = (subject.map.pin(false), Vec::new());
    for byte in 1..10 {
        subject.commit(round(byte));
        subject.map.tidy(&mut Litter::default());
        limited.push(subject.map.pin(true));
    }
    let is_kept = limited.iter().map(|pin| subject.map.at(pin).is_some());
    assert_eq!(
        Vec::from_iter(is_kept),
        [[false; 3], [false; 3], [true; 3]].concat()
    );
    assert!(subject.map.at(&unlimited).is_some());
    assert!(subject.map.pinned_memory() < 400_000);
}

#[test]
fn many_pins_that_go_together_behind_an_older_one_are_each_copied_once() {
    let mut subject = Subject::with((0..200_u8).map(|key| put([key], [0; 1000])));
    let (oldest, mut litter) = (Pinned::of(&subject), Litter::default());
    for key in 0..200_u8 {
        let _for_this_write = subject.map.pin(true);
        subject.commit([put([key], "new")]);
    }
    let before = subject.map.pinned_memory();
    subject.map.tidy(&mut litter);
    assert!((before / 2..before).contains(&litter.layer_memory()));
    oldest.check(&subject.map, &mut rng(0), 1).unwrap();
}
