//! Whatever happens to stored memory, each operation is right or fails.

use std::ops::Bound::{Excluded, Included, Unbounded};

use kvsev_tree::RegionKind::{
    self, Allocator, HashIndex, Header, Nodes, OrderedIndex, Records, Slots,
};
use kvsev_tree::{Map, PrepareError};
use rand::RngExt;
use rand::rngs::StdRng;
use sha2::{Digest, Sha256};

use crate::bends::{Forge, live_leaf};
use crate::support::*;

const KINDS: [RegionKind; 7] = [
    Header,
    Nodes,
    Slots,
    Allocator,
    Records,
    HashIndex,
    OrderedIndex,
];

fn lived_in(rng: &mut StdRng) -> Subject {
    let mut subject = Subject::with(
        (0..rng.random_range(1..150)).map(|_| put(random_key(rng, 3), random_value(rng))),
    );
    subject.commit(random_batch(rng, 30, 3));
    subject
}

/// Flips a bit, garbles or zeroes a block, writes a plausible number, or copies bytes about.
pub(crate) fn garble(subject: &mut Subject, kind: RegionKind, rng: &mut StdRng) {
    let mut regions = subject.regions(kind);
    let chosen = rng.random_range(0..regions.len());
    let region = &mut *regions[chosen];
    // Spare capacity is at the end, so lean towards the start.
    let mut place = || {
        rng.random_range(0..region.len())
            .min(rng.random_range(0..region.len()))
    };
    let (at, other) = (place(), place() & !3);
    let (word, block) = (at & !3, at & !15..region.len().min((at | 15) + 1));
    match rng.random_range(0..6) {
        0 => region[at] ^= 1 << rng.random_range(0..8),
        1 => rng.fill(&mut region[block]),
        2 => region[block].fill([0, 0xff][rng.random_range(0..2)]),
        3 | 4 if word + 4 <= region.len() => {
            region[word..][..4].copy_from_slice(&rng.random_range(0..70_u32).to_le_bytes());
        }
        _ => region.copy_within(
            other..other + (region.len() - other.max(word)).min(16),
            word,
        ),
    }
}

/// Uses the map in every way. The helpers panic on any wrong answer. Returns how many steps failed.
fn exercise(subject: &mut Subject, rng: &mut StdRng) -> usize {
    let mut outcomes = Vec::new();
    for _ in 0..3 {
        outcomes.push(subject.read_all().is_ok());
        for _ in 0..4 {
            outcomes.push(subject.read(&random_key(rng, 3)).is_ok());
        }
        let range = random_range(rng, 3);
        outcomes.push(subject.scan(&range, random_limit(rng)).is_ok());
        outcomes.push(subject.prove_range(&range));
        for most in [2, 20] {
            outcomes.push(subject.try_commit(random_batch(rng, most, 3)));
        }
    }
    // A root that a write led to is the root of the model, and of nothing that damage made up.
    for (key, value) in &subject.model {
        if let Ok(found) = subject
            .map
            .get(key)
            .and_then(|read| read.confirm(&subject.root))
        {
            assert_eq!(found.as_ref(), Some(value));
        }
    }
    outcomes.iter().filter(|&&succeeded| !succeeded).count()
}

#[test]
fn after_random_damage_each_operation_is_right_or_fails() {
    for kind in KINDS {
        let mut noticed = 0;
        for seed in 0..100 {
            let rng = &mut rng(seed);
            let mut subject = lived_in(rng);
            (0..rng.random_range(1..4)).for_each(|_| garble(&mut subject, kind, rng));
            noticed += usize::from(exercise(&mut subject, rng) > 0);
        }
        match kind {
            Allocator | HashIndex | OrderedIndex => assert_eq!(noticed, 0, "{kind:?} only hints"),
            _ => assert!(noticed > 30, "{kind:?}: {noticed}"),
        }
    }
}

