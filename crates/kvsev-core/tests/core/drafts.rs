//! A round applies its intact jobs in order, and acknowledges no other.

use std::ops::Bound::{Excluded, Unbounded};

use kvsev_core::Finding;
use kvsev_core::read::Pairs;
use kvsev_core::write::{Binding, Draft, Fault, Oversize, Verdict, Writes};
use kvsev_tree::{MAX_KEY_LEN, Map};

use crate::pairs::contents;
use crate::support::{
    DONE, Line, draft, garble, garble_pairs, long, prepare, push, root, script, writes,
};

const ALTERED: Finding = Finding::WaitingRequest;

fn failures(draft: &Draft<Fault>) -> Vec<Option<Fault>> {
    Vec::from_iter(draft.parts().iter().map(|it| it.failure().cloned()))
}

#[test]
fn a_batch_reads_back_as_it_was_built() {
    let given = format!("a=1 b c= d={}", long());
    let batch = writes(&format!("?k={} {given}", long()));
    assert_eq!(script(batch.iter().map(|it| (it.key, it.value))), given);
    assert_eq!(
        script(batch.condition().map(|it| (it.key, it.value))),
        format!("k={}", long())
    );
    assert_eq!(
        (batch.len(), batch.hashed_values().len(), batch.clears()),
        (4, 1, false)
    );
    assert_eq!(batch.memory(), 5 + 5 * 9 + 6 + 2 * long().len());

    let batch = writes("a=1 * b=2");
    assert_eq!(
        (batch.len(), batch.condition().is_some(), batch.clears()),
        (1, false, true)
    );
    assert_eq!(batch.memory(), 5 + 2 * 9 + 2);
}

#[test]
fn a_batch_that_went_past_a_limit_stays_refused() {
    let (mut batch, key) = (Writes::default(), vec![0; MAX_KEY_LEN + 1]);
    batch.write(&key[1..], None);
    assert_eq!(batch.check(), Ok(()));
    batch.write(&key, None);
    batch.clear();
    batch.write(b"short", None);
    assert_eq!(batch.check(), Err(Oversize::Key(key.len())));
}

#[test]
fn a_garbled_write_is_not_read() {
    let mut batch = writes(&format!("a={}", long()));
    assert_eq!(batch.value_at(0, b"b", false), Err(ALTERED.into()));
    let digest = batch.digest();
    garble(batch.danger_regions(), "long");
    assert_eq!(batch.value_at(0, b"a", false), Err(ALTERED.into()));
    batch.danger_regions().nth(1).unwrap()[0] ^= 1;
    assert_ne!(batch.digest(), digest);
}

#[test]
fn jobs_apply_in_order_and_each_caller_opens_its_own_echo() {
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    line.write(&mut pairs, "old=0");
    let scripts = ["a=1", "* b=2 c=3", &format!("b c={}", long()), "d=5"];
    let mut draft = draft(&[]);
    scripts.iter().for_each(|it| push(&mut draft, it, it, &[]));
    for (end, more) in [(3, ""), (9, " d=5")] {
        draft.seal_up_to(end);
        assert_eq!(draft.net_writes().0, end == 3);
        assert_eq!(draft.net_writes().1.len(), if end == 3 { 4 } else { 1 });
        let under = line.seal(&mut pairs, &mut draft);
        assert_eq!(
            contents(pairs.now(&under)).unwrap(),
            format!("c={}{more}", long())
        );
    }
    let echoes = draft.into_outcomes();
    for (at, script) in scripts.iter().enumerate() {
        let open = |round| {
            echoes[at]
                .as_ref()
                .unwrap()
                .open(&Binding::new(round, at, &writes(script).digest()))
        };
        assert_eq!([open(7), open(6)], [Some(DONE), None]);
    }
}

#[test]
fn only_a_write_or_a_clear_makes_a_change_and_only_on_the_believed_root() {
    let prepare = |script, root| prepare(&mut draft(&[script]), &mut Pairs::default(), root);
    for (script, is_idle) in [
        ("", None),
        ("absent", Some(true)),
        ("a=1", Some(false)),
        ("*", Some(false)),
    ] {
        assert_eq!(
            prepare(script, Map::empty_root()).map(|it| it.is_idle()),
            is_idle
        );
    }
    assert!(prepare("a=1", root(1)).is_none());
    assert_eq!(
        prepare("*", root(1)).unwrap().roots(),
        [root(1), Map::empty_root()]
    );
}

