//! Drives the core's commit machine for the checker, as the shell does for a store.

use std::sync::Arc;

use ahash::AHashMap;
use auth_protocol::owner::{Confirmation, Epoch};
use auth_protocol::{Challenge, Head};
use kvsev_core::commit::{Commit, Fate, Setback, Step, Swap};
use kvsev_core::lease::{Leases, Now, Ticks};
use kvsev_core::read::{Arrival, Believed, Rules, Witnessing, Word};
use kvsev_tree::Root;

use super::clock::Time;
use super::numbered::{Id, Numbered, once};
use super::setting::{Setting, Without};
use super::vms::{LINES, Vms};
use crate::support::{CHALLENGE, FIRST_ROOT};

/// Stands for every challenge that the attacker has seen. Commits use it, so any recording serves them.
pub(super) const SEEN: Challenge = CHALLENGE;

/// A version of the map: one bit for each write in it, and one if it has been garbled.
pub(super) type Data = u8;
pub(super) const GARBLED: Data = 0x08;

pub(super) fn root_of(data: Data) -> Root {
    Root::from_bytes([FIRST_ROOT[0] | data; 32])
}

pub(super) fn data_under(root: &[u8; 32]) -> Data {
    root[0] ^ FIRST_ROOT[0]
}

/// `believed`, and then `believed` with each of its terms replayed or garbled for the worse.
pub(super) fn tampered(believed: &Believed, now: Now) -> impl Iterator<Item = Believed> {
    let edits = [
        (0, Leases::Off as u64),
        (0, Leases::Remote as u64),
        (1, Witnessing::None as u64),
        (2, 0),
        (3, now.ticks),
        (4, now.ticks),
    ];
    let edited = edits.into_iter().map(|(term, value)| {
        let mut copy = believed.clone();
        copy.danger_tenure()[term] = value;
        copy
    });
    std::iter::once(believed.clone()).chain(edited)
}

/// What a state of the store waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Start,
    Ready,
    Swap,
    Handover,
    Retire,
    Install,
    Wait,
}

/// What the model needs to know of one state of the store.
#[derive(Clone, Copy)]
pub(super) struct Store {
    pub(super) stage: Stage,
    pub(super) holder: usize,
    pub(super) line: usize,
    pub(super) epoch: u64,
    pub(super) data: Data,
    /// The ready state that it came from, whose head its readers still believe.
    pub(super) before: Option<Id>,
    /// The VM that the store is talking to, and what it sends there.
    pub(super) vm: usize,
    pub(super) request: Option<Id>,
}

/// All that a commit is made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Order {
    pub(super) before: Id,
    /// Whatever the store finds in its memory.
    pub(super) on: Data,
    pub(super) write: Data,
    pub(super) successor: usize,
    pub(super) begun: Time,
}

/// The states that one step can lead to.
type Outcomes = Arc<[Id]>;

enum Core {
    /// With the leases of the holder before.
    Starting(Box<Epoch>, Leases),
    Ready(Box<Believed>),
    Committing(Box<Commit>, Order),
    /// With the state that it leads to.
    Waiting(Box<Arrival>, Id),
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Starting(Head),
    Ready(Head, [u64; 5], [usize; 2]),
    Committing(Order, Stage, bool),
    Waiting(Id, Option<Id>, Ticks),
}

pub(super) struct Stores {
    pub(super) setting: Setting,
    pub(super) vms: Vms,
    /// What the witness can hold.
    pub(super) records: Numbered<Option<(Head, [u8; 16])>>,
    all: Numbered<Key, (Store, Core)>,
    orders: AHashMap<Order, Outcomes>,
    swaps: AHashMap<(Id, Id), (Id, Id)>,
    retirements: AHashMap<Id, Id>,
    receipts: AHashMap<(Id, Id, Option<Id>, Time), Outcomes>,
    shows: AHashMap<(Id, Time), Result<Id, Time>>,
    new_lines: AHashMap<Id, (Id, Id)>,
    new_holders: AHashMap<(Id, Time), Option<Id>>,
}

impl Stores {
    /// State 0 is about to start the first line, and record 0 is that of its head.
    pub(super) fn new(setting: Setting) -> Self {
        let mut stores = Self {
            vms: Vms::new(&setting),
            setting,
            records: Numbered::new(),
            all: Numbered::new(),
            orders: AHashMap::new(),
            swaps: AHashMap::new(),
            retirements: AHashMap::new(),
            receipts: AHashMap::new(),
            shows: AHashMap::new(),
            new_lines: AHashMap::new(),
            new_holders: AHashMap::new(),
        };
        stores.start_line(None, stores.vms.first_head);
        stores
    }