#[test]
fn after_a_replay_of_any_kinds_of_region_each_operation_is_right_or_fails() {
    for chosen in 1..1 << KINDS.len() {
        let rng = &mut rng(chosen);
        let mut subject = lived_in(rng);
        let old = subject.snapshot();
        let existing = subject.model.keys().next().cloned().unwrap_or_default();
        subject.commit(
            random_batch(rng, 20, 3)
                .into_iter()
                .chain([put(existing, "new"), put("q", "new")]),
        );

        let kinds = KINDS
            .into_iter()
            .enumerate()
            .filter(|(bit, _)| chosen >> bit & 1 == 1);
        let kinds: Vec<_> = kinds.map(|(_, kind)| kind).collect();
        kinds.iter().for_each(|&kind| subject.replay(&old, kind));
        let only_hints = kinds
            .iter()
            .all(|kind| [Allocator, HashIndex, OrderedIndex].contains(kind));
        assert_eq!(exercise(&mut subject, rng) == 0, only_hints, "{kinds:?}");
    }
}

#[test]
fn after_a_replay_of_any_one_block_each_operation_is_right_or_fails() {
    let build = || {
        let mut subject = Subject::with((0..12).map(|key| put([key], [key; 20])));
        let old = subject.snapshot();
        subject.commit([
            put([1], [0; 20]),
            remove([4]),
            put([5], [1; 40]),
            put([7, 7], [0; 20]),
        ]);
        (subject, old)
    };
    let (mut subject, old) = build();
    let mut trials = 0;
    for (region, (kind, now)) in subject.snapshot().into_iter().enumerate() {
        let nth = subject.snapshot()[..region]
            .iter()
            .filter(|other| other.0 == kind)
            .count();
        let Some((_, old)) = old.iter().filter(|old| old.0 == kind).nth(nth) else {
            continue;
        };
        for (block, (old, now)) in old.chunks(16).zip(now.chunks(16)).enumerate() {
            if old != now && old.len() <= now.len() {
                let (mut subject, _) = build();
                subject.map.danger_regions()[region].1[16 * block..][..old.len()]
                    .copy_from_slice(old);
                (0..13).for_each(|key| drop(subject.read(&[key])));
                exercise(&mut subject, &mut rng(trials));
                trials += 1;
            }
        }
    }
    assert!(trials > 30, "{trials}");
}

#[test]
fn damage_between_prepare_and_apply_is_survived() {
    for seed in 0..300 {
        let rng = &mut rng(seed);
        let mut subject = lived_in(rng);
        let batch = random_batch(rng, 100, 3);
        let update = subject.map.prepare(&writes(&batch)).unwrap();
        for kind in KINDS {
            match rng.random_range(0..8) {
                0 => subject
                    .regions(kind)
                    .into_iter()
                    .for_each(|region| rng.fill(region)),
                1..4 => (0..30).for_each(|_| garble(&mut subject, kind, rng)),
                _ => {}
            }
        }
        subject.root = update.new_root();
        subject.map.apply(update);
        subject.record(batch);
        assert!(subject.map.memory_usage() < 4 << 20);
        exercise(&mut subject, rng);
    }
}

#[test]
fn an_update_from_another_map_is_only_damage() {
    for seed in 0..50 {
        let rng = &mut rng(seed);
        let (mut subject, other) = (lived_in(rng), lived_in(rng));
        subject.map.apply(
            other
                .map
                .prepare(&writes(&random_batch(rng, 50, 3)))
                .unwrap(),
        );
        assert!(exercise(&mut subject, rng) > 0);
    }
}

#[test]
fn a_whole_old_map_answers_under_its_old_root_only() {
    let mut subject = Subject::with([put("token", "fresh")]);
    let (old, old_root) = (subject.snapshot(), subject.root);
    subject.commit([put("token", "spent")]);
    KINDS
        .into_iter()
        .for_each(|kind| subject.replay(&old, kind));

    assert_eq!(subject.map.get(b"token").unwrap().root(), old_root);
    assert_eq!(
        subject.read(b"token").unwrap_err().key(),
        Some(&b"token"[..])
    );
    assert!(!subject.try_commit([put("other", "1")]));
}

