//! Runs the real state machines for the checker.
//!
//! Each memory, message and state of the store gets a number, and each step runs only once. So a
//! state of the model is a few small sets of numbers.

use std::collections::HashMap;

use auth_protocol::danger::Check;
use auth_protocol::owner::{Confirmation, Epoch, OwnerKey, Progress, Renewal, Step, Successor};
use auth_protocol::{AuthVm, Challenge, Head, Refusal};
use snp_abi::message::{self, DecommissionRequest, DecommissionResponse, Header, MessageType};
use snp_payload::{SpPort, SpUnavailable};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::support::{CHALLENGE, Line, Mode, Root, refusal, run};

/// The line's first VM, its successors, and last a second VM that was launched as a first one.
pub(super) const VMS: usize = 5;
pub(super) const SUCCESSORS: std::ops::Range<usize> = 1..4;

/// Stands for every challenge that the attacker has seen.
pub(super) const SEEN: Challenge = CHALLENGE;
/// The challenge of the read in progress. No recorded reply is to it.
pub(super) const FRESH: Challenge = [0xf5; 16];

/// A version of the map: one bit for each write in it, and one if it has been garbled.
pub(super) type Data = u8;
pub(super) const GARBLED: Data = 0x08;

fn root_of(data: Data) -> Root {
    [crate::support::FIRST_ROOT[0] | data; 32]
}

pub(super) type Id = u32;

#[derive(Default)]
struct Numbered {
    all: Vec<Vec<u8>>,
    ids: HashMap<Vec<u8>, Id>,
}

impl Numbered {
    fn id(&mut self, bytes: &[u8]) -> Id {
        *self.ids.entry(bytes.into()).or_insert_with(|| {
            self.all.push(bytes.into());
            (self.all.len() - 1).try_into().unwrap()
        })
    }

    fn get(&self, id: Id) -> &[u8] {
        &self.all[id as usize]
    }
}

/// What a state of the store waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Start,
    Ready,
    Handover,
    Retire,
    Install,
}

/// What the model needs to know of one state of the store.
#[derive(Clone, Copy)]
pub(super) struct Store {
    pub(super) stage: Stage,
    pub(super) epoch: u64,
    /// The version under that epoch's head. Each write is made once, so it names the head.
    pub(super) data: Data,
    /// The VM that the store is talking to, and what it sends there.
    pub(super) vm: usize,
    pub(super) request: Option<Id>,
}

#[derive(Clone)]
enum Owner {
    Epoch(Box<Epoch>),
    Renewal(Box<Renewing>),
}

#[derive(Clone)]
struct Renewing {
    renewal: Renewal,
    order: Id,
    before: Id,
    successor: usize,
    write: Data,
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) memory: Id,
    pub(super) reply: Id,
    /// The head that this reply hands over, if it does.
    pub(super) hands_over: Option<Id>,
}

pub(super) struct Machines {
    without: Vec<Check>,
    vmpcks: [[u8; 32]; VMS],
    report_ids: [[u8; 32]; VMS],
    offers: Vec<Successor>,
    pub(super) booted: [Id; VMS],
    pub(super) strangers_start: Id,

    bytes: Numbered,
    stores: Vec<(Store, Owner)>,
    store_ids: Numbered,
    answers: HashMap<(Id, Id, u8), Answer>,
    splices: HashMap<(Id, Id), Id>,
    orders: HashMap<(Id, Data, Data, usize), Id>,
    receipts: HashMap<(Id, Id), Option<(Id, Data)>>,
    reads: HashMap<(Id, Id, Challenge), Option<Data>>,
}

