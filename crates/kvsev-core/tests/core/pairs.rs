//! The map answers only under the root that it hashes to.

use std::ops::Bound::{Excluded, Unbounded};

use kvsev_core::Finding;
use kvsev_core::read::{Ends, Pairs, Sight};
use kvsev_core::write::{OVERLAP_BLOCK, Repack};
use kvsev_tree::{Export, Import, PageLimit, Reading};

use crate::support::{Line, garble_pairs, script};

const ALL: Ends<'_> = (Unbounded, Unbounded);

pub(crate) fn contents(sight: Sight<'_>) -> Option<String> {
    let most = PageLimit {
        pairs: 99,
        bytes: 1 << 20,
    };
    let page = sight.page(ALL, most, Reading::default()).ok()?;
    Some(script(
        page.pairs
            .into_iter()
            .map(|(key, value)| (key, Some(value))),
    ))
}

#[test]
fn every_read_gives_what_was_written_and_fails_under_another_root() {
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    let (other, own) = (line.confirmed(), line.write(&mut pairs, "aa=one bb=two"));
    assert_eq!(pairs.claimed_root(), Ok(own.root()));
    assert_eq!(
        pairs
            .first_key_hint(&line.believed, (Excluded(b"aa"), Unbounded))
            .unwrap(),
        b"bb"
    );
    assert!((2..pairs.memory_usage() as u64).contains(&pairs.export_size()));
    let (one, root) = (Some(b"one".to_vec()), own.root());
    for (under, is_own) in [(&own, true), (&other, false)] {
        let proved = |proof: kvsev_tree::Proof| proof.verify(&root, b"aa") == Ok(one.as_deref());
        let right = [
            pairs.get(under, b"aa").ok().map(|it| it == one),
            pairs.get(under, b"cc").ok().map(|it| it.is_none()),
            pairs
                .get_many(under, &[b"aa", b"cc"])
                .ok()
                .map(|it| it == [one.clone(), None]),
            pairs.prove(under, b"aa").ok().map(proved),
            pairs.prove_range(under, ALL).ok().map(|it| it.is_some()),
            pairs.now(under).get(b"aa", false).ok().map(|it| it == one),
            pairs.now(under).len().ok().map(|it| it == 2),
            contents(pairs.now(under)).map(|it| it == "aa=one bb=two"),
            (pairs.scrub(under, 0).sound_pairs == 2).then_some(true),
        ];
        assert_eq!(right, [is_own.then_some(true); 9]);
    }
    let damage = pairs.now(&other).get(b"aa", false).unwrap_err();
    assert_eq!(
        (damage.key(), Finding::of(&damage)),
        (Some(&b"aa"[..]), Finding::Data)
    );
}

#[test]
fn a_held_version_is_read_and_exported_while_the_store_moves_on() {
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    line.write(&mut pairs, "a=0");
    let then = line.write(&mut pairs, "a=1 b=2");
    let held = pairs.hold(&then, true);
    assert_eq!(pairs.pinned_memory(), 0);
    let now = line.write(&mut pairs, "a=3 b");
    assert_eq!(contents(pairs.now(&now)).unwrap(), "a=3");
    let sight = pairs.at(&held).unwrap();
    assert_eq!((held.epoch(), &*contents(sight).unwrap()), (2, "a=1 b=2"));

    assert!(sight.own_memory() > 1 && pairs.pinned_memory() > 1);

    let (mut export, mut import) = (Export::default(), Import::new());
    let pieces = (0..9).map_while(|_| sight.next_piece(&mut export, 1 << 16).unwrap());
    pieces.for_each(|piece| import.feed(&piece).unwrap());
    pairs.replace(import.finish(&then.root()).unwrap());
    assert_eq!(contents(pairs.now(&then)).unwrap(), "a=1 b=2");
    drop(held);
    pairs.tidy(&mut Default::default());
    assert_eq!(pairs.pinned_memory(), 0);
}

#[test]
fn a_repack_has_every_pair_or_fails() {
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    let old = line.write(&mut pairs, "a=1 b=2 c=3");
    let under = line.write(&mut pairs, "a");
    assert!(Repack::default().copy_page(&pairs, &old).is_err());
    assert!(Repack::default().finish(&pairs, &under).is_err());

    let mut repack = Repack::default();
    assert_eq!(repack.copy_page(&pairs, &under), Ok(false));
    let change = repack.finish(&pairs, &under).unwrap();
    assert!(change.roots()[0] == under.root() && !change.is_idle());
    line.commit(change.roots()[1], [0, 0]);
    pairs.apply(change);
    assert_eq!(contents(pairs.now(&line.confirmed())).unwrap(), "b=2 c=3");
}

#[test]
fn an_overlap_is_whole_blocks_and_at_least_half_of_a_sound_value() {
    let blocks = |letters: &str| {
        String::from_iter(letters.matches(|_| true).map(|it| it.repeat(OVERLAP_BLOCK)))
    };
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    let root = line
        .write(&mut pairs, &format!("k={}tail", blocks("abcdef")))
        .root();
    let overlap = |pairs: &Pairs, new| pairs.overlap(root, b"k", blocks(new).as_bytes());
    for (new, shared) in [("abcdefg", 6), ("abcxef", 3), ("abx", 0), ("xbcdef", 0)] {
        assert_eq!(overlap(&pairs, new), shared * OVERLAP_BLOCK, "{new}");
    }
    garble_pairs(&mut pairs, "tail");
    assert_eq!(overlap(&pairs, "abcdef"), 0);
}
