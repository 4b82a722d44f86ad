//! A watcher hears exactly an epoch's net writes under its prefix, or an error.

use kvsev_core::write::{Bulletin, BulletinKey, Draft, Fault};

use crate::support::{draft, garble, long, push, script};

fn published(draft: &Draft<Fault>) -> Bulletin {
    let key = BulletinKey::new([1; 16]);
    let mut bulletin = draft.bulletin(&key, [2; 16]);
    bulletin.publish(&key, 5);
    bulletin
}

fn read(bulletin: &Bulletin, epoch: u64, prefix: &str) -> Option<(bool, String)> {
    let read = bulletin.read(&BulletinKey::new([1; 16]), epoch, prefix.as_bytes());
    read.ok().map(|(clears, changed)| (clears, script(changed)))
}

#[test]
fn it_has_each_keys_last_write_since_the_last_clear_in_order() {
    let last = format!("b1 c={}", long());
    let bulletin = published(&draft(&[
        "b0=gone",
        "* b2=x b1=y a=z",
        "",
        "b2= b=w",
        &last,
    ]));
    for (prefix, changed) in [
        ("a", "a=z"),
        ("b", "b=w b1 b2="),
        ("c", &last[3..]),
        ("bb", ""),
    ] {
        assert_eq!(read(&bulletin, 5, prefix), Some((true, changed.into())));
    }
    assert_eq!((bulletin.epoch_hint(), read(&bulletin, 6, "b")), (5, None));
    assert_eq!(
        read(&published(&draft(&["a"])), 5, ""),
        Some((false, "a".into()))
    );
}

#[test]
fn no_flipped_bit_changes_what_is_heard() {
    let mut bulletin = published(&draft(&["a=1 b1=2", "b2 c=3"]));
    let flip = |it: &mut Bulletin, at, bit: u8| {
        it.danger_regions()
            .flatten()
            .nth(at)
            .map(|byte| *byte ^= 1 << bit)
    };
    let len = bulletin.danger_regions().flatten().count();
    for (at, bit) in (0..len).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        flip(&mut bulletin, at, bit);
        let heard = read(&bulletin, 5, "b");
        assert!(
            heard.is_none_or(|it| it == (false, "b1=2 b2".into())),
            "{at}, {bit}"
        );
        flip(&mut bulletin, at, bit);
    }
}

#[test]
fn a_garbled_long_value_or_an_altered_job_is_not_heard() {
    let mut bulletin = published(&draft(&[&format!("a={}", long())]));
    assert!((long().len()..2 * long().len()).contains(&bulletin.memory()));
    garble(bulletin.danger_regions(), "long");
    assert_eq!(read(&bulletin, 5, "a"), None);

    let mut draft = draft(&[]);
    push(&mut draft, "a=1", "a=2", &[]);
    draft.seal_up_to(1);
    assert_eq!(read(&published(&draft), 5, "z"), None);
}