impl Machines {
    /// Boots the VMs on the software Secure Processor. State 0 of the store is about to start the line.
    pub(super) fn new(mode: Mode, without: &[Check]) -> Self {
        let line = Line::unstarted(mode, without);
        let successors: Vec<_> = SUCCESSORS.map(|_| line.successor()).collect();
        let twin = line.launcher.launch(&mode.new_line().first_parameters());
        let vms: Vec<_> = [&line.vm]
            .into_iter()
            .chain(&successors)
            .chain([&twin])
            .collect();

        let stranger = OwnerKey::from_seed(&[9; 32]).new_line([2; 32]);
        let head = Head {
            root: root_of(GARBLED),
            ..*line.epoch.head()
        };
        let strangers_start = stranger.start(&line.vm.report(), head, mode.end).request;

        // A successor is told its id along with the proof, so only the first VM's is fixed.
        let mut report_ids = std::array::from_fn(|vm| [u8::try_from(vm).unwrap(); 32]);
        report_ids[0] = line.vm.report().report_id;

        let mut bytes = Numbered::default();
        let start = bytes.id(&line.start);
        let mut machines = Self {
            without: without.into(),
            vmpcks: std::array::from_fn(|vm| vms[vm].secrets[0x20..0x40].try_into().unwrap()),
            report_ids,
            offers: successors
                .iter()
                .map(|vm| line.accept(&vm.greeting).unwrap())
                .collect(),
            booted: std::array::from_fn(|vm| bytes.id(vms[vm].memory.as_bytes())),
            strangers_start: bytes.id(&strangers_start),
            bytes,
            stores: Vec::new(),
            store_ids: Numbered::default(),
            answers: HashMap::new(),
            splices: HashMap::new(),
            orders: HashMap::new(),
            receipts: HashMap::new(),
            reads: HashMap::new(),
        };
        let starting = Store {
            stage: Stage::Start,
            epoch: 0,
            data: 0,
            vm: 0,
            request: Some(start),
        };
        machines.number(&[], starting, Owner::Epoch(line.epoch.clone().into()));
        machines
    }

    fn number(&mut self, key: &[u8], store: Store, owner: Owner) -> Id {
        let id = self.store_ids.id(key);
        if id as usize == self.stores.len() {
            self.stores.push((store, owner));
        }
        id
    }

    fn ready(&mut self, epoch: Epoch, vm: usize) -> Id {
        let key = [epoch.head().as_bytes(), vm.as_bytes()].concat();
        let store = Store {
            stage: Stage::Ready,
            epoch: epoch.head().epoch.get(),
            data: (0..2 * GARBLED)
                .find(|&data| root_of(data) == epoch.head().root)
                .unwrap(),
            vm,
            request: None,
        };
        self.number(&key, store, Owner::Epoch(epoch.into()))
    }

    fn renewing(&mut self, renewing: Box<Renewing>) -> Id {
        let before = self.store(renewing.before);
        let (stage, vm, request) = match renewing.renewal.step(&SEEN) {
            Step::AskCurrent(request) => (Stage::Handover, before.vm, Some(request)),
            Step::RetireCurrent => (Stage::Retire, before.vm, None),
            Step::AskSuccessor(request) => (Stage::Install, renewing.successor, Some(request)),
        };
        let request = request.map(|request| self.bytes.id(&request));
        let key = [renewing.order, renewing.before, stage as Id];
        self.number(
            key.as_bytes(),
            Store {
                stage,
                vm,
                request,
                ..before
            },
            Owner::Renewal(renewing),
        )
    }

    pub(super) fn store(&self, id: Id) -> Store {
        self.stores[id as usize].0
    }

    pub(super) fn confirm_request(&mut self, challenge: &Challenge) -> Id {
        self.bytes.id(&Confirmation::request(challenge))
    }

    /// What `vm` does with `request`, if it has `memory` and the VMs in `alive` exist.
    pub(super) fn answer(&mut self, vm: usize, memory: Id, request: Id, alive: u8) -> Answer {
        if let Some(&answer) = self.answers.get(&(memory, request, alive)) {
            return answer;
        }
        let mut state = AuthVm::read_from_bytes(self.bytes.get(memory)).unwrap();
        let mut sp = Sp {
            machines: self,
            vm,
            alive,
        };
        let reply = run(&mut state, &self.without, |payload, reply| {
            payload.handle(self.bytes.get(request), &mut sp, reply)
        });
        let next_head = reply
            .strip_prefix(&[0x24])
            .map(|sealed| Head::read_from_prefix(sealed).unwrap().0);
        let answer = Answer {
            // That refusal moves only the sequence number, which would make the states endless.
            memory: match refusal(&reply) {
                Some(Refusal::PredecessorAlive) => memory,
                _ => self.bytes.id(state.as_bytes()),
            },
            reply: self.bytes.id(&reply),
            hands_over: next_head.map(|head| self.bytes.id(&head.previous)),
        };
        self.answers.insert((memory, request, alive), answer);
        answer
    }

