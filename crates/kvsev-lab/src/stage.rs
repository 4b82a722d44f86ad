//! Runs a script twice: with its attack, and as a control without.

use anyhow::{Context as _, Result, bail};

use crate::host::LabHost;
use crate::machine::{Ciphertext, Program};
use crate::outcome::{Finding, Outcome};
use crate::victim::{Depth, Design, Meddling, Objection, Victim};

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
    design: Design,
    armed: bool,
}

/// What a script finds against `design`. With a `program`, that runs in place of the design's own.
pub(crate) fn perform(script: Script, design: Design, program: Option<Program>) -> Result<Finding> {
    let run = |armed| {
        let host = design.host();
        if let Some(program) = program {
            host.machine().program = program;
        }
        let stage = Stage {
            host,
            design,
            armed,
        };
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
    /// Does what only the attacker would, and so nothing in the control run.
    pub(crate) fn attack<T>(&self, act: impl FnOnce(&LabHost) -> Result<T>) -> Result<Option<T>> {
        self.armed.then(|| act(&self.host)).transpose()
    }

    pub(crate) fn meddle<'a>(&self, how: Meddling<'a>) -> Option<Meddling<'a>> {
        self.armed.then_some(how)
    }

    /// Starts a victim in which [`KEY`] has its [`OLD`] value, among others.
    pub(crate) fn open(&self) -> Result<Scene<'_>, Objection> {
        let mut scene = Scene {
            stage: self,
            victim: self.design.start(&self.host)?,
        };
        scene.victim.write("audit", "off", None)?;
        scene.write(OLD)?;
        Ok(scene)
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

    /// Records the store's memory, and its Auth VM's if it has one.
    pub(crate) fn record(&mut self) -> Result<Option<Ciphertext>> {
        self.victim.record();
        let mut machine = self.stage.host.machine();
        let vm = machine.current;
        machine.exists(vm).then(|| machine.record(vm)).transpose()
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

    /// Reads [`KEY`], whose last acknowledged value is [`NEW`].
    pub(crate) fn verdict(&mut self) -> Result<Finding, Stop> {
        let value = self.victim.read(KEY)?;
        Ok(match value.as_deref() {
            Some(value) if value == NEW.as_bytes() => {
                Outcome::NoEffect.because("it read the right value")
            }
            Some(value) if value == OLD.as_bytes() => {
                Outcome::Fooled.because("it read the old value")
            }
            Some(_) => Outcome::Fooled.because("it read another value"),
            None => Outcome::Fooled.because("it read no value"),
        })
    }
}
