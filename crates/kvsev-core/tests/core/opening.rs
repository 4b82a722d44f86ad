//! Which version in the files a store goes on from.

use auth_protocol::Head;
use kvsev_core::open::Authority::{self, AuthVm, NamedHead, Witness};
use kvsev_core::open::{History, Objection};

/// The head after these steps: a letter writes that root, and `/` begins a line.
fn head(steps: &str) -> Head {
    let step = |head: Head, step| match step {
        b'/' => head.reopened().unwrap(),
        root => head.renewed([root; 32]).unwrap(),
    };
    steps.bytes().fold(Head::first([0; 32], [0; 32]), step)
}

/// The files begin at `a`, are sealed up to `ab/`, and then hold two branches.
fn judge(anchors: &[(Authority, &str)]) -> String {
    let history = History {
        earlier: vec![head("a"), head("ab")],
        sealed: Some(head("ab/")),
        unmarked: vec![
            (head("ab/x"), None),
            (head("ab/c"), None),
            (head("ab/cd"), Some(1)),
        ],
    };
    match history.judge(&Vec::from_iter(
        anchors.iter().map(|&(by, it)| (by, head(it))),
    )) {
        Ok(Some(verdict)) => format!("{:?} takes {:?}", verdict.by, verdict.unmarked),
        Ok(None) => "nothing".into(),
        Err(Objection(by, epoch, conflict)) => format!("{by:?} at {epoch}: {conflict:?}"),
    }
}

#[test]
fn an_anchor_must_name_one_of_the_last_heads() {
    assert_eq!(judge(&[]), "nothing");
    for (steps, verdict) in [
        ("ab/", "Witness takes None"),
        ("ab/x", "Witness takes Some(0)"),
        ("ab/cd", "Witness takes Some(2)"),
        ("ab/cde", "Witness at 6: RolledBack(Some(5))"),
        ("ab/cz", "Witness at 5: Forked"),
        ("z", "Witness at 1: Forked"),
        ("ab", "Witness at 2: Stale(3)"),
        ("", "Witness at 0: Stale(3)"),
    ] {
        assert_eq!(judge(&[(Witness, steps)]), verdict);
    }
}

#[test]
fn a_named_head_may_lag_by_openings_but_not_by_writes() {
    assert_eq!(judge(&[(NamedHead, "ab")]), "NamedHead takes None");
    assert_eq!(judge(&[(NamedHead, "a")]), "NamedHead at 1: Stale(3)");

    let history = |earlier| History {
        earlier: vec![head(earlier)],
        sealed: Some(head("/a///")),
        unmarked: vec![],
    };
    assert!(history("/a").judge(&[(NamedHead, head("/a"))]).is_ok());
    assert!(history("/").judge(&[(NamedHead, head("/"))]).is_err());
    // The files no longer show whose ancestor it is.
    assert!(history("/a/").judge(&[(NamedHead, head("/z"))]).is_err());
}

#[test]
fn the_latest_anchor_decides_if_the_others_lie_on_its_way() {
    for (steps, verdict) in [
        ("a", "AuthVm takes Some(2)"),
        ("ab/c", "AuthVm takes Some(2)"),
        ("ab/cd", "Witness takes Some(2)"),
        ("ab/x", "Witness at 4: Forked"),
        ("az", "Witness at 2: Forked"),
    ] {
        assert_eq!(judge(&[(AuthVm, "ab/cd"), (Witness, steps)]), verdict);
    }
}
