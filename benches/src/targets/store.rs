//! The store beside what the machine itself can do.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use kvsev_bench::figure;
use sha2::{Digest, Sha256};

use super::row::{Target, at_least, at_most};
use super::{Filled, Session, kvm_store};
use crate::rounds::{alternate, race};
use crate::timed;

pub(super) const IDLE: Target = at_most("idle", "Idle store, % of a core", 1.0);
pub(super) const RENEWALS: Target = at_least(
    "renewals",
    "Renewals by one writer, times a bare loop's VMs",
    1.0,
);
pub(super) const THREADS: Target =
    at_least("threads", "Batched reads on two threads, times one", 1.6);
pub(super) const LARGE: [Target; 2] = [
    at_least(
        "large-write",
        "Sealed write of a large value, share of `sha2`'s speed",
        0.7,
    ),
    at_least(
        "large-read",
        "Confirmed read of it, share of `sha2`'s speed",
        0.7,
    ),
];

/// `idle`: the process's CPU time over two turns, one turn after a burst of writes and reads.
pub(super) fn idle(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn) = (session.rounds, session.turn);
    let Filled { store, workload } = session.shared()?;
    let samples = alternate(rounds, 1, |_| {
        // Whatever a burst of work sets going has one turn to stop.
        timed::commits(store, workload, 1, 10);
        timed::gets(store, workload, 1000);
        thread::sleep(turn);
        let (start, used) = (Instant::now(), timed::cpu_time());
        thread::sleep(2 * turn);
        Ok(100.0 * (timed::cpu_time() - used).div_duration_f64(start.elapsed()))
    });
    session.report(IDLE, samples?.remove(0), "the whole process".into());
    Ok(())
}

/// `renewals`: single inserts, against one thread that creates a VM with the Auth VM's memory size,
/// runs one instruction and destroys it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(super) fn renewals(session: &mut Session) -> anyhow::Result<()> {
    let (rounds, turn) = (session.rounds, session.turn);
    let Filled { store, workload } = session.shared()?;
    // Long turns leave little weight to the successors that were booted between them.
    let times = race(rounds, 3 * turn, 2, |contender, count| {
        if contender == 1 {
            return crate::bare_vm::lives(count);
        }
        let before = store.stats().renewals;
        let time = timed::commits(store, workload, 1, count);
        ensure!(
            store.stats().renewals - before == count,
            "writes shared a renewal"
        );
        Ok(time)
    })?;
    let [ours, bare] = [0, 1].map(|it| figure(1e9 / times[it].median()));
    let detail = format!("{ours} a second; bare {bare}");
    session.report(RENEWALS, times[1].over(&times[0]), detail);
    Ok(())
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub(super) fn renewals(_: &mut Session) -> anyhow::Result<()> {
    anyhow::bail!("this row needs KVM on x86-64 Linux")
}

/// `threads`: `get_many` on two threads, against one.
pub(super) fn threads(session: &mut Session) -> anyhow::Result<()> {
    const BATCH: usize = 1000;
    let (rounds, turn) = (session.rounds, session.turn);
    let Filled { store, workload } = session.shared()?;
    let times = race(rounds, turn, 2, |contender, count| {
        let threads = contender + 1;
        let time = timed::batched_gets(store, workload, BATCH, threads, count);
        Ok(time / u32::try_from(threads)?)
    })?;
    let [one, two] = [0, 1].map(|it| figure(1e9 * BATCH as f64 / times[it].median()));
    let detail = format!("{two} keys a second; one thread {one}");
    session.report(THREADS, times[0].over(&times[1]), detail);
    Ok(())
}

/// `large-write` and `large-read`: one value, against `Sha256::digest` of the same bytes.
pub(super) fn large_values(session: &mut Session) -> anyhow::Result<()> {
    let (store, mut value) = (kvm_store()?, vec![7_u8; 64 * session.pairs]);
    let times = race(session.rounds, session.turn, 3, |contender, count| {
        let mut total = Duration::ZERO;
        for _ in 0..count {
            let start = Instant::now();
            let found = match contender {
                0 => {
                    // Writing the same value again would change no root.
                    value[0] = value[0].wrapping_add(1);
                    store.insert("large", &value)?;
                    None
                }
                1 => Some(store.get("large")?),
                _ => {
                    black_box(Sha256::digest(&value));
                    None
                }
            };
            total += start.elapsed();
            let is_right = found.is_none_or(|found| found.as_ref() == Some(&value));
            ensure!(is_right, "the value is wrong");
        }
        Ok(total)
    })?;
    for (target, ours) in LARGE.into_iter().zip(&times) {
        let [a, b] = [ours, &times[2]].map(|it| figure(value.len() as f64 / it.median()));
        let detail = format!(
            "{} bytes at {a} GB/s; `sha2` {b}",
            figure(value.len() as f64)
        );
        session.report(target, times[2].over(ours), detail);
    }
    Ok(())
}
