//! A host that does as each test says, and a store's side of a line.

use auth_protocol::danger::{Check, Weakened};
use auth_protocol::owner::{
    BadReply, Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey, Progress,
    Renewal, Request, Step, Successor,
};
use auth_protocol::{AuthVm, Challenge, Head, Refusal};
use snp_abi::launch::PageType;
use snp_abi::policy::GuestPolicy;
use snp_abi::report::{NO_MIGRATION_AGENT, Report};
use snp_payload::{Launch, MAX_MESSAGE, MAX_PARAMETERS, Payload, SpPort, SpUnavailable};
use soft_sp::{Context, SoftSp};
use zerocopy::IntoBytes;

pub(crate) type Page = [u8; 4096];
pub(crate) type Root = [u8; 32];

pub(crate) const POLICY: GuestPolicy = GuestPolicy::MUST_BE_ONE.with(GuestPolicy::SMT);
pub(crate) const CHALLENGE: Challenge = [0xc4; 16];
pub(crate) const FIRST_ROOT: Root = [0xa0; 32];
pub(crate) const NEXT_ROOT: Root = [0xa1; 32];

/// The rules of a line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    pub(crate) end: EndOfPredecessor,
    pub(crate) attested: bool,
}

impl Mode {
    pub(crate) const ALL: [Self; 4] = [
        Self::HOSTS_WORD,
        Self::PROVED,
        Self::HOSTS_WORD.attested(),
        Self::PROVED.attested(),
    ];
    pub(crate) const HOSTS_WORD: Self = Self {
        end: EndOfPredecessor::HostsWord,
        attested: false,
    };
    pub(crate) const PROVED: Self = Self {
        end: EndOfPredecessor::Proved,
        attested: false,
    };

    pub(crate) const fn attested(self) -> Self {
        Self {
            attested: true,
            ..self
        }
    }

    pub(crate) fn new_line(self) -> NewLine {
        self.line_from([2; 32])
    }

    pub(crate) fn line_from(self, fresh: [u8; 32]) -> NewLine {
        let line = OwnerKey::from_seed(&[1; 32]).new_line(fresh);
        if self.attested {
            line.attest_successors()
        } else {
            line
        }
    }
}

/// Everything that a host decides at a launch, but for the parameters.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) sp: SoftSp,
    pub(crate) image: Page,
    pub(crate) policy: GuestPolicy,
    pub(crate) host_data: [u8; 32],
    pub(crate) without: Vec<Check>,
}

impl Launcher {
    pub(crate) fn new(line: &NewLine, without: &[Check]) -> Self {
        Self {
            sp: SoftSp::builder().seed([3; 32]).build(),
            image: [0x90; 4096],
            policy: POLICY,
            host_data: line.origin().host_data(),
            without: without.into(),
        }
    }

    /// Finishes the launch of `context`, and returns its secrets page.
    pub(crate) fn load(&self, context: &mut Context) -> Page {
        let (mut image, mut secrets) = (self.image, [0; 4096]);
        context
            .launch_update(PageType::Normal, 0x1000, &mut image)
            .unwrap();
        context
            .launch_update(PageType::Secrets, 0x2000, &mut secrets)
            .unwrap();
        context.launch_finish(self.host_data).unwrap();
        secrets
    }

    pub(crate) fn launch(&self, parameters: &[u8]) -> Vm {
        let mut context = self.sp.start_guest(self.policy).unwrap();
        let secrets = self.load(&mut context);
        Vm::new(context, secrets, parameters, &self.without)
    }
}

type Edit = Box<dyn FnMut(&mut [u8])>;

/// A VM's way to the Secure Processor, and all that has gone that way.
pub(crate) struct Port {
    pub(crate) context: Context,
    pub(crate) exchanges: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// What the host does to each request, and to each response.
    pub(crate) edit_request: fn(&mut [u8]),
    pub(crate) edit_response: Edit,
}

