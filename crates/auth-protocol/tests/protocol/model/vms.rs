//! Runs the real Auth VMs for the checker.

use std::ops::Range;

use ahash::AHashMap;
use auth_protocol::danger::Check;
use auth_protocol::owner::{Claim, FirstEpoch, NewLine, OwnerKey, Successor};
use auth_protocol::{AuthVm, Head, Refusal};
use snp_abi::message::{self, DecommissionRequest, DecommissionResponse, Header, MessageType};
use snp_abi::report::Report;
use snp_payload::{SpPort, SpUnavailable};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::numbered::{Id, Numbered, once};
use super::setting::{Setting, Without};
use crate::support::{self, Launcher, Line, Mode, refusal, run};

/// The VMs of each line: its first, and its successors. VM 4 is launched as VM 0 is.
pub(super) const LINES: [(usize, Range<usize>); 2] = [(0, 1..4), (5, 6..8)];

pub(super) struct Vm {
    vmpck: [u8; 32],
    report_id: [u8; 32],
    /// That of a first VM.
    report: Option<Report>,
    pub(super) offer: Option<Successor>,
    pub(super) booted: Id,
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) memory: Id,
    pub(super) reply: Id,
    /// The head that this reply hands over, if it does.
    pub(super) hands_over: Option<Id>,
}

pub(super) struct Vms {
    mode: Mode,
    without: Vec<Check>,
    pub(super) all: Vec<Vm>,
    pub(super) first_head: Head,
    pub(super) strangers_start: Id,
    /// Memories and messages.
    pub(super) bytes: Numbered<Vec<u8>>,
    answers: AHashMap<(Id, Id, u8), Answer>,
    splices: AHashMap<(Id, Id), Id>,
}

fn new_line(mode: Mode, line: usize) -> NewLine {
    match line {
        0 => mode.new_line(),
        _ => mode.line_from([4; 32]),
    }
}

impl Vms {
    /// Boots the VMs on the software Secure Processor.
    pub(super) fn new(setting: &Setting) -> Self {
        let of_vm = |defence: &Without| match *defence {
            Without::Vm(check) => Some(check),
            _ => None,
        };
        let without = Vec::from_iter(setting.without.iter().filter_map(of_vm));
        let mode = setting.mode;
        let line = Line::unstarted(mode, &without);
        let first_head = *line.epoch.head();

        let stranger = OwnerKey::from_seed(&[9; 32]).new_line([2; 32]);
        let head = Head {
            root: [0xff; 32],
            ..first_head
        };
        let mut bytes = Numbered::new();
        let mut vms = Self {
            strangers_start: bytes.id(&*stranger.start(&line.vm.report(), head, mode.end).request),
            mode,
            without,
            all: Vec::new(),
            first_head,
            bytes,
            answers: AHashMap::new(),
            splices: AHashMap::new(),
        };
        vms.add_line(&line, 0);
        let twin = line.launcher.launch(&mode.new_line().first_parameters());
        vms.add(&twin, None);
        if setting.rates.len() > 1 && setting.is_witnessed() {
            let next = new_line(mode, 1);
            let launcher = Launcher {
                host_data: next.origin().host_data(),
                ..line.launcher
            };
            vms.add_line(&Line::launched(mode, next, launcher), 1);
        }
        vms
    }

    fn add_line(&mut self, line: &Line, number: usize) {
        self.add(&line.vm, None);
        for vm in LINES[number].1.clone().map(|_| line.successor()) {
            self.add(&vm, Some(line.accept(&vm.greeting).unwrap()));
        }
    }

    fn add(&mut self, vm: &support::Vm, offer: Option<Successor>) {
        let report = offer.is_none().then(|| vm.report());
        // A successor is told its id along with the proof, so only a first VM's is fixed.
        let made_up = [u8::try_from(self.all.len()).unwrap(); 32];
        self.all.push(Vm {
            vmpck: vm.secrets[0x20..0x40].try_into().unwrap(),
            report_id: report.as_ref().map_or(made_up, |report| report.report_id),
            report,
            offer,
            booted: self.bytes.id(vm.memory.as_bytes()),
        });
    }

    /// The owner's keys for `head`, and the request that would start its line there.
    pub(super) fn keys_for(&self, head: Head) -> FirstEpoch {
        let line = usize::try_from(head.line.get()).unwrap();
        let report = self.all[LINES[line].0].report.as_ref().unwrap();
        new_line(self.mode, line).start(report, head, self.mode.end)
    }

    /// What `vm` does with `request`, if it has `memory` and the VMs in `alive` exist.
    pub(super) fn answer(&mut self, vm: usize, memory: Id, request: Id, alive: u8) -> Answer {
        once!(self.answers, (memory, request, alive), {
            let mut state = AuthVm::read_from_bytes(&self.bytes[memory]).unwrap();
            let vms = &self.all;
            let reply = run(&mut state, &self.without, |payload, reply| {
                payload.handle(&self.bytes[request], &mut Sp { vms, vm, alive }, reply)
            });
            Answer {
                // That refusal moves only the sequence number, which would make the states endless.
                memory: match refusal(&reply) {
                    Some(Refusal::PredecessorAlive) => memory,
                    _ => self.bytes.id(state.as_bytes()),
                },
                hands_over: match Claim::parse(&reply) {
                    Claim::HandedOver(parting) => Some(self.bytes.id(parting.head().previous)),
                    _ => None,
                },
                reply: self.bytes.id(reply),
            }
        })
    }

    /// The head that `vm` has in `memory`.
    pub(super) fn head_in(&mut self, vm: usize, memory: Id) -> Option<Head> {
        let inquiry = self.bytes.id(&*Claim::request());
        let reply = self.answer(vm, memory, inquiry, 0).reply;
        match Claim::parse(&self.bytes[reply]) {
            Claim::Holds(head) => Some(head),
            _ => None,
        }
    }

    /// `memory` with the root that `earlier` has, and nothing else of it.
    pub(super) fn with_root_of(&mut self, memory: Id, earlier: Id) -> Id {
        const ROOT: usize = 32 + std::mem::offset_of!(Head, root);
        once!(self.splices, (memory, earlier), {
            let mut spliced = self.bytes[memory].clone();
            spliced[ROOT..][..32].copy_from_slice(&self.bytes[earlier][ROOT..][..32]);
            self.bytes.id(spliced)
        })
    }
}

/// Says whether a VM is gone. The software Secure Processor cannot, since the checker backtracks.
///
/// It answers any sequence number, which gives a rewound VM more than real firmware would.
struct Sp<'a> {
    vms: &'a [Vm],
    vm: usize,
    alive: u8,
}

impl SpPort for Sp<'_> {
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable> {
        let own = &self.vms[self.vm];
        let subject = request[DecommissionRequest::SUBJECT_OFFSET..]
            .try_into()
            .unwrap();
        let exists = (self.vms.iter().enumerate())
            .any(|(at, vm)| self.alive & 1 << at != 0 && vm.report_id == subject);
        let answer = DecommissionResponse {
            gone: (!exists).into(),
            own_report_id: own.report_id,
            subject_report_id: subject,
            ..FromZeros::new_zeroed()
        };
        let sequence = Header::parse(request).unwrap().sequence.get() + 1;
        let kind = MessageType::DecommissionResponse;
        message::seal(&own.vmpck, 0, sequence, kind, answer.as_bytes(), response).unwrap();
        Ok(())
    }
}