    pub(super) fn get(&self, id: Id) -> Store {
        self.all[id].0
    }

    pub(super) fn believed(&self, id: Id) -> &Believed {
        match &self.all[id].1 {
            Core::Ready(believed) => believed,
            _ => panic!("the store is not ready"),
        }
    }

    fn commit(&self, id: Id) -> (Box<Commit>, Order) {
        match &self.all[id].1 {
            Core::Committing(commit, order) => (commit.clone(), *order),
            _ => panic!("no commit is in progress"),
        }
    }

    /// The witness's record after `swap`, which hears first a recording and then the true reply.
    fn send(&mut self, swap: &mut Swap, held: Option<(Head, [u8; 16])>) -> Id {
        let (expected, new) = swap.send();
        let is_due = held.map(|(head, _)| head) == expected;
        let record = if is_due { Some(new) } else { held };
        let challenge = [0x5a; 16];
        let _ = [(Some(new), SEEN), (record, challenge)]
            .into_iter()
            .find(|&(record, echo)| swap.hear(&challenge, Word { record, echo }).is_ok());
        self.records.id(record)
    }

    /// A holder that is about to start a line at `head`, and the witness's record of that.
    fn start_line(&mut self, held: Option<(Head, [u8; 16])>, head: Head) -> (Id, Id) {
        let mark = self.setting.leases.stamp([0; 16]);
        let record = self.send(&mut Swap::new(held.map(|it| it.0), head, mark), held);
        let earlier = held.map_or(Leases::Off, |(_, mark)| Leases::stamped_on(&mark));
        let (first, line) = (self.vms.keys_for(head), usize::from(held.is_some()));
        let store = Store {
            request: Some(self.vms.bytes.id(&*first.request)),
            ..Self::at(Stage::Start, &head, line, LINES[line].0)
        };
        let core = Core::Starting(first.epoch.into(), earlier);
        (self.all.insert(Key::Starting(head), (store, core)), record)
    }

    fn at(stage: Stage, head: &Head, holder: usize, vm: usize) -> Store {
        Store {
            stage,
            holder,
            line: head.line.get().try_into().unwrap(),
            epoch: head.epoch.get(),
            data: data_under(&head.root),
            before: None,
            vm,
            request: None,
        }
    }

    /// The second holder starts the line after the witness's `record`, and swaps that.
    pub(super) fn take_over_witness(&mut self, record: Id) -> (Id, Id) {
        once!(self.new_lines, record, {
            let held = self.records[record];
            self.start_line(held, held.unwrap().0.reopened().unwrap())
        })
    }

    /// The second holder goes on with the head that `vm` has in `memory`.
    pub(super) fn take_over_vm(&mut self, vm: usize, memory: Id, time: Time) -> Option<Id> {
        once!(self.new_holders, (memory, time), {
            self.vms.head_in(vm, memory).map(|head| {
                let epoch = self.vms.keys_for(head).epoch;
                self.first_arrival(epoch, self.setting.leases, [1, vm], time)
            })
        })
    }

    fn first_arrival(&mut self, epoch: Epoch, earlier: Leases, at: [usize; 2], time: Time) -> Id {
        let (setting, [holder, _]) = (self.setting, at);
        let rules = Rules {
            leases: setting.leases,
            witnessing: setting.witnessing,
        };
        let earlier = match setting.lacks(Without::TakeoverWait) {
            true => Leases::Off,
            false => earlier,
        };
        let secret = [holder.try_into().unwrap(); 16];
        let now = setting.counter(holder).behind(time);
        self.waiting(Arrival::first(epoch, rules, secret, earlier, now), None, at)
    }

    fn waiting(&mut self, arrival: Arrival, before: Option<Id>, [holder, vm]: [usize; 2]) -> Id {
        let (ticks, era) = (Ticks::MAX, 0);
        let mut believed = Box::new(arrival.clone().show(Now { ticks, era }).unwrap());
        for defence in self.setting.without {
            if let Without::Lease(check) = *defence {
                believed.danger_without(check);
            }
        }
        let store = Self::at(Stage::Ready, believed.head(), holder, vm);
        let key = Key::Ready(*believed.head(), *believed.danger_tenure(), [holder, vm]);
        let ready = self.all.insert(key, (store, Core::Ready(believed)));
        let store = Store {
            stage: Stage::Wait,
            before,
            ..store
        };
        let key = Key::Waiting(ready, before, arrival.until());
        let core = Core::Waiting(arrival.into(), ready);
        self.all.insert(key, (store, core))
    }