impl SpPort for Port {
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable> {
        let mut edited = request.to_vec();
        (self.edit_request)(&mut edited);
        let answered = self.context.guest_request(&edited, response).is_ok();
        let answer = answered.then(|| response.to_vec());
        // The SP answers a number once. A rewound VM gets the recorded answer.
        let recorded = self.exchanges.iter().filter(|(old, _)| old == request);
        let answer = answer.or_else(|| recorded.filter_map(|(_, old)| old.clone()).next());
        self.exchanges.push((request.into(), answer.clone()));
        response.copy_from_slice(&answer.ok_or(SpUnavailable)?);
        (self.edit_response)(response);
        Ok(())
    }
}

/// A guest whose memory the test can read and rewrite.
pub(crate) struct Vm {
    pub(crate) memory: AuthVm,
    pub(crate) greeting: Vec<u8>,
    pub(crate) port: Port,
    /// The secrets page and the parameters, as they were at the launch.
    pub(crate) secrets: Page,
    pub(crate) parameters: [u8; MAX_PARAMETERS],
    pub(crate) without: Vec<Check>,
}

/// Runs the plain [`AuthVm`] unless a check is to be taken out.
pub(crate) fn run(
    memory: &mut AuthVm,
    without: &[Check],
    step: impl FnOnce(&mut dyn Payload, &mut [u8; MAX_MESSAGE]) -> usize,
) -> Vec<u8> {
    let mut reply = [0; MAX_MESSAGE];
    let len = match without {
        [] => step(memory, &mut reply),
        _ => step(&mut Weakened::new(memory, without), &mut reply),
    };
    reply[..len].into()
}

impl Vm {
    pub(crate) fn new(context: Context, secrets: Page, given: &[u8], without: &[Check]) -> Self {
        let mut parameters = [0; MAX_PARAMETERS];
        parameters[..given.len()].copy_from_slice(given);
        let mut vm = Self {
            memory: AuthVm::new(),
            greeting: Vec::new(),
            port: Port {
                context,
                exchanges: Vec::new(),
                edit_request: |_| (),
                edit_response: Box::new(|_| ()),
            },
            secrets,
            parameters,
            without: without.into(),
        };
        vm.greeting = vm.boot_from(secrets, parameters);
        vm
    }

    /// Rewinds the VM to its launch, and boots it from these pages.
    pub(crate) fn boot_from(
        &mut self,
        mut secrets: Page,
        parameters: [u8; MAX_PARAMETERS],
    ) -> Vec<u8> {
        self.memory = AuthVm::new();
        let greeting = run(&mut self.memory, &self.without, |vm, greeting| {
            let launch = Launch::new(&mut secrets, &parameters);
            vm.boot(launch, &mut self.port, greeting)
        });
        assert!(secrets == [0; 4096], "the secrets page outlives the boot");
        greeting
    }

    pub(crate) fn call(&mut self, request: &[u8]) -> Vec<u8> {
        run(&mut self.memory, &self.without, |vm, reply| {
            vm.handle(request, &mut self.port, reply)
        })
    }

    pub(crate) fn confirms(&mut self, epoch: &Epoch, root: &Root) -> bool {
        let reply = self.call(&Confirmation::request(&CHALLENGE));
        Confirmation::parse(&reply)
            .is_ok_and(|answer| epoch.confirms_root(root, &CHALLENGE, &answer))
    }

    pub(crate) fn end(&self) {
        self.port.context.decommission().unwrap();
    }

    pub(crate) fn report(&self) -> Report {
        NewLine::report_in(&self.greeting).unwrap()
    }
}

/// A line, and the VM that holds its head.
pub(crate) struct Line {
    pub(crate) mode: Mode,
    pub(crate) launcher: Launcher,
    pub(crate) vm: Vm,
    pub(crate) epoch: Epoch,
    pub(crate) start: Request,
    pub(crate) successor_parameters: Vec<u8>,
}

impl Line {
    /// A line whose first VM has not yet been sent `start`.
    pub(crate) fn unstarted(mode: Mode, without: &[Check]) -> Self {
        let line = mode.new_line();
        let launcher = Launcher::new(&line, without);
        Self::launched(mode, line, launcher)
    }

