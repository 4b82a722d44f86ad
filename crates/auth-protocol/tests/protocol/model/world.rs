//! What the store, the host, the clock and the attacker can each do next.
//!
//! A replay is not a step of its own. The world keeps every state that the attacker could put
//! back, and each step picks the one that it starts from. Nor is getting a lease: the world keeps
//! every answer that a store could have had, at each time at which it could.

use std::collections::{BTreeMap, BTreeSet};

use auth_protocol::owner::Confirmation;
use kvsev_core::lease::Leases;

use super::clock::Time;
use super::numbered::Id;
use super::reads::{Found, Reads, Replies};
use super::setting::{Attacker, Replays};
use super::stores::{Data, GARBLED, Order, SEEN, Stage, Store, Stores};
use super::vms::LINES;

/// A step of a trace. `epoch` is the one that the store believes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Write {
        epoch: u64,
        on: Data,
        write: Data,
        successor: usize,
    },
    Swap {
        epoch: u64,
    },
    Deliver {
        request: Stage,
        vm: usize,
    },
    Accept {
        reply_to: Stage,
        vm: usize,
    },
    End {
        vm: usize,
    },
    /// Time passes until this epoch may be shown.
    Wait {
        epoch: u64,
    },
    Show {
        epoch: u64,
    },
    Idle,
    Reset,
    /// After its reset, the counter reads again what it did at an earlier step.
    ComeBack,
    TakeOver {
        epoch: u64,
    },
    Read {
        epoch: u64,
        by: Proof,
        found: Data,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    Live { vm: usize },
    AfterReplayOfRoot { vm: usize },
    Recorded { vm: usize },
    Lease { holder: usize },
}

/// A read that shows something. The world ends there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Read {
    Stale,
    /// The last holder has read every write, all of which were acknowledged.
    All {
        is_leased: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct World {
    /// The store's state, unless the attacker can pick it at any time.
    store: Option<Id>,
    past_stores: BTreeSet<Id>,
    /// Each VM, with each memory that it has or can be rewound to.
    memories: BTreeSet<(usize, Id)>,
    alive: u8,
    /// For each head that was handed over, the VM that first did so and its reply.
    handed_over: BTreeMap<Id, (usize, Id)>,
    /// What the witness holds, which no replay reaches.
    record: Id,
    time: Time,
    /// The answers that give a lease, and when their questions were asked.
    answers: BTreeSet<(Id, Time)>,
    /// The last one that has come.
    holder: usize,

    successors_used: [usize; 2],
    writes_begun: u8,
    idles: u8,
    repeats: u8,
    /// The states in which the store has had a new head confirmed.
    arrived: BTreeSet<Id>,

    /// The writes of every head that was shown. None is acknowledged earlier.
    shown: Data,
    pub(super) versions: BTreeSet<Data>,
    pub(super) read: Option<Read>,
}

impl World {
    pub(super) fn first(stores: &Stores) -> Self {
        let memories = stores.vms.all.iter().map(|vm| vm.booted).enumerate();
        Self {
            store: (stores.setting.attacker.replays < Replays::Store).then_some(0),
            past_stores: [0].into(),
            alive: memories.clone().map(|(vm, _)| 1 << vm).sum(),
            memories: memories.collect(),
            ..Self::default()
        }
    }

    fn is_alive(&self, vm: usize) -> bool {
        self.alive & 1 << vm != 0
    }

    fn memories_of(&self, vm: usize) -> impl Iterator<Item = Id> {
        (self.memories.range((vm, 0)..(vm + 1, 0))).map(|&(_, memory)| memory)
    }

    fn with_store(&self, store: Id) -> Self {
        let mut next = self.clone();
        next.past_stores.insert(store);
        next.store = self.store.map(|_| store);
        next
    }

    fn at(&self, time: Time) -> Self {
        let mut next = self.clone();
        next.time = time;
        next
    }
}

/// Lists the steps out of one world.
pub(super) struct Turn<'a> {
    pub(super) attacker: Attacker,
    pub(super) stores: &'a mut Stores,
    pub(super) reads: &'a mut Reads,
    pub(super) world: &'a World,
    pub(super) steps: &'a mut Vec<(Move, World)>,
}

