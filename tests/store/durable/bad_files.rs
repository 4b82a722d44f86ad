//! Files that are torn, damaged, missing or foreign.

use std::ffi::OsString;

use kvsev::Authority::NamedHead;
use kvsev::{Error, FileProblem, Head, OpenError, OwnerKey};

use super::{Contents, Site};
use crate::support::text;

const LOG: &str = "log-0000000001";
const SNAPSHOT: &str = "snapshot-0000000001";
const MARK_LEN: usize = 16;

/// A snapshot and a log of two records, with the heads before and after the second.
fn closed_store() -> (Site, Head, Head) {
    let site = Site::new();
    let store = site.builder().create().unwrap();
    store.insert("secret key", "secret value").unwrap();
    store.snapshot().unwrap();
    store.insert("key", "before").unwrap();
    let before = store.head().unwrap();
    store.insert("key", "after").unwrap();
    let after = store.close().unwrap();
    assert!(
        site.contents()
            .into_keys()
            .eq([LOG, SNAPSHOT].map(OsString::from))
    );
    (site, before, after)
}

fn with(site: &Site, contents: &Contents, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut changed = contents.clone();
    change(changed.get_mut(&OsString::from(name)).unwrap());
    site.put_back(&changed);
}

#[test]
fn a_flipped_bit_in_any_byte_is_named_with_or_without_an_anchor() {
    let (site, _, head) = closed_store();
    let good = site.contents();
    for (name, bytes) in &good {
        // Most of a snapshot is one long frame.
        let stride = if name == LOG { 1 } else { 7 };
        for at in (0..bytes.len()).filter(|at| *at < 128 || at % stride == 0) {
            // A mark's byte that has turned to zero is what a crash leaves.
            let bit = if bytes[at] == 1 << (at % 8) {
                at + 1
            } else {
                at
            };
            with(&site, &good, name.to_str().unwrap(), |b| {
                b[at] ^= 1 << (bit % 8)
            });
            let unchecked = site.builder().danger_skip_rollback_check();
            for builder in [site.under(NamedHead, Some(head)), unchecked] {
                let (file, problem) = site.file_error(builder);
                assert_eq!(&file, name);
                match (at, problem) {
                    (..12, FileProblem::Unrecognised) => {}
                    (12..16, FileProblem::NewerFormat { .. }) => {}
                    (12.., FileProblem::Damaged { offset }) if offset <= at as u64 => {}
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

#[test]
fn a_torn_tail_is_dropped_only_if_it_was_never_acknowledged() {
    let (site, before, after) = closed_store();
    let good = site.contents();
    let len = good[&OsString::from(LOG)].len();
    for cut in [MARK_LEN + 1, MARK_LEN + 20, MARK_LEN + 150] {
        with(&site, &good, LOG, |bytes| bytes.truncate(len - cut));
        let (file, problem) = site.file_error(site.under(NamedHead, Some(after)));
        assert!(file == LOG && matches!(problem, FileProblem::Damaged { .. }));
        let store = site.under(NamedHead, Some(before)).build().unwrap();
        assert_eq!(text(&store, "key").unwrap(), "before");
    }

    // A whole record without its mark is the anchor's to decide. With none, it is kept.
    for (known, expected) in [
        (Some(before), "before"),
        (Some(after), "after"),
        (None, "after"),
    ] {
        with(&site, &good, LOG, |bytes| bytes.truncate(len - MARK_LEN));
        let builder = site.under(NamedHead, known).danger_skip_rollback_check();
        assert_eq!(text(&builder.build().unwrap(), "key").unwrap(), expected);
    }

    for junk in [&[0; 4096][..], b"\xff\xff\xff", &[0x5a; 100]] {
        with(&site, &good, LOG, |bytes| bytes.extend(junk));
        let head = site.visit(NamedHead, Some(after), "later");
        site.visit(NamedHead, Some(head), "and the junk is gone");
    }
}

#[test]
fn missing_foreign_and_newer_files_are_named() {
    let (site, _, head) = closed_store();
    let (good, other) = (site.contents(), closed_store().0);
    let builder = || site.under(NamedHead, Some(head));
    let store_id = other.key.store_id();
    for name in [LOG, SNAPSHOT] {
        std::fs::remove_file(site.data().join(name)).unwrap();
        let named = |problem| (OsString::from(name), problem);
        assert_eq!(site.file_error(builder()), named(FileProblem::Missing));

        let foreign = other.contents().remove(&OsString::from(name)).unwrap();
        with(&site, &good, name, |bytes| *bytes = foreign);
        let problem = FileProblem::OtherStore { store_id };
        assert_eq!(site.file_error(builder()), named(problem));

        with(&site, &good, name, |bytes| {
            bytes.truncate(16);
            bytes[12] = 4;
        });
        let problem = FileProblem::NewerFormat { version: 4 };
        assert_eq!(site.file_error(builder()), named(problem));

        with(&site, &good, name, Vec::clear);
        let problem = FileProblem::Damaged { offset: 0 };
        assert_eq!(site.file_error(builder()), named(problem));
        site.put_back(&good);
    }

    let own = site.key.store_id();
    let wrong_key = builder().owner_key(OwnerKey::generate().unwrap());
    assert_eq!(
        site.file_error(wrong_key).1,
        FileProblem::WrongKey { store_id: own }
    );
    site.put_back(&other.contents());
    assert_eq!(
        site.file_error(builder()).1,
        FileProblem::WrongKey { store_id }
    );
}

#[test]
fn files_of_two_times_do_not_mix() {
    let (site, _, head) = closed_store();
    let early = site.contents();
    let store = site.under(NamedHead, Some(head)).build().unwrap();
    store.snapshot().unwrap();
    store.insert("key", "last").unwrap();
    let head = store.close().unwrap();
    let (late, name) = (site.contents(), "snapshot-0000000002");
    with(&site, &late, name, |b| {
        b.clone_from(&early[&OsString::from(SNAPSHOT)])
    });
    let (_, problem) = site.file_error(site.under(NamedHead, Some(head)));
    assert_eq!(
        problem,
        FileProblem::OutOfSequence {
            epoch: head.epoch()
        }
    );

    // A log that ends early, at a mark, is a rollback.
    with(&site, &late, "log-0000000002", |bytes| bytes.truncate(96));
    let error = site.refusal(site.under(NamedHead, Some(head)));
    assert!(matches!(error, Error::Open(OpenError::RolledBack { .. })));
}

#[test]
fn the_files_show_no_pair_and_leave_strangers_alone() {
    let (site, _, head) = closed_store();
    for bytes in site.contents().values() {
        let shows = |text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
        assert!(!shows(b"secret") && !shows(b"before"));
    }
    let strangers = ["log-1", "notes.partial", "snapshot-0000000000.bak"];
    for name in strangers {
        std::fs::write(site.data().join(name), "mine").unwrap();
    }
    let store = site.under(NamedHead, Some(head)).build().unwrap();
    store.snapshot().unwrap();
    assert_eq!(site.contents().len(), 2 + strangers.len());
}
