//! The timed loops. Each makes its input before the clock starts, and checks what the map holds.

use std::thread;
use std::time::{Duration, Instant};

use kvsev::Store;
use rustix::time::{ClockId, clock_gettime};

use crate::workload::Pair;
use crate::{Subject, Workload};

/// What all of this process's threads and guests have used.
pub(crate) fn cpu_time() -> Duration {
    let used = clock_gettime(ClockId::ProcessCPUTime).try_into();
    used.expect("it is not negative")
}

/// The time of `count` verified reads, one after another.
pub fn gets(subject: &dyn Subject, workload: &mut Workload, count: u64) -> Duration {
    let reads = workload.reads(count);
    let start = Instant::now();
    check(subject, &reads);
    start.elapsed()
}

/// The time of `count` calls of `get_many` with `len` keys each, on each of `threads` threads.
pub fn batched_gets(
    store: &Store,
    workload: &mut Workload,
    len: usize,
    threads: usize,
    count: u64,
) -> Duration {
    let reads: Vec<_> = (0..threads)
        .map(|_| workload.reads(count * len as u64))
        .collect();
    let read = |reads: &[Pair]| {
        for pairs in reads.chunks(len) {
            let keys: Vec<_> = pairs.iter().map(|(key, _)| key).collect();
            let found = store.get_many(&keys).expect("a read failed");
            let expected = pairs.iter().map(|(_, value)| Some(&value[..]));
            assert!(
                found.iter().map(Option::as_deref).eq(expected),
                "a value is wrong"
            );
        }
    };
    let start = Instant::now();
    thread::scope(|scope| {
        for reads in &reads {
            scope.spawn(|| read(reads));
        }
    });
    start.elapsed()
}

/// The time of `count` batches of `len` overwrites, one after another.
pub fn commits(
    subject: &mut dyn Subject,
    workload: &mut Workload,
    len: usize,
    count: u64,
) -> Duration {
    let batches: Vec<_> = (0..count).map(|_| workload.overwrites(len)).collect();
    let start = Instant::now();
    for batch in &batches {
        subject.overwrite(batch);
    }
    let elapsed = start.elapsed();
    if let Some(last) = batches.last() {
        check(subject, last);
    }
    elapsed
}

pub(crate) fn check(subject: &dyn Subject, pairs: &[Pair]) {
    for (key, value) in pairs {
        let right = subject.proves(key, value);
        assert!(right, "{} gave a wrong value", subject.name());
    }
}

/// Tests an empty subject: it must keep what is written, and must not prove what is not.
pub fn assert_follows_the_workload(subject: &mut dyn Subject) {
    let mut workload = Workload::new(200);
    subject.fill(&mut workload.pairs());
    commits(subject, &mut workload, 50, 3);
    gets(subject, &mut workload, 500);

    // The map never sees this write, so its value is now stale.
    let (key, value) = workload.overwrites(1)[0];
    assert!(!subject.proves(&key, &value));
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::subject::Tree;

    #[test]
    fn the_tree_and_the_plain_map_follow_the_workload() {
        assert_follows_the_workload(&mut Tree::default());
        assert_follows_the_workload(&mut HashMap::new());
    }

    #[test]
    #[should_panic = "a scoped thread panicked"]
    fn a_wrong_batched_read_is_noticed() {
        batched_gets(
            &Store::simulated().unwrap(),
            &mut Workload::new(10),
            5,
            2,
            1,
        );
    }

    #[test]
    fn the_store_follows_the_workload() {
        assert_follows_the_workload(&mut kvsev::Store::simulated().unwrap());
    }

    #[test]
    #[cfg(feature = "peers")]
    fn the_certified_map_follows_the_workload() {
        assert_follows_the_workload(&mut crate::subject::CertifiedMap::default());
    }
}