#[test]
fn an_answer_under_another_root_is_refused_by_a_key_of_any_length() {
    let subject = Subject::with([put("a", "1")]);
    for key in (0..300).map(|len| Vec::from_iter((0..=u8::MAX).cycle().take(len))) {
        let answer = subject.map.get(&key).unwrap();
        let refusal = answer.confirm(&Map::empty_root()).unwrap_err();
        assert_eq!(refusal.key(), Some(&key[..]));
    }
}

/// Changes the one place in the regions of `kind` that holds `old`.
#[track_caller]
fn rewrite(subject: &mut Subject, kind: RegionKind, old: &[u8], new: &[u8]) {
    let places = subject.regions(kind).into_iter().filter_map(|region| {
        let at = region.windows(old.len()).position(|bytes| bytes == old)?;
        Some(&mut region[at..][..new.len()])
    });
    let [place] = <[_; 1]>::try_from(places.collect::<Vec<_>>()).unwrap();
    place.copy_from_slice(new);
}

#[test]
fn a_damaged_record_is_refused_by_name_and_no_other_is() {
    let key = |number: u32| format!("key {number:04}").into_bytes();
    // The first slot of a chunk guides searches for the keys around it.
    for victim in [0, 30, 45, 61, 92, 390] {
        let mut subject = Subject::with((0..400).map(|number| put(key(number), "value")));
        rewrite(
            &mut subject,
            Records,
            &key(victim),
            [b"zzz", b"aaa"][victim as usize / 10 % 2],
        );

        let damage = subject.read(&key(victim)).unwrap_err();
        assert_eq!(damage.key(), Some(&key(victim)[..]));
        let many = subject
            .map
            .get_many(&[&key(399), &key(victim), &key(398)])
            .unwrap_err();
        assert_eq!(many.key(), damage.key());
        let write = subject
            .map
            .prepare(&writes(&[put(key(399), ""), put(key(victim), "")]));
        assert_eq!(write.unwrap_err(), PrepareError::Damage(damage));

        for number in (victim.saturating_sub(40)..400)
            .take(80)
            .filter(|&number| number != victim)
        {
            subject.read(&key(number)).unwrap();
            let three_keys = (Included(key(number)), Excluded(key(number + 3)));
            let avoids_victim = !(number..=number + 3).contains(&victim);
            assert_eq!(subject.scan(&three_keys, NO_LIMIT).is_ok(), avoids_victim);
            if number + 1 != victim {
                subject.commit([put([key(number), vec![1]].concat(), "new")]);
            }
        }
        subject
            .scan(&(Included(key(victim + 1)), Unbounded), NO_LIMIT)
            .unwrap();
        subject.read(&key(victim)).unwrap_err();
    }
}

#[test]
fn a_damaged_node_costs_only_the_keys_under_it() {
    let mut subject = Subject::with((1..200).map(|slot| put([slot], "value")));
    // The third node of level 1 covers slots 50 to 74.
    subject.regions(Nodes)[1][2 * 160] ^= 1;
    for round in 0..2 {
        for slot in 1..200 {
            let is_sound = !(50..75).contains(&slot);
            assert_eq!(subject.read(&[slot]).is_ok(), is_sound, "{slot}");
            assert_eq!(
                subject.try_commit([put([slot], vec![slot; 30 * round])]),
                is_sound
            );
        }
    }
}

