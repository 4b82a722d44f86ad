//! Random damage to the real store, one piece at a time, with every answer checked against a model.

mod damage;
mod subject;
mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::damage::Damage;
use self::subject::Subject;
use crate::outcome::LabError;
use crate::victim::Leasing;

/// A trial takes well under a millisecond. One that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// How the trials of one kind ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// What was done to the store.
    pub damage: &'static str,
    /// Some operation returned an error, and all other answers were right.
    pub caught: u64,
    /// Every answer was right, including a read of every key.
    pub harmless: u64,
    /// In how many of both the first read after the damage ran under a lease, and asked nobody.
    pub leased: u64,
}

/// Damages an undamaged store `trials` times, and each time uses it and repairs it.
///
/// The store has leases, on x86-64 Linux, and a scripted counter.
///
/// A wrong answer, a panic or a hang ends the campaign with an error that names the trial. The seed
/// fixes the workload and the damage. The store's keys and the seed of its hash index are drawn
/// anew, so the counts vary a little.
pub fn campaign(trials: u64, seed: u64) -> Result<Vec<Tally>, LabError> {
    watched(PATIENCE, move |trial| {
        run(trials, seed, Leasing::BEST, trial)
    })
    .with_context(|| format!("the campaign with seed {seed} failed"))
    .map_err(LabError)
}

fn run(trials: u64, seed: u64, leasing: Leasing, progress: &AtomicU64) -> Result<Vec<Tally>> {
    let mut seeds = StdRng::seed_from_u64(seed);
    let mut subject = Subject::new(leasing, &mut seeds)?;
    let mut tallies = Damage::ALL.map(|damage| Tally {
        damage: damage.name(),
        caught: 0,
        harmless: 0,
        leased: 0,
    });
    for trial in 0..trials {
        progress.store(trial, Relaxed);
        // However many numbers one trial draws, the next starts from the same one.
        let rng = &mut StdRng::from_rng(&mut seeds);
        let kind = rng.random_range(0..Damage::ALL.len());
        let (damage, tally) = (Damage::ALL[kind], &mut tallies[kind]);
        let trial = subject.trial(damage, rng).context(damage.name())?;
        tally.leased += u64::from(trial.was_leased);
        match trial.was_caught {
            true => tally.caught += 1,
            false => tally.harmless += 1,
        }
    }
    Ok(tallies.into())
}

/// Runs `job` on a thread of its own, which is abandoned if its count of trials stands still.
fn watched<T: Send + 'static>(
    patience: Duration,
    job: impl FnOnce(&AtomicU64) -> Result<T> + Send + 'static,
) -> Result<T> {
    let progress = Arc::new(AtomicU64::new(0));
    let (finish, finished) = mpsc::channel();
    let counter = Arc::clone(&progress);
    thread::Builder::new().spawn(move || finish.send(job(&counter)))?;
    let mut seen = None;
    loop {
        let ended = finished.recv_timeout(patience);
        let trial = progress.load(Relaxed);
        let outcome = match ended {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Disconnected) => Err(anyhow!("it panicked")),
            Err(RecvTimeoutError::Timeout) if seen.replace(trial) != Some(trial) => continue,
            Err(RecvTimeoutError::Timeout) => Err(anyhow!("it hangs")),
        };
        return outcome.with_context(|| format!("in trial {trial}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    fn a_campaign_finds_a_store_that_lacks_a_rule_of_the_leases() {
        use kvsev_core::Check::{Deadline, Root, Times, Wait};
        for check in [Deadline, Root, Times, Wait] {
            let ended = run(30_000, 1, Leasing::Without(check), &AtomicU64::new(0));
            let error = format!("{:#}", ended.expect_err(&format!("{check:?}")));
            assert!(error.contains("wrong answer"), "{check:?}: {error}");
        }
    }

    #[test]
    fn a_panic_and_a_hang_are_failures_that_name_their_trial() {
        let panicked = watched::<()>(PATIENCE, |trial| {
            trial.store(7, Relaxed);
            panic!("on purpose")
        });
        assert_eq!(
            format!("{:#}", panicked.unwrap_err()),
            "in trial 7: it panicked"
        );

        let (_never, wait) = mpsc::channel::<()>();
        let hung = watched(Duration::from_millis(10), move |_| Ok(wait.recv()?));
        assert_eq!(format!("{:#}", hung.unwrap_err()), "in trial 0: it hangs");
    }
}
