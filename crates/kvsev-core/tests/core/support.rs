//! An honest host, and the least of a shell.

use std::sync::mpsc;
use std::time::Duration;
use std::{mem, thread};

use auth_protocol::owner::{Confirmation, EndOfPredecessor, NewLine, OwnerKey, Successor};
use auth_protocol::{AuthVm, Challenge, Head};
use kvsev_core::commit::{Commit, Setback, Step};
use kvsev_core::lease::{Leases, Now, Ticks};
use kvsev_core::read::{Answer, Arrival, Believed, Confirmed, Doubt, Pairs, Question, Rules};
use kvsev_core::read::{Witnessing, Word};
use kvsev_core::write::{Change, Draft, Fault, Verdict, Writes};
use kvsev_tree::{Map, Root};
use snp_abi::{launch::PageType, policy::GuestPolicy};
use snp_payload::{Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, SpPort, SpUnavailable};
use soft_sp::{Context, SoftSp};

pub(crate) const FRESH: Challenge = [1; 16];
pub(crate) const OTHER: Challenge = [2; 16];
pub(crate) const DONE: Verdict = Verdict::Done(Vec::new());

pub(crate) fn at(ticks: Ticks) -> Now {
    Now { ticks, era: 1 }
}

pub(crate) fn root(byte: u8) -> Root {
    Root::from_bytes([byte; 32])
}

struct Port(Context);

impl SpPort for Port {
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable> {
        self.0.guest_request(request, response).unwrap();
        Ok(())
    }
}

pub(crate) struct Vm(AuthVm, Port);

impl Vm {
    /// Returns its greeting too.
    fn launch(sp: &SoftSp, host_data: [u8; 32], given: &[u8]) -> (Self, Vec<u8>) {
        let mut guest = sp
            .start_guest(GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT)
            .unwrap();
        let (mut secrets, mut parameters) = ([0; 4096], [0; MAX_PARAMETERS]);
        parameters[..given.len()].copy_from_slice(given);
        guest
            .launch_update(PageType::Secrets, 0, &mut secrets)
            .unwrap();
        guest.launch_finish(host_data).unwrap();
        let (mut vm, mut greeting) = (Self(AuthVm::new(), Port(guest)), [0; MAX_MESSAGE]);
        let len = (vm.0).boot(
            Launch::new(&mut secrets, &parameters),
            &mut vm.1,
            &mut greeting,
        );
        (vm, greeting[..len].into())
    }

    pub(crate) fn call(&mut self, request: &[u8]) -> Vec<u8> {
        let mut reply = [0; MAX_MESSAGE];
        let len = self.0.handle(request, &mut self.1, &mut reply);
        reply[..len].into()
    }
}

pub(crate) struct Line {
    pub(crate) believed: Believed,
    pub(crate) vm: Vm,
    pub(crate) first: auth_protocol::owner::Epoch,
    launch: Box<dyn Fn() -> (Vm, Vec<u8>)>,
}

impl Line {
    /// A line that begins with an empty map, at the time 0.
    pub(crate) fn new(leases: Leases, witnessing: Witnessing) -> Self {
        Self::from(Rules { leases, witnessing }, |head| head)
    }

    pub(crate) fn plain() -> Self {
        Self::new(Leases::Off, Witnessing::None)
    }

    pub(crate) fn from(rules: Rules, edit: fn(Head) -> Head) -> Self {
        let (sp, line) = (
            SoftSp::new(),
            OwnerKey::from_seed(&[1; 32]).new_line([2; 32]),
        );
        let host_data = line.origin().host_data();
        let (mut vm, greeting) = Vm::launch(&sp, host_data, &line.first_parameters());
        let head = edit(Head::first(
            line.origin().store_id(),
            *Map::empty_root().as_bytes(),
        ));
        let report = NewLine::report_in(&greeting).unwrap();
        let first = line.start(&report, head, EndOfPredecessor::HostsWord);
        vm.call(&first.request);
        let arrival = Arrival::first(first.epoch.clone(), rules, [3; 16], Leases::Off, at(0));
        Self {
            believed: arrival.show(at(0)).unwrap(),
            vm,
            first: first.epoch,
            launch: Box::new(move || Vm::launch(&sp, host_data, &first.successor_parameters)),
        }
    }

    pub(crate) fn root(&self) -> Root {
        Root::from_bytes(self.believed.head().root)
    }

    pub(crate) fn reply(&mut self, challenge: &Challenge) -> Confirmation {
        Confirmation::parse(&self.vm.call(&Confirmation::request(challenge))).unwrap()
    }

    /// Asks for the reader `FRESH`. The answer is long in coming.
    pub(crate) fn ask(&mut self, start: Ticks) -> Result<Answer, Doubt> {
        let question = question(start);
        let reply = self.reply(&question.challenge());
        self.believed.hear(&question, &reply, None, at(start + 999))
    }

    pub(crate) fn confirmed(&mut self) -> Confirmed {
        self.ask(0).unwrap().confirmed
    }

    /// A commit, and its successor.
    pub(crate) fn begin(&self, roots: [Root; 2], now: Ticks) -> Result<(Commit, Vm), Setback> {
        let (vm, greeting) = (self.launch)();
        let successor = Successor::unattested(&greeting).unwrap();
        Ok((
            Commit::new(&self.believed, successor, roots, [4; 16], at(now))?,
            vm,
        ))
    }