#[test]
fn a_job_reads_the_last_write_before_it_and_learns_whose_that_is() {
    let mut draft = draft(&["a=1 b=2 c=3", &format!("b c={}", long())]);
    let get = |draft: &mut Draft<Fault>, key: &str, keys_only| {
        let mut from = Vec::new();
        let value = draft.get(key.as_bytes(), keys_only, &mut from)?.unwrap();
        Some(format!("{} {from:?}", script([(key, value)])))
    };
    let keys = |draft: &mut Draft<Fault>| {
        let mut from = Vec::new();
        let (keys, cleared) = draft.keys((Excluded(b"a"), Unbounded), &mut from);
        format!(
            "{} {cleared} {from:?}",
            script(keys.map(|key| (key, None::<&str>)))
        )
    };
    assert_eq!(get(&mut draft, "a", false).unwrap(), "a=1 [0]");
    assert_eq!(get(&mut draft, "b", true).unwrap(), "b [1]");
    assert_eq!(get(&mut draft, "c", true).unwrap(), "c= [1]");
    assert_eq!(
        get(&mut draft, "c", false).unwrap(),
        format!("c={} [1]", long())
    );
    assert_eq!(get(&mut draft, "d", false), None);
    assert_eq!(keys(&mut draft), "b c false []");
    push(&mut draft, "* d=4", "* d=4", &[]);
    assert_eq!(keys(&mut draft), "d true [2]");
    assert_eq!(get(&mut draft, "a", false).unwrap(), "a [2]");
}

#[test]
fn an_altered_job_or_one_on_damage_fails_with_only_those_that_read_from_it() {
    let (mut line, mut pairs) = (Line::plain(), Pairs::default());
    line.write(&mut pairs, "damaged=0 y=0 z=0");
    garble_pairs(&mut pairs, "damaged");
    for (bound, found, finding) in [("zz=1", "zz=2", ALTERED), ("a=1", "a=1", Finding::Data)] {
        let mut draft = draft(&[]);
        push(&mut draft, bound, found, &[]);
        push(&mut draft, "z=read", "z=read", &[0]);
        push(&mut draft, "y=1", "y=1", &[]);
        push(&mut draft, "", "", &[2]);
        draft.seal_up_to(4);
        let under = line.seal(&mut pairs, &mut draft);
        let [
            Some(Fault::Damaged(damage)),
            Some(Fault::ReadFailedWrite),
            None,
            None,
        ] = &failures(&draft)[..]
        else {
            panic!("{:?}", failures(&draft));
        };
        assert_eq!(damage, &finding.at(damage.key()));
        let values = pairs.get_many(&under, &[b"y", b"z", b"zz"]).unwrap();
        assert_eq!(values, [Some(b"1".into()), Some(b"0".into()), None]);
    }
}

#[test]
fn a_transactions_writes_apply_only_if_it_is_done_and_admitted() {
    for (verdict, admission, applies) in [
        (DONE, Ok(()), true),
        (DONE, Err(Fault::MapFull), false),
        (Verdict::Mismatch(None), Ok(()), false),
    ] {
        let (mut draft, made, is_done) = (draft(&[]), writes("a=1"), verdict == DONE);
        let mut part = draft.bind(Binding::default(), Some(&made), Ok(verdict));
        part.admit(|heard| {
            assert_eq!(heard, is_done);
            admission.clone()
        });
        draft.push(part, made, Vec::new());
        draft.seal_up_to(1);
        let change = prepare(&mut draft, &mut Pairs::default(), Map::empty_root());
        assert_eq!(
            (change.is_some(), failures(&draft)),
            (applies, vec![admission.err()])
        );
    }
}

#[test]
fn a_failed_seal_fails_its_writers_their_readers_and_those_who_insist() {
    let (mut draft, full, read) = (
        draft(&[]),
        Some(Fault::MapFull),
        Some(Fault::ReadFailedWrite),
    );
    push(&mut draft, "a=1", "a=1", &[]);
    push(&mut draft, "", "", &[0]);
    push(&mut draft, "", "", &[]);
    for verdict in [Err(ALTERED.into()), Ok(DONE)] {
        let mut part = draft.bind(Binding::default(), Some(&Writes::default()), verdict);
        part.insists = true;
        draft.push(part, Writes::default(), Vec::new());
    }
    for (end, insists) in [(4, false), (5, true)] {
        draft.seal_up_to(end);
        assert_eq!(draft.insists(), insists);
        draft.fail_seal(&Fault::MapFull);
    }
    assert_eq!(
        failures(&draft),
        [full.clone(), read, None, Some(ALTERED.into()), full]
    );
}