    /// `memory` with the root that `earlier` has, and nothing else of it.
    pub(super) fn with_root_of(&mut self, memory: Id, earlier: Id) -> Id {
        const ROOT: usize = 32 + std::mem::offset_of!(Head, root);
        *self.splices.entry((memory, earlier)).or_insert_with(|| {
            let mut spliced = self.bytes.get(memory).to_vec();
            spliced[ROOT..][..32].copy_from_slice(&self.bytes.get(earlier)[ROOT..][..32]);
            self.bytes.id(&spliced)
        })
    }

    /// The store begins `write` on whatever `data` it finds in its memory.
    pub(super) fn order(&mut self, before: Id, data: Data, write: Data, successor: usize) -> Id {
        if let Some(&id) = self.orders.get(&(before, data, write, successor)) {
            return id;
        }
        let Owner::Epoch(epoch) = &self.stores[before as usize].1 else {
            panic!("a renewal is in progress");
        };
        let offer = self.offers[successor - SUCCESSORS.start].clone();
        let renewal = Renewal::to(offer, epoch, root_of(data), root_of(data | write)).unwrap();
        let order = self.bytes.id(&crate::support::request_of(&renewal));
        let id = self.renewing(Box::new(Renewing {
            renewal,
            order,
            before,
            successor,
            write,
        }));
        self.orders.insert((before, data, write, successor), id);
        id
    }

    /// The store is told that its old VM is gone.
    pub(super) fn retired(&mut self, store: Id) -> Id {
        let Owner::Renewal(mut renewing) = self.stores[store as usize].1.clone() else {
            panic!("no renewal is in progress");
        };
        renewing.renewal.current_retired();
        self.renewing(renewing)
    }

    /// The store's next state and the write that it acknowledges, if it accepts `reply`.
    pub(super) fn receive(&mut self, store: Id, reply: Id) -> Option<(Id, Data)> {
        if let Some(&known) = self.receipts.get(&(store, reply)) {
            return known;
        }
        let bytes = self.bytes.get(reply);
        let next = match self.stores[store as usize].1.clone() {
            Owner::Epoch(first) => Confirmation::parse(bytes)
                .is_ok_and(|answer| first.confirmed_head(&SEEN, &answer).is_some())
                .then(|| (self.ready(*first, 0), 0)),
            Owner::Renewal(mut renewing) => match renewing.renewal.receive(&SEEN, bytes) {
                Ok(Progress::Continue) => Some((self.renewing(renewing), 0)),
                Ok(Progress::Declined(_)) => Some((renewing.before, 0)),
                Ok(Progress::Sealed(epoch)) => {
                    Some((self.ready(epoch, renewing.successor), renewing.write))
                }
                Err(_) => None,
            },
        };
        self.receipts.insert((store, reply), next);
        next
    }

    /// The version of the map that `reply` lets a read return, if there is one.
    pub(super) fn read(&mut self, store: Id, reply: Id, challenge: &Challenge) -> Option<Data> {
        *self
            .reads
            .entry((store, reply, *challenge))
            .or_insert_with(|| {
                let Owner::Epoch(epoch) = &self.stores[store as usize].1 else {
                    panic!("a renewal is in progress");
                };
                let answer = Confirmation::parse(self.bytes.get(reply)).ok()?;
                (0..2 * GARBLED)
                    .find(|&data| epoch.confirms_root(&root_of(data), challenge, &answer))
            })
    }
}

/// Says whether a VM is gone. The software Secure Processor cannot, since the checker backtracks.
///
/// It answers any sequence number, which gives a rewound VM more than real firmware would.
struct Sp<'a> {
    machines: &'a Machines,
    vm: usize,
    alive: u8,
}

impl SpPort for Sp<'_> {
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable> {
        let Machines {
            vmpcks, report_ids, ..
        } = self.machines;
        let subject = request[DecommissionRequest::SUBJECT_OFFSET..]
            .try_into()
            .unwrap();
        let exists = (0..VMS).any(|vm| self.alive & 1 << vm != 0 && report_ids[vm] == subject);
        let answer = DecommissionResponse {
            gone: (!exists).into(),
            own_report_id: report_ids[self.vm],
            subject_report_id: subject,
            ..FromZeros::new_zeroed()
        };
        let sequence = Header::parse(request).unwrap().sequence.get() + 1;
        let kind = MessageType::DecommissionResponse;
        message::seal(
            &vmpcks[self.vm],
            0,
            sequence,
            kind,
            answer.as_bytes(),
            response,
        )
        .unwrap();
        Ok(())
    }
}