    /// Takes one step, which every party obeys, and names it.
    pub(crate) fn step(
        &mut self,
        (commit, successor): &mut (Commit, Vm),
        now: Ticks,
    ) -> Result<(&'static str, Option<Arrival>), Setback> {
        let (name, reply) = match commit.step(&FRESH) {
            Step::Log => {
                commit.logged();
                return Ok(("log", None));
            }
            Step::Swap(swap) => {
                let record = Some(swap.send().1);
                swap.hear(
                    &FRESH,
                    Word {
                        record,
                        echo: FRESH,
                    },
                )
                .unwrap();
                return Ok(("swap", None));
            }
            Step::RetireCurrent => {
                commit.current_retired();
                return Ok(("retire", None));
            }
            Step::AskCurrent(request) => ("hand over", self.vm.call(&request)),
            Step::AskSuccessor(request) => ("install", successor.call(&request)),
        };
        Ok((
            name,
            commit.receive(&FRESH, &reply, &self.believed, at(now))?,
        ))
    }

    /// Moves on to `root`, and returns the time from which that may be shown.
    pub(crate) fn commit(&mut self, root: Root, [begun, confirmed]: [Ticks; 2]) -> Ticks {
        let mut commit = self.begin([self.root(), root], begun).unwrap();
        let arrival = (0..5)
            .find_map(|_| self.step(&mut commit, confirmed).unwrap().1)
            .unwrap();
        let until = arrival.until();
        (self.believed, self.vm) = (arrival.show(at(until)).unwrap(), commit.1);
        until
    }

    /// Seals and applies the parts of `draft` that are due.
    pub(crate) fn seal(&mut self, pairs: &mut Pairs, draft: &mut Draft<Fault>) -> Confirmed {
        let change = prepare(draft, pairs, self.root()).unwrap();
        assert_eq!(change.roots()[0], self.root());
        self.commit(change.roots()[1], [0, 0]);
        pairs.apply(change);
        self.confirmed()
    }

    pub(crate) fn write(&mut self, pairs: &mut Pairs, script: &str) -> Confirmed {
        self.seal(pairs, &mut draft(&[script]))
    }
}

pub(crate) fn question(start: Ticks) -> Question {
    Question {
        start: at(start),
        own: [9; 16],
        readers: vec![FRESH],
    }
}

/// A value that is long enough to be hashed apart from its batch.
pub(crate) fn long() -> String {
    "long".repeat(1024)
}

/// In `script`, `k=v` writes, `k` removes, `?k=v` expects and `*` clears.
pub(crate) fn writes(script: &str) -> Writes {
    let mut writes = Writes::after(5);
    for word in script.split_whitespace() {
        let (key, value) = word
            .split_once('=')
            .map_or((word, None), |(k, v)| (k, Some(v.as_bytes())));
        match key.strip_prefix('?') {
            Some(key) => writes.expect(key.as_bytes(), value),
            None if key == "*" => writes.clear(),
            None => _ = writes.write(key.as_bytes(), value),
        }
    }
    writes
}

/// Pairs and removals, as [`writes`] reads them.
pub(crate) fn script<K: AsRef<[u8]>, V: AsRef<[u8]>>(
    list: impl IntoIterator<Item = (K, Option<V>)>,
) -> String {
    let word = |(key, value): (K, Option<V>)| match value {
        Some(value) => [key.as_ref(), value.as_ref()].join(&b'='),
        None => key.as_ref().into(),
    };
    String::from_utf8(Vec::from_iter(list.into_iter().map(word)).join(&b' ')).unwrap()
}

/// Adds a job that was queued as `bound`, and arrives as `found`.
pub(crate) fn push(draft: &mut Draft<Fault>, bound: &str, found: &str, read_from: &[usize]) {
    let part = draft.bind(draft.bind_next(&writes(bound).digest()), None, Ok(DONE));
    draft.push(part, writes(found), read_from.into());
}

/// Round 7, with a job for each script, all under one seal.
pub(crate) fn draft(scripts: &[&str]) -> Draft<Fault> {
    let mut draft = Draft::new(7);
    scripts.iter().for_each(|it| push(&mut draft, it, it, &[]));
    draft.seal_up_to(scripts.len());
    draft
}

/// [`Draft::prepare`] loops until no more jobs fail, so a fault there could hang a test.
pub(crate) fn prepare(draft: &mut Draft<Fault>, pairs: &mut Pairs, root: Root) -> Option<Change> {
    let mut lent = (mem::replace(draft, Draft::new(0)), mem::take(pairs));
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || _ = done.send((lent.0.prepare(&lent.1, root), lent)));
    let change;
    (change, (*draft, *pairs)) = outcome.recv_timeout(Duration::from_secs(10)).unwrap();
    change.unwrap()
}

/// Flips a bit of the first `text` in `regions`.
pub(crate) fn garble<'a>(mut regions: impl Iterator<Item = &'a mut [u8]>, text: &str) {
    let place = regions.find_map(|region| {
        let at = region
            .windows(text.len())
            .position(|it| it == text.as_bytes())?;
        Some(&mut region[at])
    });
    *place.unwrap() ^= 1;
}

pub(crate) fn garble_pairs(pairs: &mut Pairs, text: &str) {
    garble(
        pairs
            .danger_map()
            .danger_regions()
            .into_iter()
            .map(|it| it.1),
        text,
    );
}
