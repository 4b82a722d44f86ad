//! The simulated host, behind a link that fails on cue.

use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use snp_attach::{Attached, Choice, Program, Settings};
use snp_mailbox::{Guest, Host, HostError, HostInfo, LaunchSpec, Pool};

use crate::error::{Cause, Error, Outcome, StartError};

/// The first byte of an order to hand over.
const HANDOVER: u8 = 0x14;

type Answer<T> = Result<T, HostError>;

#[derive(Clone)]
pub(super) struct TestHost {
    real: Arc<Attached>,
    /// Names its software Secure Processor.
    pub(super) pin: [u8; 32],
    state: Arc<Mutex<State>>,
    /// For a pool or a guest: the restarts before it began. Any later one ends it.
    born: u64,
}

#[derive(Default)]
struct State {
    restarts: u64,
    is_down: bool,
    loses_handovers: bool,
    spoils_next_successor: bool,
}

fn no_answer() -> HostError {
    HostError::Unreachable("the test kit has cut it off".into())
}

impl TestHost {
    pub(super) fn new() -> Result<Self, Error> {
        let mut settings = Settings::default();
        settings.host = Choice::Simulated;
        let program = Program {
            image: auth_vm_kernel::IMAGE,
            other_images: &[],
            payload: || Box::new(auth_protocol::AuthVm::new()),
            sp_seed: None,
        };
        let real = settings.attach(Some(program)).map_err(StartError::of)?;
        let info = real.host().info().map_err(Cause::from);
        let root = info.map_err(StartError::from)?.certificates.pop();
        Ok(Self {
            real: Arc::new(real),
            pin: Sha256::digest(root.unwrap_or_default()).into(),
            state: Arc::default(),
            born: 0,
        })
    }

    pub(super) fn restart(&self) {
        let mut state = self.state.lock();
        (state.restarts, state.is_down) = (state.restarts + 1, true);
    }

    /// The old VM declines a successor whose greeting is garbled, and obeys otherwise.
    pub(super) fn interrupt(&self, outcome: Outcome) {
        let mut state = self.state.lock();
        state.loses_handovers = true;
        state.spoils_next_successor = outcome == Outcome::NotApplied;
    }

    pub(super) fn heal(&self) {
        let mut state = self.state.lock();
        *state = State {
            restarts: state.restarts,
            ..State::default()
        };
    }

    /// The host as a new pool or guest knows it.
    fn reach(&self) -> Answer<Self> {
        let state = self.state.lock();
        let (born, host) = (state.restarts, self.clone());
        (!state.is_down)
            .then_some(Self { born, ..host })
            .ok_or_else(no_answer)
    }

    fn check_no_restart(&self) -> Answer<()> {
        let lives = self.state.lock().restarts == self.born;
        lives.then_some(()).ok_or(HostError::Gone)
    }

    fn wrap(self, real: Box<dyn Guest>) -> TestGuest {
        TestGuest {
            host: self,
            greeting: real.greeting().to_vec(),
            real,
            hands_over: false,
        }
    }
}

impl Host for TestHost {
    fn info(&self) -> Answer<HostInfo> {
        self.reach()?.real.host().info()
    }

    fn launch(&self, spec: &LaunchSpec) -> Answer<Box<dyn Guest>> {
        let host = self.reach()?;
        Ok(Box::new(host.wrap(self.real.host().launch(spec)?)))
    }

    fn pool(&self, spec: &LaunchSpec) -> Answer<Box<dyn Pool>> {
        let (host, real) = (self.reach()?, self.real.host().pool(spec)?);
        Ok(Box::new(TestPool { host, real }))
    }
}

struct TestPool {
    host: TestHost,
    real: Box<dyn Pool>,
}

impl Pool for TestPool {
    fn take(&mut self) -> Answer<Box<dyn Guest>> {
        self.host.check_no_restart()?;
        let mut guest = self.host.clone().wrap(self.real.take()?);
        if std::mem::take(&mut self.host.state.lock().spoils_next_successor)
            && let Some(last) = guest.greeting.last_mut()
        {
            *last ^= 1;
        }
        Ok(Box::new(guest))
    }
}

struct TestGuest {
    host: TestHost,
    real: Box<dyn Guest>,
    greeting: Vec<u8>,
    hands_over: bool,
}

impl Guest for TestGuest {
    fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    fn send(&mut self, request: &[u8]) -> Answer<()> {
        self.host.check_no_restart()?;
        self.hands_over = request.first() == Some(&HANDOVER);
        self.real.send(request)
    }

    fn receive(&mut self) -> Answer<&[u8]> {
        self.host.check_no_restart()?;
        let reply = self.real.receive()?;
        match self.hands_over && self.host.state.lock().loses_handovers {
            true => Err(no_answer()),
            false => Ok(reply),
        }
    }

    fn retire(&mut self) -> Answer<()> {
        self.real.retire()
    }
}