    pub(crate) fn launched(mode: Mode, line: NewLine, launcher: Launcher) -> Self {
        let vm = launcher.launch(&line.first_parameters());
        let head = Head::first(line.origin().store_id(), FIRST_ROOT);
        let first = line.start(&vm.report(), head, mode.end);
        Self {
            mode,
            launcher,
            vm,
            epoch: first.epoch,
            start: first.request,
            successor_parameters: first.successor_parameters.into(),
        }
    }

    pub(crate) fn without(mode: Mode, without: &[Check]) -> Self {
        let mut line = Self::unstarted(mode, without);
        FirstEpoch::parse_reply(&line.vm.call(&line.start)).unwrap();
        line
    }

    pub(crate) fn new(mode: Mode) -> Self {
        Self::without(mode, &[])
    }

    pub(crate) fn successor(&self) -> Vm {
        self.launcher.launch(&self.successor_parameters)
    }

    /// Of a report, this checks only that it names no migration agent. The VMs are left the rest.
    pub(crate) fn accept(&self, greeting: &[u8]) -> Result<Successor, BadReply> {
        if !self.mode.attested {
            return Successor::unattested(greeting);
        }
        Successor::attested(&self.epoch, greeting, |report| match report.report_id_ma {
            NO_MIGRATION_AGENT => Ok(()),
            _ => Err(BadReply::Unattested),
        })
    }

    pub(crate) fn renewal(&self, greeting: &[u8], root: Root) -> Renewal {
        let successor = self.accept(greeting).unwrap();
        Renewal::to(successor, &self.epoch, self.epoch.head().root, root).unwrap()
    }

    /// Has the current VM seal `root` to `successor`, and tells the store that it is gone.
    pub(crate) fn hand_over(&mut self, successor: &Vm, root: Root) -> Renewal {
        let mut renewal = self.renewal(&successor.greeting, root);
        assert_eq!(ask(&mut renewal, &mut self.vm), Ok(Progress::Continue));
        assert_eq!(renewal.step(&CHALLENGE), Step::RetireCurrent);
        renewal.current_retired();
        renewal
    }

    /// Renews the line, and returns the old VM. Under the host's word, that is left running.
    pub(crate) fn renew_to(&mut self, mut successor: Vm, root: Root) -> Vm {
        let mut renewal = self.hand_over(&successor, root);
        if self.mode.end == EndOfPredecessor::Proved {
            self.vm.end();
        }
        self.epoch = sealed(ask(&mut renewal, &mut successor));
        std::mem::replace(&mut self.vm, successor)
    }

    pub(crate) fn renew(&mut self, root: Root) -> Vm {
        self.renew_to(self.successor(), root)
    }
}

pub(crate) fn request_of(renewal: &Renewal) -> Request {
    match renewal.step(&CHALLENGE) {
        Step::AskCurrent(request) | Step::AskSuccessor(request) => request,
        Step::RetireCurrent => panic!("no request is due"),
    }
}

/// Takes the renewal's next step with `vm`.
pub(crate) fn ask(renewal: &mut Renewal, vm: &mut Vm) -> Result<Progress, BadReply> {
    let reply = vm.call(&request_of(renewal));
    renewal.receive(&CHALLENGE, &reply)
}

#[track_caller]
pub(crate) fn sealed(progress: Result<Progress, BadReply>) -> Epoch {
    match progress {
        Ok(Progress::Sealed(epoch)) => epoch,
        other => panic!("not sealed: {other:?}"),
    }
}

pub(crate) fn refusal(reply: &[u8]) -> Option<Refusal> {
    match FirstEpoch::parse_reply(reply) {
        Err(BadReply::Refused(reason)) => Some(reason),
        _ => None,
    }
}

/// Overwrites the one place in `memory` that holds `old`.
#[track_caller]
pub(crate) fn overwrite(memory: &mut AuthVm, old: &[u8], new: &[u8]) {
    let bytes = memory.as_mut_bytes();
    let places = bytes
        .windows(old.len())
        .enumerate()
        .filter(|(_, w)| *w == old);
    let places: Vec<_> = places.map(|(at, _)| at).collect();
    assert_eq!(places.len(), 1);
    bytes[places[0]..][..new.len()].copy_from_slice(new);
}
