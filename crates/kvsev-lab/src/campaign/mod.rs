//! Random damage to the real store, one piece at a time, with every answer checked against a model.

mod damage;
mod reads;
mod subject;
mod watchers;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::damage::Damage;
use self::reads::Read;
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
    /// How often each kind of read came first after the damage, and gave an error.
    failed_reads: BTreeMap<Read, u64>,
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
        failed_reads: BTreeMap::new(),
    });
    for trial in 0..trials {
        progress.store(trial, Relaxed);
        // However many numbers one trial draws, the next starts from the same one.
        let rng = &mut StdRng::from_rng(&mut seeds);
        let kind = rng.random_range(0..Damage::ALL.len());
        let (damage, tally) = (Damage::ALL[kind], &mut tallies[kind]);
        let trial = subject.trial(damage, rng).context(damage.name())?;
        tally.leased += u64::from(trial.was_leased);
        if let Some(read) = trial.failed_read {
            *tally.failed_reads.entry(read).or_default() += 1;
        }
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
    fn a_short_campaign_gives_no_wrong_answer_and_every_kind_of_damage_bites() {
        let tallies = campaign(10_000, 1).unwrap();
        let trials: u64 = tallies.iter().map(|t| t.caught + t.harmless).sum();
        assert_eq!(trials, 10_000);
        for tally in &tallies {
            // A damaged lease costs a question, and no more.
            let only_the_lease =
                tally.damage.contains("of the lease") && !tally.damage.contains("map");
            match only_the_lease {
                true => assert!(tally.caught == 0 && tally.leased < 100, "{tally:?}"),
                false => assert!(tally.caught > 40, "{tally:?}"),
            }
            // Unless the damage is to the lease, half of the trials begin with a read under one.
            if !["lease", "epoch key", "changes"]
                .iter()
                .any(|it| tally.damage.contains(it))
            {
                assert!(
                    tally.leased > (tally.caught + tally.harmless) / 3,
                    "{tally:?}"
                );
            }
        }

        // These leave the root confirmed, so an error means that the read itself met the damage.
        let met = |read, damages: &[Damage]| -> u64 {
            let tallies = tallies
                .iter()
                .filter(|it| damages.iter().any(|d| d.name() == it.damage));
            tallies.filter_map(|it| it.failed_reads.get(&read)).sum()
        };
        for read in Read::ALL {
            use Damage::{BitFlipped, BlockGarbled, BlocksReplayed, HistoryGarbled, MapReplayed};
            assert!(
                met(read, &[BitFlipped, BlockGarbled, BlocksReplayed]) > 0,
                "{read:?}"
            );
            assert!(met(read, &[MapReplayed]) > 0, "{read:?}");
            assert_eq!(
                met(read, &[HistoryGarbled]) > 0,
                read.is_of_a_view(),
                "{read:?}"
            );
        }
    }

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
