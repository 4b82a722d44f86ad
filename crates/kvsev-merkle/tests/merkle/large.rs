//! Batches that are large enough to be prepared on two threads.

use kvsev_tree::RegionKind::{Header, Nodes, Records, Slots};
use kvsev_tree::{Export, ExportCheck};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::damage::garble;
use crate::support::*;

/// A map in which the key `slot` lies in that slot.
fn filled(size: u32) -> Subject {
    Subject::with((1..size).map(|slot| put(slot.to_be_bytes(), "old")))
}

fn mixed_batch(rng: &mut StdRng, keys: u32) -> Batch {
    let write = |_| {
        let value = rng.random_ratio(4, 5).then(|| random_value(rng));
        (rng.random_range(0..keys).to_be_bytes().into(), value)
    };
    (0..6000).map(write).collect()
}

/// An export's check builds the whole tree anew, and shares no step of a write.
#[track_caller]
fn assert_sound(subject: &Subject) {
    subject.read_all().unwrap();
    let (mut check, mut whole) = (ExportCheck::new(), Vec::new());
    let mut export = Export::default();
    (export.next_piece(&subject.map, usize::MAX, &mut whole)).unwrap();
    check.feed(&whole).unwrap();
    check.finish(&subject.root).unwrap();
}

#[test]
fn large_batches_give_the_root_of_their_leaves() {
    // Around the sizes at which the tree gains a level.
    for size in [1, 625, 626, 3124, 3125, 3126, 15_000] {
        let (mut subject, rng) = (filled(size), &mut rng(size.into()));
        for keys in [size + 9000, 8000, 30_000] {
            subject.commit(mixed_batch(rng, keys));
            assert_sound(&subject);
        }
    }
}

#[test]
fn growth_reads_nothing_from_spare_capacity() {
    for (size, added) in [(25, 1), (60, 1), (60, 300), (700, 20_000), (3125, 4001)] {
        let mut subject = filled(size);
        let mut nodes = size as usize;
        for level in subject.regions(Nodes) {
            nodes = nodes.div_ceil(5);
            level[160 * nodes..].fill(0xaa);
        }
        subject.commit((size..size + added).map(|slot| put(slot.to_be_bytes(), "new")));
        assert_sound(&subject);
    }
}

#[test]
fn a_large_batch_is_refused_for_damage_under_either_thread() {
    let mut subject = filled(10_000);
    let odd_slots = (1..10_000_u32).step_by(2);
    let batch = Batch::from_iter(odd_slots.map(|slot| put(slot.to_be_bytes(), "new")));
    // Each flip is made twice, and so undone. The even slots' digests are only siblings.
    for slot in [1, 2, 4998, 4999, 5000, 5001, 9998, 9999] {
        let digests = (0..6).map(|level| (Nodes, level as usize, 32 * (slot / 5_usize.pow(level))));
        let link = (slot % 2 == 1).then_some((Slots, 0, 16 * slot));
        for (kind, region, at) in digests.chain(link).chain([(Header, 0, 12)]) {
            subject.regions(kind)[region][at] ^= 1;
            let refused = subject.map.prepare(&writes(&batch)).is_err();
            assert!(refused, "slot {slot}, {kind:?} {region}");
            subject.regions(kind)[region][at] ^= 1;
        }
    }
    subject.commit(batch);
    assert_sound(&subject);
}

#[test]
fn after_random_damage_a_large_batch_is_refused_or_gives_the_right_root() {
    let mut outcomes = [0; 2];
    for (seed, kind) in (0..40).zip([Header, Nodes, Slots, Records].into_iter().cycle()) {
        let (mut subject, rng) = (filled(12_000), &mut rng(seed));
        let batch = mixed_batch(rng, 13_000);
        let right = subject.map.prepare(&writes(&batch)).unwrap().new_root();
        garble(&mut subject, kind, rng);
        let committed = subject.try_commit(batch);
        assert!(!committed || subject.root == right, "seed {seed}");
        subject.read_all().ok();
        outcomes[usize::from(committed)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 5), "{outcomes:?}");
}
