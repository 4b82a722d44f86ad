//! The order of a commit's steps, and what its callers hear if it stops.

use auth_protocol::Head;
use kvsev_core::commit::Fate::{NotApplied, Open, Stranded};
use kvsev_core::commit::{Setback, Step, Swap};
use kvsev_core::lease::Leases;
use kvsev_core::read::{Doubt, Witnessing, Word};

use crate::support::{FRESH, Line, OTHER, at, root};

fn word(head: Option<Head>) -> Word {
    Word {
        record: head.zip(Some([0; 16])),
        echo: FRESH,
    }
}

#[test]
fn the_log_comes_before_the_witness_and_that_before_the_auth_vms() {
    let mut line = Line::new(Leases::Local, Witnessing::Writes);
    let (before, mut commit) = (
        *line.believed.head(),
        line.begin([line.root(), root(1)], 0).unwrap(),
    );
    assert_eq!(
        (commit.0.before(), Some(*commit.0.after())),
        (&before, before.renewed([1; 32]))
    );
    let (from, (to, mark)) = commit.0.swap().unwrap().clone().send();
    assert_eq!(
        (from, &to, Leases::stamped_on(&mark)),
        (Some(before), commit.0.after(), Leases::Local)
    );

    for due in ["log", "swap", "hand over", "retire", "install"] {
        assert_eq!(commit.0.is_logged(), due != "log");
        let (step, arrival) = line.step(&mut commit, 0).unwrap();
        assert_eq!((step, arrival.is_some()), (due, due == "install"));
        assert_eq!(
            commit.0.fate(),
            if due == "log" { NotApplied } else { Open }
        );
    }
}

#[test]
fn a_write_may_be_applied_once_any_order_has_left() {
    let line = Line::plain();
    let (mut commit, _) = line.begin([line.root(), root(1)], 0).unwrap();
    commit.logged();
    for fate in [NotApplied, Stranded] {
        assert!(matches!(commit.step(&FRESH), Step::AskCurrent(_)));
        let junk = commit.receive(&FRESH, b"junk", &line.believed, at(0));
        assert!(matches!(junk, Err(Setback::Reply(_))));
        assert_eq!(commit.fate(), Open);
        let mut unsent = commit.clone();
        unsent.not_sent();
        assert_eq!(unsent.fate(), fate);
    }
}

#[test]
fn a_write_on_another_root_is_declined_and_never_reaches_a_witness() {
    let mut line = Line::plain();
    let mut commit = line.begin([root(9), root(1)], 0).unwrap();
    commit.0.logged();
    assert!(matches!(
        line.step(&mut commit, 0),
        Err(Setback::Declined(_))
    ));
    assert_eq!(commit.0.fate(), NotApplied);

    let witnessed = Line::new(Leases::Off, Witnessing::Writes);
    assert!(matches!(
        witnessed.begin([root(9), root(1)], 0),
        Err(Setback::Damaged(_))
    ));
}

#[test]
fn a_head_that_is_rolled_back_during_a_commit_strands_it() {
    let mut line = Line::plain();
    let old = line.believed.clone();
    line.commit(root(1), [0, 0]);
    let mut commit = line.begin([root(1), root(2)], 0).unwrap();
    line.believed = old;
    let setback = (0..4).find_map(|_| line.step(&mut commit, 0).err());
    assert!(matches!(setback, Some(Setback::Damaged(_))));
    assert_eq!(commit.0.fate(), Stranded);
}

#[test]
fn a_swap_is_made_only_by_a_fresh_word_of_its_own_record() {
    let head = Head::first([0; 32], [0; 32]);
    let mut swap = Swap::new(None, head, [1; 16]);
    let record = Some(swap.send().1);
    assert_eq!(
        swap.hear(
            &FRESH,
            Word {
                record,
                echo: OTHER
            }
        ),
        Err(Doubt::NotFresh)
    );
    assert!(!swap.is_made() && swap.may_be_made());
    for is_open in [true, false] {
        swap.send();
        swap.turned_away();
        assert_eq!(swap.may_be_made(), is_open);
        swap.turned_away();
    }
    // Another first holder has the same heads, under another mark.
    for found in [Some(head), head.reopened()] {
        swap.send();
        assert_eq!(
            swap.hear(&FRESH, word(found)),
            Err(Doubt::Superseded(found))
        );
        assert!(!swap.is_made() && !swap.may_be_made());
    }
}

#[test]
fn a_superseded_write_stays_open_if_the_witnesss_head_may_follow_from_it() {
    let line = Line::new(Leases::Off, Witnessing::Writes);
    let (mut commit, _) = line.begin([line.root(), root(1)], 0).unwrap();
    commit.logged();
    let (child, sibling) = (commit.after().reopened(), commit.before().reopened());
    let [grandchild, nephew] = [child, sibling].map(|it| it.unwrap().reopened());
    for (found, tries, is_shared, fate) in [
        (None, 2, true, NotApplied),
        (sibling, 2, true, NotApplied),
        (nephew, 2, true, NotApplied),
        (child, 1, false, Open),
        (grandchild, 1, false, NotApplied),
        (grandchild, 2, false, Open),
        (grandchild, 1, true, Open),
    ] {
        let mut commit = commit.clone();
        if is_shared {
            commit.share_log();
        }
        let Step::Swap(swap) = commit.step(&FRESH) else {
            panic!("no swap is due")
        };
        (0..tries).for_each(|_| _ = swap.send());
        assert_eq!(
            swap.hear(&FRESH, word(found)),
            Err(Doubt::Superseded(found))
        );
        assert_eq!(commit.fate(), fate, "{found:?}, {tries}, {is_shared}");
    }
}