#[test]
fn a_write_never_makes_a_forged_sibling_valid() {
    // Forge "c" together with its digest in the node above it, then also in the node above that,
    // and then also in the header.
    for forged_levels in 1..=3 {
        let mut subject = Forge::subject();
        let (mut old, mut new) = (
            Sha256::digest(live_leaf(3, b"c", b"v")),
            Sha256::digest(live_leaf(3, b"c", b"!")),
        );
        rewrite(&mut subject, Records, b"cv", b"c!");
        for level in 0..forged_levels {
            let node_digest = |subject: &mut Subject| {
                Sha256::digest([&[3], &subject.regions(Nodes)[level.min(1)][..160]].concat())
            };
            let before = node_digest(&mut subject);
            rewrite(&mut subject, [Nodes, Nodes, Header][level], &old, &new);
            (old, new) = (before, node_digest(&mut subject));
        }

        for batch in [
            put("d", "w"),
            remove("e"),
            put("bb", "w"),
            put("i", "w"),
            put("z", "w"),
        ] {
            let near = batch.0 < b"f".to_vec();
            assert_eq!(subject.try_commit([batch]), !near && forged_levels == 1);
            subject.read(b"c").unwrap_err();
        }
    }
}

#[test]
fn a_write_never_makes_a_forged_neighbour_valid() {
    for batch in [
        put("cc", "w"),
        put("bb", "w"),
        remove("d"),
        remove("c"),
        put("c", "w"),
    ] {
        let mut subject = Forge::subject();
        rewrite(&mut subject, Records, b"cv", b"c!");
        assert!(!subject.try_commit([batch]));
    }
}

#[test]
fn an_insert_proves_that_its_slot_is_free() {
    // A slot that was free, and is live now, looks free again, and so does the list that led to it.
    let mut subject = Subject::with((1..=9).map(|slot| put([slot], "value")));
    subject.commit([remove([2]), remove([3])]);
    subject.commit([put([3], "value")]);
    let mut forged = Subject::with((1..=9).map(|slot| put([slot], "value")));
    forged.commit([remove([2]), remove([3])]);
    let free_entry = forged.regions(Slots)[0][2 * 16..][..16].to_vec();
    subject.regions(Slots)[0][7 * 16..][..16].copy_from_slice(&free_entry);
    subject.regions(Slots)[0][2 * 16] = 7;
    assert!(!subject.try_commit([put([10], "a"), put([11], "b")]));

    // The header sends an insert to a live slot. Even a caller who trusted it would lose nothing.
    let mut subject = Forge::subject();
    subject.regions(Header)[0][11] = 2;
    let refusal = subject.map.prepare(&writes(&[put("z", "w")])).unwrap_err();
    assert!(refusal.to_string().contains("not free"), "{refusal}");
}

#[test]
fn a_link_that_skips_a_key_does_not_make_it_absent() {
    let mut subject = Forge::subject();
    subject
        .regions(HashIndex)
        .into_iter()
        .for_each(|region| region.fill(0));
    subject
        .regions(OrderedIndex)
        .into_iter()
        .for_each(|region| region.fill(0));
    subject.regions(Slots)[0][16] = 3;
    subject.read(b"c").unwrap_err();
    subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap_err();
}

#[test]
fn a_loop_of_links_ends_in_an_error() {
    let mut subject = Forge::subject();
    subject.regions(Slots)[0][5 * 16] = 2;
    subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap_err();
}

#[test]
fn an_impossible_size_is_refused_before_any_work() {
    let mut subject = Forge::subject();
    subject.regions(Header)[0][..4].fill(0xfe);
    assert!(subject.map.len().is_err());
    assert!(subject.map.prepare(&[]).is_err());
}

#[test]
fn a_long_value_is_checked_when_it_is_read_and_at_no_other_time() {
    for len in [300, 5000] {
        let value = [vec![1; len], b"tail".to_vec()].concat();
        let mut subject = Subject::with([put("a", "1"), put("m", value), put("z", "2")]);
        rewrite(&mut subject, Records, b"tail", b"fail");

        subject.read(b"l").unwrap();
        subject.read(b"n").unwrap();
        subject.commit([put("n", "3")]);
        subject.commit([remove("n"), remove("z")]);
        assert!(subject.prove_range(&(Excluded("m".into()), Unbounded)));

        assert_eq!(subject.read(b"m").unwrap_err().key(), Some(&b"m"[..]));
        subject.scan(&(Unbounded, Unbounded), NO_LIMIT).unwrap_err();
        assert!(!subject.prove_range(&(Unbounded, Unbounded)));
    }
}
