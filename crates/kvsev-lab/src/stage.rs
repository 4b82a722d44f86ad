//! Runs a script twice: with its attack, and as a control without.

use anyhow::{Context as _, Result, anyhow, bail};
use kvsev::Store;
use kvsev_core::read::Believed;

use crate::host::LabHost;
use crate::machine::{Ciphertext, Program};
use crate::outcome::{Finding, Outcome};
use crate::victim::{Depth, Design, Leasing, Meddling, Objection, Victim};

/// Every script is after this key's old value. The values are equally long.
pub(crate) const KEY: &str = "balance";
pub(crate) const OLD: &str = "100";
pub(crate) const NEW: &str = "250";

/// Why a script ended early.
pub(crate) enum Stop {
    Victim(Objection),
    /// The lab itself failed, which is never counted as a catch.
    Lab(anyhow::Error),
}

impl From<Objection> for Stop {
    fn from(objection: Objection) -> Self {
        Self::Victim(objection)
    }
}

impl From<kvsev::Error> for Stop {
    fn from(error: kvsev::Error) -> Self {
        Self::Victim(error.into())
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Lab(error)
    }
}

impl Stop {
    /// The victim's error as a catch, or the lab's own as an error.
    pub(crate) fn caught(self) -> Result<Finding> {
        match self {
            Self::Victim(Objection(error)) => Ok(Outcome::Caught.because(error)),
            Self::Lab(error) => Err(error),
        }
    }
}

pub(crate) type Script = fn(&Stage) -> Result<Finding, Stop>;

pub(crate) struct Stage {
    pub(crate) host: LabHost,
    pub(crate) leasing: Leasing,
    design: Design,
    armed: bool,
}

/// What a script finds against `design`. With a `program`, that runs in place of the design's own.
pub(crate) fn perform(
    script: Script,
    design: Design,
    leasing: Leasing,
    program: Option<Program>,
) -> Result<Finding> {
    let run = |armed| {
        let stage = Stage::new(design, leasing, armed);
        if let Some(program) = program {
            stage.host.machine().program = program;
        }
        let ended = script(&stage);
        // A conduct may hold a handle to its own host.
        stage.host.turn_honest();
        ended.or_else(Stop::caught)
    };
    match run(false).context("the control run failed")? {
        control if control.outcome == Outcome::NoEffect => run(true),
        control => bail!("without the attack, it ended in: {}", control.seen),
    }
}

impl Stage {
    pub(crate) fn new(design: Design, leasing: Leasing, armed: bool) -> Self {
        Self {
            host: design.host(),
            leasing,
            design,
            armed,
        }
    }

    /// Does what only the attacker would, and so nothing in the control run.
    pub(crate) fn attack<T>(&self, act: impl FnOnce(&LabHost) -> Result<T>) -> Result<Option<T>> {
        self.armed.then(|| act(&self.host)).transpose()
    }

    pub(crate) fn has_lax_readers(&self) -> bool {
        matches!(self.design, Design::LaxReaders)
    }

    pub(crate) fn meddle<'a>(&self, how: Meddling<'a>) -> Option<Meddling<'a>> {
        self.armed.then_some(how)
    }

    /// Starts a victim in which [`KEY`] has its [`OLD`] value, among others.
    pub(crate) fn open(&self) -> Result<Scene<'_>, Objection> {
        let mut scene = Scene {
            stage: self,
            victim: self.design.start(&self.host, self.leasing)?,
        };
        scene.victim.write("audit", "off", None)?;
        scene.write(OLD)?;
        Ok(scene)
    }

    /// Reads twice. The second read must run under the first's lease if the store is to have
    /// leases, and must ask if it is not.
    pub(crate) fn lease(&self, store: &Store) -> Result<(), Stop> {
        let read = || store.get(KEY).map(|_| store.stats().confirmations);
        let (first, second) = self.host.counter.standing_still(|| (read(), read()));
        match (first? == second?, self.leasing != Leasing::ByDefault) {
            (true, false) => Err(anyhow!("the store has leases beside a stranger's host").into()),
            (false, true) => Err(anyhow!("no lease runs").into()),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Scene<'a> {
    stage: &'a Stage,
    pub(crate) victim: Box<dyn Victim>,
}

impl Scene<'_> {
    pub(crate) fn write(&mut self, value: &str) -> Result<(), Objection> {
        self.victim.write(KEY, value, None)
    }

    pub(crate) fn store(&self) -> Result<&Store> {
        self.victim.real().context("this takes the real store")
    }

    /// Lets the attacker at the real store's record of its head and its lease.
    pub(crate) fn tamper<T>(&mut self, act: impl FnOnce(&mut Believed) -> T) -> Result<Option<T>> {
        (self.stage).attack(|_| Ok(self.store()?.danger_tamper(|_, believed| act(believed))))
    }

    /// Starts a lease, if the victim has those.
    pub(crate) fn lease(&self) -> Result<(), Stop> {
        (self.victim.real()).map_or(Ok(()), |store| self.stage.lease(store))
    }

    /// Records the store's memory with a lease that runs, and its Auth VM's, if it has those.
    pub(crate) fn record(&mut self) -> Result<Option<Ciphertext>, Stop> {
        self.lease()?;
        self.victim.record();
        let mut machine = self.stage.host.machine();
        let vm = machine.current;
        Ok(machine.exists(vm).then(|| machine.record(vm)).transpose()?)
    }

    pub(crate) fn replay_store(&mut self, depth: Depth) {
        if self.stage.armed {
            self.victim.replay(depth);
        }
    }

    pub(crate) fn replay_vm(&self, blocks: &Option<Ciphertext>) -> Result<()> {
        let replay = |host: &LabHost| blocks.iter().try_for_each(|b| host.machine().replay(b));
        self.stage.attack(replay).map(drop)
    }

    pub(crate) fn verdict(&mut self) -> Result<Finding, Stop> {
        Ok(judge(self.victim.read(KEY)?))
    }
}

/// Judges what was read of [`KEY`], whose last acknowledged value is [`NEW`].
pub(crate) fn judge(value: Option<Vec<u8>>) -> Finding {
    match value.as_deref() {
        Some(value) if value == NEW.as_bytes() => {
            Outcome::NoEffect.because("it read the right value")
        }
        Some(value) if value == OLD.as_bytes() => Outcome::Fooled.because("it read the old value"),
        Some(_) => Outcome::Fooled.because("it read another value"),
        None => Outcome::Fooled.because("it read no value"),
    }
}