    /// The state in which a head that has arrived is shown, or the time that it waits for.
    pub(super) fn show(&mut self, id: Id, time: Time) -> Result<Id, Time> {
        once!(self.shows, (id, time), {
            let (store, Core::Waiting(arrival, ready)) = &self.all[id] else {
                panic!("no head has arrived");
            };
            let counter = self.setting.counter(store.holder);
            let shown = arrival.clone().show(counter.ahead(time)).map(|_| *ready);
            shown.ok_or_else(|| counter.reaching(arrival.until(), time))
        })
    }

    /// Goes to the commit's next step. The log takes every record.
    fn committing(&mut self, mut commit: Box<Commit>, order: Order) -> Id {
        let before = self.get(order.before);
        let (stage, vm, request) = match commit.step(&SEEN) {
            Step::Log => {
                commit.logged();
                return self.committing(commit, order);
            }
            Step::Swap(_) => (Stage::Swap, before.vm, None),
            Step::AskCurrent(request) => (Stage::Handover, before.vm, Some(request)),
            Step::RetireCurrent => (Stage::Retire, before.vm, None),
            Step::AskSuccessor(request) => (Stage::Install, order.successor, Some(request)),
        };
        // The host can deliver a request at any later time.
        assert_eq!(commit.fate() == Fate::NotApplied, stage == Stage::Swap);
        let store = Store {
            stage,
            before: Some(order.before),
            vm,
            request: request.map(|request| self.vms.bytes.id(&*request)),
            ..before
        };
        let key = Key::Committing(order, stage, commit.swap().is_some());
        self.all
            .insert(key, (store, Core::Committing(commit, order)))
    }

    /// The commits that the core lets begin.
    pub(super) fn order(&mut self, order: Order) -> Outcomes {
        once!(self.orders, order, {
            let counter = self.setting.counter(self.get(order.before).holder);
            let now = counter.ahead(order.begun);
            let roots = [order.on, order.on | order.write].map(root_of);
            let offer = self.vms.all[order.successor].offer.as_ref().unwrap();
            let begin =
                |from| Commit::new(&from, offer.clone(), roots, [order.write; 16], now).ok();
            let commits =
                Vec::from_iter(tampered(self.believed(order.before), now).filter_map(begin));
            let begun = |commit: Commit| self.committing(commit.into(), order);
            commits.into_iter().map(begun).collect()
        })
    }

    /// The store's state and the witness's record after the commit's swap.
    pub(super) fn swap(&mut self, id: Id, record: Id) -> (Id, Id) {
        once!(self.swaps, (id, record), {
            let (mut commit, order) = self.commit(id);
            let Step::Swap(swap) = commit.step(&SEEN) else {
                panic!("no swap is due");
            };
            let record = self.send(swap, self.records[record]);
            match swap.is_made() {
                true => (self.committing(commit, order), record),
                false => (order.before, record),
            }
        })
    }

    /// The store is told that its old VM is gone.
    pub(super) fn retired(&mut self, id: Id) -> Id {
        once!(self.retirements, id, {
            let (mut commit, order) = self.commit(id);
            commit.current_retired();
            self.committing(commit, order)
        })
    }

    /// The states that `reply` can lead to, while the store's readers believe in `from`.
    pub(super) fn receive(&mut self, id: Id, reply: Id, from: Option<Id>, time: Time) -> Outcomes {
        once!(self.receipts, (id, reply, from, time), {
            let (store, bytes) = (self.get(id), self.vms.bytes[reply].clone());
            match &self.all[id].1 {
                Core::Starting(epoch, earlier) => {
                    let (epoch, earlier, at) = (*epoch.clone(), *earlier, [store.holder, store.vm]);
                    let answer = Confirmation::parse(&bytes).ok();
                    let head = answer.and_then(|answer| epoch.confirmed_head(&SEEN, &answer));
                    Arc::from_iter(head.map(|_| self.first_arrival(epoch, earlier, at, time)))
                }
                _ => self
                    .receive_in_commit(id, &bytes, from.unwrap(), time)
                    .into(),
            }
        })
    }

    fn receive_in_commit(&mut self, id: Id, reply: &[u8], from: Id, time: Time) -> Vec<Id> {
        let Store { holder, vm, .. } = self.get(id);
        let now = self.setting.counter(holder).behind(time);
        let mut next = Vec::new();
        for believed in tampered(&self.believed(from).clone(), now) {
            let (mut commit, order) = self.commit(id);
            match commit.receive(&SEEN, reply, &believed, now) {
                Ok(None) => return vec![self.committing(commit, order)],
                Err(Setback::Declined(_)) => return vec![order.before],
                Err(Setback::Reply(_)) => break,
                Err(Setback::Damaged(_)) => {}
                Ok(Some(arrival)) => next.push(self.waiting(arrival, Some(from), [holder, vm])),
            }
        }
        next
    }
}