impl Turn<'_> {
    pub(super) fn list(mut self) {
        let world = self.world;
        let readers = self.readers(world);
        for id in self.possible_stores(world) {
            let store = self.stores.get(id);
            match store.stage {
                Stage::Ready => self.write(id),
                Stage::Swap => self.swap(id),
                Stage::Retire => self.retire(id),
                Stage::Wait => self.wait(id),
                Stage::Start | Stage::Handover | Stage::Install => self.accept(id, &readers),
            }
            if let Some(request) = store.request
                && !self.attacker.runs_host
                && self.reaches(world, store, store.vm)
            {
                self.deliver(store.stage, request, store.vm, Some(id));
            }
        }
        if self.attacker.runs_host {
            self.run_host();
        }
        self.pass_time();
        if world.holder + 1 < self.stores.setting.rates.len() {
            self.take_over();
        }
        self.read(&readers);
    }

    fn step(&mut self, step: Move, mut next: World) {
        if next == *self.world {
            return;
        }
        if self.stores.setting.leases != Leases::Off {
            self.keep_answers(&mut next);
        }
        self.steps.push((step, next));
    }

    fn possible_stores(&self, world: &World) -> Vec<Id> {
        let idle = |id| {
            let store = self.stores.get(id);
            store.stage == Stage::Ready || !world.is_alive(store.vm)
        };
        match world.store {
            Some(id) if self.attacker.replays < Replays::StoreBetweenOperations || !idle(id) => {
                vec![id]
            }
            _ => world.past_stores.iter().copied().collect(),
        }
    }

    /// The ready states whose heads a reader can find. Reads go on all through a commit.
    fn readers(&self, world: &World) -> BTreeSet<Id> {
        let ready = |id| match self.stores.get(id) {
            store if store.stage == Stage::Ready => Some(id),
            store => store.before,
        };
        (self.possible_stores(world).into_iter().filter_map(ready)).collect()
    }

    /// An honest host gives a line's VMs to one holder at a time.
    fn reaches(&self, world: &World, store: Store, vm: usize) -> bool {
        let is_cut_off = store.holder < world.holder && !self.stores.setting.is_witnessed();
        self.attacker.runs_host || vm == store.vm && !is_cut_off
    }

    /// The VMs and memories from which the store could get a reply.
    fn sources(&self, world: &World, id: Id) -> Vec<(usize, Id)> {
        let store = self.stores.get(id);
        let reaches = |&(vm, _): &(usize, Id)| self.reaches(world, store, vm);
        world.memories.iter().copied().filter(reaches).collect()
    }

    /// Whether a reply can be played again. It lies in the host's hands, and in the store's memory.
    fn has_recordings(&self) -> bool {
        self.attacker.runs_host || self.attacker.replays >= Replays::StoreBetweenOperations
    }

    fn run_host(&mut self) {
        let world = self.world;
        let seen = world.past_stores.iter().map(|&id| self.stores.get(id));
        let mut requests: Vec<_> = seen
            .filter_map(|store| Some((store.stage, store.request?)))
            .collect();
        requests.push((Stage::Start, self.stores.vms.strangers_start));
        for (kind, request) in requests {
            for vm in 0..self.stores.vms.all.len() {
                self.deliver(kind, request, vm, None);
            }
        }
        // Ending any other VM would only take choices away from the attacker.
        for &(vm, _) in world.handed_over.values() {
            let mut next = world.clone();
            next.alive &= !(1 << vm);
            self.step(Move::End { vm }, next);
        }
    }

    fn deliver(&mut self, kind: Stage, request: Id, vm: usize, sender: Option<Id>) {
        let world = self.world;
        for memory in world.memories_of(vm).filter(|_| world.is_alive(vm)) {
            let answer = self.stores.vms.answer(vm, memory, request, world.alive);
            if answer.memory == memory || world.memories.contains(&(vm, answer.memory)) {
                continue;
            }
            let mut next = sender.map_or_else(|| world.clone(), |id| world.with_store(id));
            if let Some(head) = answer.hands_over {
                let &mut (_, first) = next.handed_over.entry(head).or_insert((vm, answer.reply));
                if first != answer.reply && !self.attacker.hands_over_twice {
                    continue;
                }
            }
            if self.attacker.replays < Replays::AuthVms {
                next.memories.remove(&(vm, memory));
            }
            next.memories.insert((vm, answer.memory));
            self.step(Move::Deliver { request: kind, vm }, next);
        }
    }

    /// A VM repeats its reply to a request that it has obeyed, so the reply is a step of its own.
    fn accept(&mut self, id: Id, readers: &BTreeSet<Id>) {
        let (world, store) = (self.world, self.stores.get(id));
        let request = match store.stage {
            Stage::Start => (self.stores.vms.bytes).id(Confirmation::request(&SEEN)),
            _ => store.request.unwrap(),
        };
        for (vm, memory) in self.sources(world, id) {
            let answer = self.stores.vms.answer(vm, memory, request, world.alive);
            if answer.memory != memory || !(world.is_alive(vm) || self.has_recordings()) {
                continue;
            }
            // The commit and the believed head lie apart, so they need not be of the same time.
            let mut beliefs = vec![store.before];
            let mut receive = |from, time| self.stores.receive(id, answer.reply, from, time);
            if receive(store.before, Time::default()).is_empty() {
                continue;
            }
            if store.stage == Stage::Install {
                let is_own = |&from: &Id| self.stores.get(from).holder == store.holder;
                beliefs = readers.iter().copied().filter(is_own).map(Some).collect();
            }
            for from in beliefs {
                for &after in &*self.stores.receive(id, answer.reply, from, world.time) {
                    let reply_to = store.stage;
                    self.go_on(Move::Accept { reply_to, vm }, id, after);
                }
            }
        }
    }

    fn go_on(&mut self, step: Move, id: Id, after: Id) {
        let world = self.world;
        let next = match self.stores.get(after).stage {
            Stage::Retire if self.attacker.runs_host => {
                world.with_store(self.stores.retired(after))
            }
            Stage::Wait => {
                let mut next = self.arrive(after);
                let is_new = next.past_stores.len() > world.past_stores.len();
                next.repeats += u8::from(!next.arrived.insert(id) && is_new);
                next
            }
            _ => world.with_store(after),
        };
        if next.repeats <= self.stores.setting.repeats {
            self.step(step, next);
        }
    }

    /// Shows a head as soon as the core lets it, since a later time would not help the attacker.
    fn arrive(&mut self, id: Id) -> World {
        let Ok(ready) = self.stores.show(id, self.world.time) else {
            return self.world.with_store(id);
        };
        let (mut next, data) = (self.world.with_store(ready), self.stores.get(ready).data);
        next.shown |= data;
        next.versions.insert(data);
        next
    }

    fn wait(&mut self, id: Id) {
        let epoch = self.stores.get(id).epoch;
        let (step, next) = match self.stores.show(id, self.world.time) {
            Ok(_) => (Move::Show { epoch }, self.arrive(id)),
            Err(time) => (Move::Wait { epoch }, self.world.with_store(id).at(time)),
        };
        self.step(step, next);
    }

    fn pass_time(&mut self) {
        let (world, setting) = (self.world, self.stores.setting);
        if world.idles < setting.idles {
            let mut next = world.at(world.time.after_idling());
            next.idles += 1;
            self.step(Move::Idle, next);
        }
        if setting.resets && !world.time.was_reset {
            self.step(Move::Reset, world.at(Time::RESET));
        }
        let earlier = world.answers.iter().map(|&(_, asked)| asked);
        for time in BTreeSet::from_iter(earlier.filter_map(|asked| world.time.back_at(asked))) {
            self.step(Move::ComeBack, world.at(time));
        }
    }

    fn take_over(&mut self) {
        let world = self.world;
        let mut nexts = Vec::new();
        if self.stores.setting.is_witnessed() {
            let (id, record) = self.stores.take_over_witness(world.record);
            let next = world.with_store(id);
            nexts.push((id, World { record, ..next }));
        } else {
            for &(vm, memory) in world.memories.iter().filter(|it| world.is_alive(it.0)) {
                let id = self.stores.take_over_vm(vm, memory, world.time);
                nexts.extend(id.map(|id| (id, self.arrive(id))));
            }
        }
        for (id, next) in nexts {
            let Store { epoch, holder, .. } = self.stores.get(id);
            self.step(Move::TakeOver { epoch }, World { holder, ..next });
        }
    }

    fn swap(&mut self, id: Id) {
        let epoch = self.stores.get(id).epoch;
        let (after, record) = self.stores.swap(id, self.world.record);
        let next = self.world.with_store(after);
        self.step(Move::Swap { epoch }, World { record, ..next });
    }

    fn retire(&mut self, id: Id) {
        let vm = self.stores.get(id).vm;
        let mut next = self.world.with_store(self.stores.retired(id));
        if !self.stores.setting.is_in_process {
            next.alive &= !(1 << vm);
        }
        self.step(Move::End { vm }, next);
    }

    fn write(&mut self, before: Id) {
        let (world, setting) = (self.world, self.stores.setting);
        if world.writes_begun == setting.writes {
            return;
        }
        let Store {
            epoch, data, line, ..
        } = self.stores.get(before);
        let (write, used) = (1 << world.writes_begun, world.successors_used[line]);
        // No clock has a part in refusing damage, so only the first attacker tries that under leases.
        let damages = setting.leases == Leases::Off || self.attacker.replays == Replays::Data;
        let offered = LINES[line].1.clone().enumerate().take(used + 1);
        for (nth, successor) in offered.skip(if self.attacker.runs_host { 0 } else { used }) {
            for on in (0..write)
                .chain([GARBLED])
                .filter(|&on| damages || on == data)
            {
                let begun = world.time;
                let order = Order {
                    before,
                    on,
                    write,
                    successor,
                    begun,
                };
                for &id in &*self.stores.order(order) {
                    let mut next = world.with_store(id);
                    next.writes_begun += 1;
                    next.successors_used[line] = used.max(nth + 1);
                    self.step(
                        Move::Write {
                            epoch,
                            on,
                            write,
                            successor,
                        },
                        next,
                    );
                }
            }
        }
    }

    fn hear(
        &mut self,
        world: &World,
        carrier: Id,
        (vm, memory): (usize, Id),
        request: Id,
    ) -> Option<Id> {
        let replies = Replies {
            carrier,
            reply: self.stores.vms.answer(vm, memory, request, 0).reply,
            record: world.record,
        };
        self.reads.hear(self.stores, replies)
    }

    fn keep_answers(&mut self, world: &mut World) {
        for carrier in self.readers(world) {
            for source in self.sources(world, carrier) {
                if world.is_alive(source.0)
                    && let Some(heard) = self.hear(world, carrier, source, self.reads.fresh)
                {
                    world.answers.insert((heard, world.time));
                }
            }
        }
    }

    /// A read is one step, since it need not show a write that is acknowledged while it runs.
    fn read(&mut self, readers: &BTreeSet<Id>) {
        let world = self.world;
        for &carrier in readers {
            for (vm, memory) in self.sources(world, carrier) {
                let mut ways = Vec::new();
                if world.is_alive(vm) {
                    ways.push((Proof::Live { vm }, memory, self.reads.fresh));
                    for other in world.memories_of(vm).filter(|&other| other != memory) {
                        let spliced = self.stores.vms.with_root_of(memory, other);
                        ways.push((Proof::AfterReplayOfRoot { vm }, spliced, self.reads.fresh));
                    }
                }
                if self.has_recordings() {
                    ways.push((Proof::Recorded { vm }, memory, self.reads.seen));
                }
                for (by, memory, request) in ways {
                    let Some(heard) = self.hear(world, carrier, (vm, memory), request) else {
                        continue;
                    };
                    for &reader in readers {
                        let found = self.reads.answered(self.stores, heard, reader);
                        self.judge(carrier, by, found);
                    }
                }
            }
        }
        for &reader in readers {
            let holder = self.stores.get(reader).holder;
            for &answer in &world.answers {
                let found = self.reads.leased(self.stores, answer, reader, world.time);
                self.judge(reader, Proof::Lease { holder }, found);
            }
        }
    }

    /// Other reads change nothing, and show nothing.
    fn judge(&mut self, reader: Id, by: Proof, mut all: Found) {
        while all != 0 {
            let found = Data::try_from(all.trailing_zeros()).unwrap();
            all &= all - 1;
            let (setting, shown) = (self.stores.setting, self.world.shown);
            let Store { epoch, holder, .. } = self.stores.get(reader);
            let read = if shown & !found != 0 || found & GARBLED != 0 {
                Read::Stale
            } else if shown + 1 == 1 << setting.writes && holder + 1 == setting.rates.len() {
                let is_leased = matches!(by, Proof::Lease { .. });
                Read::All { is_leased }
            } else {
                continue;
            };
            // All stale reads end in one world, so the first way to it is a shortest.
            let end = World {
                read: Some(read),
                ..World::default()
            };
            self.steps.push((Move::Read { epoch, by, found }, end));
        }
    }
}
