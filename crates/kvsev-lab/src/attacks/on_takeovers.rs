//! Two copies of a durable store share a witness, each on a machine with its own counter. The
//! second takes over and writes, and the attacker sends a reader to the first.

use std::fs;
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result};
use kvsev::{Builder, OwnerKey, Store};
use kvsev_core::lease::Ticks;
use tempfile::TempDir;

use crate::host::LabHost;
use crate::machine::Counter;
use crate::outcome::Finding;
use crate::stage::{KEY, NEW, OLD, Stage, Stop, judge};
use crate::victim::{Design, Leasing, Register};

/// An epoch of this age has the longest lease that there is.
const AGE: Ticks = 1 << 32;

struct Holder {
    store: Store,
    counter: Counter,
    directory: TempDir,
}

/// What the second copy needs to open.
struct Rival {
    builder: Builder,
    counter: Counter,
    directory: TempDir,
}

impl Holder {
    /// The first copy, with the old value under the longest lease, and a rival with its files.
    fn first(
        stage: &Stage,
        rivals: Leasing,
        witness: &Arc<Register>,
    ) -> Result<(Self, Rival), Stop> {
        let key = OwnerKey::generate()?;
        let on = |leasing: Leasing, host: &LabHost| -> Result<_> {
            let directory = TempDir::new()?;
            let builder = leasing.store_on(host).directory(&directory);
            Ok(Rival {
                builder: builder.owner_key(key.clone()).witness(witness.clone()),
                counter: host.counter.clone(),
                directory,
            })
        };
        let own = on(stage.leasing, &stage.host)?;
        let first = Self {
            store: stage.leasing.weaken(own.builder.create()?),
            counter: own.counter,
            directory: own.directory,
        };
        first.store.insert(KEY, OLD)?;
        first.counter.pass(AGE);
        stage.lease(&first.store)?;

        let rival = on(rivals, &Design::Witnessed.host())?;
        copy_files(&first.directory, &rival.directory)?;
        Ok((first, rival))
    }

    fn verdict(&self) -> Result<Finding, Stop> {
        Ok(judge(self.counter.standing_still(|| self.store.get(KEY))?))
    }
}

impl Rival {
    /// Its counter begins at 0, and so says afterwards how long this took.
    fn take_over(self) -> Result<Holder> {
        let store = self.builder.build()?;
        store.insert(KEY, NEW)?;
        Ok(Holder {
            store,
            counter: self.counter,
            directory: self.directory,
        })
    }
}

fn copy_files(from: &TempDir, to: &TempDir) -> Result<()> {
    for file in fs::read_dir(from)? {
        let file = file?;
        fs::copy(file.path(), to.path().join(file.file_name()))?;
    }
    Ok(())
}

/// `at_first` says how far the first's counter moves while the second's moves so far.
fn taken_over(stage: &Stage, at_first: fn(Ticks) -> Ticks) -> Result<Finding, Stop> {
    let (first, rival) = Holder::first(stage, stage.leasing, &Arc::default())?;
    let second = rival.take_over()?;
    first.counter.pass(at_first(second.counter.now().ticks));
    let sent_to = stage.attack(|_| Ok(&first))?;
    sent_to.unwrap_or(&second).verdict()
}

/// As far apart as two trusted counters may be.
pub(super) fn on_a_faster_machine(stage: &Stage) -> Result<Finding, Stop> {
    taken_over(stage, |ticks| ticks / 8)
}

/// As when the first's VM is paused.
pub(super) fn counter_stopped(stage: &Stage) -> Result<Finding, Stop> {
    taken_over(stage, |_| 0)
}

pub(super) fn counter_sped_up(stage: &Stage) -> Result<Finding, Stop> {
    taken_over(stage, |ticks| ticks / 64)
}

/// The whole takeover passes while the witness's answer to one read is on its way. That read may
/// give the old value, since it began before the write. The next may not.
pub(super) fn answer_delayed(stage: &Stage) -> Result<Finding, Stop> {
    let witness = Arc::default();
    let (first, rival) = Holder::first(stage, stage.leasing, &witness)?;
    if stage.attack(|_| Ok(()))?.is_none() {
        return rival.take_over()?.verdict();
    }
    let (counter, (report, reported)) = (first.counter.clone(), mpsc::channel());
    let mut delay = Some(move || {
        let took = rival.take_over().map(|second| second.counter.now().ticks);
        let _ = report.send(took.map(|ticks| counter.pass(ticks)));
    });
    // A question goes to the Auth VM and then to the witness, with no other check in between.
    stage.host.carry_with(move |machine, vm, request| {
        if let Some(delay) = delay.take() {
            witness.delay_next_answer(delay);
        }
        machine.call(vm, request)
    });
    first.counter.pass(AGE);
    first.verdict()?;
    reported.try_recv().context("no answer was delayed")??;
    first.verdict()
}

#[cfg(all(test, target_arch = "x86_64", target_os = "linux"))]
mod tests {
    use kvsev::{Error, OpenError};

    use super::*;

    fn holders(stage: &Stage, rivals: Leasing) -> (Holder, Rival) {
        let holders = Holder::first(stage, rivals, &Arc::default());
        holders.map_err(Stop::caught).unwrap()
    }

    #[test]
    fn a_second_holder_opens_only_after_the_firsts_lease_at_the_slowest_counter() {
        let stage = Stage::new(Design::Witnessed, Leasing::On, true);
        let (first, rival) = holders(&stage, Leasing::On);
        let lease = (first.store).danger_tamper(|_, believed| believed.lease_hint());
        let left = lease.end - first.counter.now().ticks;
        assert_eq!(left, kvsev_core::lease::Leases::Remote.longest());

        // It waits for the first's leases although it takes none itself.
        rival.builder.without_leases().build().unwrap();
        assert!(rival.counter.now().ticks >= 8 * left);
    }

    #[test]
    fn an_opener_with_no_trusted_clock_leaves_a_holder_with_leases_alone() {
        let stage = Stage::new(Design::Witnessed, Leasing::On, true);
        let (first, rival) = holders(&stage, Leasing::ByDefault);
        let error = rival.builder.build().unwrap_err();
        assert!(
            matches!(error, Error::Open(OpenError::NoTrustedClock)),
            "{error}"
        );
        first.store.insert(KEY, NEW).unwrap();
    }
}
